"""Two spare copies of the evolver's state, beside its checkpoints, for when the database is damaged or behind.

They are written in turn and in place, with room to spare. So a crash can tear only one of them, and on most file
systems they can still be written when the disk is full.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from common.checksums import DamagedError, checked_json, sealed_json
from common.runs.directory import RunDirectory
from evolver.storage.state import RunState

_SPARE_BYTES = 32 << 10


class _Copy(BaseModel):
    number: int
    """Counts the copies that the run has written."""
    state: RunState


class Found(NamedTuple):
    """The state in the newest copy that is whole, if any is, and what is wrong with the others."""

    state: RunState | None
    damage: list[DamagedError]


class StateCopies:
    """Writes a copy whenever the state has changed in a way that must never be forgotten."""

    def __init__(self, directory: RunDirectory) -> None:
        self._paths = directory.state_copies
        self._number = 0
        self._essentials: object = None

    def read(self) -> Found:
        """Reads both copies."""
        copies = []
        damage = []
        for path in self._paths:
            try:
                copies.append(_Copy.model_validate_json(checked_json(path.read_bytes(), path)))
            except FileNotFoundError:
                continue
            except DamagedError as error:
                damage.append(error)
            except ValidationError:
                damage.append(DamagedError(path, "it is not a run's state"))
        newest = max(copies, key=lambda copy: copy.number, default=None)
        self._number = newest.number if newest else 0
        return Found(newest.state if newest else None, damage)

    def write(self, state: RunState, always: bool = False) -> None:
        """Copies the state if its essentials have changed, and returns once that is on disk. May raise OSError."""
        essentials = _essentials(state)
        if essentials == self._essentials and not always:
            return
        for _ in range(1 if self._essentials else 2):  # the first write makes both, or mends them
            number = self._number + 1
            text = sealed_json(_Copy(number=number, state=state).model_dump_json())
            _overwrite(self._paths[number % 2], text.encode())
            self._number = number
        self._essentials = essentials


def age_of(state: RunState) -> tuple[float, ...]:
    """Orders the states of one run, the oldest first."""
    terms = sum(member.epoch for member in state.members)
    counts = (state.last_checkpoint, terms, state.last_job, state.last_milestone, sum(state.registered.values()))
    return *counts, state.generation, state.seconds, state.steps, state.best.checkpoint if state.best else 0


def _essentials(state: RunState) -> object:
    """Leaves out what changes with every heartbeat, such as counters."""
    names = {"id", "spec_json", "lesson", "paused", "finished", "changes", "best", "shards", "registered"}
    members = [(member.epoch, member.retired, dict(member.hyperparameters)) for member in state.members]
    processes = [(key, each.declared, each.member) for key, each in state.processes.items()]
    return state.model_dump(include=names), members, processes, age_of(state)[:6]


def _overwrite(path: Path, content: bytes) -> None:
    path.touch()
    with path.open("r+b", buffering=0) as file:
        size = path.stat().st_size
        rest = memoryview(content.ljust(size))
        while rest:
            rest = rest[file.write(rest) :]
        if size < len(content) + _SPARE_BYTES // 2:
            with suppress(OSError):  # the state itself is written, and the next copy tries for room again
                file.write(b" " * (_SPARE_BYTES + len(content) // 2))
        os.fsync(file.fileno())

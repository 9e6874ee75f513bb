"""How a step's actions and its tick pass between a process of copies and its parent."""

import json
import mmap
import struct
from typing import Any

import numpy as np

from actor.environments.gymnasium import shared_rows
from actor.environments.interface import Outcome, Outcomes, Rows, Tick
from common.data.codec import Array, Columns
from common.data.layout import Column, observed_columns
from common.data.spec import EnvSpec

_PLAIN_FIELDS = ("lost", "problems", "notes", "doubts")
STEP = b"s"
_TICK = b"t"
_COUNTS = struct.Struct("<cIII")  # _TICK, the deciding rows, the ended rows, and the bytes of JSON that follow


class StepBlock:
    """The arrays of one step. Where memory cannot be shared, each side has its own, and the pipe carries them."""

    def __init__(self, spec: EnvSpec, copies: int) -> None:
        actions = {
            "continuous": Column((spec.continuous,), "float32"),
            "discrete": Column((len(spec.branches),), "int64"),
        }
        self._actions = {
            name: Column((copies, *each.shape), each.dtype) for name, each in actions.items() if each.nbytes
        }
        self._observed = observed_columns(spec)
        rows = self._observed | {"episodes": Column((), "int64"), "reward": Column((), "float64")}
        # A copy may end one episode and start another in the same tick.
        self._arrays = self._actions | {
            name: Column((2 * copies, *each.shape), each.dtype) for name, each in rows.items()
        }
        self.size = shared_rows.size_of(self._arrays)
        self._action_bytes = shared_rows.size_of(self._actions)
        self.use(bytearray(self.size))

    def use(self, memory: mmap.mmap | bytearray) -> None:
        """Puts the arrays in this memory. A bytearray is private, so messages then carry it."""
        self._private = memory if isinstance(memory, bytearray) else None
        self._views = shared_rows.lay_out(memory, self._arrays)

    def pack_actions(self, actions: Columns) -> bytes:
        """Writes the actions, and gives the message that asks for a step."""
        for name in self._actions if actions else ():
            self._views[name][: len(actions[name])] = actions[name]
        return STEP + self._private[: self._action_bytes] if self._private else STEP

    def unpack_actions(self, message: bytes, count: int) -> Columns:
        """Gives the actions of that many agents, as views that the next step overwrites."""
        if self._private:
            self._private[: self._action_bytes] = message[1:]
        return {name: self._views[name][:count] for name in self._actions}

    def pack_tick(self, tick: Tick) -> bytes:
        """Writes the tick's rows, and gives the message with the rest."""
        deciding = len(tick.deciding.episodes)
        self._write(tick.deciding, 0)
        if tick.ended:
            self._write(tick.ended, deciding)
        fields = {name: value for name in _PLAIN_FIELDS if (value := getattr(tick, name))}
        if isinstance(tick.outcomes, Outcomes):
            fields["columns"] = _as_lists(tick.outcomes)
        elif tick.outcomes:
            fields["outcomes"] = tick.outcomes
        text = json.dumps(fields).encode() if fields else b""
        return _COUNTS.pack(_TICK, deciding, len(tick.outcomes), len(text)) + text + (self._private or b"")

    def unpack_tick(self, message: bytes) -> Tick:
        """Gives the tick, with arrays of its own."""
        _, deciding, ended, length = _COUNTS.unpack_from(message)
        if self._private:
            self._private[:] = message[_COUNTS.size + length :]
        rows = self._read(0, deciding)
        if not length:
            return Tick(rows)
        fields = json.loads(message[_COUNTS.size : _COUNTS.size + length])
        final = self._read(deciding, deciding + ended) if ended else None
        if final and "columns" in fields:
            return Tick(rows, final, _from_lists(final.episodes, **fields.pop("columns")), **fields)
        return Tick(rows, final, [Outcome(*outcome) for outcome in fields.pop("outcomes", ())], **fields)

    def _write(self, rows: Rows, start: int) -> None:
        place = slice(start, start + len(rows.episodes))
        self._views["episodes"][place] = rows.episodes
        self._views["reward"][place] = rows.reward
        for name, column in rows.observed.items():
            self._views[name][place] = column

    def _read(self, start: int, end: int) -> Rows:
        views = self._views
        observed = {name: views[name][start:end].copy() for name in self._observed}
        return Rows(views["episodes"][start:end].copy(), observed, views["reward"][start:end].copy())


def _as_lists(outcomes: Outcomes) -> dict[str, Any]:
    lists = {name: getattr(outcomes, name).tolist() for name in ("terminated", "total_rewards", "lengths")}
    successes = None if outcomes.successes is None else outcomes.successes.tolist()
    metrics = {
        name: (np.ma.getdata(values).tolist(), np.ma.getmaskarray(values).tolist())
        for name, values in outcomes.metrics.items()
    }
    return lists | {"successes": successes, "metrics": metrics}


def _from_lists(episodes: Array, metrics: dict[str, Any], **lists: Any) -> Outcomes:
    columns: dict[str, Any] = {name: None if values is None else np.array(values) for name, values in lists.items()}
    masked = {name: np.ma.array(values, mask=mask) for name, (values, mask) in metrics.items()}
    return Outcomes(episodes, metrics=masked, **columns)

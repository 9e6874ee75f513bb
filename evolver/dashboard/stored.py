"""Reads a run from its directory, whether it has ended, is still going, or lost its evolver."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from common.errors import InputError
from common.process.locks import is_locked
from common.runs.directory import RunDirectory
from common.runs.stored_config import read_config
from common.runs.summary import Summary
from evolver.dashboard.source import Source, has_ended
from evolver.reporting.status import RunStatus, Status
from evolver.storage.database import Database

_KILLED = "its evolver went away without ending the run, as when it is killed or its machine goes down"


@contextmanager
def open_directory(directory: RunDirectory) -> Iterator[Source]:
    """Opens a run for reading. It follows an evolver that is writing there, or that starts to later."""
    if not (directory.config.is_file() and directory.database.is_file()):
        raise InputError(f"{directory.path} is not the directory of a run that has started")
    with closing(_Stored(directory)) as stored:
        try:
            stored.source.entry(0, "")
            stored.source.database.series()
        except (sqlite3.DatabaseError, OSError, ValueError) as error:
            raise InputError(f"cannot read the run in {directory.path}: {str(error).splitlines()[0]}") from error
        yield stored.source


class _Stored:
    def __init__(self, directory: RunDirectory) -> None:
        self._directory = directory
        self._open()
        self.source = Source(directory, self._config, self._database, self.status, None, self.failure)

    def close(self) -> None:
        self._database.close()

    def _open(self) -> None:
        inode = self._directory.database.stat().st_ino
        self._config = read_config(self._directory)
        self._database = Database(self._directory.database, read_only=True)
        self._inode = inode

    def _follow_a_new_run(self) -> None:
        """If the folder was deleted and trained in again, the open database is the old run's."""
        old = self._database
        with suppress(FileNotFoundError, InputError):  # the new run is not there yet, so the old one stays on show
            if self._directory.database.stat().st_ino != self._inode:
                self._open()
                old.close()
                self.source.config = self._config
                self.source.database = self._database

    def status(self) -> Status:
        self._follow_a_new_run()
        status = self._last_saved()
        if has_ended(status) or is_locked(self._directory.path / ".lock"):
            return status
        status = self._last_saved()  # it may have ended properly since the first look
        if not has_ended(status):
            summary = self._summary()
            state = self._database.load()  # this is saved more often than the status
            run = status.run
            run.state = summary.status if summary else "failed"
            run.env_steps = state.env_steps
            run.updates = state.updates
            run.seconds = state.seconds
            run.best_return = state.best.overall if state.best else None
            run.rating = state.league.rating
            status.events = self._database.recent_events(40)
        return status

    def failure(self) -> str | None:
        if summary := self._summary():
            return summary.error
        return None if has_ended(self._last_saved()) else _KILLED

    def _summary(self) -> Summary | None:
        try:
            return Summary.read(self._directory)
        except FileNotFoundError:
            return None

    def _last_saved(self) -> Status:
        saved = self._database.document("status")
        status = Status.model_validate_json(saved) if saved else self._before_the_first_status()
        status.run.live = False
        return status

    def _before_the_first_status(self) -> Status:
        unknown = ("eval_return", "best_return", "progress", "seconds_left", "replay_fill", "bottleneck")
        zero = ("env_steps", "updates", "seconds", "generation", "steps_per_second", "updates_per_second")
        names = {
            "name": self._directory.path.name,
            "env": self._config.env.id,
            "algorithm": self._config.algorithm.name,
        }
        fields = {"state": "waiting", "waiting_for": [], "counters": {}} | names
        run = RunStatus.model_validate(fields | dict.fromkeys(unknown) | dict.fromkeys(zero, 0))
        return Status(run=run, members=[], processes=[], events=[])

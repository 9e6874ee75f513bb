"""Keeps a server's replay buffers on disk, and tells the user when it cannot."""

import asyncio
import logging
import shutil
import time
from contextlib import suppress
from pathlib import Path

from common.files import remove_partial_files, write_atomically
from common.process.lifecycle import Lifecycle
from common.rpc.evolver_client import EvolverClient
from replay.buffer.table import Table
from replay.persistence.dump import write_dump
from replay.persistence.snapshot import Snapshot
from replay.service import ReplayService
from replay.shard_name import ShardName

_MARKS = "departed-writers"
_TIME_SHARE = 0.1
# An interval that the user chose is remarked on if a snapshot takes this long, and this share of the time.
_NOTABLE_SECONDS = 1.0
_NOTABLE_SHARE = 0.3

log = logging.getLogger(__name__)


class Saver:
    """Writes snapshots to `folder`, if there is one, and at the end a dump. With nothing new, it writes nothing."""

    def __init__(
        self, life: Lifecycle, evolver: EvolverClient, service: ReplayService, shard: ShardName, folder: Path | None
    ) -> None:
        self._life = life
        self._evolver = evolver
        self._service = service
        self._shard = shard
        self._folder = folder
        self._tables: dict[int, Table] = {}
        self._snapshots: dict[int, Snapshot] = {}
        self._lock = asyncio.Lock()
        self._ended = asyncio.Event()
        self._saved_marks = 0
        self._failure: str | None = None  # why the latest save failed
        self._failing_since = 0.0
        self._has_remarked = False
        if folder:
            self._load_marks(folder / _MARKS)

    async def restore(self, number: int, table: Table) -> Snapshot | None:
        """Fills a new table from its snapshot, and reports any damage."""
        if self._folder is None:
            return None
        snapshot = Snapshot(table, self._folder / f"table-{number}", warn=self._evolver.report)
        for warning in await asyncio.to_thread(snapshot.restore):
            self._evolver.report(warning)
        return snapshot

    def keep(self, number: int, table: Table, snapshot: Snapshot | None) -> None:
        """Includes a table in the snapshots and the dump from now on."""
        self._tables[number] = table
        if snapshot:
            self._snapshots[number] = snapshot

    async def close(self, number: int) -> None:
        """Stops serving a table, saves it once more, and lets go of its memory."""
        async with self._lock:
            self._service.remove_table(number)
            await self._save()
            self._tables.pop(number, None)
            self._snapshots.pop(number, None)

    async def discard(self, number: int) -> None:
        """Stops serving a table, and deletes its snapshot."""
        async with self._lock:
            self._service.remove_table(number)
            self._tables.pop(number, None)
            if self._snapshots.pop(number, None) and self._folder:
                with suppress(FileNotFoundError):
                    shutil.rmtree(self._folder / f"table-{number}")

    async def keep_saving(self, every_seconds: float | None) -> None:
        """Saves at that interval, and a last time once `end` has been called.

        If the orders allow it, two slow snapshots in a row are followed by a longer pause. One may be only an outage.
        """
        is_last = False
        pause = every_seconds
        seconds = 0.0
        while not is_last:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._ended.wait(), pause)
            is_last = self._ended.is_set()
            async with self._lock:
                started = time.monotonic()
                await self._save(is_last)
            seconds_before = seconds
            seconds = time.monotonic() - started
            if every_seconds and not is_last:
                pause = self._pause_after(min(seconds, seconds_before), every_seconds)

    @property
    def is_ending(self) -> bool:
        """Whether all that is left is to write the last snapshot and the dump."""
        return self._ended.is_set()

    def end(self) -> None:
        """Asks `keep_saving` for its last snapshot."""
        self._ended.set()

    async def finish(self, dump: Path | None) -> list[str]:
        """Writes each replay buffer to `dump`, and returns a sentence for all that is not on disk at the end.

        Call it once `keep_saving` has returned. If there are several tables, each file's name gets its table's number.
        """
        failures = [f"the last snapshot was not saved: {self._failure}"] if self._failure else []
        if dump is None:
            return failures
        for number, table in self._tables.items():
            own = dump.with_stem(f"{dump.stem}-table-{number}") if len(self._tables) > 1 else dump
            try:
                await asyncio.to_thread(write_dump, table, own, self._note_progress)
            except OSError as error:
                failures.append(f"cannot dump the table to {own}: {error.strerror or error}")
            else:
                log.info("dumped the table to %s", own)
        return failures

    def _pause_after(self, seconds: float, every_seconds: float) -> float:
        """Gives the time to leave after a snapshot that took `seconds`. The first that costs much is remarked on."""
        affordable = seconds * (1 / _TIME_SHARE - 1)
        if self._evolver.orders.replay.spaces_snapshots:
            if affordable > every_seconds:
                self._remark(
                    f"a snapshot of replay took {seconds:.1f} s, so they are spaced to take {_TIME_SHARE:.0%} of the "
                    "time, and a crash loses more steps; set replay.snapshot_seconds to choose the interval"
                )
            return max(every_seconds, affordable)
        if seconds > max(_NOTABLE_SECONDS, _NOTABLE_SHARE * (seconds + every_seconds)):
            self._remark(
                f"a snapshot of replay took {seconds:.1f} s, and replay.snapshot_seconds is {every_seconds:g}; raise "
                f"it, or leave it out so that snapshots take at most {_TIME_SHARE:.0%} of the time"
            )
        return every_seconds

    def _remark(self, text: str) -> None:
        if not self._has_remarked:
            self._has_remarked = True
            self._evolver.note(text)

    async def _save(self, is_last: bool = False) -> None:
        """Brings the snapshots up to date. Of failures in a row, only the first is reported."""
        if self._folder is None or not self._snapshots:
            return
        try:
            has_written = await self._write(self._folder)
        except OSError as error:
            failure = f"cannot write to {self._folder}: {error.strerror or error}"
            if not (self._failure or is_last):
                self._failing_since = time.monotonic()
                self._evolver.report(f"{failure}; the tables are served as before, and saved once that is possible")
            self._failure = failure
            return
        if self._failure:
            seconds = time.monotonic() - self._failing_since
            self._evolver.note(f"snapshots are being saved to {self._folder} again, after {seconds:,.1f} s")
        self._failure = None
        if has_written:
            self._evolver.counters["snapshots"] += 1

    async def _write(self, folder: Path) -> bool:
        """Returns whether a snapshot had anything new.

        A writer must be in a manifest or among the marks on disk, so the marks go first, and then stand still.
        """
        departed = self._service.departed
        with self._service.keeping_writers():
            await asyncio.to_thread(self._shard.save)
            if departed.added != self._saved_marks:
                folder.mkdir(parents=True, exist_ok=True)
                await asyncio.to_thread(lambda: write_atomically(folder / _MARKS, departed.to_bytes()))
                self._saved_marks = departed.added
            has_written = False
            errors = []
            for snapshot in list(self._snapshots.values()):
                try:
                    has_written |= await snapshot.save(self._note_progress)
                except OSError as error:  # another table may still be saved
                    errors.append(error)
        if errors:
            raise errors[0]
        return has_written

    def _load_marks(self, path: Path) -> None:
        try:
            remove_partial_files(path.parent)
            self._service.departed.load(path.read_bytes())
        except FileNotFoundError:
            return
        except (OSError, ValueError) as error:
            self._evolver.report(
                f"{path} is damaged ({error}); if an actor that has long been away returns, its last steps may be "
                "stored twice"
            )
            self._saved_marks = -1  # so that the next save replaces the file
        else:
            self._saved_marks = self._service.departed.added

    def _note_progress(self, written_bytes: int) -> None:
        """The launcher and the evolver wait for a stopping server for as long as they see this advance."""
        self._evolver.counters["saved_bytes"] += written_bytes
        self._life.note_progress()

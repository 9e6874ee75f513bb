"""A table on disk: segments of rows, and a manifest that says how many of them count.

Rows never change once written, so a snapshot adds only the new ones. The manifest is taken first, in one instant, and
written last, so its de-duplication marks always describe exactly the rows that it covers.
"""

import asyncio
import logging
import shutil
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import BaseModel, ValidationError

from common.data.codec import Columns
from common.errors import MessageError
from common.files import check_format, remove_partial_files, write_atomically
from replay.base_table import Writer
from replay.buffer.table import Table

FORMAT = 1
_SEGMENT_BYTES = 8 << 20  # copying this much holds up the event loop for a few milliseconds

log = logging.getLogger(__name__)


class Manifest(BaseModel):
    """Says which of the rows on disk count, and which of each writer's messages they came from."""

    format: int = FORMAT
    segment_rows: int
    written: int
    inserted: int
    writers: dict[str, Writer]


class Snapshot:
    """Keeps a copy of one table in a folder, from which a restarted server goes on."""

    def __init__(self, table: Table, folder: Path) -> None:
        self._table = table
        self._folder = folder
        self._manifest = folder / "manifest.json"
        self._segment_rows = max(1, min(_SEGMENT_BYTES // table.layout.step_bytes, 1 << 16))
        self._saved: Manifest | None = None

    async def save(self) -> None:
        """Writes the rows that are new since the last save, and then the manifest.

        Rows are copied on the event loop, a segment at a time, and written in a thread. So the table goes on serving.
        """
        table = self._table
        storage = table.storage
        size = self._segment_rows
        manifest = Manifest(
            segment_rows=size, written=storage.written, inserted=table.limiter.inserted, writers=table.writers
        )
        manifest = manifest.model_copy(deep=True)
        if manifest == self._saved:
            return
        self._folder.mkdir(parents=True, exist_ok=True)
        oldest = storage.oldest_id
        first_unsaved = max(self._saved.written, oldest) if self._saved else oldest
        end_segment = -(-manifest.written // size)  # rounded up
        for segment in range(first_unsaved // size, end_segment):
            first = max(segment * size, storage.oldest_id)
            end = min((segment + 1) * size, manifest.written)
            if first < end:
                await asyncio.to_thread(self._write_segment, segment, first, storage.copy_rows(first, end))
        await asyncio.to_thread(self._commit, manifest, oldest // size)
        self._saved = manifest

    def restore(self) -> None:
        """Fills the table from the folder, if there is a snapshot. Call it before the table is used.

        What cannot be read is set aside, and the table starts with the rest.
        """
        if not self._manifest.exists():
            return
        remove_partial_files(self._folder)
        try:
            manifest = Manifest.model_validate_json(self._manifest.read_bytes())
        except ValidationError:
            aside = self._folder.with_suffix(".damaged")
            log.warning("%s is damaged, so the table starts empty; its folder is now %s", self._manifest, aside)
            shutil.rmtree(aside, ignore_errors=True)
            self._folder.rename(aside)
            return
        check_format(self._manifest, manifest.format, FORMAT)
        self._segment_rows = manifest.segment_rows
        self._saved = manifest.model_copy(deep=True)
        first = self._load_rows(manifest)
        self._table.resume(first, manifest.written, manifest.inserted, manifest.writers)
        log.info("restored %d rows from %s", manifest.written - first, self._folder)

    def _load_rows(self, manifest: Manifest) -> int:
        """Loads rows from the newest back, until the table is full or there is a gap. Returns the oldest id."""
        storage = self._table.storage
        loaded = manifest.written
        oldest = max(0, manifest.written - storage.capacity)
        while loaded > oldest and (path := self._segment_path((loaded - 1) // manifest.segment_rows)).exists():
            try:
                rows = safetensors.numpy.load_file(path)
                start = int(rows.pop("first_id"))
                if start >= loaded:
                    break
                first = max(start, oldest)
                storage.load_rows(
                    first, loaded, {name: column[first - start : loaded - start] for name, column in rows.items()}
                )
            except (safetensors.SafetensorError, KeyError, MessageError) as error:
                log.warning("%s cannot be used (%s), so only newer rows are restored", path, error)
                break
            loaded = first
        return loaded

    def _write_segment(self, segment: int, first: int, rows: Columns) -> None:
        write_atomically(self._segment_path(segment), safetensors.numpy.save(rows | {"first_id": np.array(first)}))

    def _commit(self, manifest: Manifest, oldest_segment: int) -> None:
        write_atomically(self._manifest, manifest.model_dump_json())
        for path in self._folder.glob("rows-*.safetensors"):
            if path < self._segment_path(oldest_segment):
                path.unlink()

    def _segment_path(self, segment: int) -> Path:
        return self._folder / f"rows-{segment:012}.safetensors"

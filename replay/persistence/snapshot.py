"""A table on disk: segments of rows, and a manifest that says how many of them count.

Rows never change once written, so a snapshot adds only the new ones. The manifest is taken first, in one instant, and
written last, so its de-duplication marks always describe exactly the rows that it covers.

A damaged segment costs only its own rows. Blank rows take their ids, and belong to no episode, so they are never
sampled. The marks stay as they are, so a message whose steps were lost is not stored again either.
"""

import asyncio
import logging
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy
from google.protobuf.message import DecodeError
from pydantic import BaseModel, ValidationError

from common.checksums import BLANK, DamagedError, check_tensors, checked_json, sealed, sealed_json
from common.data.codec import Columns
from common.data.packing import Packer, Unpacker, choose_compression, is_packable
from common.data.sizes import MAX_MESSAGE_BYTES
from common.errors import MessageError
from common.files import check_format, remove_partial_files, write_atomically
from common.v1.data_pb2 import PackedArray
from replay.base_table import Writer
from replay.buffer.table import Table

FORMAT = 2
_PLAIN_FORMAT = 1  # a table without images is still written in this one
_PACKED = "packed:"
MANIFESTS = ("manifest.json", "manifest-copy.json")
_SEGMENTS = f"rows-{'[0-9]' * 12}.safetensors"
_SEGMENT_BYTES = 8 << 20  # copying this much holds up the event loop for a few milliseconds
_MOST_SEGMENT_BYTES = 64 << 20  # if its rows should share no frames
_SEGMENT_ROWS = 8192  # damage to a file costs all of its rows

log = logging.getLogger(__name__)


class Manifest(BaseModel):
    """Says which of the rows on disk count, and which of each writer's messages they came from."""

    format: int = _PLAIN_FORMAT
    segment_rows: int
    written: int
    inserted: int
    writers: dict[str, Writer]
    oldest: int | None = None
    """The id of the first row that counts. Release 0.1 did not write it."""
    lost: list[tuple[int, int]] = []
    """The ranges of ids whose rows were lost to damage."""

    @classmethod
    def read(cls, path: Path) -> "Manifest":
        """Reads a manifest. Raises DamagedError if it is damaged or missing, and InputError for a later format."""
        try:
            manifest = cls.model_validate_json(checked_json(path.read_bytes(), path))
        except FileNotFoundError:
            raise DamagedError(path, "it is missing") from None
        except ValidationError:
            raise DamagedError(path, "it is not a manifest") from None
        check_format(path, manifest.format, FORMAT)
        if manifest.segment_rows < 1:
            raise DamagedError(path, "it is not a manifest")
        if manifest.oldest is None:
            numbers = [int(each.stem.removeprefix("rows-")) for each in path.parent.glob(_SEGMENTS)]
            manifest.oldest = min(numbers, default=0) * manifest.segment_rows
        return manifest

    def segments(self, oldest: int = 0) -> dict[int, range]:
        """Gives the ids that each segment must hold, from the row `oldest` on. Those that were lost are left out."""
        size = self.segment_rows
        oldest = max(oldest, self.oldest or 0)
        found = {}
        for segment in range(oldest // size, -(-self.written // size)):
            ids = range(max(segment * size, oldest), min((segment + 1) * size, self.written))
            if ids and not any(first <= ids.start and ids.stop <= end for first, end in self.lost):
                found[segment] = ids
        return found


def segment_path(folder: Path, segment: int) -> Path:
    """Returns the file of a table's segment."""
    return folder / f"rows-{segment:012}.safetensors"


def _read_segment(path: Path) -> Columns:
    check_tensors(path)
    rows = safetensors.numpy.load_file(path)
    packed = {}
    for name in [name for name, tensor in rows.items() if name.startswith(_PACKED) and tensor.dtype == np.uint8]:
        packed[name.removeprefix(_PACKED)] = PackedArray.FromString(rows.pop(name).tobytes())
    return rows | Unpacker(MAX_MESSAGE_BYTES).decode({}, packed)


class Snapshot:
    """Keeps a copy of one table in a folder, from which a restarted server goes on."""

    def __init__(self, table: Table, folder: Path, warn: Callable[[str], None] = log.warning) -> None:
        self._warn = warn
        self._table = table
        self._folder = folder
        layout = table.layout
        repeated = sum((cut.frames - cut.likely_new_frames) * cut.frame_bytes for cut in layout.cuts.values())
        rows = min(_SEGMENT_BYTES // (layout.step_bytes - repeated), _MOST_SEGMENT_BYTES // layout.step_bytes)
        self._segment_rows = max(1, min(rows, _SEGMENT_ROWS))
        self._packed = [name for name, column in layout.per_observation.items() if is_packable(name, column.shape)]
        self._packer = Packer(choose_compression(table.compress, is_near=False))  # a disk is no faster than a network
        self._saved: Manifest | None = None
        self._lost: list[tuple[int, int]] = []
        self._checks = 0

    async def save(self, progress: Callable[[int], None] = lambda _: None) -> bool:
        """Writes the rows that are new since the last save, and then the manifest. Says whether there was any change.

        Rows are copied on the event loop, a segment at a time, and written in a thread. So the table goes on serving.
        `progress` is told the bytes of each file. After an OSError, the next save writes what this one did not.
        """
        table = self._table
        storage = table.storage
        size = self._segment_rows
        oldest = storage.oldest_id
        self._lost = [(first, end) for first, end in self._lost if end > oldest]
        manifest = Manifest(
            format=FORMAT if self._packed else _PLAIN_FORMAT,
            segment_rows=size,
            written=storage.written,
            inserted=table.limiter.inserted,
            writers=table.writers,
            oldest=oldest,
            lost=self._lost,
        )
        manifest = manifest.model_copy(deep=True)
        has_changed = manifest != self._saved
        if has_changed:
            self._folder.mkdir(parents=True, exist_ok=True)
            first_unsaved = max(self._saved.written, oldest) if self._saved else oldest
            for segment in manifest.segments(first_unsaved):
                if storage.oldest_id > segment * size:  # the ring may have moved on since the manifest was taken
                    manifest.oldest = min(storage.oldest_id, manifest.written)
                progress(await self._save_segment(segment, manifest.written))
            progress(await asyncio.to_thread(self._commit, manifest, oldest // size))
            self._saved = manifest
        await self._mend_a_segment(manifest)
        return has_changed

    def restore(self) -> list[str]:
        """Fills the table from the folder, if there is a snapshot, and returns warnings for the user.

        Call it before the table is used. What cannot be read is set aside, and the table starts with the rest.
        """
        if not any(self._folder.glob("manifest*")) and not any(self._folder.glob("rows-*")):
            return []
        remove_partial_files(self._folder)
        manifest, warnings = self._read_manifest()
        if manifest is None:
            return warnings
        self._segment_rows = manifest.segment_rows
        self._saved = manifest.model_copy(deep=True)
        if warnings:
            self._saved.inserted = -1  # so that the next save writes the manifest again
        first, problems = self._load_rows(manifest)
        self._blank_lost_rows(manifest, first)
        self._table.resume(first, manifest.written, manifest.inserted, manifest.writers)
        log.info("restored %d rows from %s", self._table.rows, self._folder)
        return warnings + problems

    def _read_manifest(self) -> tuple[Manifest | None, list[str]]:
        try:
            return Manifest.read(self._folder / MANIFESTS[0]), []
        except DamagedError as error:
            with suppress(DamagedError):
                return Manifest.read(self._folder / MANIFESTS[1]), [f"{error}; its copy is used instead"]
            aside = self._folder.with_suffix(".damaged")
            shutil.rmtree(aside, ignore_errors=True)
            self._folder.rename(aside)
            return None, [f"{error}; the table starts empty, and its folder is now {aside}"]

    def _load_rows(self, manifest: Manifest) -> tuple[int, list[str]]:
        """Loads the newest rows that fit, and adds those that it cannot to `lost`. Returns the oldest id."""
        storage = self._table.storage
        loaded: int | None = None
        problems = []
        rows_lost = 0
        for segment, ids in manifest.segments(manifest.written - storage.capacity).items():
            path = segment_path(self._folder, segment)
            try:
                rows = _read_segment(path)
                start = int(rows.pop("first_id"))
                first = max(start, ids.start)
                if start > ids.start:  # the ring had overwritten all before it
                    loaded = None
                if first < ids.stop:
                    wanted = slice(first - start, ids.stop - start)
                    storage.load_rows(first, ids.stop, {name: column[wanted] for name, column in rows.items()})
                    loaded = first if loaded is None else loaded
            except (DamagedError, OSError, safetensors.SafetensorError, KeyError, MessageError, DecodeError) as error:
                problems.append(str(error) if isinstance(error, DamagedError) else f"{path} cannot be used ({error})")
                rows_lost += len(ids)
                manifest.lost.append((ids.start, ids.stop))
                with suppress(FileNotFoundError):
                    path.replace(path.with_suffix(".damaged"))
        loaded = manifest.written if loaded is None else loaded
        if not problems:
            return loaded, []
        others = f", and so are {len(problems) - 1} more segments" if len(problems) > 1 else ""
        return loaded, [f"{problems[0]}{others}; {rows_lost:,} rows of replay are lost, and the rest are restored"]

    def _blank_lost_rows(self, manifest: Manifest, oldest: int) -> None:
        """Unlinks the lost rows, so that an episode ends before them and starts again after them."""
        storage = self._table.storage
        self._lost = [(first, end) for first, end in manifest.lost if end > oldest]
        for first, end in self._lost:
            storage.unlink(max(first, oldest), end)
        for writer in manifest.writers.values():
            for episode, (tail, _) in list(writer.open_episodes.items()):
                if any(first <= tail < end for first, end in self._lost):
                    del writer.open_episodes[episode]

    async def _mend_a_segment(self, manifest: Manifest) -> None:
        """Checks the next segment in turn. While the table still holds its rows, damage to it loses nothing."""
        segments = list(manifest.segments(self._table.storage.oldest_id))
        if not segments:
            return
        self._checks += 1
        segment = segments[self._checks % len(segments)]
        try:
            await asyncio.to_thread(check_tensors, segment_path(self._folder, segment))
        except (DamagedError, FileNotFoundError):
            self._folder.mkdir(parents=True, exist_ok=True)
            await self._save_segment(segment, manifest.written)
            self._warn(f"{segment_path(self._folder, segment)} was damaged, and has been written again")

    async def _save_segment(self, segment: int, written: int) -> int:
        storage = self._table.storage
        first = max(segment * self._segment_rows, storage.oldest_id)
        end = min((segment + 1) * self._segment_rows, written)
        if first >= end:
            return 0
        return await asyncio.to_thread(self._write_segment, segment, first, storage.copy_rows(first, end))

    def _write_segment(self, segment: int, first: int, rows: Columns) -> int:
        for name in self._packed:
            message = PackedArray()
            self._packer.pack(name, rows.pop(name), message)
            rows[_PACKED + name] = np.frombuffer(message.SerializeToString(), np.uint8)
        content = safetensors.numpy.save(rows | {"first_id": np.array(first)}, BLANK)
        write_atomically(segment_path(self._folder, segment), sealed(content))
        return len(content)

    def _commit(self, manifest: Manifest, oldest_segment: int) -> int:
        text = sealed_json(manifest.model_dump_json())
        for name in MANIFESTS:
            write_atomically(self._folder / name, text)
        for path in self._folder.glob("rows-*"):
            if path.stem < segment_path(self._folder, oldest_segment).stem:
                path.unlink()
        return len(text)

"""A table's episodes as one safetensors file, in the columns of chunks, for other runs and other tools to read.

Observations are written and read a piece at a time, so neither takes much memory beside the table's own.
"""

import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import safetensors

from common.checksums import DamagedError, TensorPieces, check_tensors, read_metadata, write_tensors
from common.data.chunks import PER_CHUNK, RUNNING, TRUNCATED, Chunks
from common.data.codec import Array, Columns
from common.data.frames import Cut, Stacks
from common.data.layout import NEAR_A_BOUND, Column, Layout, check_shapes
from common.data.spec import EnvSpec
from common.errors import InputError, MessageError
from common.files import check_format
from replay.buffer.frame_column import FrameColumn
from replay.buffer.table import Table

FORMAT = 2
METADATA_KEY = "covey_replay"
PLAIN_FORMAT = 1  # a dump without frames is still written in this one
_INDEX = "index:"
_FRAMES = "frames:"
_LARGEST_FRAME_SHARE = 0.75  # frames that save less than a quarter are not worth a reader's trouble
_PIECE_ROWS = 1 << 16
_PIECE_BYTES = 16 << 20
_WRITER = "dump"
# These columns belong to the network that acted. A dump leaves them out, and loading fills them with these values.
_STAND_INS = {"state": 0, "priority": 1}


def write_dump(table: Table, path: Path, progress: Callable[[int], None] = lambda _: None) -> None:
    """Writes all of a table's episodes to one file, atomically. `progress` is told the bytes of each piece."""
    storage = table.storage
    chunks, slots = storage.find_episodes()
    tensors: dict[str, Array | TensorPieces] = dict(chunks.flattened())
    version = PLAIN_FORMAT
    for name, column in table.layout.columns.items():
        if name in _STAND_INS:
            continue
        may_share = name in storage.framed and table.compress != "never"
        if may_share and (frames := _as_frames(name, storage.framed[name], slots[name])):
            tensors |= frames
            version = FORMAT
        else:
            tensors[name] = _in_pieces(column, partial(storage.take, name), slots[name])
    header = {"format": version, "spec": table.layout.spec.model_dump(mode="json", exclude_defaults=True)}
    path.parent.mkdir(parents=True, exist_ok=True)
    write_tensors(path, tensors, {METADATA_KEY: json.dumps(header)}, progress)


def _as_frames(name: str, column: FrameColumn, slots: Array) -> dict[str, Array | TensorPieces]:
    """Returns a column's index and its frames, in the order of their first use, or nothing if that saves little."""
    index = column.index[slots]
    numbers, first_uses = np.unique(index, return_index=True)
    if len(numbers) >= _LARGEST_FRAME_SHARE * index.size:
        return {}
    numbers = numbers[np.argsort(first_uses)]
    positions = np.empty(numbers.max() + 1, np.int32)
    positions[numbers] = np.arange(len(numbers))
    frame = _frame_type(column.cut)
    return {_INDEX + name: positions[index], _FRAMES + name: _in_pieces(frame, column.read, numbers)}


def _frame_type(cut: Cut) -> Column:
    return Column((cut.frame_bytes // np.dtype(cut.dtype).itemsize,), cut.dtype)


def _in_pieces(column: Column, read: Callable[[Array], Array], positions: Array) -> TensorPieces:
    size = max(1, _PIECE_BYTES // max(1, column.nbytes))
    pieces = (read(positions[start : start + size]) for start in range(0, len(positions), size))
    return TensorPieces((len(positions), *column.shape), np.dtype(column.dtype), pieces)


def check_dump(path: Path, layout: Layout | None) -> None:
    """Raises InputError unless the file's header is a dump's, and suits the layout if one is given."""
    try:
        header = json.loads(read_metadata(path)[METADATA_KEY])
        with safetensors.safe_open(path, framework="numpy") as file:
            names = {name.removeprefix(_INDEX) for name in file.keys()}  # noqa: SIM118 (it is no dict)
        check_format(path, header["format"], FORMAT)
        spec = EnvSpec.from_json(json.dumps(header["spec"]))
    except OSError as error:
        raise InputError(f"replay.start_from: cannot read {path}: {error.strerror or error}") from error
    except DamagedError as error:
        raise _damaged(error) from error
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, MessageError) as error:
        raise InputError(f"replay.start_from: {path} is damaged, or not a Covey replay dump") from error
    if layout is None:
        return
    layout.spec.require_same(spec, f"replay.start_from: {path} is of another environment")
    if missing := {*PER_CHUNK, *layout.columns} - names - _STAND_INS.keys():
        raise InputError(f"replay.start_from: this run needs {' and '.join(sorted(missing))}, which {path} lacks")


def load_dump(table: Table, path: Path) -> int:
    """Inserts a dump into a table, and returns how many steps it held. If they do not all fit, the last ones stay."""
    check_dump(path, table.layout)
    steps = 0
    try:
        for number, chunks in enumerate(read_chunks(path, table.layout, table.capacity // 2 - 1), start=1):
            steps += table.insert(_WRITER, number, chunks)
    except DamagedError as error:
        raise _damaged(error) from error
    except (MessageError, IndexError, ValueError, TypeError, safetensors.SafetensorError) as error:
        raise InputError(f"replay.start_from: {path} cannot be used: {error}") from error
    return steps


def read_chunks(path: Path, layout: Layout, most_steps: int = _PIECE_ROWS) -> Iterator[Chunks]:
    """Yields what `read_pieces` does, as messages that have been checked."""
    return (Chunks.checked(piece, layout) for piece in read_pieces(path, layout, most_steps))


def read_pieces(path: Path, layout: Layout, most_steps: int = _PIECE_ROWS) -> Iterator[Columns]:
    """Checks a dump's checksums, and yields its steps in order, as the arrays of messages in this layout.

    Of the columns that it lacks, a mask allows everything, and what only an acting policy could have given is made up.
    """
    check_tensors(path)
    size = max(1, min(_PIECE_ROWS, _PIECE_BYTES // layout.step_bytes, most_steps))
    for piece in _pieces(_Reader(path, layout), layout, size):
        if "pre_squash" in layout.per_step and not piece["pre_squash"].any():
            piece["pre_squash"] = np.arctanh(piece["continuous"].clip(-NEAR_A_BOUND, NEAR_A_BOUND))
        yield piece


def _damaged(error: DamagedError) -> InputError:
    text = f"replay.start_from: {error.path} is damaged, or not a Covey replay dump: {error.reason}"
    if "checksum" in error.reason:
        text += "; if you changed it on purpose, leave `checksums` out of its metadata"
    return InputError(text)


class _Reader:
    """Reads chosen rows of a dump's columns. It maps the file anew each time, so that what it has read is let go."""

    def __init__(self, path: Path, layout: Layout) -> None:
        self._path = path
        self._cuts = layout.cuts
        with safetensors.safe_open(path, framework="numpy") as file:
            self._names = set(file.keys())

    def has(self, name: str) -> bool:
        """Says whether the dump has this column, in either form."""
        return name in self._names or _INDEX + name in self._names

    def whole(self, name: str) -> Array:
        """Returns all of a tensor."""
        with safetensors.safe_open(self._path, framework="numpy") as file:
            tensor: Array = file.get_tensor(name)
        return tensor

    def rows(self, name: str, positions: Array) -> Array:
        """Returns the rows of a column at these positions, which must rise. One that is in frames gives Stacks."""
        if name in self._names or name not in self._cuts:
            return self._read(name, positions)
        cut = self._cuts[name]
        index = self._read(_INDEX + name, positions)
        check_shapes({_INDEX + name: index}, {_INDEX + name: Column((cut.frames,), "int32")}, len(positions))
        numbers, places = np.unique(index, return_inverse=True)
        frames = self._read(_FRAMES + name, numbers)
        check_shapes({_FRAMES + name: frames}, {_FRAMES + name: _frame_type(cut)}, len(numbers))
        return Stacks(cut, frames.view(np.uint8), places.reshape(index.shape)).as_column()

    def _read(self, name: str, positions: Array) -> Array:
        breaks = np.flatnonzero(np.diff(positions) != 1) + 1
        firsts = positions[np.append(0, breaks)].tolist()
        lasts = positions[np.append(breaks - 1, -1)].tolist()
        with safetensors.safe_open(self._path, framework="numpy") as file:
            tensor = file.get_slice(name)
            shape = tensor.get_shape()
            if not shape or firsts[0] < 0 or lasts[-1] >= shape[0]:
                raise IndexError(f"{name} has the shape {shape}, but rows {firsts[0]} to {lasts[-1]} are needed")
            if not all(shape):
                return self.whole(name)[positions]
            return np.concatenate([tensor[first : last + 1] for first, last in zip(firsts, lasts, strict=True)])


def _as_wide_as(column: Column, rows: Array) -> Array:
    """Demonstrations may have been stored before the environment's spec was known, in numbers of another width."""
    is_of_a_kind = (rows.dtype.kind == "f") == column.dtype.startswith("float")
    return np.asarray(rows, column.dtype) if is_of_a_kind and rows.dtype != column.dtype else rows


def _pieces(dump: _Reader, layout: Layout, size: int) -> Iterator[Columns]:
    """Cuts a dump into messages of at most `size` steps. Each ends with the observation that begins the next."""
    length = dump.whole("length").astype(np.int64)
    endings = dump.whole("ending")
    if (length < 0).any() or length.sum() != len(dump.whole("reward")):
        raise ValueError("its episodes' lengths do not add up to its steps")
    lasts = np.cumsum(length + 1) - 1
    firsts = lasts - length
    endings = np.where(endings == RUNNING, TRUNCATED, endings)
    if not len(lasts):
        return
    for start in range(0, int(lasts[-1]), size):
        episodes = np.flatnonzero((lasts > start) & (firsts < start + size) & (length > 0))
        if not len(episodes):
            continue
        first = np.maximum(firsts[episodes], start)
        last = np.minimum(lasts[episodes], start + size)
        counts = last - first + 1
        rows = np.arange(counts.sum()) + np.repeat(first - (np.cumsum(counts) - counts), counts)
        steps = (rows - np.repeat(episodes, counts))[rows != np.repeat(last, counts)]
        piece = {
            "episode": episodes,
            "first_step": first - firsts[episodes],
            "length": (last - first).astype(np.int32),
            "ending": np.where(last == lasts[episodes], endings[episodes], RUNNING).astype(np.int8),
        }
        for columns, taken in ((layout.per_observation, rows), (layout.per_step, steps)):
            for name, column in columns.items():
                if name in _STAND_INS or not dump.has(name):
                    value = _STAND_INS.get(name, name == "mask")
                    piece[name] = np.full((len(taken), *column.shape), value, column.dtype)
                else:
                    piece[name] = _as_wide_as(column, dump.rows(name, taken))
        yield piece

"""Checksums inside JSON documents and safetensors files. A file without one passes, as release 0.1 wrote none.

They are CRC-32, which is quick and finds accidental damage. It does not stop anyone from changing a file on purpose.
"""

import errno
import io
import json
import math
import re
import shutil
import zlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from common.errors import InputError
from common.files import replacing

if TYPE_CHECKING:
    import numpy as np

_JSON_ENDING = ',"checksum":"crc32:{:08x}"}}'
_JSON_ENDING_BYTES = len(_JSON_ENDING.format(0))

_KEY = "checksums"
_SUMS = "crc32 tensors:{:08x} state:{:08x} header:{:08x}"
_SUMS_PATTERN = re.compile(r"crc32 tensors:([0-9a-f]{8}) state:([0-9a-f]{8}) header:([0-9a-f]{8})")
_STATE = "state/"
_LONGEST_HEADER = 100_000_000  # the limit of safetensors
_BLOCK_BYTES = 1 << 20
_MISMATCH = "its bytes do not match their checksum"

UNREADABLE_HEADER = "its header cannot be read"
BLANK = {_KEY: _SUMS.format(0, 0, 0)}
"""The metadata that keeps room for the checksums in a safetensors header, for `sealed` to fill in."""


class DamagedError(InputError):
    """A stored file is not as it was written."""

    def __init__(self, path: Path, reason: str = _MISMATCH) -> None:
        super().__init__(path, reason)
        self.path = path
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.path} is damaged: {self.reason}"


def sealed_json(text: str) -> str:
    """Gives a JSON object that is not empty a last field, `checksum`, which covers all before it."""
    body = text.removesuffix("}")
    return body + _JSON_ENDING.format(zlib.crc32(body.encode()))


def checked_json(stored: str | bytes, path: Path) -> str:
    """Returns the text that was given to `sealed_json`. Raises DamagedError if it has changed, or is not JSON."""
    raw = (stored if isinstance(stored, bytes) else str(stored).encode()).rstrip(b" \n")
    body = raw[:-_JSON_ENDING_BYTES]
    ending = raw[-_JSON_ENDING_BYTES:]
    if ending == _JSON_ENDING.format(zlib.crc32(body)).encode():
        return body.decode() + "}"
    if b'"checksum"' in ending or b'"crc32:' in ending:  # either will do, since the damage may have hit the other
        raise DamagedError(path)
    try:
        json.loads(raw.decode())
    except (ValueError, RecursionError):
        raise DamagedError(path, "it is cut short, or not JSON") from None
    return raw.decode()


class _Header(NamedTuple):
    raw: bytes
    metadata: dict[str, str]
    tensors: dict[str, Any]
    sums: tuple[int, ...] | None
    """Those of the tensors outside `state/`, of those inside it, and of the header."""


def sealed(content: bytes) -> bytes:
    """Fills in the checksums of a safetensors file's contents, which were saved with `BLANK` in their metadata."""
    file = io.BytesIO(content)
    header = _read_header(file, Path())
    start = _start(header.raw, _sum(file, header, state=False), _sum(file, header, state=True))
    return b"".join([start, memoryview(content)[len(start) :]])


class TensorPieces(NamedTuple):
    """A tensor that is too large to hold at once, as consecutive runs of its rows."""

    shape: tuple[int, ...]
    dtype: "np.dtype[Any]"
    pieces: Iterable["np.ndarray"]


def write_tensors(
    path: Path,
    tensors: Mapping[str, "np.ndarray | TensorPieces"],
    metadata: Mapping[str, str],
    progress: Callable[[int], None],
) -> None:
    """Writes a safetensors file with checksums, atomically. `progress` is told the bytes of each piece.

    Safetensors' own writer holds the interpreter's lock until it has finished, which would stop heartbeats.
    """
    widest_first = sorted(tensors.items(), key=lambda item: -item[1].dtype.itemsize)  # so that each is aligned
    header: dict[str, Any] = {"__metadata__": {**metadata, **BLANK}}
    end = 0
    for name, array in widest_first:
        dtype = "BOOL" if array.dtype == bool else f"{array.dtype.kind.upper()}{8 * array.dtype.itemsize}"
        size = math.prod(array.shape) * array.dtype.itemsize
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": [end, end + size]}
        end += size
    sums = {False: 0, True: 0}
    with replacing(path) as scratch, scratch.open("wb") as file:
        file.write(_start(_encoded(header), 0, 0))
        for name, array in widest_first:
            is_state = name.startswith(_STATE)
            for rows in array.pieces if isinstance(array, TensorPieces) else [array]:
                content = rows.ravel().view("uint8")
                for start in range(0, len(content), _BLOCK_BYTES):
                    piece = content[start : start + _BLOCK_BYTES].data
                    sums[is_state] = zlib.crc32(piece, sums[is_state])
                    progress(file.write(piece))
        file.seek(0)
        file.write(_start(_encoded(header), sums[False], sums[True]))


def check_tensors(path: Path, with_state: bool = True) -> dict[str, str]:
    """Checks a safetensors file and returns its metadata. Raises DamagedError, or OSError if it cannot be opened.

    Without `with_state`, the tensors under `state/` are not read. They are most of a checkpoint.
    """
    with path.open("rb") as file:
        return _checked(file, path, with_state).metadata


def read_metadata(path: Path) -> dict[str, str]:
    """Returns a safetensors file's metadata. It checks the header and the file's length, and reads no tensor."""
    with path.open("rb") as file:
        return _checked_header(file, path).metadata


def copy_tensors(source: Path, target: Path, edit: Callable[[Mapping[str, str]], Mapping[str, str]]) -> None:
    """Checks a safetensors file, and copies it with the metadata that `edit` makes of its own. It may be the target.

    Safetensors cannot edit a header without loading every tensor, so this copies them as bytes. They keep the checksums
    that their writer gave them.
    """
    with replacing(target) as scratch, source.open("rb") as old, scratch.open("wb") as new:
        header = _checked(old, source, with_state=True)
        sums = header.sums or (_sum(old, header, state=False), _sum(old, header, state=True))
        raw = _encoded({"__metadata__": {**edit(header.metadata), **BLANK}} | header.tensors)
        new.write(_start(raw, sums[0], sums[1]))
        old.seek(8 + len(header.raw))
        shutil.copyfileobj(old, new, _BLOCK_BYTES)


def _checked(file: BinaryIO, path: Path, with_state: bool) -> _Header:
    try:
        header = _checked_header(file, path)
        if header.sums is None:
            return header
        if _sum(file, header, state=False) != header.sums[0]:
            raise DamagedError(path)
        if with_state and _sum(file, header, state=True) != header.sums[1]:
            raise DamagedError(path, "the bytes of its learner's state do not match their checksum")
    except OSError as error:
        if error.errno != errno.EIO:
            raise
        raise DamagedError(path, "the disk cannot read it") from error
    return header


def _checked_header(file: BinaryIO, path: Path) -> _Header:
    header = _read_header(file, path)
    if header.sums:
        written = header.metadata[_KEY].encode()
        if zlib.crc32(header.raw.replace(written, _SUMS.format(*header.sums[:2], 0).encode())) != header.sums[2]:
            raise DamagedError(path)
    elif _KEY in header.metadata or any(map(_SUMS_PATTERN.fullmatch, header.metadata.values())):
        raise DamagedError(path)  # the damage has hit the checksums themselves
    return header


def _read_header(file: BinaryIO, path: Path) -> _Header:
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    length = int.from_bytes(file.read(8), "little")
    try:
        raw = file.read(length) if length <= min(size, _LONGEST_HEADER) else b""
        tensors = json.loads(raw.decode())
        metadata = {key: str(value) for key, value in (tensors.pop("__metadata__", None) or {}).items()}
        spans = [[int(offset) for offset in each["data_offsets"]] for each in tensors.values()]
        expected = 8 + length + max((end for _, end in spans), default=0)
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        raise DamagedError(path, UNREADABLE_HEADER) from None
    if size != expected:
        raise DamagedError(path, f"it has {size:,} bytes, where its header says {expected:,}")
    found = _SUMS_PATTERN.fullmatch(metadata.get(_KEY, ""))
    return _Header(raw, metadata, tensors, tuple(int(each, 16) for each in found.groups()) if found else None)


def _sum(file: BinaryIO, header: _Header, state: bool) -> int:
    """Sums the tensors inside `state/`, or else those outside it, in the order in which the file has them."""
    total = 0
    spans = [each["data_offsets"] for name, each in header.tensors.items() if name.startswith(_STATE) == state]
    for begin, end in sorted(spans):
        file.seek(8 + len(header.raw) + begin)
        for position in range(begin, end, _BLOCK_BYTES):
            total = zlib.crc32(file.read(min(_BLOCK_BYTES, end - position)), total)
    return total


def _encoded(header: Mapping[str, Any]) -> bytes:
    raw = json.dumps(header).encode()
    return raw + b" " * (-len(raw) % 8)  # the tensors start on a multiple of 8 bytes


def _start(blank: bytes, tensors: int, state: int) -> bytes:
    """Gives a file's bytes up to its first tensor. The header's own sum is taken with zeros in its place."""

    def filled(own: int) -> bytes:
        return blank.replace(f'"{BLANK[_KEY]}"'.encode(), f'"{_SUMS.format(tensors, state, own)}"'.encode())

    return len(blank).to_bytes(8, "little") + filled(zlib.crc32(filled(0)))

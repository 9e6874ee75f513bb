"""Images on the wire and on disk: each distinct frame once, booleans as bits, and compressed where that pays."""

import math
from collections.abc import Mapping
from typing import get_args

import numpy as np
import zstandard
from google.protobuf.internal.containers import MessageMap

from common.data import codec
from common.data.codec import Array, Columns, Dtype
from common.data.extra_windows import DEMONSTRATED
from common.data.frames import Cut, Stacks, is_picture
from common.errors import MessageError
from common.v1 import data_pb2

Compression = data_pb2.Compression

_INDEX = np.dtype("<i4")
_LEVEL = 1
_FEWEST_BYTES = 2048  # less is not worth a call
# How many times smaller the bytes must get. Zstandard is the faster the more it saves, so this bounds its time too.
_LEAST_RATIO = {data_pb2.COMPRESSION_NEAR: 8.0, data_pb2.COMPRESSION_FAR: 1.25}
_TRIAL_BYTES = 64 << 10
_MESSAGES_BETWEEN_TRIALS = 16


def choose_compression(setting: str, is_near: bool) -> "Compression.ValueType":
    """Returns what `replay.compress` means for a link, which is near if it stays on this machine."""
    if setting == "auto":
        return data_pb2.COMPRESSION_NEAR if is_near else data_pb2.COMPRESSION_FAR
    return data_pb2.COMPRESSION_ALWAYS if setting == "always" else data_pb2.COMPRESSION_NONE


def is_packable(name: str, row_shape: tuple[int, ...]) -> bool:
    """Says whether a column is packed wherever it goes."""
    return name.removeprefix(DEMONSTRATED).partition("/")[0] == "observation" and is_picture(row_shape)


class Packer:
    """Packs the messages of one stream, in the order in which its Unpacker will read them. One thread may use it."""

    def __init__(self, compression: "Compression.ValueType" = data_pb2.COMPRESSION_NONE) -> None:
        self.compression = compression
        self._compressor: zstandard.ZstdCompressor | None = None
        self._kept: Columns = {}
        self._until_trial: dict[str, int] = {}  # for each column that did not compress

    def encode(
        self,
        columns: Columns,
        plain: MessageMap[str, data_pb2.Array],
        packed: MessageMap[str, data_pb2.PackedArray],
        leading: int = 1,
        continued: Array | None = None,
    ) -> None:
        """Writes images into `packed`, and the other columns into `plain`.

        `leading` is how many axes of an observation column count its rows. `continued` lists the rows whose frames
        the next message is likely to repeat. Both ends keep those, so that they are not sent again.
        """
        others = {}
        for name, column in columns.items():
            if isinstance(column, Stacks) or (column.ndim > leading + 1 and is_packable(name, column.shape[leading:])):
                self.pack(name, column, packed[name], leading, continued)
            else:
                others[name] = column
        codec.encode(others, plain)

    def pack(
        self,
        name: str,
        column: Array | Stacks,
        message: data_pb2.PackedArray,
        leading: int = 1,
        continued: Array | None = None,
    ) -> None:
        """Packs one column."""
        message.dtype = column.dtype.name
        message.shape.extend(column.shape)
        row_shape = column.shape[leading:]
        cut = column.cut if isinstance(column, Stacks) else Cut.of(row_shape, message.dtype)
        if cut:
            content = self._pack_frames(name, column, cut, message.frames, continued).ravel()
        else:
            content = np.ascontiguousarray(column).ravel().view(np.uint8)
        if self.compression != data_pb2.COMPRESSION_NONE and is_picture(row_shape):
            if message.dtype == "bool" and content.max(initial=0) <= 1:
                content = np.packbits(content)
                message.bits = True
            if compressed := self._compressed(name, content):
                message.data = compressed
                message.zstd = True
                return
        message.data = content.tobytes()

    def _pack_frames(
        self, name: str, column: Array | Stacks, cut: Cut, message: data_pb2.Frames, continued: Array | None
    ) -> Array:
        """Describes the rows in `message`, and returns the frames that must be sent."""
        kept = self._kept.pop(name, np.empty((0, cut.frame_bytes), np.uint8))
        if isinstance(column, Stacks) and not len(kept):  # its frames have been compared already
            compacted = column.compacted()
            frames = compacted.frames
            index = compacted.index
        else:
            frames, index = Stacks.of(column, cut).beyond(kept)
        message.row_axes = len(cut.shape)
        message.before = cut.before
        message.after = cut.after
        message.sent = len(frames)
        message.reused = len(kept)
        message.index = index.astype(_INDEX).tobytes()
        if continued is not None:
            keep = np.unique(index[continued])
            message.keep = keep.astype(_INDEX).tobytes()
            self._kept[name] = np.concatenate(
                [kept[keep[keep < len(kept)]], frames[keep[keep >= len(kept)] - len(kept)]]
            )
        return frames

    def _compressed(self, name: str, content: Array) -> bytes | None:
        """Returns the compressed bytes if they pay. After a column has not, only a sample is tried now and then."""
        self._compressor = self._compressor or zstandard.ZstdCompressor(level=_LEVEL)
        if self.compression == data_pb2.COMPRESSION_ALWAYS:
            return self._compressor.compress(content.data)
        if len(content) < _FEWEST_BYTES:
            return None
        least_ratio = _LEAST_RATIO.get(self.compression, math.inf)
        if name in self._until_trial:
            self._until_trial[name] = (self._until_trial[name] - 1) % _MESSAGES_BETWEEN_TRIALS
            sample = content[-_TRIAL_BYTES:]
            if self._until_trial[name] or len(self._compressor.compress(sample.data)) * least_ratio > len(sample):
                return None
            del self._until_trial[name]
        compressed = self._compressor.compress(content.data)
        if len(compressed) * least_ratio > len(content):
            self._until_trial[name] = 0
        return compressed if len(compressed) < len(content) else None


class Unpacker:
    """Reads the messages of one stream, in order. One thread may use it.

    No message may stand for more than `most_bytes` of plain arrays. That is checked before anything is decompressed.
    """

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._decompressor: zstandard.ZstdDecompressor | None = None
        self._kept: Columns = {}

    def decode(self, plain: Mapping[str, data_pb2.Array], packed: Mapping[str, data_pb2.PackedArray]) -> Columns:
        """Returns all of a message's columns, those in frames as Stacks. Raises MessageError if one is malformed."""
        columns = codec.decode(plain)
        if not packed:
            return columns
        if len(packed) > codec.MAX_COLUMNS:
            raise MessageError(f"a message may hold at most {codec.MAX_COLUMNS} packed arrays, not {len(packed)}")
        if twice := columns.keys() & packed.keys():
            raise MessageError(f"{min(twice):.80} is both plain and packed")
        if sum(_plain_bytes(name, message) for name, message in packed.items()) > self._most_bytes:
            raise MessageError(f"a message's packed arrays may stand for at most {self._most_bytes:,} bytes")
        kept = self._kept
        self._kept = {}
        return columns | {name: self._unpack(name, message, kept.get(name)) for name, message in packed.items()}

    def _unpack(self, name: str, message: data_pb2.PackedArray, kept: Array | None) -> Array:
        shape = tuple(message.shape)
        if not message.HasField("frames"):
            return self._content(name, message, _plain_bytes(name, message)).view(message.dtype).reshape(shape)
        about = message.frames
        cut, index = _read_index(name, message)
        frames = self._content(name, message, about.sent * cut.frame_bytes).reshape(about.sent, cut.frame_bytes)
        if about.reused:
            if kept is None or kept.shape != (about.reused, cut.frame_bytes):
                raise MessageError(f"{name:.80} reuses frames that the message before it did not keep")
            frames = np.concatenate([kept, frames])
        if about.keep:
            self._kept[name] = frames[_positions(name, about.keep, len(frames), index.size)]
        return Stacks(cut, frames, index).as_column()

    def _content(self, name: str, message: data_pb2.PackedArray, size: int) -> Array:
        """Returns the `size` bytes that the message's data stands for."""
        data = message.data
        expected = -(-size // 8) if message.bits else size
        if message.zstd:
            self._decompressor = self._decompressor or zstandard.ZstdDecompressor()
            try:
                if zstandard.frame_content_size(data) != expected:  # it is what the library would allocate
                    raise MessageError(f"{name:.80} does not decompress to the {expected:,} bytes that it should")
                data = self._decompressor.decompress(data)
            except zstandard.ZstdError as error:
                raise MessageError(f"{name:.80} cannot be decompressed: {error}") from None
        if len(data) != expected:
            raise MessageError(f"{name:.80} should hold {expected:,} bytes, but holds {len(data):,}")
        content = np.frombuffer(data, np.uint8)
        return np.unpackbits(content, count=size) if message.bits else content


def _plain_bytes(name: str, message: data_pb2.PackedArray) -> int:
    shape = message.shape[: codec.MAX_DIMENSIONS + 1]
    if message.dtype not in get_args(Dtype):
        raise MessageError(f"{name:.80} has the unknown dtype {message.dtype!r:.40}")
    if len(shape) > codec.MAX_DIMENSIONS or min(shape, default=0) < 1:
        raise MessageError(f"{name:.80} has the impossible shape {list(shape)}")
    return math.prod(shape) * np.dtype(message.dtype).itemsize


def _read_index(name: str, message: data_pb2.PackedArray) -> tuple[Cut, Array]:
    about = message.frames
    shape = tuple(message.shape)
    leading = len(shape) - about.row_axes
    cut = Cut(shape[leading:], message.dtype, about.before, about.after)
    if not 0 < leading < len(shape) or cut not in (Cut.of(cut.shape, cut.dtype), Cut(cut.shape, cut.dtype)):
        raise MessageError(f"{name:.80} cannot be cut into frames as it says")
    count = math.prod(shape[:leading]) * cut.frames
    index = _positions(name, about.index, about.reused + about.sent, count)
    if len(index) != count or about.sent > count:
        raise MessageError(f"{name:.80} has {count:,} frames, but names {len(index):,} and sends {about.sent:,}")
    return cut, index.reshape(*shape[:leading], cut.frames)


def _positions(name: str, data: bytes, frames: int, most: int) -> Array:
    positions = np.frombuffer(data, _INDEX, len(data) // _INDEX.itemsize)
    if positions.nbytes != len(data) or len(positions) > most or ((positions < 0) | (positions >= frames)).any():
        raise MessageError(f"{name:.80} names frames that it does not have")
    return positions

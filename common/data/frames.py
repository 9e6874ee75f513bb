"""Images as their distinct frames, so that what consecutive frame stacks share is kept once.

Nothing here trusts that an observation is a stack. Two frames are shared only if all their bytes are equal, so any
data comes back bit for bit, whatever the order, the padding or the stride of its frames.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple, cast

import numpy as np

from common.data.codec import Array

_SHORTEST_SIDE = 5
_FEWEST_PIXELS = 256  # a smaller frame costs more to look up than to copy
_COLOURS = 3
_BLOCK_BYTES = 256 << 10  # work on this much at a time stays in the processor's cache
_HASH_ROUNDS = 4


def is_picture(shape: Sequence[int]) -> bool:
    """Says whether an array of this shape has a height and a width, and so may be worth compressing."""
    return _height_axis(shape) is not None


def _height_axis(shape: Sequence[int]) -> int | None:
    """The height and width are the largest two neighbouring axes."""
    axes = [axis for axis in range(len(shape) - 1) if min(shape[axis : axis + 2]) >= _SHORTEST_SIDE]
    return max(axes, key=lambda axis: shape[axis] * shape[axis + 1], default=None)


class Cut(NamedTuple):
    """How each row of a column divides into frames. Read as [before, values, after], it has before * after of them.

    shape             before   after   a frame is
    (4, 84, 84)       4        1       a grey picture
    (84, 84, 4)       1        4       a grey picture
    (4, 84, 84, 3)    4        1       a colour picture
    (84, 84, 12)      1        12      one colour of a picture

    A single colour picture, such as (84, 84, 3), has no cut.
    """

    shape: tuple[int, ...]
    dtype: str
    before: int = 1
    after: int = 1

    @classmethod
    def of(cls, shape: tuple[int, ...], dtype: str) -> "Cut | None":
        """Returns the cut of an image that could be a stack, or None. It depends on nothing but the shape."""
        axis = _height_axis(shape)
        if axis is None or shape[axis] * shape[axis + 1] < _FEWEST_PIXELS:
            return None
        before = math.prod(shape[:axis])
        after = math.prod(shape[axis + 2 :])
        if after == _COLOURS:
            after = 1
        return cls(shape, dtype, before, after) if before * after > 1 else None

    @property
    def frames(self) -> int:
        """Returns the number of frames in a row."""
        return self.before * self.after

    @property
    def frame_bytes(self) -> int:
        """Returns the size of one frame."""
        return math.prod(self.shape) // self.frames * np.dtype(self.dtype).itemsize

    @property
    def likely_new_frames(self) -> int:
        """Returns how many frames a step adds if the row is a stack. Channels that come in threes count as colours."""
        is_a_colour_picture = self.after == 1 and self.shape[-1] == _COLOURS
        return _COLOURS if self.frames % _COLOURS == 0 and not is_a_colour_picture else 1

    def split(self, rows: Array) -> Array:
        """Returns the bytes of every frame of these rows, in order, as [frames, frame_bytes]."""
        values = self.frame_bytes // rows.itemsize
        frames = np.ascontiguousarray(rows.reshape(-1, values, self.after).swapaxes(1, 2))
        return frames.view(np.uint8).reshape(-1, self.frame_bytes)

    def join(self, frames: Array, index: Array) -> Array:
        """Returns the rows that are made of these frames. `index` is [..., frames in a row]."""
        values = frames.view(self.dtype)
        shape = (*index.shape[:-1], *self.shape)
        if self.after == 1:
            return values.take(index, axis=0).reshape(shape)
        index = index.reshape(-1, self.after)
        rows = np.empty((len(index), values.shape[1], self.after), self.dtype)
        for block in _blocks(len(index), self.after * self.frame_bytes):
            for channel in range(self.after):  # five times as fast as numpy's own transposition
                rows[block, :, channel] = values[index[block, channel]]
        return rows.reshape(shape)


class Stacks:
    """A column of images, held as a table of frames and the numbers of each row's frames.

    It stands in for the array that it describes. Indexing, reshaping or concatenating its rows moves only numbers, and
    gives Stacks again. Any other use by numpy builds the array first.
    """

    def __init__(self, cut: Cut, frames: Array, index: Array) -> None:
        self.cut = cut
        self.frames = frames
        """Their bytes, as [frames, frame_bytes]. Some may be unused."""
        self.index = index
        """The position in `frames` of each row's frames, as [..., frames in a row]."""
        self.shape = (*index.shape[:-1], *cut.shape)
        self.dtype = np.dtype(cut.dtype)
        self.ndim = len(self.shape)
        self.size = math.prod(self.shape)
        self.nbytes = self.size * self.dtype.itemsize

    @classmethod
    def of(cls, rows: "Array | Stacks", cut: Cut) -> "Stacks":
        """Returns the rows in that cut, without looking for frames that are equal."""
        if isinstance(rows, Stacks) and rows.cut == cut:
            return rows
        frames = cut.split(np.asarray(rows))
        leading = rows.shape[: rows.ndim - len(cut.shape)]
        return cls(cut, frames, np.arange(len(frames)).reshape(*leading, cut.frames))

    def as_column(self) -> Array:
        """Returns this very object, for a place among columns."""
        return cast(Array, self)

    def compacted(self) -> "Stacks":
        """Returns the same rows without the frames that none of them uses."""
        is_used = np.zeros(len(self.frames), bool)
        is_used[self.index] = True
        if is_used.all():
            return self
        return Stacks(self.cut, self.frames[is_used], (np.cumsum(is_used) - 1)[self.index])

    def beyond(self, known: Array) -> tuple[Array, Array]:
        """Returns the distinct frames that are not among those `known`, and an index into the known and then those."""
        own = self.compacted()
        frames = np.concatenate([known, own.frames]) if len(known) else own.frames
        firsts = _first_copies(frames)
        is_kept = firsts == np.arange(len(frames))
        is_kept[: len(known)] = True
        positions = (np.cumsum(is_kept) - 1)[firsts[len(known) :]]
        return own.frames[is_kept[len(known) :]], positions[own.index]

    def take(self, rows: Array, axis: int) -> Any:
        """Returns those rows, as `ndarray.take` does."""
        return self[(slice(None),) * (axis % self.ndim) + (rows,)]

    def reshape(self, *shape: int) -> "Stacks":
        """Returns the same rows with other leading axes."""
        leading = len(shape) - len(self.cut.shape)
        if shape[leading:] != self.cut.shape:
            raise ValueError(f"stacks of {list(self.cut.shape)} cannot take the shape {list(shape)}")
        return Stacks(self.cut, self.frames, self.index.reshape(*shape[:leading], self.cut.frames))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        axes = sum(part.ndim if getattr(part, "dtype", None) == np.bool_ else part is not None for part in parts)
        if axes >= self.index.ndim or any(part is Ellipsis for part in parts):  # it reaches into the images
            return np.asarray(self)[key]
        return Stacks(self.cut, self.frames, self.index[key])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self.cut.join(self.frames, self.index).astype(dtype or self.dtype, copy=False)

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
        if function is np.concatenate and len(args) == 1 and kwargs.keys() <= {"axis"}:
            axis = kwargs.get("axis", 0)
            if axis in range(self.index.ndim - 1):
                return _concatenated([Stacks.of(part, self.cut).compacted() for part in args[0]], axis)
        return function(*_built(args), **{name: _built(value) for name, value in kwargs.items()})


def _built(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_built, value))
    return np.asarray(value) if isinstance(value, Stacks) else value


def _concatenated(parts: list[Stacks], axis: int) -> Stacks:
    if len(parts) == 1:
        return parts[0]
    starts = np.cumsum([0, *(len(part.frames) for part in parts[:-1])])
    index = np.concatenate([part.index + start for part, start in zip(parts, starts, strict=True)], axis)
    return Stacks(parts[0].cut, np.concatenate([part.frames for part in parts]), index)


def _first_copies(frames: Array) -> Array:
    """Returns, for each frame, the position of the first that has the same bytes.

    A hash proposes it, and a comparison confirms it. Frames whose hash misled try again among themselves, and after a
    few rounds count as distinct, which costs only room.
    """
    width = frames.shape[1]
    words = frames[:, : width - width % 8].view(np.uint64)
    hashes = np.einsum("ij,j->i", words, _hash_weights(words.shape[1]))
    compared = words if width % 8 == 0 else frames
    firsts = np.arange(len(frames))
    pending = firsts.copy()
    for _ in range(_HASH_ROUNDS):
        _, leaders, groups = np.unique(hashes[pending], return_index=True, return_inverse=True)
        proposed = pending[leaders[groups]]
        is_later = proposed != pending
        pending = pending[is_later]
        proposed = proposed[is_later]
        is_same = np.empty(len(pending), bool)
        for block in _blocks(len(pending), width):
            is_same[block] = (compared[pending[block]] == compared[proposed[block]]).all(axis=1)
        firsts[pending[is_same]] = proposed[is_same]
        pending = pending[~is_same]
        if len(pending) < 2:
            break
    return firsts


@cache
def _hash_weights(words: int) -> Array:
    """They are odd, so that a change in any one word changes the hash."""
    return np.random.default_rng(0).integers(1 << 63, size=words, dtype=np.uint64) * np.uint64(2) + np.uint64(1)


def _blocks(count: int, item_bytes: int) -> list[slice]:
    size = max(1, _BLOCK_BYTES // item_bytes)
    return [slice(start, start + size) for start in range(0, count, size)]

"""A column of images in which each frame is held once, for as long as any row uses it."""

from typing import NamedTuple

import numpy as np

from common.data.codec import Array
from common.data.frames import Cut, Stacks

_BLANK = 0  # the number of a frame of zeros, which a slot without a row points to


class Addition(NamedTuple):
    """Rows that are about to be written."""

    known: Array
    """The numbers of the held frames that they were compared with."""
    frames: Array
    """The frames that they need besides."""
    positions: Array
    """For each row, the positions of its frames among the known and then the new."""


class FrameColumn:
    """Keeps, for each slot of a ring, the numbers of its frames in a pool.

    Each frame counts the rows that use it, and is free again when the last of them is released. So a stack stays whole
    however long ago its older frames came, and whatever has been overwritten since. Free frames are used before
    untouched ones, so the pool takes only as much memory as it has ever needed.
    """

    def __init__(self, cut: Cut, slots: int, size: int) -> None:
        self.cut = cut
        self.size = size
        """The frames that the pool can hold."""
        self.touched = 0
        """The frames that it has ever held at once."""
        self.index = np.zeros((slots, cut.frames), np.int32)
        self._blocks = [np.zeros((size + 1, cut.frame_bytes), np.uint8)]
        self._users = np.zeros(size + 1, np.int32)
        self._freed = np.zeros(size, np.int32)  # a stack, of which the first `_freed_count` are valid
        self._freed_count = 0

    @property
    def room(self) -> int:
        """Returns how many more frames fit."""
        return self.size - self.touched + self._freed_count

    def grow(self, size: int) -> None:
        """Makes room for that many frames in all. The frames that are held stay where they are."""
        further = size - self.size
        self._blocks.append(np.zeros((further, self.cut.frame_bytes), np.uint8))
        self._users = np.pad(self._users, (0, further))
        self._freed = np.pad(self._freed, (0, further))
        self.size += further

    def prepare(self, rows: Array, related_slots: Array) -> Addition:
        """Finds the frames of these rows that neither repeat each other nor are held by the related slots."""
        known = np.setdiff1d(self.index[related_slots], [_BLANK])
        return Addition(known, *Stacks.of(rows, self.cut).beyond(self.read(known)))

    def write(self, slots: Array, addition: Addition) -> None:
        """Puts prepared rows in released slots. There must be room, and the related slots must still be held."""
        numbers = self._allocate(len(addition.frames))
        for block, part, positions in self._by_block(numbers):
            block[positions] = addition.frames[part]
        index = np.concatenate([addition.known, numbers])[addition.positions]
        self.index[slots] = index
        used, counts = np.unique(index, return_counts=True)
        self._users[used] += counts

    def release(self, slots: Array) -> None:
        """Empties these slots, and frees the frames that no other uses. A slot may be empty already."""
        index = self.index[slots]
        used, counts = np.unique(index[index != _BLANK], return_counts=True)
        self.index[slots] = _BLANK
        self._users[used] -= counts
        freed = used[self._users[used] == 0]
        self._freed[self._freed_count : self._freed_count + len(freed)] = freed
        self._freed_count += len(freed)

    def take(self, slots: Array) -> Stacks:
        """Returns a copy of the rows at these slots, with each of their frames once."""
        index = self.index[slots]
        numbers, positions = np.unique(index, return_inverse=True)
        return Stacks(self.cut, self.read(numbers), positions.reshape(index.shape))

    def read(self, numbers: Array) -> Array:
        """Returns a copy of the frames with these numbers."""
        if len(self._blocks) == 1:
            return self._blocks[0].take(numbers, axis=0)
        frames = np.empty((len(numbers), self.cut.frame_bytes), np.uint8)
        for block, part, positions in self._by_block(numbers):
            frames[part] = block[positions]
        return frames

    def _allocate(self, count: int) -> Array:
        reused = min(count, self._freed_count)
        self._freed_count -= reused
        fresh = np.arange(self.touched, self.touched + count - reused) + 1
        self.touched += len(fresh)
        return np.concatenate([self._freed[self._freed_count : self._freed_count + reused], fresh])

    def _by_block(self, numbers: Array) -> list[tuple[Array, Array | slice, Array]]:
        """Gives each block, which of the numbers lie in it, and where."""
        if len(self._blocks) == 1:
            return [(self._blocks[0], slice(None), numbers)]
        found: list[tuple[Array, Array | slice, Array]] = []
        for block in self._blocks:
            is_inside = (numbers >= 0) & (numbers < len(block))
            found.append((block, is_inside, numbers[is_inside]))
            numbers = numbers - len(block)
        return found

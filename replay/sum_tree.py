"""A wide tree of sums, which numpy walks for a whole batch at once."""

import numpy as np

from common.codec import Array

_WIDTH = 16


class SumTree:
    """Parents are recomputed from their children, never adjusted, so rounding errors cannot build up."""

    def __init__(self, size: int) -> None:
        self._sums: list[Array] = []  # leaves first; each level is [parents, _WIDTH]
        while not self._sums or size > 1:
            size = -(-size // _WIDTH)
            self._sums.append(np.zeros((size, _WIDTH)))
        self._maxima = [self._sums[0], *(np.zeros_like(level) for level in self._sums[1:])]
        self.leaves = self._sums[0].reshape(-1)

    @property
    def total(self) -> float:
        return float(self._sums[-1].sum())

    @property
    def maximum(self) -> float:
        return float(self._maxima[-1].max())

    def set(self, indices: Array, values: Array | float) -> None:
        """Where an index repeats, its last value wins."""
        self.leaves[indices] = values
        for level in range(1, len(self._sums)):
            indices = indices // _WIDTH
            if len(indices) > 64:
                indices = np.unique(indices, sorted=False)
            self._sums[level].flat[indices] = self._sums[level - 1].take(indices, axis=0).sum(axis=1)
            self._maxima[level].flat[indices] = self._maxima[level - 1].take(indices, axis=0).max(axis=1)

    def find(self, fractions: Array) -> Array:
        """The leaf at each fraction of the total. It is never one whose value is zero."""
        indices, rows = np.zeros(len(fractions), np.int64), np.arange(len(fractions))
        remaining = fractions * self.total
        for level in reversed(self._sums):
            ends = level.take(indices, axis=0).cumsum(axis=1)
            remaining = np.minimum(remaining, np.nextafter(ends[:, -1], 0))
            child = (ends > remaining[:, None]).argmax(axis=1)
            remaining = remaining - np.where(child > 0, ends[rows, child - 1], 0)
            indices = indices * _WIDTH + child
        return indices

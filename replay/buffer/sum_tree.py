"""A wide tree of sums, which numpy walks for a whole batch at once."""

import numpy as np

from common.data.codec import Array

_WIDTH = 16
_TOP = 4096  # at most this many nodes, which are searched directly
_BELOW_ONE = 1 - 2**-50
_ONES = np.ones(_WIDTH)


class SumTree:
    """Holds a non-negative value for each leaf, and finds leaves in proportion to them in O(log size).

    Parents are recomputed from their children, never adjusted, so rounding errors cannot build up. numpy is slow along
    a short last axis, so children are transposed to the first, or summed by a product.
    """

    def __init__(self, size: int) -> None:
        self._sums: list[Array] = []  # leaves first; each level is [parents, _WIDTH]
        while not self._sums or size > _TOP:
            size = -(-size // _WIDTH)
            self._sums.append(np.zeros((size, _WIDTH)))
        self._top = np.zeros(size)
        self._maxima = [self._sums[0], *(np.zeros_like(level) for level in (*self._sums[1:], self._top))]
        self.leaves = self._sums[0].reshape(-1)

    @property
    def total(self) -> float:
        """Returns the sum of all leaves."""
        return float(self._top.sum())

    @property
    def maximum(self) -> float:
        """Returns the largest leaf."""
        return float(self._maxima[-1].max())

    def set(self, indices: Array, values: Array | float) -> None:
        """Sets these leaves and recomputes their ancestors. Where an index repeats, its last value wins."""
        self.leaves[indices] = values
        indices = np.sort(indices)
        for level, parents in enumerate((*self._sums[1:], self._top)):
            indices = indices // _WIDTH
            indices = indices[np.diff(indices, prepend=-1) > 0]
            parents.reshape(-1)[indices] = self._sums[level].take(indices, axis=0) @ _ONES
            largest = np.ascontiguousarray(self._maxima[level].take(indices, axis=0).T).max(axis=0)
            self._maxima[level + 1].reshape(-1)[indices] = largest

    def find(self, fractions: Array) -> Array:
        """Returns the leaf at each fraction of the total. It is never one whose value is zero."""
        top = np.concatenate([[0], self._top.cumsum()])
        remaining = np.minimum(fractions, _BELOW_ONE) * top[-1]
        indices = np.searchsorted(top, remaining, side="right") - 1
        columns = np.arange(len(fractions))
        remaining -= top[indices]
        edges = np.zeros((_WIDTH + 1, len(fractions)))
        for level in reversed(self._sums):
            for child, values in enumerate(level.take(indices, axis=0).T):
                np.add(edges[child], values, out=edges[child + 1])
            remaining = np.minimum(remaining, edges[-1] * _BELOW_ONE)
            children = (edges[1:] <= remaining).sum(axis=0, dtype=np.uint8)
            remaining -= edges[children, columns]
            indices = indices * _WIDTH + children
        return indices

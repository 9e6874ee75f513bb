"""The ways of choosing which windows to train on. Samplers know only slots and priorities."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from common.config.schema import ReplayConfig
from common.data.codec import Array
from replay.buffer.sum_tree import SumTree

_LEAST_PRIORITY = 1e-6  # so that no window becomes unreachable


class Draw(NamedTuple):
    slots: Array
    """[batches, batch size]"""
    odds: Array | None = None
    """How many times likelier each was than under uniform sampling."""


class Sampler(ABC):
    def __init__(self, capacity: int, random: np.random.Generator) -> None:
        self.size = 0
        self.holds = np.zeros(capacity, bool)
        self._random = random
        self._end = 0  # no slot from here on has been used

    def add(self, slots: Array) -> None:
        """The slots are distinct, and not held yet."""
        self.holds[slots] = True
        self.size += len(slots)
        self._end = max(self._end, int(slots.max(initial=0)) + 1)

    def remove(self, slots: Array) -> None:
        self.size -= int(np.count_nonzero(self.holds[slots]))
        self.holds[slots] = False

    def update(self, slots: Array, priorities: Array) -> None:  # noqa: B027 (most have no priorities to keep)
        """The slots are held, and may repeat."""

    @abstractmethod
    def draw(self, batches: int, batch_size: int) -> Draw: ...


class Uniform(Sampler):
    def draw(self, batches: int, batch_size: int) -> Draw:
        wanted, found = batches * batch_size, np.empty(0, np.int64)
        while len(found) < wanted:
            tries = min(int(1.1 * (wanted - len(found)) * self._end / self.size) + 16, 1 << 22)
            slots = self._random.integers(self._end, size=tries)
            found = np.concatenate([found, slots[self.holds[slots]]])
        return Draw(found[:wanted].reshape(batches, batch_size))


class Proportional(Sampler):
    """P(i) follows (priority + eps) ^ alpha. Schaul et al. 2016, "Prioritized Experience Replay"."""

    def __init__(self, capacity: int, random: np.random.Generator, alpha: float) -> None:
        super().__init__(capacity, random)
        self._tree, self._alpha = SumTree(capacity), alpha

    def add(self, slots: Array) -> None:
        super().add(slots)
        self._tree.set(slots, self._tree.maximum or 1.0)

    def remove(self, slots: Array) -> None:
        self._tree.set(slots[self.holds[slots]], 0.0)
        super().remove(slots)

    def update(self, slots: Array, priorities: Array) -> None:
        self._tree.set(slots, (priorities.astype(np.float64) + _LEAST_PRIORITY) ** self._alpha)

    def draw(self, batches: int, batch_size: int) -> Draw:
        slots = self._tree.find(_stratified(self._random, batches, batch_size).ravel()).reshape(batches, batch_size)
        return Draw(slots, self._tree.leaves[slots] * (self.size / self._tree.total))


class Rank(Sampler):
    """P(i) follows rank ^ -alpha, from the same paper. Ranks are sorted afresh once a twentieth have changed."""

    def __init__(self, capacity: int, random: np.random.Generator, alpha: float) -> None:
        super().__init__(capacity, random)
        self._alpha = alpha
        self._priorities = np.zeros(capacity, np.float32)
        self._order = np.empty(0, np.int64)
        self._mass = np.empty(0)  # of the ranks up to each one
        self._changes = 0

    def add(self, slots: Array) -> None:
        super().add(slots)
        self.update(slots, np.full(len(slots), np.inf))  # first in rank until it has been trained on

    def remove(self, slots: Array) -> None:
        self._changes += int(np.count_nonzero(self.holds[slots]))
        super().remove(slots)

    def update(self, slots: Array, priorities: Array) -> None:
        self._priorities[slots] = priorities
        self._changes += len(slots)

    def draw(self, batches: int, batch_size: int) -> Draw:
        if self._changes > len(self._order) // 20:
            self._sort()
        ranks = self._ranks_at(_stratified(self._random, batches, batch_size))
        while (gone := ~self.holds[self._order[ranks]]).any():
            ranks[gone] = self._ranks_at(self._random.random(np.count_nonzero(gone)))
        size = len(self._order)
        return Draw(self._order[ranks], (ranks + 1.0) ** -self._alpha * (size / self._mass[size - 1]))

    def _ranks_at(self, fractions: Array) -> Array:
        mass = self._mass[: len(self._order)]
        return np.searchsorted(mass, fractions * mass[-1])

    def _sort(self) -> None:
        held = np.flatnonzero(self.holds[: self._end])
        self._order, self._changes = held[np.argsort(-self._priorities[held])], 0
        if len(self._mass) < len(held):
            self._mass = np.cumsum(np.arange(1.0, min(2 * len(held), len(self.holds)) + 1) ** -self._alpha)


def _stratified(random: np.random.Generator, batches: int, batch_size: int) -> Array:
    """For each batch, one point from each of `batch_size` equal parts of [0, 1)."""
    return (np.arange(batch_size) + random.random((batches, batch_size))) / batch_size


def make_sampler(config: ReplayConfig, capacity: int, random: np.random.Generator) -> Sampler:
    if config.sampler == "uniform":
        return Uniform(capacity, random)
    return {"proportional": Proportional, "rank": Rank}[config.sampler](capacity, random, config.alpha)

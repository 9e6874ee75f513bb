"""A ring of rows, linked into episodes.

A row is one observation, with the action and reward that led to it. So rows are written once, no observation is
stored twice, and an episode of n steps takes n + 1 rows. A row's `id` counts all rows ever written, and its slot is
that modulo the capacity. Rows after a held row are newer, so they are held too; rows before it may be gone.
"""

from typing import NamedTuple

import numpy as np

from common.data.chunks import RUNNING, TERMINATED, TRUNCATED, Chunks
from common.data.codec import Array, Columns
from common.data.layout import Column, Layout, check_shapes
from common.data.window import Window

NO_ROW = -1


class Appended(NamedTuple):
    slots: Array
    """The slots that were written."""
    tails: Array
    """The id of each chunk's last row."""
    ready: Array
    """The slots at which a whole window now starts."""


class Storage:
    def __init__(self, layout: Layout, window: Window, capacity: int) -> None:
        self.capacity, self.written, self._first_id = capacity, 0, 0
        self._layout, self._window = layout, window
        self.columns = {name: column.zeros(capacity) for name, column in layout.columns.items()}
        self._next_slot = np.zeros(capacity, np.int64)  # the row's own slot, if none follows yet
        self._previous_id = np.zeros(capacity, np.int64)
        self._step = np.zeros(capacity, np.int64)
        self._terminal = np.zeros(capacity, bool)

    @property
    def oldest_id(self) -> int:
        return max(self._first_id, self.written - self.capacity)

    @property
    def rows(self) -> int:
        return self.written - self.oldest_id

    def ids(self, slots: Array) -> Array:
        ids: Array = self.written - 1 - (self.written - 1 - slots) % self.capacity
        return ids

    def append(self, chunks: Chunks, tails: Array) -> Appended:
        """`tails` holds the row that each chunk continues, or NO_ROW. The chunks must fit in the ring."""
        counts = chunks.length + 1
        # A tail that this very append may overwrite is given up, and its chunk starts afresh.
        continues = tails >= max(self._first_id, self.written + int(counts.sum()) - self.capacity)
        ends = np.cumsum(counts)
        starts = ends - counts
        is_start = np.zeros(ends[-1], bool)
        is_start[starts] = True
        is_new = np.ones(ends[-1], bool)
        is_new[starts[continues]] = False

        ids = self.written + np.cumsum(is_new) - 1
        ids[starts[continues]] = tails[continues]
        slots = ids % self.capacity
        new_slots, stepped, fresh = slots[is_new], slots[~is_start], slots[starts[~continues]]
        self.written += len(new_slots)

        for name in self._layout.per_observation:
            self.columns[name][new_slots] = chunks.columns[name][is_new]
        for name in self._layout.per_step:
            self.columns[name][stepped] = chunks.columns[name]
            self.columns[name][fresh] = -1 if name == "discrete" else 0

        # Steps are numbered from the first row stored, so windows tile whatever part of an episode is here.
        first_steps = np.where(continues, self._step[slots[starts]], 0)
        self._step[slots] = np.arange(ends[-1]) + np.repeat(first_steps - starts, counts)
        self._previous_id[fresh] = NO_ROW
        self._previous_id[stepped] = ids[:-1][~is_start[1:]]
        self._next_slot[new_slots] = new_slots
        self._next_slot[slots[:-1][~is_start[1:]]] = stepped
        self._terminal[new_slots] = False
        self._terminal[slots[ends - 1]] = chunks.ending == TERMINATED

        # A window is whole once the row at its far end is here, or its episode has ended.
        completed = self._starts_among(self._ancestors(ids[~is_start], self._window.steps)[-1])
        cut_short = self.close(ids[ends - 1][chunks.ending != RUNNING])
        return Appended(new_slots, ids[ends - 1], np.concatenate([completed, cut_short]))

    def close(self, tails: Array) -> Array:
        """The slots of the windows that become whole, though short, when episodes end at these rows."""
        return self._starts_among(np.concatenate([tails[:0], *self._ancestors(tails, self._window.steps - 1)]))

    def windows(self, starts: Array) -> Columns:
        """Each column as [window, row, ...]. Rows outside the episode repeat the nearest one, and are not `valid`."""
        burn_in = self._window.burn_in
        slots = np.empty((self._window.rows, len(starts)), np.int64)
        slots[burn_in] = starts
        for row in range(burn_in, len(slots) - 1):
            slots[row + 1] = self._next_slot[slots[row]]
        valid = np.ones(slots.shape, bool)
        valid[burn_in + 1 :] = slots[burn_in + 1 :] != slots[burn_in:-1]
        for row, ids in zip(range(burn_in - 1, -1, -1), self._ancestors(self.ids(starts), burn_in), strict=True):
            valid[row] = ids != NO_ROW
            slots[row] = np.where(valid[row], ids % self.capacity, slots[row + 1])
        by_window = np.ascontiguousarray(slots.T)
        windows = {
            name: column.take(by_window[:, : burn_in + 1] if name == "state" else by_window, axis=0)
            for name, column in self.columns.items()
        }
        return windows | {"valid": valid.T, "terminal": self._terminal[slots[-1]]}

    def refresh_states(self, starts: Array, states: Array) -> None:
        """Stores each state where the window after `starts` begins its burn-in."""
        slots, reached = starts, np.ones(len(starts), bool)
        for _ in range(self._window.trained - self._window.burn_in):
            following = self._next_slot[slots]
            slots, reached = following, reached & (following != slots)
        self.columns["state"][slots[reached]] = states[reached]

    def first_priorities(self, starts: Array) -> Array:
        """The largest that the actor gave any of each window's trained steps."""
        slots, largest = starts, np.zeros(len(starts), np.float32)
        for _ in range(self._window.trained):
            slots = self._next_slot[slots]
            largest = np.maximum(largest, self.columns["priority"][slots])
        return largest

    def episodes(self) -> Chunks:
        """All that is held, as one chunk for each episode. Those still under way count as truncated."""
        ids = np.arange(self.oldest_id, self.written)
        previous = self._ancestors(ids, 1)[0]
        roots = np.where(previous == NO_ROW, ids, previous) - self.oldest_id
        while (roots != (further := roots[roots])).any():
            roots = further
        counts = np.bincount(roots)
        order = np.argsort(roots, kind="stable")
        order, counts = order[counts[roots[order]] > 1], counts[counts > 1]
        slots, ends = ids[order] % self.capacity, np.cumsum(counts)
        stepped = np.delete(slots, ends - counts)
        columns = {name: self.columns[name][slots] for name in self._layout.per_observation}
        columns |= {name: self.columns[name][stepped] for name in self._layout.per_step}
        endings = np.where(self._terminal[slots[ends - 1]], TERMINATED, TRUNCATED).astype(np.int8)
        first_steps = self._step[slots[ends - counts]]
        return Chunks(np.arange(len(counts)), first_steps, (counts - 1).astype(np.int32), endings, columns)

    def copy_rows(self, first: int, end: int) -> Columns:
        slots = np.arange(first, end) % self.capacity
        return {name: column.take(slots, axis=0) for name, column in self._saved_columns().items()}

    def load_rows(self, first: int, end: int, rows: Columns) -> None:
        columns, slots = self._saved_columns(), np.arange(first, end) % self.capacity
        check_shapes(
            rows, {name: Column(each.shape[1:], each.dtype.name) for name, each in columns.items()}, len(slots)
        )
        for name, column in columns.items():
            column[slots] = rows[name]

    def relink(self, first: int, written: int, open_tails: Array) -> Array:
        """Takes up the rows that were loaded, and returns the slots at which a whole window starts."""
        self._first_id, self.written = first, written
        ids = np.arange(first, written)
        slots, previous = ids % self.capacity, self._ancestors(ids, 1)[0]
        self._next_slot[slots] = slots
        self._next_slot[previous[previous != NO_ROW] % self.capacity] = slots[previous != NO_ROW]
        return np.setdiff1d(self._starts_among(previous), self.close(open_tails))

    def _saved_columns(self) -> Columns:
        return self.columns | {"previous_id": self._previous_id, "step": self._step, "terminal": self._terminal}

    def _ancestors(self, ids: Array, generations: int) -> list[Array]:
        """The ids one, two, ... rows earlier in their episodes, or NO_ROW where that row is not held."""
        found = []
        for _ in range(generations):
            earlier = self._previous_id[ids % self.capacity]
            ids = np.where((ids >= self.oldest_id) & (earlier >= self.oldest_id), earlier, NO_ROW)
            found.append(ids)
        return found

    def _starts_among(self, ids: Array) -> Array:
        slots: Array = ids[ids != NO_ROW] % self.capacity
        return slots if self._window.trained == 1 else slots[self._step[slots] % self._window.trained == 0]

"""A ring of rows, linked into episodes.

A row is one observation, with the action and reward that led to it. So rows are written once, no observation is
stored twice, and an episode of n steps takes n + 1 rows. A row's `id` counts all rows ever written, and its slot is
that modulo the capacity. Rows after a held row are newer, so they are held too; rows before it may be gone.

Images that could be frame stacks are held as their distinct frames. If those outgrow their room, the oldest rows go
before the ring is full.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from common.data.chunks import RUNNING, TERMINATED, TRUNCATED, Chunks
from common.data.codec import Array, Columns
from common.data.frames import Stacks
from common.data.layout import Column, Layout, check_shapes
from common.data.window import Window
from replay.buffer.ring_columns import RingColumns

NO_ROW = -1


class Appended(NamedTuple):
    """What one call of `Storage.append` changed."""

    slots: Array
    """The slots that were written, or emptied to make room for frames."""
    tails: Array
    """The id of each chunk's last row."""
    ready: Array
    """The slots at which a whole window now starts."""


class Episodes(NamedTuple):
    """All that is held, as one chunk for each episode."""

    chunks: Chunks
    """These have no columns."""
    slots: dict[str, Array]
    """For each column, these are the slots of its rows, in the chunks' order."""


class _Placement(NamedTuple):
    """Where the observations of some chunks go in the ring."""

    ids: Array
    slots: Array
    """For each observation, these are its row's id and slot."""
    is_new: Array
    """For each observation, this is False if it repeats the row that its chunk continues."""
    follows_step: Array
    """For each observation, this is False if it is the first of its chunk."""
    firsts: Array
    lasts: Array
    """For each chunk, these are the positions of its first and its last observation."""
    continues: Array
    """For each chunk, this is True if it is joined to a row that is already held."""


class Storage:
    """Holds the newest `capacity` rows in columns that are allocated once, and reads windows from them.

    Its table owns it and calls it from one thread, so it takes no locks. It copies what it is given and what it
    returns, so callers never hold a view of the ring.
    """

    def __init__(
        self, layout: Layout, window: Window, capacity: int, grow: Callable[[str], bool] = lambda _: False
    ) -> None:
        """`grow` is given a column's name whenever its frames do not fit, and says whether it has made more room."""
        self.capacity = capacity
        self.written = 0
        self._first_id = 0
        self._layout = layout
        self._window = window
        self._values = RingColumns(layout, window, capacity, grow)
        self.columns = self._values.plain
        self.framed = self._values.framed
        self._next_slot = np.zeros(capacity, np.int64)  # the row's own slot, if none follows yet
        self._previous_id = np.zeros(capacity, np.int64)
        self._step = np.zeros(capacity, np.int64)
        self._terminal = np.zeros(capacity, bool)

    @property
    def oldest_id(self) -> int:
        """Returns the id of the oldest row that has not been overwritten."""
        return max(self._first_id, self.written - self.capacity)

    @property
    def rows(self) -> int:
        """Returns how many rows are held."""
        return self.written - self.oldest_id

    def ids(self, slots: Array) -> Array:
        """Returns the id of the row that each slot holds now."""
        ids: Array = self.written - 1 - (self.written - 1 - slots) % self.capacity
        return ids

    def append(self, chunks: Chunks, tails: Array) -> Appended:
        """Writes the chunks over the oldest rows, and links each to the earlier rows of its episode.

        `tails` holds the id of the row that each chunk continues, or NO_ROW. The chunks must fit in the ring.

        For example, take a ring of 6 rows and Window(1, 1, 2), which needs 2 steps after its start. The first call
        brings two steps of episode A, and episode B, which terminates after one. The second call brings two more
        steps of A, with the tail 2:

                      observations   ids       slots written   tails   ready
            call 1    A0 A1 A2       0 1 2     0 1 2           2       0
                      B0 B1          3 4       3 4             4       3
            call 2    A2 A3 A4       2 5 6     5 0             6       1 2

        A2 came twice but is stored once, and A4 overwrites A0. B's window is short, but is ready because B has
        ended. The cost is one copy of the chunks, and `window.steps` look-ups for each step.
        """
        oldest = self.oldest_id
        placed = self._place_with_frames(chunks, tails) if self.framed else self._place(chunks, tails)
        new_slots = placed.slots[placed.is_new]
        changed = new_slots
        if self._first_id > oldest:
            changed = np.union1d(new_slots, np.arange(oldest, self._first_id) % self.capacity)
        self.written += len(new_slots)
        self._write_columns(chunks, placed, new_slots)
        self._link_rows(chunks, placed, new_slots)

        # A window is whole once the row at its far end is here, or its episode has ended.
        new_tails = placed.ids[placed.lasts]
        completed = self._starts_among(self._ancestors(placed.ids[placed.follows_step], self._window.steps)[-1])
        cut_short = self.close(new_tails[chunks.ending != RUNNING])
        return Appended(changed, new_tails, np.concatenate([completed, cut_short]))

    def close(self, tails: Array) -> Array:
        """Returns the slots of the windows that become whole, though short, when episodes end at these rows."""
        return self._starts_among(np.concatenate([tails[:0], *self._ancestors(tails, self._window.steps - 1)]))

    def windows(self, starts: Array, packed: bool = False, bootstrap_steps: int = 0) -> Columns:
        """Returns the windows whose first trained rows are at these slots, with each column as [window, row, ...].

        Rows outside the episode repeat the nearest one, and are not `valid`. `terminal` says whether a window's last
        row is a terminal state. `state` is given only up to the start, since the learner unrolls the rest.

        After the example in `append`, slots 0 to 5 hold A4 A1 A2 B0 B1 A3. Window(1, 1, 2) has one row before its
        start, and two after it:

            start   slots      observations   valid              terminal
            2       1 2 5 0    A1 A2 A3 A4    yes yes yes yes    no
            3       3 3 4 4    B0 B0 B1 B1    no  yes yes no     yes

        With `packed`, large observations may come as Stacks. Those between the trained steps and the one that is
        `bootstrap_steps` after the start are then replaced by that one, so that they need not be copied or sent.

        All windows follow their links together, a row at a time. Each column is then copied once.
        """
        burn_in = self._window.burn_in
        slots = np.empty((self._window.rows, len(starts)), np.int64)  # [row, window], so that a row is contiguous
        valid = np.ones(slots.shape, bool)
        slots[burn_in] = starts
        self._walk_forwards(slots, valid)
        self._walk_backwards(slots, valid)
        by_window = np.ascontiguousarray(slots.T)
        names = self._layout.without_hindsight.columns
        windows = {name: self._values.take_windows(name, by_window, packed, bootstrap_steps) for name in names}
        return windows | {"valid": valid.T, "terminal": self._terminal[slots[-1]]}

    def take(self, name: str, slots: Array) -> Array:
        """Returns a copy of a column's rows at these slots."""
        return self._values.take(name, slots)

    def refresh_states(self, starts: Array, states: Array) -> None:
        """Stores each recurrent state at the row where the window after `starts` begins its burn-in."""
        slots = starts
        reached = np.ones(len(starts), bool)
        for _ in range(self._window.trained - self._window.burn_in):
            following = self._next_slot[slots]
            reached &= following != slots
            slots = following
        self.columns["state"][slots[reached]] = states[reached]

    def first_priorities(self, starts: Array) -> Array:
        """Returns, for each window, the largest priority that the actor gave any of its trained steps."""
        slots = starts
        largest = np.zeros(len(starts), np.float32)
        for _ in range(self._window.trained):
            slots = self._next_slot[slots]
            largest = np.maximum(largest, self.columns["priority"][slots])
        return largest

    def episodes(self) -> Chunks:
        """Returns a copy of all that is held, as one chunk for each episode. Those under way count as truncated."""
        chunks, slots = self.find_episodes()
        return replace(chunks, columns={name: self.take(name, slots[name]) for name in slots})

    def find_episodes(self) -> Episodes:
        """Returns where the rows of `episodes` are, without copying them."""
        ids = np.arange(self.oldest_id, self.written)
        previous = self._ancestors(ids, 1)[0]
        # Each row finds its episode's first row by pointer jumping, which doubles its reach with each pass.
        roots = np.where(previous == NO_ROW, ids, previous) - self.oldest_id
        while (roots != (further := roots[roots])).any():
            roots = further
        counts = np.bincount(roots)
        order = np.argsort(roots, kind="stable")
        order = order[counts[roots[order]] > 1]  # a row on its own is no step
        counts = counts[counts > 1]
        slots = ids[order] % self.capacity
        ends = np.cumsum(counts)
        step_slots = np.delete(slots, ends - counts)
        by_column = dict.fromkeys(self._layout.per_observation, slots)
        by_column |= dict.fromkeys(self._layout.per_step, step_slots)
        endings = np.where(self._terminal[slots[ends - 1]], TERMINATED, TRUNCATED).astype(np.int8)
        first_steps = self._step[slots[ends - counts]]
        lengths = (counts - 1).astype(np.int32)
        return Episodes(Chunks(np.arange(len(counts)), first_steps, lengths, endings, {}), by_column)

    def copy_rows(self, first: int, end: int) -> Columns:
        """Returns a copy of the rows with ids from `first` up to `end`, with their links, for a snapshot.

        A column that is held as frames gives Stacks.
        """
        slots = np.arange(first, end) % self.capacity
        rows = {name: column.take(slots, axis=0) for name, column in self._saved_columns().items()}
        return rows | {name: self._values.take(name, slots, packed=True) for name in self.framed}

    def load_rows(self, first: int, end: int, rows: Columns) -> None:
        """Puts back what `copy_rows` gave, the oldest first. Call `relink` once all rows are loaded."""
        columns = self._saved_columns()
        slots = np.arange(first, end) % self.capacity
        types = {name: Column(each.shape[1:], each.dtype.name) for name, each in columns.items()}
        check_shapes(rows, types | self._layout.columns, len(slots))
        self._values.check_frames_fit(len(slots))
        if not self.rows:
            self._first_id = first
        self.written = first
        previous = rows["previous_id"][rows["previous_id"] < first]
        stacks = {name: rows[name] for name in self.framed}
        while not self._write_frames(stacks, slots, previous[previous >= self.oldest_id]):
            continue
        for name, column in columns.items():
            column[slots] = rows[name]
        self.written = end

    def unlink(self, first: int, end: int) -> None:
        """Takes the rows with ids from `first` up to `end` out of their episodes, which end before and start after."""
        self._previous_id[(first <= self._previous_id) & (self._previous_id < end)] = NO_ROW
        self._previous_id[np.arange(first, end) % self.capacity] = NO_ROW

    def relink(self, first: int, written: int, open_tails: Array) -> Array:
        """Rebuilds the forward links of loaded rows, and returns the slots at which a whole window starts."""
        if self.rows:
            self._drop_before(min(first, self.written))
        self._first_id = max(first, self._first_id)
        self.written = written
        ids = np.arange(self._first_id, written)
        slots = ids % self.capacity
        previous = self._ancestors(ids, 1)[0]
        self._next_slot[slots] = slots
        self._next_slot[previous[previous != NO_ROW] % self.capacity] = slots[previous != NO_ROW]
        return np.setdiff1d(self._starts_among(previous), self.close(open_tails))

    def _place(self, chunks: Chunks, tails: Array) -> _Placement:
        """Gives each observation its id: the next unused one, or that of the tail which it repeats."""
        counts = chunks.length + 1
        ends = np.cumsum(counts)
        firsts = ends - counts
        total = int(ends[-1])
        # A tail that this very append may overwrite is given up, and its chunk starts afresh.
        continues = tails >= max(self._first_id, self.written + total - self.capacity)
        repeats = firsts[continues]
        follows_step = np.ones(total, bool)
        follows_step[firsts] = False
        is_new = np.ones(total, bool)
        is_new[repeats] = False
        ids = self.written + np.cumsum(is_new) - 1
        ids[repeats] = tails[continues]
        return _Placement(ids, ids % self.capacity, is_new, follows_step, firsts, ends - 1, continues)

    def _place_with_frames(self, chunks: Chunks, tails: Array) -> _Placement:
        """Places the chunks and writes their frames. If the room for those costs a tail, it places them anew."""
        self._values.check_frames_fit(chunks.steps + len(chunks.length))
        stacks = {name: Stacks.of(chunks.columns[name], column.cut) for name, column in self.framed.items()}
        while True:
            placed = self._place(chunks, tails)
            new_rows = {name: each[placed.is_new] for name, each in stacks.items()}
            if self._write_frames(new_rows, placed.slots[placed.is_new], tails[placed.continues]):
                return placed

    def _write_frames(self, rows: Mapping[str, Array], slots: Array, related: Array) -> bool:
        """Writes rows that may share frames with the held rows whose ids are `related`.

        It drops the oldest rows until the frames fit. If a related row is among those, it writes nothing, and says so.
        """
        additions = self._values.make_room(
            rows, slots, related % self.capacity, lambda count: self._drop_before(self.oldest_id + count)
        )
        if (related < self._first_id).any():
            return False
        self._values.write_frames(slots, additions)
        return True

    def _drop_before(self, first: int) -> None:
        self._values.release(np.arange(self.oldest_id, first) % self.capacity)
        self._first_id = max(first, self._first_id)

    def _write_columns(self, chunks: Chunks, placed: _Placement, new_slots: Array) -> None:
        """Copies each new observation to its row, with the step that led to it."""
        step_slots = placed.slots[placed.follows_step]
        opening_slots = placed.slots[placed.firsts[~placed.continues]]  # no step led to these
        for name in self._layout.per_observation.keys() - self.framed.keys():
            self.columns[name][new_slots] = chunks.columns[name][placed.is_new]
        for name in self._layout.per_step:
            self.columns[name][step_slots] = chunks.columns[name]
            self.columns[name][opening_slots] = -1 if name == "discrete" else 0

    def _link_rows(self, chunks: Chunks, placed: _Placement, new_slots: Array) -> None:
        """Numbers the rows within their episodes, links them both ways, and marks the terminal ones."""
        ids, slots, _, follows_step, firsts, lasts, continues = placed
        # Steps are numbered from the first row stored, so windows tile whatever part of an episode is here.
        first_steps = np.where(continues, self._step[slots[firsts]], 0)
        self._step[slots] = np.arange(len(slots)) + np.repeat(first_steps - firsts, chunks.length + 1)

        after_step = np.flatnonzero(follows_step)
        before_step = after_step - 1
        step_slots = slots[after_step]
        self._previous_id[new_slots] = NO_ROW
        self._previous_id[step_slots] = ids[before_step]
        self._next_slot[new_slots] = new_slots
        self._next_slot[slots[before_step]] = step_slots
        self._terminal[new_slots] = False
        self._terminal[slots[lasts]] = chunks.ending == TERMINATED

    def _walk_forwards(self, slots: Array, valid: Array) -> None:
        """Fills in the rows after each window's start. An episode's last row links to itself, so it repeats."""
        start = self._window.burn_in
        for row in range(start, len(slots) - 1):
            slots[row + 1] = self._next_slot[slots[row]]
        valid[start + 1 :] = slots[start + 1 :] != slots[start:-1]

    def _walk_backwards(self, slots: Array, valid: Array) -> None:
        """Fills in the burn-in rows before each window's start, as far back as they are still held."""
        start = self._window.burn_in
        if not start:
            return
        for distance, ids in enumerate(self._ancestors(self.ids(slots[start]), start), start=1):
            row = start - distance
            valid[row] = ids != NO_ROW
            slots[row] = np.where(valid[row], ids % self.capacity, slots[row + 1])

    def _saved_columns(self) -> Columns:
        return self.columns | {"previous_id": self._previous_id, "step": self._step, "terminal": self._terminal}

    def _ancestors(self, ids: Array, generations: int) -> list[Array]:
        """Returns the ids one, two, ... rows earlier in their episodes, or NO_ROW where that row is not held."""
        found = []
        for _ in range(generations):
            earlier = self._previous_id[ids % self.capacity]
            ids = np.where((ids >= self.oldest_id) & (earlier >= self.oldest_id), earlier, NO_ROW)
            found.append(ids)
        return found

    def _starts_among(self, ids: Array) -> Array:
        """Returns the slots of those rows at which a window starts, which is every `trained` steps."""
        slots: Array = ids[ids != NO_ROW] % self.capacity
        return slots if self._window.trained == 1 else slots[self._step[slots] % self._window.trained == 0]

"""The values in a ring's rows. `Storage` says which row is in which slot, and how the rows are linked."""

from collections.abc import Callable, Mapping

import numpy as np

from common.data.codec import Array
from common.data.frames import Cut, Stacks
from common.data.layout import Layout
from common.data.sizes import frame_room
from common.data.window import Window
from common.errors import MessageError
from replay.buffer.frame_column import Addition, FrameColumn

_LEAST_SKIPPED_BYTES = 256  # a smaller observation costs less to send than to leave out


class RingColumns:
    """Holds each column as one array or, if its images could be frame stacks, as their distinct frames."""

    def __init__(self, layout: Layout, window: Window, capacity: int, grow: Callable[[str], bool]) -> None:
        """`grow` is given a column's name whenever its frames do not fit, and says whether it has made more room."""
        self._layout = layout
        self._window = window
        self._grow = grow
        observed = layout.spec.observations
        self._large = {name for name in observed if layout.per_observation[name].nbytes >= _LEAST_SKIPPED_BYTES}
        room = frame_room(layout, capacity)
        self.framed = {name: FrameColumn(cut, capacity, room[name]) for name, cut in layout.cuts.items()}
        self.plain = {name: column.zeros(capacity) for name, column in layout.columns.items() if name not in room}

    def take(self, name: str, slots: Array, packed: bool = False) -> Array:
        """Returns a copy of a column's rows at these slots. With `packed`, one that is held as frames gives Stacks."""
        if name not in self.framed:
            return self.plain[name].take(slots, axis=0)
        stacks = self.framed[name].take(slots)
        return stacks.as_column() if packed else np.asarray(stacks)

    def take_windows(self, name: str, slots: Array, packed: bool, bootstrap_steps: int) -> Array:
        """Returns a copy of a column at [window, row] slots. `Storage.windows` explains the last two arguments."""
        burn_in, trained, lookahead = self._window
        if name == "state":
            return self.take(name, slots[:, : burn_in + 1])
        steps = min(bootstrap_steps, lookahead)
        if not packed or steps <= trained or name not in self._large:
            return self.take(name, slots, packed)
        rows = np.arange(self._window.rows)
        rows[burn_in + trained : burn_in + steps] = burn_in + steps  # where the episode ends sooner, it is that end
        read, positions = np.unique(rows, return_inverse=True)
        if name in self.framed:
            stacks = self.framed[name].take(slots[:, read])
        else:
            stacks = Stacks.of(self.take(name, slots[:, read]), Cut(*self._layout.per_observation[name]))
        return Stacks(stacks.cut, stacks.frames, stacks.index[:, positions]).as_column()

    def check_frames_fit(self, rows: int) -> None:
        """Refuses more rows than an empty table is sure to have the frames for."""
        for name, column in self.framed.items():
            if rows * column.cut.frames > column.size:
                raise MessageError(f"{rows:,} rows of {name} do not fit in a table of {column.size:,} frames")

    def make_room(
        self, rows: Mapping[str, Array], slots: Array, related_slots: Array, drop_oldest: Callable[[int], None]
    ) -> dict[str, Addition]:
        """Empties the slots, finds the frames that these rows add to those of the related slots, and makes them fit.

        Where a column cannot grow, `drop_oldest` is given a number of rows to release.
        """
        additions = {}
        for name, column in self.framed.items():
            column.release(slots)
            additions[name] = column.prepare(rows[name], related_slots)
            while (missing := len(additions[name].frames) - column.room) > 0:
                if not self._grow(name):
                    drop_oldest(-(-missing // column.cut.frames))
        return additions

    def write_frames(self, slots: Array, additions: Mapping[str, Addition]) -> None:
        """Writes what `make_room` gave."""
        for name, addition in additions.items():
            self.framed[name].write(slots, addition)

    def release(self, slots: Array) -> None:
        """Frees the frames that only these slots use."""
        for column in self.framed.values():
            column.release(slots)

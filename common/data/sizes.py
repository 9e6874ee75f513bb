"""How large a run's tables and messages are, and checks that they fit in memory and on the wire."""

import math
from bisect import bisect_right

from common.config import Config
from common.data.frames import Cut
from common.data.layout import Layout
from common.errors import InputError
from common.process.resources import available_memory

MAX_MESSAGE_BYTES = 256 << 20
MOST_WINDOW_BYTES = MAX_MESSAGE_BYTES // 8 * 7
"""The windows that are cut from one message take at most this, with their padding."""
PIECE_BYTES = 16 << 20
"""A large rollout or round travels in pieces of about this size."""

_DEFAULT_CAPACITY = 1_000_000
_DEFAULT_TABLE_BYTES = 4 << 30
_SLOT_OVERHEAD_BYTES = 48  # links, step number, ending and the sampler's entry
_FRAME_NUMBER_BYTES = 4
_FRAME_OVERHEAD_BYTES = 8  # its count of users, and its place in the list of free frames
_MOST_FRAMES = 2**31 - 2
_FRAME_MARGIN = 1 / 16  # for the first observations of episodes, which may bring several frames


def table_capacity(config: Config, layout: Layout) -> int:
    """Returns the rows that a table holds: `replay.capacity`, or a default that shrinks for large steps."""
    if config.is_offline:  # no step is ever stored
        return 1
    if config.needs.on_policy:  # actors may join, so there is room for far more than `actor.count` fill
        return max(_default_whole_rows(layout), _rollout_rows(config), config.replay.capacity or 0)
    if config.replay.capacity:
        return config.replay.capacity
    capacities = range(1, _DEFAULT_CAPACITY + 1)
    fitting = bisect_right(capacities, _DEFAULT_TABLE_BYTES, key=lambda rows: buffer_bytes(layout, rows))
    return max(fitting, config.replay.min_size, config.least_capacity)


def assured_rows(config: Config, layout: Layout) -> int:
    """Returns the rows that a replay buffer holds even if they share no frames, as long as there is memory."""
    return config.replay.capacity or max(_default_whole_rows(layout), config.replay.min_size, config.least_capacity)


def most_rollout_rows(config: Config, layout: Layout) -> int:
    """Returns the rows that the windows of one rollout may have. Short episodes make them many times its steps."""
    return max(table_capacity(config, layout), _DEFAULT_TABLE_BYTES // layout.step_bytes)


def table_bytes(config: Config, layout: Layout) -> int:
    """Returns the memory that a full table takes. An on-policy one takes only what its actors' rollouts need."""
    rows = table_capacity(config, layout)
    if not config.needs.on_policy:
        return buffer_bytes(layout, rows)
    rows = min(rows, max(_rollout_rows(config), MAX_MESSAGE_BYTES // layout.step_bytes))
    return rows * (layout.step_bytes + _SLOT_OVERHEAD_BYTES)


def frame_room(layout: Layout, capacity: int, stacked: bool = True) -> dict[str, int]:
    """Returns how many frames a replay buffer has room for, in each column that could be a stack.

    If `stacked`, a step is expected to add one frame. There is still room for any one message, whatever it holds.
    """
    message_rows = MAX_MESSAGE_BYTES // layout.step_bytes + 1
    room = {}
    for name, cut in layout.cuts.items():
        expected = math.ceil(capacity * cut.likely_new_frames * (1 + _FRAME_MARGIN)) + message_rows * cut.frames
        room[name] = min(capacity * cut.frames, expected if stacked else _MOST_FRAMES, _MOST_FRAMES)
    return room


def pool_bytes(cut: Cut, frames: int) -> int:
    """Returns the memory that a replay buffer takes for that many frames."""
    return frames * (cut.frame_bytes + _FRAME_OVERHEAD_BYTES)


def buffer_bytes(layout: Layout, capacity: int, stacked: bool = True) -> int:
    """Returns the memory that a full replay buffer takes, with the frames that `frame_room` gives it."""
    size = capacity * (layout.step_bytes + _SLOT_OVERHEAD_BYTES)
    for name, frames in frame_room(layout, capacity, stacked).items():
        cut = layout.cuts[name]
        size += pool_bytes(cut, frames)
        size -= capacity * cut.frames * (cut.frame_bytes - _FRAME_NUMBER_BYTES)  # a row holds only their numbers
    return size


def _default_whole_rows(layout: Layout) -> int:
    return min(_DEFAULT_CAPACITY, _DEFAULT_TABLE_BYTES // (layout.step_bytes + _SLOT_OVERHEAD_BYTES))


def _rollout_rows(config: Config) -> int:
    """Returns the rows for the rollouts that `actor.count` actors have in one table, and as many again for padding."""
    needs = config.needs
    actors = math.ceil(config.actor.count / config.evolution.tables)
    return 2 * actors * needs.rollout_steps * (2 if needs.overlaps else 1)


def batch_bytes(config: Config, layout: Layout) -> int:
    """Returns about how large one batch of windows is on the wire."""
    needs = config.needs
    windows = needs.batch_size * (2 if config.demonstrations.held_out else 1)
    return windows * needs.window.rows * (layout.without_hindsight.step_bytes + 16)


def check_batch_fits(config: Config, layout: Layout) -> None:
    """Raises InputError if one batch is too large for a message. On-policy batches travel in pieces of windows."""
    if config.needs.on_policy:
        size = 2 * config.needs.window.rows * layout.step_bytes
        check_message_fits("one window, with room to spare,", size, "lower algorithm.sequence_length")
    else:
        check_message_fits("one batch", batch_bytes(config, layout), "lower algorithm.batch_size or algorithm.n_step")


def check_message_fits(what: str, size: int, advice: str) -> None:
    """Raises InputError, which names `what` and gives `advice`, if `size` bytes do not fit in a message."""
    if size > MAX_MESSAGE_BYTES - (1 << 20):
        raise InputError(
            f"{what} takes {show_bytes(size)}, but a message holds {show_bytes(MAX_MESSAGE_BYTES)}; {advice}"
        )


def check_table_fits(config: Config, layout: Layout, promised: int = 0, tables: int = 1) -> None:
    """Raises InputError if that many full tables would not fit in this machine's memory.

    `promised` is memory that other tables will fill but have not touched yet.
    """
    needed = tables * table_bytes(config, layout)
    available = max(0, available_memory() - promised)
    if needed > available:
        each = f" for each of {tables} members" if tables > 1 else ""
        if config.needs.on_policy:
            raise InputError(
                f"the rollouts of a round{each} need {show_bytes(needed)} of memory, but {show_bytes(available)} is "
                "available; lower algorithm.rollout_steps or env.copies"
            )
        raise InputError(
            f"a replay table of {table_capacity(config, layout):,} steps{each} needs {show_bytes(needed)} of memory, "
            f"but {show_bytes(available)} is available; lower replay.capacity"
        )


def show_bytes(size: float) -> str:
    """Formats a size in MiB or GiB."""
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:,.1f} MiB"

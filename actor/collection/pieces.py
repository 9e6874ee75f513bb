"""Splits a rollout that is too large for one message."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from common.data.chunks import MAX_MESSAGE_STEPS, RUNNING, Chunks
from common.data.codec import Array
from common.data.layout import Layout
from common.data.sizes import MAX_MESSAGE_BYTES, MOST_WINDOW_BYTES, PIECE_BYTES
from common.data.window import Window

_WHOLE_ROLLOUT_BYTES = MAX_MESSAGE_BYTES // 4  # release 0.1 sends up to this much, and its servers take no pieces


def rollout_pieces(rollout: Chunks, layout: Layout, window: Window) -> list[Chunks]:
    """Returns the rollout as it is, or in pieces that replay cuts into the very same windows."""
    window_bytes = window.rows * layout.step_bytes
    windows = _window_counts(rollout, window.trained).sum()
    fits = (
        rollout.steps * layout.step_bytes <= _WHOLE_ROLLOUT_BYTES
        and windows * window_bytes <= MOST_WINDOW_BYTES
        and rollout.steps + len(rollout.length) <= MAX_MESSAGE_STEPS
    )
    if fits:
        return [rollout]
    most_windows = max(1, min(PIECE_BYTES // window_bytes, MAX_MESSAGE_STEPS // window.rows))
    return list(split(rollout, layout, window.trained, most_windows))


def split(rollout: Chunks, layout: Layout, window_steps: int, most_windows: int) -> Iterator[Chunks]:
    """Yields pieces of at most that many windows. A chunk may go on in the next piece, from a window's end.

    For example, chunks of 5 steps and 1 make 3 windows of 2 steps, and 1. With 2 windows to a piece:

        piece   chunks             steps       observations
        0       first              0 1 2 3     0 1 2 3 4
        1       first and second   4, 5        4 5, 6 7
    """
    counts = _window_counts(rollout, window_steps)
    chunk = np.repeat(np.arange(len(counts)), counts)  # of each window
    offset = (np.arange(len(chunk)) - (np.cumsum(counts) - counts)[chunk]) * window_steps  # within that chunk
    chunk_starts = np.cumsum(rollout.length) - rollout.length
    for first, end in pairwise([*range(0, len(chunk), most_windows), len(chunk)]):
        held = slice(chunk[first], chunk[end - 1] + 1)
        first_step = rollout.first_step[held].copy()
        length = rollout.length[held].copy()
        ending = rollout.ending[held].copy()
        if (reached := offset[end - 1] + window_steps) < length[-1]:
            length[-1] = reached
            ending[-1] = RUNNING
        first_step[0] += offset[first]
        length[0] -= offset[first]

        start = chunk_starts[held.start] + offset[first]
        steps = slice(start, start + length.sum())
        observations = slice(steps.start + held.start, steps.stop + held.stop)  # each chunk has one more than steps
        columns = {name: rollout.columns[name][observations] for name in layout.per_observation}
        columns |= {name: rollout.columns[name][steps] for name in layout.per_step}
        yield Chunks(rollout.episode[held], first_step, length, ending, columns)


def _window_counts(rollout: Chunks, window_steps: int) -> Array:
    """A chunk of no steps counts as one window, so that it has a place in some piece."""
    return np.maximum(1, -(-rollout.length.astype(np.int64) // window_steps))

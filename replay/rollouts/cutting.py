"""Cuts on-policy rollouts into windows, which have the same columns as those of the replay buffer."""

from typing import NamedTuple

import numpy as np

from common.data.chunks import RUNNING, TERMINATED, Chunks
from common.data.codec import Array, Columns
from common.data.episode_rows import EpisodeRows
from common.data.layout import Layout
from common.data.sizes import MOST_WINDOW_BYTES
from common.data.window import Window
from common.errors import MessageError
from replay.base_table import MAX_OPEN_EPISODES

_NO_ACTION = {"continuous": 0, "discrete": -1}


class _Placement(NamedTuple):
    """Where the windows of a rollout lie in its chunks."""

    chunk: Array
    """For each window, this is the chunk that it is cut from."""
    start: Array
    """For each window, this is the step of its chunk at which it starts."""
    first_window: Array
    """For each chunk, this is the number of its first window."""


class RolloutCutter:
    """Cuts each rollout into windows that tile its chunks. No window reaches past its own rollout.

    For a recurrent policy it also remembers the last action of each episode under way. Its table owns it, so it
    takes no locks.
    """

    def __init__(self, layout: Layout, window: Window) -> None:
        self._layout = layout
        self._window = window
        self._action_names = [name for name in _NO_ACTION if name in layout.per_step]
        self._is_recurrent = "state" in layout.per_observation
        self._last_actions: dict[str, EpisodeRows] = {}  # by writer

    def cut(self, writer: str, chunks: Chunks) -> Columns:
        """Returns each column as [window, row, ...], or no columns if the rollout has no steps.

        A window's row holds an observation, with the action and reward that led to it. Rows past the end of a chunk
        repeat its last, and are not `valid`.

        For example, take windows of 2 trained steps. One chunk has steps 0 to 2 and observations 0 to 3. A second
        terminates, and has step 3 and observations 4 and 5:

            window   observations   steps      valid          terminal
            0        0  1  2        -  0  1    yes yes yes    no
            1        2  3  3        1  2  2    yes yes no     no
            2        4  5  5        -  3  3    yes yes no     yes

        The step marked `-` came before the chunk, so its columns hold nothing of use. The one exception is a
        recurrent policy's action, which is restored. Each column is copied once, with its padding.
        """
        lengths = chunks.length.astype(np.int64)
        placement = self._place_windows(lengths)
        windows = self._gather_rows(chunks, lengths, placement)
        if self._is_recurrent:
            windows["state"] = windows["state"][:, :1]  # the learner unrolls the rest
            self._restore_previous_actions(writer, chunks, windows, placement.first_window)
        return windows if len(placement.chunk) else {}

    def forget(self, writer: str) -> None:
        """Drops the last actions of a writer that is gone."""
        self._last_actions.pop(writer, None)

    def _place_windows(self, lengths: Array) -> _Placement:
        trained = self._window.trained
        counts = -(-lengths // trained)  # rounded up
        if counts.sum() * self._window.rows * self._layout.step_bytes > MOST_WINDOW_BYTES:
            raise MessageError(
                "a rollout's windows do not fit in a message; upgrade this actor, which then sends it in pieces"
            )
        first_window = np.cumsum(counts) - counts
        chunk = np.repeat(np.arange(len(lengths)), counts)
        start = (np.arange(len(chunk)) - first_window[chunk]) * trained
        return _Placement(chunk, start, first_window)

    def _gather_rows(self, chunks: Chunks, lengths: Array, placement: _Placement) -> Columns:
        chunk, start, _ = placement
        trained = self._window.trained
        offsets = start[:, None] + np.arange(trained + 1)  # of each row within its chunk
        length = lengths[chunk, None]
        chunk_starts = np.cumsum(lengths) - lengths
        steps_before = chunk_starts[chunk, None] + np.minimum(offsets, length)
        observation_rows = steps_before + chunk[:, None]  # each earlier chunk has one more observation than steps
        step_rows = steps_before - 1

        windows = {name: chunks.columns[name].take(observation_rows, axis=0) for name in self._layout.per_observation}
        windows |= {name: chunks.columns[name].take(step_rows, axis=0) for name in self._layout.per_step}
        windows["valid"] = offsets <= length
        windows["terminal"] = (chunks.ending[chunk] == TERMINATED) & (start + trained >= lengths[chunk])
        return windows

    def _restore_previous_actions(self, writer: str, chunks: Chunks, windows: Columns, first_window: Array) -> None:
        """Puts in each chunk's first row the action before it, which came in the previous rollout."""
        last_actions = self._last_actions.setdefault(writer, EpisodeRows())
        if len(last_actions) > MAX_OPEN_EPISODES:
            raise MessageError(f"a writer may have at most {MAX_OPEN_EPISODES:,} episodes under way")
        has_steps = chunks.length > 0
        previous = {name: windows[name][first_window[has_steps], 0] for name in self._action_names}
        for name, actions in previous.items():
            actions[:] = _NO_ACTION[name]
        last_actions.read(chunks.episode[has_steps], into=previous)
        for name, actions in previous.items():
            windows[name][first_window[has_steps], 0] = actions

        running = chunks.ending == RUNNING
        last_steps = (np.cumsum(chunks.length) - 1)[running]
        last_actions.remove(chunks.episode[~running])
        last_actions.write(chunks.episode[running], {name: chunks.columns[name][last_steps] for name in previous})

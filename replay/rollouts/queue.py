"""The first-in, first-out table of on-policy algorithms, in which each step is read once."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from common.config import Config
from common.data.chunks import Chunks
from common.data.codec import Columns
from common.data.layout import Layout
from replay.base_table import BaseTable, Origin
from replay.rollouts.cutting import RolloutCutter

_BATCHES_HELD = 2  # more would only be staler


@dataclass
class Rollout:
    """The windows that were cut from one message, with the writer that sent it and the policy that played it."""

    writer: str
    origin: Origin
    windows: Columns
    was_read: bool = False

    def __len__(self) -> int:
        return len(self.windows["terminal"])


class Queue(BaseTable):
    """Delivers windows in the order of their arrival, one batch at a time.

    A rollout that falls more than `max_lag` updates behind the reader is discarded, and its steps are counted.
    """

    def __init__(self, config: Config, layout: Layout, max_lag: int) -> None:
        super().__init__(config, layout)
        self._max_lag = max_lag
        self._reader = Origin()
        self._size = 0
        self._rollouts: deque[Rollout] = deque()
        self._cutter = RolloutCutter(layout, self._window)

    @property
    def rows(self) -> int:
        """Returns the rows of all queued windows, their padding included."""
        return self._size * self._window.rows

    @property
    def size(self) -> int:
        """Returns how many windows are queued."""
        return self._size

    def may_insert(self) -> bool:
        """Says whether there is room, which there is until two batches are waiting."""
        return self._size < _BATCHES_HELD * self._batch_size

    def may_sample(self, reader: int) -> bool:
        """Says whether a whole batch is waiting."""
        return self._size >= self._batch_size

    def batches_due(self, reader: int) -> int:
        """Returns how many whole batches are waiting."""
        return self._size // self._batch_size

    def hear_reader(self, origin: Origin) -> None:
        """Notes the version that the reader has reached, and discards the rollouts that are now too old."""
        if origin > self._reader:
            self._reader = origin
            self._discard_stale()

    def sample(self, reader: int, batches: int) -> Columns:
        """Removes and returns the oldest windows. It gives one batch, however many were asked for."""
        taken = []
        wanted = self._batch_size
        while wanted:
            rollout = self._rollouts[0]
            count = min(wanted, len(rollout))
            taken.append({name: column[:count] for name, column in rollout.windows.items()})
            rollout.windows = {name: column[count:] for name, column in rollout.windows.items()}
            wanted -= count
            self._size -= count
            if not rollout:
                self._rollouts.popleft()
        return self._as_batch(taken)

    def close_episodes(self, name: str) -> None:
        """Forgets the episodes of a writer that is gone. Its queued rollouts stay."""
        self._cutter.forget(name)

    def _store(self, name: str, chunks: Chunks, origin: Origin) -> None:
        if windows := self._cutter.cut(name, chunks):
            rollout = Rollout(name, origin, windows)
            self._rollouts.append(rollout)
            self._size += len(rollout)
            self._discard_stale()

    def _discard_stale(self) -> None:
        oldest = self._reader._replace(update=self._reader.update - self._max_lag)
        stale = [rollout for rollout in self._rollouts if rollout.origin < oldest]
        if not stale:
            return
        self._size -= sum(len(rollout) for rollout in stale)
        self.counters["stale_steps"] += sum(count_steps(rollout.windows) for rollout in stale if not rollout.was_read)
        self._rollouts = deque(each for each in self._rollouts if each.origin >= oldest)

    def _as_batch(self, parts: list[Columns]) -> Columns:
        windows = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        self.counters["sampled_steps"] += count_steps(windows)
        windows["key"] = np.zeros(len(windows["terminal"]), np.int64)
        return {name: column[None] for name, column in windows.items()}


def count_steps(windows: Columns) -> int:
    """Returns how many real steps the windows hold. Their first rows and their padding are not steps."""
    return int(np.count_nonzero(windows["valid"][:, 1:]))

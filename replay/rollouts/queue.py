"""Tables that are read once, for on-policy algorithms. They cut each rollout into windows as it arrives."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from common.config import Config
from common.data.chunks import RUNNING, TERMINATED, Chunks
from common.data.codec import Columns
from common.data.layout import Layout
from common.data.sizes import MAX_MESSAGE_BYTES
from common.errors import MessageError
from replay.base_table import MAX_OPEN_EPISODES, BaseTable, Origin

_BATCHES_HELD = 2  # more would only be staler
_ROOM = MAX_MESSAGE_BYTES // 8 * 7


@dataclass
class Rollout:
    writer: str
    origin: Origin
    windows: Columns
    was_read: bool = False

    def __len__(self) -> int:
        return len(self.windows["terminal"])


class Queue(BaseTable):
    """First in, first out. What falls more than `max_lag` updates behind its reader is discarded."""

    def __init__(self, config: Config, layout: Layout, max_lag: int) -> None:
        super().__init__(config, layout)
        self._max_lag, self._reader, self._size = max_lag, Origin(), 0
        self._rollouts: deque[Rollout] = deque()
        self._actions = [name for name in ("continuous", "discrete") if name in layout.per_step]
        self._remembers = "state" in layout.per_observation
        self._last_actions: dict[str, dict[int, Columns]] = {}

    @property
    def rows(self) -> int:
        return self._size * self._window.rows

    @property
    def size(self) -> int:
        return self._size

    def may_insert(self) -> bool:
        return self._size < _BATCHES_HELD * self._batch_size

    def may_sample(self, reader: int) -> bool:
        return self._size >= self._batch_size

    def hear_reader(self, origin: Origin) -> None:
        if origin > self._reader:
            self._reader = origin
            self._discard_stale()

    def sample(self, reader: int, batches: int) -> Columns:
        taken, wanted = [], self._batch_size
        while wanted:
            rollout = self._rollouts[0]
            count = min(wanted, len(rollout))
            taken.append({name: column[:count] for name, column in rollout.windows.items()})
            rollout.windows = {name: column[count:] for name, column in rollout.windows.items()}
            wanted, self._size = wanted - count, self._size - count
            if not rollout:
                self._rollouts.popleft()
        return self._as_batch(taken)

    def close_episodes(self, name: str) -> None:
        self._last_actions.pop(name, None)

    def _store(self, name: str, chunks: Chunks, origin: Origin) -> None:
        if windows := self._cut(chunks, self._last_actions.setdefault(name, {})):
            self._rollouts.append(rollout := Rollout(name, origin, windows))
            self._size += len(rollout)
            self._discard_stale()

    def _cut(self, chunks: Chunks, last_actions: dict[int, Columns]) -> Columns:
        """As replay's windows are, but none reaches past its own rollout."""
        trained, lengths = self._window.trained, chunks.length.astype(np.int64)
        counts = -(-lengths // trained)
        if counts.sum() * self._window.rows * self.layout.step_bytes > _ROOM:
            raise MessageError(
                "a rollout's windows do not fit in a message; "
                "lower algorithm.rollout_steps, or for short episodes sequence_length"
            )
        chunk = np.repeat(np.arange(len(lengths)), counts)
        starts = (np.arange(len(chunk)) - (np.cumsum(counts) - counts)[chunk]) * trained
        offsets, length = starts[:, None] + np.arange(trained + 1), lengths[chunk, None]
        steps = (np.cumsum(lengths) - lengths)[chunk, None] + np.minimum(offsets, length)
        windows = {name: chunks.columns[name][steps + chunk[:, None]] for name in self.layout.per_observation}
        windows |= {name: chunks.columns[name][steps - 1] for name in self.layout.per_step}
        windows["valid"] = offsets <= length
        windows["terminal"] = (chunks.ending[chunk] == TERMINATED) & (starts + trained >= lengths[chunk])
        if self._remembers:
            windows["state"] = windows["state"][:, :1]
            self._recall_actions(chunks, last_actions, windows, np.cumsum(counts) - counts)
        return windows if len(chunk) else {}

    def _recall_actions(self, chunks: Chunks, last: dict[int, Columns], windows: Columns, firsts: np.ndarray) -> None:
        """A memory reads the action before each observation, which for a chunk's first was in the rollout before."""
        if len(last) > MAX_OPEN_EPISODES:
            raise MessageError(f"a writer may have at most {MAX_OPEN_EPISODES:,} episodes under way")
        for index, (episode, end) in enumerate(zip(chunks.episode.tolist(), np.cumsum(chunks.length), strict=True)):
            before = last.pop(episode, {"continuous": np.zeros(()), "discrete": np.full((), -1)})
            for name in self._actions if chunks.length[index] else ():
                windows[name][firsts[index], 0] = before[name]
            if chunks.ending[index] == RUNNING:
                last[episode] = {name: chunks.columns[name][end - 1].copy() for name in self._actions}

    def _discard_stale(self) -> None:
        oldest = self._reader._replace(update=self._reader.update - self._max_lag)
        for rollout in (each for each in self._rollouts if each.origin < oldest):
            self._size -= len(rollout)
            self.counters["stale_steps"] += 0 if rollout.was_read else count_steps(rollout.windows)
        self._rollouts = deque(each for each in self._rollouts if each.origin >= oldest)

    def _as_batch(self, parts: list[Columns]) -> Columns:
        windows = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        self.counters["sampled_steps"] += count_steps(windows)
        windows["key"] = np.zeros(len(windows["terminal"]), np.int64)
        return {name: column[None] for name, column in windows.items()}


def count_steps(windows: Columns) -> int:
    return int(np.count_nonzero(windows["valid"][:, 1:]))

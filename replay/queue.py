"""Tables that are read once, for on-policy algorithms. They cut each rollout into windows as it arrives."""

import math
import time
from collections import Counter, deque
from dataclasses import dataclass

import numpy as np

from common.budget import MAX_MESSAGE_BYTES
from common.chunks import RUNNING, TERMINATED, Chunks
from common.codec import Columns
from common.config import Config
from common.errors import MessageError
from common.layout import Layout
from replay.base_table import MAX_OPEN_EPISODES, BaseTable, Origin

_BATCHES_HELD = 2  # more would only be staler
_ROOM = MAX_MESSAGE_BYTES // 8 * 7


@dataclass
class _Rollout:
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
        self._rollouts: deque[_Rollout] = deque()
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
            self._rollouts.append(rollout := _Rollout(name, origin, windows))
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
            self.counters["stale_steps"] += 0 if rollout.was_read else _steps(rollout.windows)
        self._rollouts = deque(each for each in self._rollouts if each.origin >= oldest)

    def _as_batch(self, parts: list[Columns]) -> Columns:
        windows = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        self.counters["sampled_steps"] += _steps(windows)
        windows["key"] = np.zeros(len(windows["terminal"]), np.int64)
        return {name: column[None] for name, column in windows.items()}


class Rounds(Queue):
    """Gives the reader one rollout of its current policy from each writer, all at once.

    A writer is not waited for once its stream has closed. After missing a round it is not waited for until it
    delivers again, and then only after a pause that doubles with each miss in a row.

    Rollouts are kept, unacknowledged, until the reader has moved on, so that no lost message leaves both sides waiting.
    """

    def __init__(self, config: Config, layout: Layout, patience: float) -> None:
        super().__init__(config, layout, max_lag=0)
        self._patience, self._opened_at = patience, time.monotonic()
        self._closes_at: float | None = None
        self._misses: Counter[str] = Counter()
        self._excused_until: dict[str, float] = {}

    def may_insert(self) -> bool:
        return self.rows < self.capacity

    def may_acknowledge(self, writer: str) -> bool:
        return not any(rollout.writer == writer for rollout in self._rollouts)

    def may_sample(self, reader: int) -> bool:
        if self._closes_at is None:
            return False
        return time.monotonic() >= self._closes_at or not (self._awaited() and self.may_insert())

    def close_episodes(self, name: str) -> None:
        super().close_episodes(name)
        self._forgive(name)

    def patience(self) -> float | None:
        return None if self._closes_at is None else self._closes_at - time.monotonic()

    def hear_reader(self, origin: Origin) -> None:
        if origin > self._reader:
            self._opened_at, self._closes_at = time.monotonic(), None
            super().hear_reader(origin)
            self._start_clock()

    def sample(self, reader: int, batches: int) -> Columns:
        self.counters["missed_rounds"] += len(awaited := self._awaited())
        self._misses.update(awaited)
        self._excused_until |= dict.fromkeys(awaited, math.inf)
        taken, room = [], MAX_MESSAGE_BYTES - (1 << 19)
        for rollout in self._current():
            if (room := room - sum(column.nbytes for column in rollout.windows.values())) > 0:
                rollout.was_read = True
                taken.append(rollout.windows)
        return self._as_batch(taken)

    def _store(self, name: str, chunks: Chunks, origin: Origin) -> None:
        super()._store(name, chunks, origin)
        if origin >= self._reader:
            self._forgive(name)
        elif self._excused_until.get(name) == math.inf:
            self._excused_until[name] = time.monotonic() + self._patience * (2 ** min(self._misses[name], 7) - 2)
        self._start_clock()

    def _forgive(self, name: str) -> None:
        self._excused_until.pop(name, None)
        del self._misses[name]

    def _start_clock(self) -> None:
        if self._closes_at is None and self._current():
            now = time.monotonic()
            # The first may have been kept by a pause or a start-up, which says nothing of the others.
            self._closes_at = now + max(self._patience, min(2 * (now - self._opened_at), 10 * self._patience))

    def _current(self) -> list[_Rollout]:
        return [rollout for rollout in self._rollouts if rollout.origin == self._reader]

    def _awaited(self) -> set[str]:
        excused = {name for name, until in self._excused_until.items() if until > time.monotonic()}
        return self.connected.keys() - excused - {rollout.writer for rollout in self._current()}


def _steps(windows: Columns) -> int:
    return int(np.count_nonzero(windows["valid"][:, 1:]))

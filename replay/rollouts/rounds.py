"""The table of synchronous algorithms, which waits for one rollout from each actor."""

import math
import time
from collections import Counter

from common.config import Config
from common.data.chunks import Chunks
from common.data.codec import Columns
from common.data.layout import Layout
from common.data.sizes import MAX_MESSAGE_BYTES
from replay.base_table import Origin
from replay.rollouts.queue import Queue, Rollout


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

    def _current(self) -> list[Rollout]:
        return [rollout for rollout in self._rollouts if rollout.origin == self._reader]

    def _awaited(self) -> set[str]:
        excused = {name for name, until in self._excused_until.items() if until > time.monotonic()}
        return self.connected.keys() - excused - {rollout.writer for rollout in self._current()}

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
    """Gives the reader one rollout of its current policy from each writer, all at once. That is a round.

    Once the first rollout is in, the round waits at least `round_seconds` for the others. A writer is not waited for
    once its stream has closed. After missing a round it is not waited for until it delivers again, and then only after
    a pause that doubles with each miss in a row.

    Rollouts are kept, unacknowledged, until the reader has moved on, so that no lost message leaves both sides waiting.
    """

    def __init__(self, config: Config, layout: Layout, round_seconds: float) -> None:
        super().__init__(config, layout, max_lag=0)
        self._round_seconds = round_seconds
        self._opened_at = time.monotonic()
        self._closes_at: float | None = None
        self._misses: Counter[str] = Counter()
        self._excused_until: dict[str, float] = {}

    def may_insert(self) -> bool:
        """Says whether the round has room for another rollout."""
        return self.rows < self.capacity

    def may_acknowledge(self, writer: str) -> bool:
        """Says whether the reader has moved on from all of this writer's rollouts."""
        return not any(rollout.writer == writer for rollout in self._rollouts)

    def may_sample(self, reader: int) -> bool:
        """Says whether the round is over: every writer has delivered, the table is full, or time is up."""
        if self._closes_at is None:
            return False
        return time.monotonic() >= self._closes_at or not self._awaited() or not self.may_insert()

    def batches_due(self, reader: int) -> int:
        """Returns 1 if the round has rollouts that have not been read, and otherwise 0."""
        return int(any(not rollout.was_read for rollout in self._current()))

    def close_episodes(self, name: str) -> None:
        """Forgets the episodes and the missed rounds of a writer that is gone."""
        super().close_episodes(name)
        self._forgive(name)

    def seconds_to_deadline(self) -> float | None:
        """Returns the time until the round closes, or None before its first rollout."""
        return None if self._closes_at is None else self._closes_at - time.monotonic()

    def hear_reader(self, origin: Origin) -> None:
        """Opens a new round if the reader has reached a newer version."""
        if origin > self._reader:
            self._opened_at = time.monotonic()
            self._closes_at = None
            super().hear_reader(origin)
            self._start_clock()

    def sample(self, reader: int, batches: int) -> Columns:
        """Returns the round's rollouts as one batch, as many as fit in a message. They stay in the table."""
        missing = self._awaited()
        self.counters["missed_rounds"] += len(missing)
        self._misses.update(missing)
        self._excused_until |= dict.fromkeys(missing, math.inf)
        taken = []
        room = MAX_MESSAGE_BYTES - (1 << 19)
        for rollout in self._current():
            room -= sum(column.nbytes for column in rollout.windows.values())
            if room > 0:
                rollout.was_read = True
                taken.append(rollout.windows)
        return self._as_batch(taken)

    def _store(self, name: str, chunks: Chunks, origin: Origin) -> None:
        super()._store(name, chunks, origin)
        if origin >= self._reader:
            self._forgive(name)
        elif self._excused_until.get(name) == math.inf:
            pause = self._round_seconds * (2 ** min(self._misses[name], 7) - 2)
            self._excused_until[name] = time.monotonic() + pause
        self._start_clock()

    def _forgive(self, name: str) -> None:
        self._excused_until.pop(name, None)
        del self._misses[name]

    def _start_clock(self) -> None:
        if self._closes_at is None and self._current():
            now = time.monotonic()
            # The others get twice what the first took. That is capped, since a pause or a start-up may have kept it.
            allowed = min(2 * (now - self._opened_at), 10 * self._round_seconds)
            self._closes_at = now + max(self._round_seconds, allowed)

    def _current(self) -> list[Rollout]:
        return [rollout for rollout in self._rollouts if rollout.origin == self._reader]

    def _awaited(self) -> set[str]:
        """Returns the writers that this round is still waiting for."""
        excused = {name for name, until in self._excused_until.items() if until > time.monotonic()}
        return self.connected.keys() - excused - {rollout.writer for rollout in self._current()}

"""The table of synchronous algorithms, which waits for one rollout from each actor."""

import math
import time
from collections import Counter, deque
from collections.abc import Collection

from common.config import Config
from common.data.chunks import Chunks
from common.data.codec import Columns
from common.data.layout import Layout
from replay.base_table import Origin
from replay.rollouts.queue import Queue, Rollout, count_steps


class Rounds(Queue):
    """Gives the reader one rollout of its current policy from each actor, all at once. That is a round.

    Once the first rollout is in, the others get twice as long again as it took, and at least `round_seconds`. Only
    actors that hold a lease are waited for. After missing a round an actor is not waited for until it delivers again,
    and then only after a pause that doubles with each miss in a row.

    Rollouts are kept, unacknowledged, until the reader has moved on, so that no lost message leaves both sides waiting.

    With overlap, a round may also be of the reader's previous policy, and a writer may have two rollouts here: one for
    this round and one for the next. Each is acknowledged as soon as it is in its round, and its actor then plays again:

        the learner has      v0                v1                v2
        and trains on        A, played by v0   B, played by v0   C, played by v1
        the actor plays      B                 C                 D
    """

    def __init__(self, config: Config, layout: Layout, round_seconds: float) -> None:
        super().__init__(config, layout, max_lag=0)
        self._round_seconds = round_seconds
        self._overlap = config.needs.overlaps
        self._previous = Origin()  # the oldest policy whose rollouts this round takes
        self._clock = _Stopwatch()
        self._opened_at = 0.0
        self._begun_at = 0.0  # when the actors could begin this round's rollouts
        self._round: dict[str, list[Rollout]] = {}  # by writer, the rollouts that this round takes
        self._ahead: set[str] = set()  # the writers that have a rollout waiting for a later round
        self._was_read = False
        self._closes_at: float | None = None
        self._patience = round_seconds  # how long the latest round waited after its first rollout, at most
        self._live: set[str] = set()
        self._actor_of: dict[str, str] = {}  # by writer
        # These are by sender, which is an actor's incarnation, or a writer's name if it names no actor.
        self._misses: Counter[str] = Counter()
        self._excused_until: dict[str, float] = {}

    def set_actors(self, actors: Collection[str], is_training: bool) -> None:
        """Takes the live actors. The round's time stands still while there is no training, or nobody to collect."""
        for gone in self._live - set(actors):
            self._forgive(gone)
        self._live = set(actors)
        self._clock.run(is_training and bool(actors or self.connected))

    def name_actor(self, writer: str, actor: str) -> None:
        """Notes whose writer this is."""
        self._actor_of[writer] = actor

    def may_insert(self) -> bool:
        """Says whether the round has room for another rollout."""
        return self.rows < self.capacity

    def may_acknowledge(self, writer: str) -> bool:
        """Says whether the reader has moved on from this writer's rollouts or, with overlap, has reached them."""
        return writer not in self._ahead and (self._overlap or writer not in self._round)

    def may_sample(self, reader: int) -> bool:
        """Says whether the round is over: every actor has delivered, the table is full, or time is up."""
        if self._closes_at is None:
            return False
        return self._clock.seconds() >= self._closes_at or not self._awaited() or not self.may_insert()

    def batches_due(self, reader: int) -> int:
        """Returns 1 if the round has rollouts that have not been read, and otherwise 0."""
        return int(any(not rollout.was_read for rollout in self._current()))

    def close_episodes(self, name: str) -> None:
        """Forgets the episodes and the missed rounds of a writer that is gone."""
        super().close_episodes(name)
        self._forgive(name)
        if (actor := self._actor_of.pop(name, None)) and actor not in self._live:
            self._forgive(actor)

    def seconds_to_deadline(self) -> float | None:
        """Returns the time until the round closes, or None before its first rollout."""
        return None if self._closes_at is None else self._closes_at - self._clock.seconds()

    def hear_reader(self, origin: Origin) -> None:
        """Opens a new round if the reader has reached a newer version."""
        if origin <= self.reader:
            return
        is_same_term = origin._replace(update=0) == self.reader._replace(update=0)
        overlaps = self._overlap and is_same_term
        now = self._clock.seconds()
        self._previous = self.reader if overlaps else origin
        self._begun_at = self._opened_at if overlaps else now
        self.reader = origin
        self._opened_at = now
        self._closes_at = None
        unread = [rollout for rollout in self._rollouts if not rollout.was_read]
        self._rollouts = deque()
        self._size = 0
        self._round = {}
        self._ahead = set()
        self._was_read = False
        for rollout in unread:
            self._add(rollout)
        self._set_deadline()

    def sample(self, reader: int, batches: int) -> Columns:
        """Returns the round's rollouts as one batch. They stay in the table."""
        missing = self._awaited()
        self.counters["missed_rounds"] += len(missing)
        self._misses.update(missing)
        self._excused_until |= dict.fromkeys(missing, math.inf)
        self._was_read = True
        taken = self._current()
        for rollout in taken:
            rollout.was_read = True
        return self._as_batch([rollout.windows for rollout in taken])

    def _add(self, rollout: Rollout) -> None:
        is_too_late = self._overlap and (self._was_read or rollout.writer in self._round)  # for this round
        if rollout.origin < (self.reader if is_too_late else self._previous):
            self.counters["stale_steps"] += count_steps(rollout.windows)
            return
        self._rollouts.append(rollout)
        self._size += len(rollout)
        if is_too_late or rollout.origin > self.reader:
            self._ahead.add(rollout.writer)
        else:
            self._round.setdefault(rollout.writer, []).append(rollout)

    def _store(self, name: str, chunks: Chunks, origin: Origin) -> None:
        super()._store(name, chunks, origin)
        sender = self._sender(name)
        if origin >= self._previous:
            self._forgive(sender)
        elif self._excused_until.get(sender) == math.inf:
            pause = self._patience * (2 ** min(self._misses[sender], 7) - 2)
            self._excused_until[sender] = self._clock.seconds() + pause
        self._set_deadline()

    def _sender(self, writer: str) -> str:
        return self._actor_of.get(writer, writer)

    def _forgive(self, sender: str) -> None:
        self._excused_until.pop(sender, None)
        del self._misses[sender]

    def _set_deadline(self) -> None:
        if self._closes_at is None and self._round:
            now = self._clock.seconds()
            self._patience = max(self._round_seconds, 2 * (now - self._begun_at))
            self._closes_at = now + self._patience

    def _current(self) -> list[Rollout]:
        return [rollout for rollouts in self._round.values() for rollout in rollouts]

    def _awaited(self) -> set[str]:
        """Returns the senders that this round is still waiting for."""
        now = self._clock.seconds()
        excused = {sender for sender, until in self._excused_until.items() if until > now}
        delivered = set(map(self._sender, self._round))
        return self._expected(delivered) - excused - delivered

    def _expected(self, delivered: set[str]) -> set[str]:
        """Returns the senders that are alive. An open stream does not show that, since a frozen actor's stays open.

        The writers of release 0.1 name no actor, so they are matched with the remaining live actors only in number.
        """
        if not self._live:  # an evolver of that release lists none
            return set(map(self._sender, self.connected))
        expected = self._live & set(self._actor_of.values())
        unmatched = self._live - expected
        nameless = self.connected.keys() - self._actor_of.keys()
        if len(unmatched) > len(nameless & delivered):
            expected |= nameless
        if len(unmatched) > len(nameless):  # some have yet to send their first rollout
            expected |= unmatched
        return expected


class _Stopwatch:
    """Counts seconds while it runs."""

    def __init__(self) -> None:
        self._total = 0.0
        self._since: float | None = time.monotonic()

    def run(self, runs: bool) -> None:
        self._total = self.seconds()
        self._since = time.monotonic() if runs else None

    def seconds(self) -> float:
        return self._total if self._since is None else self._total + time.monotonic() - self._since

"""When an actor sends what it has, and whether it may take another step."""

import time
from collections.abc import Callable

from actor.collection.collector import Collector
from actor.collection.policy_source import CentralPolicy, PulledPolicy
from actor.collection.writer import Writer
from common.data.chunks import Chunks
from common.policy.exported import Version
from common.policy.runtime import Runtime

_LARGEST = 4096
_SENDS_BEFORE_GROWING = 8
_LONGEST_SECONDS = 1.0  # a slow environment's steps are sent at least this often

Send = Callable[[Writer, Chunks | None], None]


class Stream:
    """For replay. Small messages keep experience fresh, and large ones cost less for each step.

    So they grow while the actor is the bottleneck, and shrink as soon as it is not.
    """

    def __init__(self, collector: Collector, send: Send, least: int, most: int) -> None:
        self._collector, self._send = collector, send
        self._least = self._steps = max(1, min(least, most))
        self._most = max(self._least, min(most, _LARGEST))
        self._unhindered, self._held_back, self._due_at = 0, False, 0.0

    def next_policy(self, writer: Writer, source: PulledPolicy | CentralPolicy) -> Runtime | None:
        """What to take the next step with, or None to wait."""
        steps = self._collector.chunker.steps
        if steps >= self._steps or time.monotonic() > self._due_at:
            if writer.has_room():
                self._resize()
                self._send(writer, self._collector.chunker.take())
            elif steps >= self._steps:
                self._held_back = True
                return None
        return source.current()

    def _resize(self) -> None:
        self._due_at = time.monotonic() + _LONGEST_SECONDS
        self._unhindered = 0 if self._held_back else self._unhindered + 1
        if self._held_back:
            self._steps = max(self._least, self._steps // 2)
        elif self._unhindered >= _SENDS_BEFORE_GROWING:
            self._steps, self._unhindered = min(self._most, 2 * self._steps), 0
        self._held_back = False


class Rollouts:
    """For a queue. Each message is played by one version of the policy; `in_rounds`, each version plays only one."""

    def __init__(self, collector: Collector, send: Send, steps: int, in_rounds: bool) -> None:
        self._collector, self._send, self._steps, self._in_rounds = collector, send, steps, in_rounds
        self._policy: Runtime | None = None
        self._delivered: tuple[Writer, Version] | None = None

    def next_policy(self, writer: Writer, source: PulledPolicy | CentralPolicy) -> Runtime | None:
        collector, is_central = self._collector, isinstance(source, CentralPolicy)
        if steps := collector.chunker.steps:
            missed_round = self._in_rounds and source.version != collector.oldest_version
            if steps < self._steps and not missed_round:
                return source.current() if is_central else self._policy
            if not writer.has_room():
                return None
            if (chunks := collector.take_rollout()) and chunks.steps:
                self._delivered = (writer, collector.oldest_version)
            self._send(writer, chunks)
        # A rollout that began now would only grow stale behind the last. In a round, the wait is for the learner.
        if not writer.is_idle() or (self._in_rounds and not is_central and (writer, source.version) == self._delivered):
            return None
        self._policy = source.current()
        return self._policy

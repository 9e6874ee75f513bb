"""When an actor sends what it has, and whether it may take another step."""

import time
from collections.abc import Callable

from actor.collection.collector import Collector
from actor.collection.policy_source import CentralPolicy, PulledPolicy
from actor.collection.writer import Place, Writer
from common.data.chunks import Chunks
from common.policy.exported import Version
from common.policy.runtime import Runtime
from common.v1 import evolver_pb2 as pb

_MOST_MESSAGE_STEPS = 4096
_SENDS_BEFORE_GROWING = 8
_LONGEST_SECONDS = 1.0  # a slow environment's steps are sent at least this often

Send = Callable[[Writer, Chunks | None], None]


class Stream:
    """Paces an off-policy actor, which sends its steps to replay as they come.

    Small messages keep experience fresh, and large ones cost less for each step. So messages grow from `least` steps
    towards `most` while the actor or its link is the bottleneck, and shrink as soon as replay holds it back.
    """

    def __init__(self, collector: Collector, send: Send, least: int, most: int) -> None:
        self._collector = collector
        self._send = send
        self._least = max(1, min(least, most))
        self._steps = self._least
        self._most = max(self._least, min(most, _MOST_MESSAGE_STEPS))
        self._unhindered = 0
        self._held_back = False
        self._due_at = 0.0

    def next_policy(self, writer: Writer, source: PulledPolicy | CentralPolicy) -> Runtime | None:
        """Sends a message if one is due. Returns the policy for the next step, or None if the actor must wait."""
        steps = self._collector.chunker.steps
        if steps >= self._steps or (steps and time.monotonic() > self._due_at):
            if writer.has_room():
                self._resize(writer)
                self._send(writer, self._collector.take())
            elif steps >= self._steps:
                self._held_back = True
                return None
        return source.current()

    def keep_up(self, writer: Writer) -> bool:
        """Sends what is due, past the usual bound if it must. Returns False if the actor can hold no more steps."""
        steps = self._collector.chunker.steps
        is_due = steps >= self._steps or time.monotonic() > self._due_at
        if steps >= self._most or (is_due and writer.has_room()):
            self._resize(writer)
            self._send(writer, self._collector.take())
        return not writer.is_far_behind()

    def _resize(self, writer: Writer) -> None:
        self._due_at = time.monotonic() + _LONGEST_SECONDS
        self._unhindered = 0 if self._held_back else self._unhindered + 1
        if self._held_back and not writer.waits_for_link():
            self._steps = max(self._least, self._steps // 2)
        elif self._held_back or self._unhindered >= _SENDS_BEFORE_GROWING:
            self._steps = min(self._most, 2 * self._steps)
            self._unhindered = 0
        self._held_back = False


def rollout_threshold(rollout_steps: int, copies: int) -> int:
    """Returns the steps after which a rollout ends.

    A copy of a vector environment may sit out a tick while it resets. One more tick, to make up for a few such steps,
    would give every copy a last window that is all padding but for one step. So the nearest whole tick counts.
    """
    if rollout_steps % copies:
        return max(1, rollout_steps)
    return max(1, rollout_steps - (copies - 1) // 2)


class Rollouts:
    """Paces an on-policy actor. Each message is one rollout of `steps` steps, by one version of the policy.

    With `in_rounds`, each version plays only one rollout, and the actor then waits for the next version. With `overlap`
    too, it plays the next rollout at once, while the learner trains on the last.
    """

    def __init__(
        self, collector: Collector, send: Send, steps: int, in_rounds: bool, most: int, overlap: bool = False
    ) -> None:
        self._collector = collector
        self._send = send
        self._steps = steps
        self._most = max(steps, most)
        self._in_rounds = in_rounds
        self._overlap = overlap
        self._versions_seen: set[Version] = set()  # during this rollout
        self._policy: Runtime | None = None
        self._delivered: tuple[Writer, int, Version] | None = None  # a discard since then means playing again

    def next_policy(self, writer: Writer, source: PulledPolicy | CentralPolicy) -> Runtime | None:
        """Sends the rollout if it is over. Returns the policy for the next step, or None to wait."""
        collector = self._collector
        is_central = isinstance(source, CentralPolicy)
        if steps := collector.chunker.steps:
            if steps < self._steps and not self._has_missed_its_round(source.version):
                return source.current() if is_central else self._policy
            if not writer.has_room():
                return None
            if (chunks := collector.take_rollout()) and chunks.steps:
                self._delivered = (writer, writer.discards, collector.oldest_version)
            self._send(writer, chunks)
        if not writer.is_idle():  # a rollout that began now would only grow stale behind the last
            return None
        if self._in_rounds and not is_central and self._awaits_a_newer_policy(writer, source.version):
            return None
        self._versions_seen.clear()
        self._policy = source.current()
        return self._policy

    def keep_up(self, writer: Writer) -> bool:
        """Lets the rollout grow past its length. Returns False once it is as long as one may be."""
        return self._collector.chunker.steps < self._most

    def _has_missed_its_round(self, newest: Version) -> bool:
        """Says whether the learner has gone on so far that it will not take the rollout under way."""
        if not self._in_rounds or newest == self._collector.oldest_version:
            return False
        self._versions_seen.add(newest)
        return not self._overlap or len(self._versions_seen) > 1

    def _awaits_a_newer_policy(self, writer: Writer, newest: Version) -> bool:
        if self._overlap:
            return newest < writer.learner_version
        return (writer, writer.discards, newest) == self._delivered


class InTurns:
    """Paces an actor of a deterministic run. In each turn it plays `steps` steps with the policy that the turn names.

    It calls `on_finished` once it has sent them.
    """

    def __init__(
        self, collector: Collector, send: Send, steps: int, on_policy: bool, on_finished: Callable[[], None]
    ) -> None:
        self.turn = pb.Turn()
        """The turn in the orders that the actor has followed."""
        self.finished = 0
        """The last turn in which it has done its part."""
        self._collector = collector
        self._send = send
        self._steps = steps
        self._take = collector.take_rollout if on_policy else collector.take
        self._on_finished = on_finished
        self._is_ending = False

    def next_policy(self, writer: Writer, source: PulledPolicy | CentralPolicy) -> Runtime | None:
        """Sends the turn's steps once it has them. Returns the policy for the next step, or None to wait."""
        if self.finished >= self.turn.number or source.version < Version.of(self.turn.version):
            return None
        # The first steps of many copies may all still await their results, and then there is nothing to send yet.
        if self._collector.chunker.steps < self._steps or not (chunks := self._take()):
            return source.current()
        self._is_ending = True
        self._send(writer, chunks)
        self._is_ending = False
        self.finished = self.turn.number
        self._on_finished()
        return None

    def place(self) -> Place:
        """Gives the place of a message sent now. One from between turns, of cut-off episodes, joins the next turn."""
        return Place(max(self.turn.number, self.finished + 1), self.turn.place, self._is_ending)


class RealTime:
    """Paces an actor that must never wait within an episode. This is `env.real_time`.

    Between episodes it follows the `usual` pace. Within one it keeps its policy, and holds the steps that replay does
    not take yet. If those become too many, it calls `give_up`, which must end the episode.
    """

    def __init__(self, usual: Stream | Rollouts, collector: Collector, give_up: Callable[[], None]) -> None:
        self._usual = usual
        self._collector = collector
        self._give_up = give_up
        self._policy: Runtime | None = None

    def next_policy(self, writer: Writer, source: PulledPolicy | CentralPolicy) -> Runtime | None:
        """Returns the policy for the next step. It is None, for a wait, only between episodes."""
        if self._collector.in_episode and not self._usual.keep_up(writer):
            self._give_up()
        if not self._collector.in_episode:
            self._policy = None if writer.is_far_behind() else self._usual.next_policy(writer, source)
        return self._policy

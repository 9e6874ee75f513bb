"""Sends chunks to one replay shard in the background, until each is acknowledged."""

import threading
import time
import uuid
from collections import deque
from functools import cached_property
from typing import NamedTuple

import grpc

from common.data import codec
from common.data.chunks import Chunks
from common.data.codec import Array, Columns
from common.data.packing import Packer, choose_compression, is_packable
from common.data.sizes import check_message_fits
from common.errors import RunError
from common.policy.exported import Version
from common.process.lifecycle import Lifecycle
from common.rpc.distance import Distance
from common.rpc.evolver_client import EvolverClient
from common.rpc.outbox import Outbox
from common.rpc.round_trips import RoundTrips
from common.rpc.streams import PeerStream
from common.v1 import evolver_pb2
from common.v1.replay_pb2 import InsertReply, InsertRequest
from common.v1.replay_pb2_grpc import ReplayStub

# gRPC would buffer hundreds for a blocked server, all from an ever staler policy.
_MOST_UNACKNOWLEDGED = 2
_LONGEST_BACKLOG = 32
_MOST_ATTEMPTS = 3  # for a message that makes the server's handler fail
# A writer that is closing waits this long for each acknowledgement, plus several times what the link last took.
_CONNECTED_SECONDS = 5.0
_DISCONNECTED_SECONDS = 2.0


class Place(NamedTuple):
    """Where a message belongs among those of a deterministic run."""

    turn: int
    place: int
    ends_turn: bool


class _Message(NamedTuple):
    """A message that awaits its acknowledgement. The form of its images depends on the stream that carries it."""

    request: InsertRequest
    """It has every column but the images."""
    steps: int
    images: Columns
    continued_rows: Array | None


class Writer(PeerStream):
    """Sends an actor's chunks to one table, and keeps each message until it is acknowledged.

    The acting thread sends, and a background thread runs the stream. `_changed` guards the queue that they share. After
    a reconnect every unacknowledged message is sent again, and replay drops those that it has.

    Once a stream's server has said that it takes packed images, each frame goes over that stream only once.
    """

    def __init__(self, life: Lifecycle, evolver: EvolverClient, shard: evolver_pb2.Shard, member: int) -> None:
        self.shard = shard.name
        self.table = shard.table
        self.member = member
        self.learner_version = Version()
        """In rounds, the version that the learner had reached at the last acknowledgement."""
        self.discards = 0
        """How many times it has given up a message."""
        self._name = uuid.uuid4().hex
        self._sequence = 0
        self._unacknowledged: deque[_Message] = deque()
        self._packer: Packer | None = None
        self._distance = Distance(evolver.counters)
        self._outbox: Outbox[InsertRequest] | None = None
        self._changed = threading.Condition()
        self._round_trips = RoundTrips(evolver.counters)
        super().__init__(life, evolver, shard.server)

    def has_room(self) -> bool:
        """Says whether another message may be sent now."""
        return len(self._unacknowledged) < _MOST_UNACKNOWLEDGED

    def waits_for_link(self) -> bool:
        """Says whether acknowledgements are late because of the way there and back, and not because replay waits."""
        return self._round_trips.is_mostly_link

    def is_far_behind(self) -> bool:
        """Says whether so many messages are waiting that even an actor that must not wait can send no more."""
        return len(self._unacknowledged) >= _LONGEST_BACKLOG

    def is_idle(self) -> bool:
        """Says whether every message has been acknowledged."""
        return not self._unacknowledged

    def send(self, chunks: Chunks, version: Version, place: Place | None = None, more: bool = False) -> None:
        """Queues one message without blocking. `version` is of the policy that took its first step.

        `more` says that further pieces of the same rollout follow. The chunks' arrays must not change afterwards.
        """
        columns = chunks.flattened()
        check_message_fits(
            "one step of all copies", sum(array.nbytes for array in columns.values()), "lower env.copies"
        )
        self._sequence += 1
        request = InsertRequest(
            table=self.table,
            writer=self._name,
            sequence=self._sequence,
            member=self.member,
            actor=self._evolver.incarnation,
            version=version.to_message(),
            more=more,
            **(place._asdict() if place else {}),
        )
        request.ends_turn &= not more
        images = {name: array for name, array in columns.items() if is_packable(name, array.shape[1:])}
        codec.encode({name: array for name, array in columns.items() if name not in images}, request.columns)
        message = _Message(request, chunks.steps, images, chunks.continued_rows if images else None)
        with self._changed:
            self._unacknowledged.append(message)
            if self._outbox:
                self._transmit(message, self._outbox)

    def hurry(self) -> None:
        """Sends the unacknowledged messages again, marked to pass the rate limiter. Call it after the last send."""
        with self._changed:
            for message in self._unacknowledged:
                message.request.leaving = True
        if self._unacknowledged:
            self._hang_up()

    def flush(self) -> None:
        """Waits until every message is acknowledged, or until acknowledgements have stopped coming."""
        with self._changed:
            waiting = len(self._unacknowledged)
            progress_at = time.monotonic()
            while self._unacknowledged and time.monotonic() < progress_at + self._patience():
                self._life.note_progress()  # this loop has its own bound
                self._changed.wait(0.5)
                if len(self._unacknowledged) < waiting:
                    waiting = len(self._unacknowledged)
                    progress_at = time.monotonic()

    def finish(self) -> int:
        """Closes, and returns how many steps never got an acknowledgement."""
        self.close()
        with self._changed:
            return sum(message.steps for message in self._unacknowledged)

    def _patience(self) -> float:
        return (_CONNECTED_SECONDS if self._outbox else _DISCONNECTED_SECONDS) + 4 * self._round_trips.last_seconds

    def _note_failure(self, cause: str) -> None:
        """The oldest message may be the cause, so after a few attempts the rest go on without it, and its pieces."""
        super()._note_failure(cause)
        with self._changed:
            if self._failures % _MOST_ATTEMPTS or not self._unacknowledged:
                return
            steps = 0
            while self._unacknowledged:
                message = self._unacknowledged.popleft()
                steps += message.steps
                if not message.request.more:
                    break
            self.discards += 1
            self._changed.notify_all()
        self._evolver.counters["discarded_steps"] += steps
        self._evolver.report(f"discarded {steps} steps that {self._peer.id} failed to store {_MOST_ATTEMPTS} times")
        self._life.wake()

    @cached_property
    def _compress(self) -> str:
        return self._evolver.config().replay.compress

    def _transmit(self, message: _Message, outbox: Outbox[InsertRequest]) -> None:
        request = message.request
        if message.images:
            request = InsertRequest()
            request.CopyFrom(message.request)
            if self._packer:
                is_near = self._distance.is_near(self._peer.address)
                self._packer.compression = choose_compression(self._compress, is_near)
                self._packer.encode(message.images, request.columns, request.packed, continued=message.continued_rows)
            else:
                codec.encode(message.images, request.columns)
        if not request.more:
            self._round_trips.note_request()
        outbox.send(request)

    def _take_acknowledgement(self, reply: InsertReply) -> None:
        """The reply to a rollout's last piece acknowledges them all."""
        with self._changed:
            self.learner_version = Version.of(reply.learner_version)
            if reply.takes_packed and not self._packer:
                self._packer = Packer()
            request = self._unacknowledged.popleft().request
            while request.sequence < reply.sequence:
                request = self._unacknowledged.popleft().request
            if request.more:
                raise RunError(f"{self._peer.id} cannot take a rollout this large, which comes in pieces; upgrade it")
            self._round_trips.note_reply(reply.held_seconds)
            self._changed.notify_all()

    def _run_stream(self, channel: grpc.Channel) -> None:
        outbox: Outbox[InsertRequest] = Outbox()
        with self._changed:
            self._outbox = outbox
            self._round_trips.restart()
            self._packer = None
            for message in self._unacknowledged:
                self._transmit(message, outbox)
        try:
            for reply in ReplayStub(channel).Insert(iter(outbox)):
                self._failures = 0
                self._take_acknowledgement(reply)
                self._life.wake()
        finally:
            with self._changed:
                self._outbox = None
            outbox.close()

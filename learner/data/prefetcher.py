"""Keeps batches ready for the update loop, from every shard of the member's table."""

import logging
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import grpc
import numpy as np

from common.data import codec
from common.data.codec import Array, Columns
from common.data.extra_windows import without_extra
from common.data.packing import Unpacker, choose_compression
from common.data.sizes import MAX_MESSAGE_BYTES
from common.policy.exported import Version
from common.process.lifecycle import Lifecycle
from common.rpc.distance import Distance
from common.rpc.evolver_client import EvolverClient
from common.rpc.outbox import Outbox
from common.rpc.round_trips import RoundTrips
from common.rpc.streams import PeerStream
from common.v1 import evolver_pb2, replay_pb2
from common.v1.replay_pb2_grpc import ReplayStub
from learner.data.batch import Tensors
from learner.data.tensors import to_tensors

# One message to train on while the next is on its way. More would only make priorities staler.
_CREDITS = 2
_CATCH_UP = 16

log = logging.getLogger(__name__)


class Delivery(NamedTuple):
    """One message of batches, with what is needed to answer the shard that sent it."""

    batches: Tensors
    keys: Array
    instance: int
    shard_size: int
    reader: "_ShardReader"
    turn: int = 0
    """In a deterministic run, the turn that it belongs to. It may then hold no batches."""
    ends_turn: bool = False
    bootstrap_steps: int = 0
    """If set, the observations between a window's trained steps and the one this many steps on are not real."""

    def acknowledge(self, replay_updates: Columns, next_batches: int, states: Sequence[Columns] = ()) -> None:
        """Sends replay what was learned about these windows, and any `states` of demonstrations. It asks for more."""
        message = replay_pb2.Feedback(instance=self.instance)
        if replay_updates:
            used = len(next(iter(replay_updates.values())))  # a run's last message may not be trained on whole
            codec.encode(replay_updates | {"key": self.keys[:used]}, message.columns)
        feedback = [message] if replay_updates else []
        for update in states:
            feedback.append(replay_pb2.Feedback(of_demonstrations=True))
            codec.encode(update, feedback[-1].columns)
        self.reader.ask_again(feedback, next_batches)


class Prefetcher:
    """Has a thread for each shard, which asks for the next message while the last one is trained on."""

    def __init__(
        self, life: Lifecycle, evolver: EvolverClient, member: int, version: Version, pinned: bool, in_step: bool
    ) -> None:
        self.life = life
        self.evolver = evolver
        self.pinned = pinned
        self._clock = 0.0
        self._member = member
        self._term = version.epoch
        self.update = version.update
        """The updates that the learner has made, by which a queue tells how old a rollout is."""
        self.turn = 0
        """In a deterministic run, the last turn whose messages have all been taken."""
        self.reconnected_in = 0
        self.compress = evolver.config().replay.compress
        self.bootstrap_steps = 0
        """What `learner.data.rows_read.bootstrap_steps` gives for the member's hyperparameters at present."""
        self.credits = 1 if in_step else _CREDITS  # in rounds or turns, a message depends on what the last one led to
        self._readers: dict[tuple[str, int], _ShardReader] = {}

    def follow(self, shards: list[evolver_pb2.Shard]) -> None:
        """Reads from exactly these shards from now on."""
        wanted = {(shard.name, shard.table): shard for shard in shards}
        for key in self._readers.keys() - wanted.keys():
            self._readers.pop(key).close()
        for key, shard in wanted.items():
            if key not in self._readers:
                request = replay_pb2.SampleRequest(
                    table=shard.table, member=self._member, epoch=self._term, takes_pieces=True, takes_packed=True
                )
                self._readers[key] = _ShardReader(self, shard.server, request)
            self._readers[key].follow(shard.server)

    def has_batches(self, turn: int = 0) -> bool:
        """Says whether `take` has anything to give, of this turn or an earlier one."""
        for reader in self._readers.values():
            while reader.ready and reader.ready[0].bootstrap_steps > self.bootstrap_steps:
                log.info("n_step has fallen, so replay is asked again for batches that lack the observations now read")
                reader.ready.popleft().acknowledge({}, 1)
        return any(self._is_usable(reader) and reader.ready[0].turn <= turn for reader in self._readers.values())

    def take(self) -> Delivery:
        """Gives a message from the shard that is furthest behind its share, which is in proportion to its size."""
        reader = min((each for each in self._readers.values() if self._is_usable(each)), key=lambda each: each.served)
        delivery = reader.ready.popleft()
        if delivery.ends_turn:
            self.turn = delivery.turn
        share = max(1, len(delivery.keys)) / max(1, delivery.shard_size)
        # One that was held back for long may not make all of that up at once.
        reader.served = max(reader.served, self._clock - _CATCH_UP * share) + share
        self._clock = max(self._clock, reader.served)
        return delivery

    def close(self) -> None:
        """Stops reading."""
        self.follow([])

    def _is_usable(self, reader: "_ShardReader") -> bool:
        return bool(reader.ready) and reader.ready[0].bootstrap_steps <= self.bootstrap_steps


class _ShardReader(PeerStream):
    def __init__(self, prefetcher: Prefetcher, server: evolver_pb2.Peer, request: replay_pb2.SampleRequest) -> None:
        self.ready: deque[Delivery] = deque()  # bounded by the credits
        self.served = 0.0
        self._prefetcher = prefetcher
        self._request = request
        self._outbox: Outbox[replay_pb2.SampleRequest] | None = None
        self._unacknowledged = 0
        self._lock = threading.Lock()
        self._round_trips = RoundTrips(prefetcher.evolver.counters)
        self._distance = Distance(prefetcher.evolver.counters)
        super().__init__(prefetcher.life, prefetcher.evolver, server)

    def ask_again(self, feedback: list[replay_pb2.Feedback], batches: int) -> None:
        with self._lock:
            self._unacknowledged -= 1
            if self._outbox:
                self._round_trips.note_request()
                self._outbox.send(self._asking(batches, feedback))

    def _asking(self, batches: int, feedback: list[replay_pb2.Feedback]) -> replay_pb2.SampleRequest:
        reader = self._prefetcher
        request = replay_pb2.SampleRequest(batches=batches, feedback=feedback, update=reader.update, turn=reader.turn)
        request.MergeFrom(self._request)
        request.bootstrap_steps = reader.bootstrap_steps
        request.compression = choose_compression(reader.compress, self._distance.is_near(self._peer.address))
        return request

    def _run_stream(self, channel: grpc.Channel) -> None:
        if self._prefetcher.turn > self._prefetcher.reconnected_in:
            self._prefetcher.reconnected_in = self._prefetcher.turn
            self._evolver.report("the connection to replay was lost, so from here on the run may not be repeatable")
        outbox: Outbox[replay_pb2.SampleRequest] = Outbox()
        with self._lock:
            self._outbox = outbox
            self._round_trips.restart()
            for _ in range(self._prefetcher.credits - self._unacknowledged):
                self._round_trips.note_request()
                outbox.send(self._asking(1, []))
        try:
            for reply, columns in _joined(ReplayStub(channel).Sample(iter(outbox))):
                keys = columns.pop("key").ravel() if "key" in columns else np.empty(0, np.int64)
                self._failures = 0
                with self._lock:
                    self._round_trips.note_reply(reply.held_seconds)
                    self._unacknowledged += 1
                arrays = {name: np.asarray(column) for name, column in columns.items()}  # stacks are built here
                batches = to_tensors(arrays, self._prefetcher.pinned, copy=False)
                self.ready.append(
                    Delivery(
                        batches,
                        keys,
                        reply.instance,
                        reply.size,
                        self,
                        reply.turn,
                        reply.ends_turn,
                        reply.bootstrap_steps,
                    )
                )
                self._life.wake()
        finally:
            with self._lock:
                self._outbox = None
            outbox.close()


def _joined(replies: Iterable[replay_pb2.SampleReply]) -> Iterator[tuple[replay_pb2.SampleReply, Columns]]:
    """Gives each answer's last reply, with the windows of all its pieces."""
    pieces: list[Columns] = []
    unpacker = Unpacker(MAX_MESSAGE_BYTES)
    for reply in replies:
        pieces.append(unpacker.decode(reply.columns, reply.packed))
        if reply.more:
            continue
        columns = pieces[-1]
        if len(pieces) > 1:
            columns |= {
                name: np.concatenate([piece[name] for piece in pieces], axis=1) for name in without_extra(columns)
            }
        pieces = []
        yield reply, columns

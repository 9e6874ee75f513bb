"""Sends chunks to one replay shard in the background, until each is acknowledged."""

import threading
import uuid
from collections import deque

import grpc

from common.data import codec
from common.data.chunks import Chunks
from common.data.sizes import check_message_fits
from common.policy.exported import Version
from common.process.lifecycle import Lifecycle
from common.rpc.evolver_client import EvolverClient
from common.rpc.outbox import Outbox
from common.rpc.streams import PeerStream
from common.v1 import evolver_pb2
from common.v1.replay_pb2 import InsertRequest
from common.v1.replay_pb2_grpc import ReplayStub

# gRPC would buffer hundreds for a blocked server, all from an ever staler policy.
_MOST_UNACKNOWLEDGED = 2


class Writer(PeerStream):
    def __init__(self, life: Lifecycle, evolver: EvolverClient, shard: evolver_pb2.Shard, member: int) -> None:
        self.shard, self.table, self.member = shard.name, shard.table, member
        self._name, self._sequence = uuid.uuid4().hex, 0
        self._unacknowledged: deque[tuple[InsertRequest, int]] = deque()
        self._outbox: Outbox[InsertRequest] | None = None
        self._changed = threading.Condition()
        super().__init__(life, evolver, shard.server)

    def has_room(self) -> bool:
        return len(self._unacknowledged) < _MOST_UNACKNOWLEDGED

    def is_idle(self) -> bool:
        return not self._unacknowledged

    def send(self, chunks: Chunks, version: Version) -> None:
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
            version=version.to_message(),
        )
        codec.encode(columns, request.columns)
        with self._changed:
            self._unacknowledged.append((request, chunks.steps))
            if self._outbox:
                self._outbox.send(request)

    def hurry(self) -> None:
        """No more will be sent. What waits at the limiter is sent again on a new stream, marked to pass it."""
        with self._changed:
            for request, _ in self._unacknowledged:
                request.leaving = True
        if self._unacknowledged:
            self._hang_up()

    def finish(self, seconds: float) -> int:
        """Waits that long for acknowledgements, closes, and returns how many steps never got one."""
        with self._changed:
            self._changed.wait_for(lambda: not self._unacknowledged, seconds)
        self.close()
        return sum(steps for _, steps in self._unacknowledged)

    def _run_stream(self, channel: grpc.Channel) -> None:
        outbox: Outbox[InsertRequest] = Outbox()
        with self._changed:
            self._outbox = outbox
            for request, _ in self._unacknowledged:
                outbox.send(request)
        try:
            for _ in ReplayStub(channel).Insert(iter(outbox)):
                with self._changed:
                    self._unacknowledged.popleft()
                    self._changed.notify_all()
                self._life.wake()
        finally:
            with self._changed:
                self._outbox = None
            outbox.close()

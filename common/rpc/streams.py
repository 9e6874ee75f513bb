"""A background conversation with one learner or replay server, which outlasts that peer's absences."""

import logging
import threading
import time
from abc import ABC, abstractmethod

import grpc

from common.errors import RunError
from common.process.lifecycle import Lifecycle
from common.rpc.channels import RETRY_SECONDS, is_refusal
from common.rpc.evolver_client import EvolverClient
from common.v1 import evolver_pb2 as pb

_LEAST_PATIENCE, _MOST_PATIENCE = 1.0, 4.0  # seconds to wait for a peer's first answer

log = logging.getLogger(__name__)


class PeerStream(ABC):
    def __init__(self, life: Lifecycle, evolver: EvolverClient, peer: pb.Peer) -> None:
        self._life, self._evolver, self._peer = life, evolver, peer
        self._closed = threading.Event()
        self._channel: grpc.Channel | None = None
        self._channel_lock = threading.Lock()
        life.spawn(self._keep_streaming)

    @abstractmethod
    def _run_stream(self, channel: grpc.Channel) -> None:
        """Makes calls until one fails or the stream is closed."""

    def follow(self, peer: pb.Peer) -> None:
        """Carries on with the peer that has taken this one's place, if any has."""
        if peer != self._peer:
            self._peer = peer
            self._hang_up()

    def close(self) -> None:
        self._closed.set()
        self._hang_up()

    def _hang_up(self) -> None:
        with self._channel_lock:
            channel, self._channel = self._channel, None
        if channel:
            channel.close()

    def _keep_streaming(self) -> None:
        last_failure, patience = None, _LEAST_PATIENCE
        while not self._closed.is_set():
            peer, started = self._peer, time.monotonic()
            channel = self._evolver.dial(peer, patience)
            # Callers that hang up on a busy server and call again would keep it busy for good.
            was_slow = channel is None and time.monotonic() - started >= patience and peer == self._peer
            patience = min(2 * patience, _MOST_PATIENCE) if was_slow else _LEAST_PATIENCE
            with self._channel_lock:
                self._channel = channel
            try:
                if channel and peer == self._peer and not self._closed.is_set():
                    self._run_stream(channel)
            except grpc.RpcError as error:
                if is_refusal(error):
                    raise RunError(f"{peer.id} refused a request: {error.details()}") from None
                if (peer.id, error.code()) != last_failure and self._channel is channel:
                    log.info("lost %s at %s (%s); trying again", peer.id, peer.address, error.code().name.lower())
                last_failure = (peer.id, error.code())
            except ValueError:
                if self._channel is channel:  # otherwise it is gRPC's answer to a call on a closed channel
                    raise
            finally:
                self._hang_up()
            self._closed.wait(2 * RETRY_SECONDS)

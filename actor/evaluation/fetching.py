"""Fetches the policy for an evaluation in the background, so that acting goes on while it crosses a slow link."""

import logging
import threading
from collections.abc import Callable

import grpc

from common.policy.exported import ExportedPolicy
from common.policy.transfer import Download
from common.process.lifecycle import Lifecycle
from common.rpc.evolver_client import EvolverClient
from common.v1 import evolver_pb2 as pb

_RETRY_SECONDS = 1
_LONGEST_RETRY_SECONDS = 8

log = logging.getLogger(__name__)


class PolicyFetch:
    """Fetches one checkpoint's policy, and tries again until it has it or is cancelled. It has no deadline."""

    def __init__(self, life: Lifecycle, evolver: EvolverClient, checkpoint: int = 0, digest: str = "") -> None:
        """`digest` names a frozen player of a game, in place of a checkpoint."""
        self.checkpoint = checkpoint
        self._digest = digest
        self.policy: ExportedPolicy | None = None
        """Set once all of it has arrived. The main loop is then woken."""
        self._life = life
        self._evolver = evolver
        self._download = Download()
        self._cancelled = threading.Event()
        self._cancel_call: Callable[[], object] = lambda: None
        life.spawn(self._keep_fetching)

    @property
    def received_bytes(self) -> int:
        """How much of the current attempt has arrived."""
        return self._download.received_bytes

    def cancel(self) -> None:
        """Gives up, and frees the link."""
        self._cancelled.set()
        self._cancel_call()

    def _keep_fetching(self) -> None:
        pause = _RETRY_SECONDS
        while not self._cancelled.is_set():
            try:
                if policy := self._fetch():
                    self.policy = policy
                    self._life.wake()
                    return
            except grpc.RpcError as error:
                if pause == _RETRY_SECONDS and not self._cancelled.is_set():
                    log.info("could not fetch the policy to evaluate: %s", error.details())
            except ValueError:
                if not self._cancelled.is_set():  # otherwise it is gRPC's answer to a call on a closed channel
                    raise
            self._cancelled.wait(pause)
            pause = min(2 * pause, _LONGEST_RETRY_SECONDS)

    def _fetch(self) -> ExportedPolicy | None:
        request = pb.CheckpointRequest(checkpoint=self.checkpoint, digest=self._digest)
        call = self._evolver.stub.StreamCheckpointPolicy(request)
        self._cancel_call = call.cancel
        if self._cancelled.is_set():
            call.cancel()
        self._download = Download()
        try:
            message = self._download.receive(call)
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.UNIMPLEMENTED:
                raise
            message = self._evolver.stub.GetCheckpointPolicy(request)  # the evolver is of release 0.1
        policy = ExportedPolicy.of(message) if message else None
        if policy and self._digest and policy.digest != self._digest:
            self._evolver.report("a player arrived with other weights than its hash says, so it is fetched again")
            return None
        return policy

"""Where an actor's actions come from: variables pulled from its learner, or the learner itself."""

import threading
from collections.abc import Mapping

import grpc

from actor.collection.pull_pace import PullPace
from common.data import codec
from common.data.codec import Array, Columns
from common.policy.exported import ExportedPolicy, Version
from common.policy.runtime import LearnerAwayError, OnnxRuntime, PolicyLoader, Runtime
from common.policy.transfer import Download
from common.process.lifecycle import Lifecycle
from common.rpc.channels import is_refusal
from common.rpc.evolver_client import EvolverClient
from common.rpc.handlers import is_handler_failure
from common.rpc.streams import PeerStream, refusal_by
from common.v1 import data_pb2, evolver_pb2, learner_pb2
from common.v1.learner_pb2_grpc import LearnerStub


class PulledPolicy(PeerStream):
    """Pulls a learner's newest policy in a background thread, for the acting thread to run locally."""

    def __init__(
        self,
        life: Lifecycle,
        evolver: EvolverClient,
        learner: evolver_pb2.Peer,
        pace: PullPace,
        loader: PolicyLoader | None = None,
    ) -> None:
        self._pace = pace
        self._loader = loader or PolicyLoader()
        self._download = Download()
        self._latest: ExportedPolicy | None = None
        self._runtime: OnnxRuntime | None = None
        super().__init__(life, evolver, learner)

    @property
    def version(self) -> Version:
        """Returns the version of the newest policy that has arrived."""
        return self._latest.version if self._latest else Version()

    def current(self) -> Runtime | None:
        """Returns a runtime for the newest policy, or None before the first arrives.

        The runtime is built on demand, since an actor that replay holds back skips most versions.
        """
        latest = self._latest
        if latest and (self._runtime is None or self._runtime.version != latest.version):
            if self._runtime and self._runtime.version.epoch == latest.version.epoch:
                self._evolver.counters["policy_lag_total"] += latest.version.update - self._runtime.version.update
                self._evolver.counters["policy_changes"] += 1
            self._runtime = self._loader.load(latest)
        return self._runtime

    @property
    def pull_seconds(self) -> float:
        """How long a pull takes, or has taken so far if it is the first."""
        return self._pace.seconds or self._download.seconds

    def _run_stream(self, channel: grpc.Channel) -> None:
        learner = LearnerStub(channel)
        is_streamed = True
        while True:
            held = self._latest
            request = learner_pb2.PullPolicyRequest(half_precision=self._pace.half_precision)
            if held:
                request.version.CopyFrom(held.version.to_message())
                request.graph_digest = held.graph_digest
            try:
                message = self._pull(learner, request, is_streamed)
            except grpc.RpcError as error:
                if not is_streamed or error.code() != grpc.StatusCode.UNIMPLEMENTED:
                    raise
                is_streamed = False  # the learner is of release 0.1
                continue
            self._failures = 0
            if message:
                self._latest = ExportedPolicy.of(message, held.graph if held else b"")
                self._life.wake()
                if warning := self._pace.note(self._download):
                    self._evolver.report(warning)
                # A warm-up policy only stands for random actions, so the first real one is not put off.
                if self._closed.wait(0 if message.warm_up else self._pace.pause_seconds):
                    return

    def _pull(
        self, learner: LearnerStub, request: learner_pb2.PullPolicyRequest, is_streamed: bool
    ) -> data_pb2.Policy | None:
        """It has no deadline. The channel's pings and the evolver's orders tell of a learner that is gone."""
        self._download = Download()
        if is_streamed:
            return self._download.receive(learner.StreamPolicy(request))
        reply = learner.PullPolicy(request)
        return reply.policy if reply.HasField("policy") else None


class CentralPolicy(PeerStream):
    """Runs the policy on its learner, with one call for each tick. This is `actor.inference: central`."""

    def __init__(self, life: Lifecycle, evolver: EvolverClient, learner: evolver_pb2.Peer) -> None:
        self.version = Version()
        self.warm_up = False
        self._learner: LearnerStub | None = None
        self._broken = threading.Event()
        super().__init__(life, evolver, learner)

    def current(self) -> Runtime | None:
        """Returns itself as the runtime, or None while it is not connected to the learner."""
        return self if self._learner else None

    def run(self, inputs: Mapping[str, Array]) -> Columns:
        """Returns the graph's outputs from the learner. Raises LearnerAwayError if no answer comes."""
        request = learner_pb2.ActRequest()
        codec.encode(inputs, request.inputs)
        try:
            if (learner := self._learner) is None:
                raise LearnerAwayError
            reply = learner.Act(request, timeout=5)
        except grpc.RpcError as error:
            if is_refusal(error):
                raise refusal_by(self._peer, error) from None
            if is_handler_failure(error):
                self._note_failure(str(error.details()))
            self._hang_up()
            raise LearnerAwayError from error
        self._failures = 0
        self.version = Version.of(reply.version)
        self.warm_up = reply.warm_up
        return codec.decode(reply.outputs)

    def _run_stream(self, channel: grpc.Channel) -> None:
        """Only keeps the channel open, since the acting loop makes the calls."""
        self._broken.clear()
        self._learner = LearnerStub(channel)
        self._life.wake()
        if self._channel is channel:
            self._broken.wait()

    def _hang_up(self) -> None:
        self._learner = None
        super()._hang_up()
        self._broken.set()

"""Where an actor's actions come from: variables pulled from its learner, or the learner itself."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing

import grpc

from actor.collection.act_stream import ActStream, Call
from actor.collection.pull_pace import PullPace
from common.data import codec
from common.data.codec import Array, Columns
from common.policy.exported import ExportedPolicy, Version
from common.policy.runtime import LearnerAwayError, OnnxRuntime, PolicyLoader, Runtime
from common.policy.transfer import Download
from common.process.lifecycle import Lifecycle
from common.rpc.evolver_client import EvolverClient
from common.rpc.streams import PeerStream
from common.v1 import data_pb2, evolver_pb2, learner_pb2
from common.v1.learner_pb2_grpc import LearnerStub

_SEND_SECONDS = 0.005
_ANSWER_SECONDS = 5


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

    @property
    def has_policy(self) -> bool:
        """Says whether the first policy has arrived."""
        return self._latest is not None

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
    """Runs the policy on its learner, over one lasting stream. This is `actor.inference: central`."""

    def __init__(self, life: Lifecycle, evolver: EvolverClient, learner: evolver_pb2.Peer) -> None:
        self.version = Version()
        """The version that gave the outputs that were returned last."""
        self.warm_up = False
        self._stream: ActStream | None = None
        super().__init__(life, evolver, learner)

    def current(self) -> Runtime | None:
        """Returns itself as the runtime, or None while it is not connected to the learner."""
        return self if self._stream else None

    def run(self, inputs: Mapping[str, Array]) -> Columns:
        """Returns the graph's outputs from the learner. Raises LearnerAwayError if no answer comes."""
        return self.wait(self._queue(inputs))

    def ask(self, inputs: Mapping[str, Array]) -> Call:
        """Sends the inputs on their way, and returns the call to `wait` for."""
        call = self._queue(inputs)
        # gRPC sends from a Python thread, which would have to wait for the GIL if the simulator began to step now.
        call.sent.wait(_SEND_SECONDS)
        return call

    def wait(self, call: Call) -> Columns:
        """Returns a call's outputs once they have come. Raises LearnerAwayError if they do not."""
        if not call.over.wait(_ANSWER_SECONDS):
            self._hang_up()
        if call.reply is None:
            raise LearnerAwayError
        self.version = Version.of(call.reply.version)
        self.warm_up = call.reply.warm_up
        return codec.decode(call.reply.outputs)

    def _queue(self, inputs: Mapping[str, Array]) -> Call:
        if (stream := self._stream) is None:
            raise LearnerAwayError
        call = Call(learner_pb2.ActRequest())
        codec.encode(inputs, call.request.inputs)
        stream.add(call)
        return call

    def _run_stream(self, channel: grpc.Channel) -> None:
        learner = LearnerStub(channel)
        try:
            self._pass_calls(channel, learner.StreamActions)
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.UNIMPLEMENTED:
                raise
            self._pass_calls(channel, lambda requests: map(learner.Act, requests))  # the learner is of release 0.1

    def _pass_calls(
        self,
        channel: grpc.Channel,
        answer: Callable[[Iterator[learner_pb2.ActRequest]], Iterable[learner_pb2.ActReply]],
    ) -> None:
        with closing(ActStream()) as stream:
            self._stream = stream
            self._life.wake()
            if self._channel is channel:  # otherwise `_hang_up` came too early to close this stream
                for reply in answer(stream.requests()):
                    self._failures = 0
                    stream.answer(reply)

    def _hang_up(self) -> None:
        super()._hang_up()
        stream = self._stream
        self._stream = None
        if stream:
            stream.close()

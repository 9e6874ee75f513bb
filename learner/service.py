"""The Learner service. It runs on a thread of its own, and only ever sees finished snapshots of the policy."""

import asyncio
import math
import threading
import time
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

import grpc

from common.data import codec
from common.policy.exported import ExportedPolicy, Version
from common.policy.transfer import to_pieces
from common.rpc.handlers import Context, RefusalError, answering_errors
from common.rpc.options import WorkerOptions
from common.rpc.server import serving
from common.v1 import data_pb2, learner_pb2_grpc
from common.v1 import learner_pb2 as pb

if TYPE_CHECKING:
    from learner.export.central import CentralInference

_LONG_POLL_SECONDS = 3
_FRESH_SECONDS = 0.05  # about one message's worth of updates


class LearnerService(learner_pb2_grpc.LearnerServicer):
    """Serves the newest policy that the training loop has published."""

    def __init__(self) -> None:
        self.central: CentralInference | None = None
        self.wanted = True
        """Whether anyone has asked since the last version. Snapshots that nobody would fetch are not worth taking."""
        self.publishes_every_version = False
        """Whether the training loop publishes unasked, so that no pull need wait for a fresher snapshot."""
        self._loop = asyncio.get_running_loop()
        self._policy: ExportedPolicy | None = None
        self._pieces: dict[tuple[bool, bool], list[data_pb2.PolicyPiece]] = {}  # of that policy, by `_form`
        self._published_at = -math.inf
        self._published = asyncio.Event()

    def publish(self, policy: ExportedPolicy | None) -> None:
        """Replaces the policy, or with None withdraws it. Any thread may call this."""
        self.wanted = False
        self._loop.call_soon_threadsafe(self._replace, policy)

    @answering_errors
    async def PullPolicy(self, request: pb.PullPolicyRequest, context: Context) -> pb.PullPolicyReply:
        """Answers with a policy that the caller does not have, or after a few seconds with nothing."""
        if (policy := await self._news_for(request)) is None:
            return pb.PullPolicyReply()
        return pb.PullPolicyReply(policy=policy.to_message(*_form(request, policy)))

    @answering_errors
    async def StreamPolicy(
        self, request: pb.PullPolicyRequest, context: Context
    ) -> AsyncIterator[data_pb2.PolicyPiece]:
        """Answers as `PullPolicy` does, in pieces."""
        if policy := await self._news_for(request):
            form = _form(request, policy)
            if form not in self._pieces:
                self._pieces[form] = list(to_pieces(policy.to_message(*form).SerializeToString()))
            for piece in self._pieces[form]:
                yield piece

    @answering_errors
    async def Act(self, request: pb.ActRequest, context: Context) -> pb.ActReply:
        """Chooses actions for an actor that uses central inference."""
        return await self._act(request)

    @answering_errors
    async def StreamActions(
        self, requests: AsyncIterator[pb.ActRequest], context: Context
    ) -> AsyncIterator[pb.ActReply]:
        """Answers each request as `Act` does, in order."""
        async for request in requests:
            yield await self._act(request)

    async def _act(self, request: pb.ActRequest) -> pb.ActReply:
        self.wanted = True
        if self._policy is None:
            await self._next_publication(1)
        if self._policy is None:
            raise RefusalError(grpc.StatusCode.UNAVAILABLE, "this learner has no policy yet")
        if self.central is None:
            raise RefusalError(grpc.StatusCode.FAILED_PRECONDITION, "this run's actor.inference is not central")
        outputs, policy = await self.central.act(codec.decode(request.inputs), self._policy)
        reply = pb.ActReply(version=policy.version.to_message(), warm_up=policy.warm_up)
        codec.encode(outputs, reply.outputs)
        return reply

    async def _news_for(self, request: pb.PullPolicyRequest) -> ExportedPolicy | None:
        def news() -> ExportedPolicy | None:
            return self._policy if self._policy and self._policy.version != Version.of(request.version) else None

        if news() and (self.publishes_every_version or time.monotonic() < self._published_at + _FRESH_SECONDS):
            return news()
        # A newer snapshot comes within one round of updates, if the learner is training.
        self.wanted = True
        await self._next_publication(_FRESH_SECONDS if news() else _LONG_POLL_SECONDS)
        return news()

    def _replace(self, policy: ExportedPolicy | None) -> None:
        self._policy = policy
        self._pieces = {}
        self._published_at = time.monotonic()
        self._published.set()
        self._published = asyncio.Event()

    async def _next_publication(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._published.wait(), seconds)


def _form(request: pb.PullPolicyRequest, policy: ExportedPolicy) -> tuple[bool, bool]:
    """Says whether the caller needs the graph, and whether it wants half precision."""
    return request.graph_digest != policy.graph_digest, request.half_precision


@contextmanager
def serving_in_background(options: WorkerOptions, incarnation: str) -> Iterator[tuple[LearnerService, int]]:
    """Serves on a thread of its own, and yields the service and its port."""
    started: Future[tuple[LearnerService, int]] = Future()
    finished: Future[None] = Future()

    async def serve() -> None:
        service, names = LearnerService(), ["covey.v1.Learner", incarnation]
        add_service = partial(learner_pb2_grpc.add_LearnerServicer_to_server, service)
        try:
            async with serving(names, add_service, options.listening_host, options.port, options.security) as port:
                started.set_result((service, port))
                await asyncio.wrap_future(finished)
        except Exception as error:  # noqa: BLE001 (raised in the thread that waits)
            started.set_exception(error)

    thread = threading.Thread(target=asyncio.run, args=(serve(),), daemon=True)
    thread.start()
    try:
        yield started.result()
    finally:
        finished.set_result(None)
        thread.join(timeout=2)

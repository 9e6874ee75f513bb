"""The Evolver service. Everything runs on one event loop, so the run needs no locks."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import unquote

from common.data.game import GameSpec
from common.data.spec import EnvSpec
from common.errors import MessageError
from common.policy.transfer import to_pieces
from common.rpc.handlers import Context, answering_errors
from common.rpc.open_files import open_file_limit
from common.runs.user_files import Part
from common.v1 import data_pb2, evolver_pb2_grpc
from common.v1 import evolver_pb2 as pb
from evolver.reporting import status
from evolver.run import Run
from evolver.storage.state import Process
from evolver.transfers import Transfers

_WATCH_SECONDS = 0.5
_CONNECTIONS_EACH = 2
_SPARE_FILES = 128


@dataclass(eq=False)
class _Attendee:
    """A process with an open Attend stream, and the orders that it should have."""

    process: Process
    orders: pb.Orders | None = None
    changed: asyncio.Event = field(default_factory=asyncio.Event)


class EvolverService(evolver_pb2_grpc.EvolverServicer):
    """The gRPC face of a `Run`. It calls `wake` when something has happened that needs a decision soon."""

    def __init__(self, run: Run, digests: Mapping[Part, str], wake: Callable[[], None]) -> None:
        self._run = run
        self._digests = digests
        self._wake = wake
        self._attendees: set[_Attendee] = set()
        self._transfers = Transfers(run)
        self._news = asyncio.Event()  # for watchers; it is replaced each time that it is set
        self._told = (run.state.last_milestone, False)
        self._has_warned_of_files = False

    def send_orders(self) -> None:
        """Works out every connected process's orders, and sends those that have changed. It also wakes watchers."""
        self._wake_watchers()
        writer = self._run.order_writer()
        for attendee in self._attendees:
            if (orders := writer.for_process(attendee.process)) != attendee.orders:
                attendee.orders = orders
                attendee.changed.set()

    def _wake_watchers(self) -> None:
        """Does so if there is a new milestone, or the run has just ended."""
        latest = (self._run.state.last_milestone, self._run.phase == "ended")
        if latest != self._told:
            self._told = latest
            self._news.set()
            self._news = asyncio.Event()

    def _warn_if_short_of_files(self) -> None:
        """Past the limit, a new worker would only see connections that are never answered."""
        limit = open_file_limit()
        if not self._has_warned_of_files and _CONNECTIONS_EACH * len(self._attendees) + _SPARE_FILES > limit:
            self._has_warned_of_files = True
            self._run.metrics.event(
                f"the evolver may have only {limit:,.0f} files open, and each process takes {_CONNECTIONS_EACH}; "
                "for more actors, raise the hard limit (ulimit -Hn) and resume the run",
                level="warning",
            )

    @answering_errors
    async def Register(self, request: pb.RegisterRequest, context: Context) -> pb.RegisterReply:
        """Admits a process, and gives it its id, its seed and the config."""
        run = self._run
        host, _, port = request.address.rpartition(":")
        if host in ("0.0.0.0", "[::]"):
            peer_address = unquote(context.peer()).partition(":")[2]  # gRPC gives "ipv4:HOST:PORT"
            peer_host = peer_address.rpartition(":")[0]
            request.address = f"{peer_host}:{port}"
        process = run.register(request, time.monotonic())
        return pb.RegisterReply(
            run_id=run.state.id,
            id=process.id,
            seed=process.seed,
            config_json=run.config.for_workers(first_release=not request.config_revision),
            network_digest=self._digests.get("network", ""),
            algorithm_digest=self._digests.get("algorithm", ""),
        )

    @answering_errors
    async def Attend(self, beats: AsyncIterator[pb.Heartbeat], context: Context) -> AsyncIterator[pb.Orders]:
        """Takes in one process's heartbeats, and streams back its orders whenever they change."""
        beats = aiter(beats)
        if (first := await anext(beats, None)) is None:
            return
        attendee = _Attendee(self._run.hear(first, time.monotonic()))

        async def listen() -> None:
            turn = first.turn
            async for beat in beats:
                if beat.incarnation != first.incarnation:
                    raise MessageError("a stream carries one process's heartbeats")
                heard_at = time.monotonic()
                self._run.hear(beat, heard_at)
                if beat.HasField("evaluation"):
                    self._run.costs.add_scoring(time.monotonic() - heard_at)
                if beat.leaving or beat.divergence or beat.HasField("evaluation") or beat.turn != turn:
                    self._wake()
                turn = beat.turn

        listener = asyncio.create_task(listen())
        listener.add_done_callback(lambda _: attendee.changed.set())
        self._attendees.add(attendee)
        self._warn_if_short_of_files()
        self._wake()
        try:
            while not listener.done():
                await attendee.changed.wait()
                attendee.changed.clear()
                if attendee.orders and not listener.done():
                    yield attendee.orders
            await listener
        finally:
            listener.cancel()
            self._attendees.discard(attendee)

    @answering_errors
    async def DeclareSpec(self, request: pb.DeclareSpecRequest, context: Context) -> pb.DeclareSpecReply:
        """Checks an actor's environment spec against the run's. The first one fixes it."""
        game = GameSpec.from_json(request.game_json) if request.game_json else None
        self._run.declare_spec(request.incarnation, EnvSpec.from_json(request.spec_json), request.fingerprint, game)
        self._wake()
        return pb.DeclareSpecReply()

    @answering_errors
    async def UploadCheckpoint(
        self, pieces: AsyncIterator[pb.CheckpointPiece], context: Context
    ) -> pb.UploadCheckpointReply:
        """Receives a learner's checkpoint, and keeps it if it is whole and from the current term."""
        try:
            saved = await self._transfers.receive(pieces)
        finally:
            self._wake()
        return pb.UploadCheckpointReply(checkpoint=saved.id)

    @answering_errors
    async def DownloadCheckpoint(
        self, request: pb.CheckpointRequest, context: Context
    ) -> AsyncIterator[pb.CheckpointPiece]:
        """Streams a checkpoint's file, in pieces."""
        async for piece in self._transfers.send(request.checkpoint):
            yield piece

    @answering_errors
    async def GetCheckpointPolicy(self, request: pb.CheckpointRequest, context: Context) -> data_pb2.Policy:
        """Returns only the policy in a checkpoint, for an actor to evaluate."""
        return (await self._transfers.read_policy(request.checkpoint)).to_message()

    @answering_errors
    async def StreamCheckpointPolicy(
        self, request: pb.CheckpointRequest, context: Context
    ) -> AsyncIterator[data_pb2.PolicyPiece]:
        """Streams the same policy, in pieces. It is never rounded, since a score belongs to the weights on disk."""
        transfers = self._transfers
        policy = await (
            transfers.read_player(request.digest) if request.digest else transfers.read_policy(request.checkpoint)
        )
        for piece in to_pieces(policy.to_message().SerializeToString()):
            yield piece

    @answering_errors
    async def DownloadDemonstrations(
        self, request: pb.DownloadDemonstrationsRequest, context: Context
    ) -> AsyncIterator[pb.FilePiece]:
        """Streams the run's copy of its demonstrations, in pieces."""
        async for piece in self._transfers.send_demonstrations():
            yield piece

    @answering_errors
    async def GetStatus(self, request: pb.GetStatusRequest, context: Context) -> pb.GetStatusReply:
        """Returns the run's status as JSON."""
        return pb.GetStatusReply(status_json=status.describe(self._run).model_dump_json())

    async def Watch(self, request: pb.WatchRequest, context: Context) -> AsyncIterator[pb.WatchReply]:
        """Streams the status and the milestones until the run ends. A slow caller holds up only its own stream."""
        run = self._run
        last = request.after if request.HasField("after") else run.state.last_milestone
        while True:
            news = self._news
            reply = pb.WatchReply(
                milestones=run.metrics.milestones.after(last),
                status_json=status.describe(run).model_dump_json(),
                summary_json=run.summary().model_dump_json() if run.phase == "ended" else "",
                last=run.state.last_milestone,
            )
            last = reply.last
            yield reply
            if reply.summary_json:
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(news.wait(), _WATCH_SECONDS)

    @answering_errors
    async def SetHyperparameters(
        self, request: pb.SetHyperparametersRequest, context: Context
    ) -> pb.SetHyperparametersReply:
        """Changes hyperparameters while the run trains."""
        self._run.set_hyperparameters(dict(request.values), request.member if request.HasField("member") else None)
        self._wake()
        return pb.SetHyperparametersReply()

    @answering_errors
    async def SaveCheckpoint(self, request: pb.SaveCheckpointRequest, context: Context) -> pb.SaveCheckpointReply:
        """Has every training member save now, and answers when the files are on disk."""
        return pb.SaveCheckpointReply(paths=await self.save_checkpoints())

    async def Stop(self, request: pb.StopRequest, context: Context) -> pb.StopReply:
        """Begins to stop the run, as failed if the request gives a failure and otherwise as interrupted."""
        self.stop(request.failure[-8000:])
        return pb.StopReply()

    @answering_errors
    async def SetPaused(self, request: pb.SetPausedRequest, context: Context) -> pb.SetPausedReply:
        """Pauses or resumes the run."""
        self.set_paused(request.paused)
        return pb.SetPausedReply()

    def show_failure(self, text: str) -> None:
        """Makes a warning of a handler's failure."""
        self._run.metrics.event(f"{text}; the traceback is in the evolver's log", level="warning")

    def stop(self, failure: str = "") -> None:
        """Begins to stop the run, for the Stop call or the dashboard."""
        self._run.stop("failed" if failure else "interrupted", failure or None)
        self._wake()

    def set_paused(self, paused: bool) -> None:
        """Pauses or resumes the run, for the SetPaused call or the dashboard."""
        self._run.set_paused(paused)
        self._wake()

    async def save_checkpoints(self) -> list[str]:
        """Asks each training member for a checkpoint, waits for them all, and returns their paths."""
        return await self._transfers.save_all(self._wake)

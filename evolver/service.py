"""The Evolver service. Everything runs on one event loop, so the run needs no locks."""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

import grpc

from common.data.spec import EnvSpec
from common.errors import InputError, MessageError
from common.files import PARTIAL
from common.policy.exported import Version
from common.rpc.channels import PIECE_BYTES
from common.rpc.server import Context, RefusalError, answering_errors
from common.runs.checkpoint import Checkpoint, add_to_description
from common.runs.user_files import Part
from common.v1 import data_pb2, evolver_pb2_grpc
from common.v1 import evolver_pb2 as pb
from evolver.reporting import status
from evolver.run import Run
from evolver.storage.state import Process

MAX_CHECKPOINT_BYTES = 8 << 30
_SAVE_SECONDS = 120
_WATCH_SECONDS = 0.5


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
        self._saved = asyncio.Condition()
        self._save_failure: str | None = None
        self._news = asyncio.Event()  # for watchers; it is replaced each time that it is set
        self._told = (run.state.last_milestone, False)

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
                self._run.hear(beat, time.monotonic())
                if beat.leaving or beat.divergence or beat.HasField("evaluation") or beat.turn != turn:
                    self._wake()
                turn = beat.turn

        listener = asyncio.create_task(listen())
        listener.add_done_callback(lambda _: attendee.changed.set())
        self._attendees.add(attendee)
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
        self._run.declare_spec(request.incarnation, EnvSpec.from_json(request.spec_json))
        self._wake()
        return pb.DeclareSpecReply()

    @answering_errors
    async def UploadCheckpoint(
        self, pieces: AsyncIterator[pb.CheckpointPiece], context: Context
    ) -> pb.UploadCheckpointReply:
        """Receives a learner's checkpoint, and keeps it if it is whole and from the current term."""
        run = self._run
        pieces = aiter(pieces)
        if (header := await anext(pieces, None)) is None:
            raise MessageError("the upload is empty")
        version = Version.of(header.version)
        run.population.current_member(header.member, version)
        upload = run.directory.checkpoints / f".{uuid.uuid4().hex}{PARTIAL}"
        try:
            await _receive(header, pieces, upload)
            steps = run.state.env_steps
            origin = {"run": run.directory.path.resolve().name, "run_id": run.state.id, "env_steps": steps}
            await asyncio.to_thread(_check_and_label, upload, run.state.spec_json, origin)
            member = run.population.current_member(header.member, version)  # its term may have ended meanwhile
            saved = run.population.keep_checkpoint(upload, member, version, header.request, steps)
            self._save_failure = None
        except OSError as error:
            self._save_failure = f"cannot save a checkpoint in {upload.parent}: {error.strerror}"
            run.metrics.event(self._save_failure, level="warning")
            run.population.acknowledge_request(run.state.members[header.member], header.request, None)
            raise RefusalError(grpc.StatusCode.DATA_LOSS, self._save_failure) from error
        finally:
            upload.unlink(missing_ok=True)
            self._wake()
            async with self._saved:
                self._saved.notify_all()
        return pb.UploadCheckpointReply(checkpoint=saved.id)

    @answering_errors
    async def DownloadCheckpoint(
        self, request: pb.CheckpointRequest, context: Context
    ) -> AsyncIterator[pb.CheckpointPiece]:
        """Streams a checkpoint's file, in pieces."""
        with self._path(request.checkpoint).open("rb") as file:
            while data := await asyncio.to_thread(file.read, PIECE_BYTES):
                yield pb.CheckpointPiece(data=data)

    @answering_errors
    async def GetCheckpointPolicy(self, request: pb.CheckpointRequest, context: Context) -> data_pb2.Policy:
        """Returns only the policy in a checkpoint, for an actor to evaluate."""
        checkpoint = await asyncio.to_thread(Checkpoint.read, self._path(request.checkpoint), with_state=False)
        return checkpoint.policy.to_message()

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
        run = self._run
        wanted = run.population.request_checkpoints()
        if not wanted:
            raise RefusalError(
                grpc.StatusCode.FAILED_PRECONDITION, "no learner is training yet, so there is nothing to save"
            )
        self._wake()

        def answered() -> bool:
            return all(run.state.members[number].answered >= request for number, request in wanted.items())

        with suppress(TimeoutError):
            async with asyncio.timeout(_SAVE_SECONDS), self._saved:
                await self._saved.wait_for(answered)
        if self._save_failure or not answered():
            raise RefusalError(
                grpc.StatusCode.ABORTED, self._save_failure or f"a learner did not save within {_SAVE_SECONDS} s"
            )
        return [str(latest.path.absolute()) for number in wanted if (latest := run.checkpoints.latest(number))]

    def _path(self, checkpoint: int) -> Path:
        if (path := self._run.checkpoints.path(checkpoint)) is None:
            raise RefusalError(grpc.StatusCode.NOT_FOUND, f"the run has no checkpoint {checkpoint}")
        return path


async def _receive(first: pb.CheckpointPiece, pieces: AsyncIterator[pb.CheckpointPiece], path: Path) -> None:
    with path.open("wb") as file:
        file.write(first.data)
        async for piece in pieces:
            if file.tell() + len(piece.data) > MAX_CHECKPOINT_BYTES:
                raise MessageError(f"a checkpoint may be at most {MAX_CHECKPOINT_BYTES >> 30} GiB")
            file.write(piece.data)


def _check_and_label(path: Path, spec_json: str, origin: Mapping[str, object]) -> None:
    """Checks that an upload is whole, since a killed learner's stream ends just as a finished one does.

    It then adds the `origin`, so that a copy still says which run and step it is.
    """
    try:
        description = Checkpoint.read(path, with_state=False).description
    except InputError as error:
        raise MessageError("the upload is not a whole checkpoint") from error
    if description.spec.to_json() != spec_json:
        raise MessageError("the checkpoint is for another environment")
    add_to_description(path, origin)

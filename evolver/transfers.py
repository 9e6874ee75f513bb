"""Receives checkpoints from learners, and sends them out again."""

import asyncio
import json
import time
import uuid
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import grpc

from common.checksums import DamagedError
from common.errors import InputError, MessageError
from common.files import PARTIAL
from common.policy.exported import ExportedPolicy, Version
from common.rpc.channels import PIECE_BYTES
from common.rpc.handlers import RefusalError
from common.runs.checkpoint import Checkpoint, add_to_description, read_description
from common.runs.directory import SavedCheckpoint
from common.v1 import evolver_pb2 as pb
from evolver.population.evolution import ExploitStep
from evolver.run import Run
from evolver.storage.checkpoints import INITIAL, problem_with
from evolver.storage.rebuilding import origin_of
from evolver.storage.state import Member

T = TypeVar("T")

MAX_CHECKPOINT_BYTES = 8 << 30
_STALLED_SECONDS = 120
_RETRY_SECONDS = 2
_SENDS_INCARNATION = 3  # the first `config_revision` whose learners say who they are in an upload


class Transfers:
    """Moves checkpoints between the network and the run's disk. Large reads and writes leave the event loop."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._answered = asyncio.Condition()
        self._progress_at = 0.0

    async def receive(self, pieces: AsyncIterator[pb.CheckpointPiece]) -> SavedCheckpoint:
        """Keeps an upload if it is whole, and comes from the member's learner in its current term."""
        run = self._run
        pieces = aiter(pieces)
        if (header := await anext(pieces, None)) is None:
            raise MessageError("the upload is empty")
        started = time.monotonic()  # the learner packs the checkpoint once it has sent the header
        version = Version.of(header.version)
        member = run.population.current_member(header.member, version)
        self._check_sender(header, member.learner)
        upload = run.directory.checkpoints / f".{uuid.uuid4().hex}{PARTIAL}"
        try:
            with run.saves.receiving():
                await self._write(header, pieces, upload)
            steps = run.state.steps
            if run.state.offline:  # heartbeats may have told of fewer updates than this has, or of more
                steps += version.update - member.updates
            origin = _origin(run, member.model_copy(update={"updates": version.update})) | {"env_steps": steps}
            with run.saves.finishing():
                digest = await _to_its_end(
                    partial(_check_and_label, upload, run.state.spec_json_of(member.policy), origin)
                )
            member = run.population.current_member(header.member, version)  # its term may have ended meanwhile
            saved = run.population.keep_checkpoint(upload, member, version, header.request, steps, digest)
            run.saves.note_saved(member.number, version)
            run.costs.add_checkpoint(member.number, time.monotonic() - started)
        except OSError as error:
            failure = _failure(run, error)
            run.saves.note_failure(member.number, failure)
            run.population.acknowledge_request(member, header.request, None)
            raise RefusalError(grpc.StatusCode.DATA_LOSS, failure) from error
        finally:
            upload.unlink(missing_ok=True)
            async with self._answered:
                self._answered.notify_all()
        return saved

    async def send(self, checkpoint: int) -> AsyncIterator[pb.CheckpointPiece]:
        """Yields a checkpoint's file, in pieces, once it is known to be whole."""
        try:
            path = await self._checked_path(checkpoint, with_state=True)
        except RefusalError:
            if self._run.checkpoints.path(checkpoint) is None:
                self._run.population.restart_terms_from(checkpoint)
            raise
        with ExitStack() as cleanup:
            if self._is_for_first_release(checkpoint):
                plain = Path(cleanup.enter_context(TemporaryDirectory()), path.name)
                await asyncio.to_thread(_copy_for_first_release, path, plain)
                path = plain
            file = cleanup.enter_context(path.open("rb"))
            while data := await asyncio.to_thread(file.read, PIECE_BYTES):
                yield pb.CheckpointPiece(data=data)

    async def send_demonstrations(self) -> AsyncIterator[pb.FilePiece]:
        """Yields the run's copy of its demonstrations, in pieces. Whoever reads them checks their checksums."""
        path = self._run.directory.demonstrations
        try:
            with path.open("rb") as file:
                while data := await asyncio.to_thread(file.read, PIECE_BYTES):
                    yield pb.FilePiece(data=data)
        except OSError as error:
            raise RefusalError(grpc.StatusCode.FAILED_PRECONDITION, f"cannot read {path}: {error.strerror}") from error

    async def read_policy(self, checkpoint: int) -> ExportedPolicy:
        """Returns only the policy in a checkpoint."""
        path = await self._checked_path(checkpoint, with_state=False)
        try:
            return (await asyncio.to_thread(Checkpoint.read, path, with_state=False)).policy
        except InputError as error:  # it has changed just now, which the caller's next try finds
            raise RefusalError(grpc.StatusCode.UNAVAILABLE, str(error)) from error

    async def read_player(self, digest: str) -> ExportedPolicy:
        """Returns the policy of a game's frozen player."""
        population = self._run.population
        if path := population.players.saved_file(digest):
            try:
                return (await asyncio.to_thread(Checkpoint.read, path, with_state=False)).policy
            except InputError as error:
                self._run.stop("failed", f"{error}; delete its folder, and resume the run to copy that player again")
                raise RefusalError(grpc.StatusCode.UNAVAILABLE, str(error)) from error
        if (checkpoint := population.checkpoint_with(digest)) is None:
            raise RefusalError(grpc.StatusCode.NOT_FOUND, "the run has no player with this digest")
        return await self.read_policy(checkpoint)

    async def save_all(self, wake: Callable[[], None]) -> list[str]:
        """Asks each training member for a checkpoint, waits for as long as uploads advance, and returns the paths."""
        run = self._run
        wanted = run.population.request_checkpoints()
        if not wanted:
            raise RefusalError(
                grpc.StatusCode.FAILED_PRECONDITION, "no learner is training yet, so there is nothing to save"
            )
        wake()

        def answered() -> bool:
            return all(run.state.members[number].answered >= request for number, request in wanted.items())

        self._progress_at = time.monotonic()
        while not answered() and (left := self._progress_at + _STALLED_SECONDS - time.monotonic()) > 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(left), self._answered:
                    await self._answered.wait_for(answered)
        failure = next(filter(None, map(run.saves.failure, wanted)), None)
        if failure or not answered():
            raise RefusalError(grpc.StatusCode.ABORTED, failure or f"a learner sent nothing for {_STALLED_SECONDS} s")
        return [str(latest.path.absolute()) for number in wanted if (latest := run.checkpoints.latest(number))]

    def _check_sender(self, header: pb.CheckpointPiece, incarnation: str | None) -> None:
        """Anyone else's uploads would have the real checkpoints pruned. Older learners do not say who they are."""
        learner = self._run.state.processes.get(incarnation or "")
        if not learner or (learner.revision >= _SENDS_INCARNATION and header.incarnation != learner.incarnation):
            reason = f"only the learner of member {header.member} may upload its checkpoints"
            self._run.metrics.note(f"an upload was refused, since {reason}")
            raise RefusalError(grpc.StatusCode.PERMISSION_DENIED, reason)

    async def _write(self, first: pb.CheckpointPiece, pieces: AsyncIterator[pb.CheckpointPiece], path: Path) -> None:
        with path.open("wb") as file:
            file.write(first.data)
            async for piece in pieces:
                if file.tell() + len(piece.data) > MAX_CHECKPOINT_BYTES:
                    raise MessageError(f"a checkpoint may be at most {MAX_CHECKPOINT_BYTES >> 30} GiB")
                await asyncio.to_thread(file.write, piece.data)
                self._progress_at = time.monotonic()
                self._run.saves.note_progress()

    def _is_for_first_release(self, checkpoint: int) -> bool:
        state = self._run.state
        learners = [state.learner_of(member) for member in state.current_members() if member.start == checkpoint]
        return any(learner and not learner.revision for learner in learners)

    async def _checked_path(self, checkpoint: int, with_state: bool) -> Path:
        """A damaged checkpoint is set aside. It is then not found, unless it is the best and has been restored."""
        run = self._run
        problem = await asyncio.to_thread(problem_with, self._path(checkpoint), with_state)
        if problem is None:
            return self._path(checkpoint)
        if not isinstance(problem, DamagedError):
            run.metrics.note(str(problem))
            raise RefusalError(grpc.StatusCode.UNAVAILABLE, str(problem))
        if checkpoint != INITIAL:
            run.population.discard_checkpoint(checkpoint, problem)
        elif run.checkpoints.saved:
            run.metrics.event(run.checkpoints.put_aside(problem), level="warning")
        else:  # training from nothing instead is not what was asked for
            run.stop("failed", f"{problem}; the run has saved nothing, so start a new one")
            raise RefusalError(grpc.StatusCode.NOT_FOUND, str(problem))
        return self._path(checkpoint)

    def _path(self, checkpoint: int) -> Path:
        if (path := self._run.checkpoints.path(checkpoint)) is None:
            raise RefusalError(grpc.StatusCode.NOT_FOUND, f"the run has no checkpoint {checkpoint}")
        return path


async def apply_exploit_steps(run: Run) -> None:
    """Writes each planned member's new checkpoint, off the event loop, and restarts the member from it.

    A step that cannot be written waits, and is tried again. Until then its member trains on.
    """
    steps = run.population.evolution.exploit_steps
    for number in list(steps):
        if (step := steps.get(number)) and time.monotonic() >= step.retry_at:
            await _apply(run, step)


async def _apply(run: Run, step: ExploitStep) -> None:
    population = run.population
    steps = population.evolution.exploit_steps
    saved = population.reserve_checkpoint(step.member) if step.parents else None
    try:
        if saved:
            member = run.state.members[step.member]
            changes = {"hyperparameters": step.hyperparameters, "epoch": member.epoch + 1}
            origin = _origin(run, member.model_copy(update=changes)) | {"game": run.state.game}
            await asyncio.to_thread(step.write, saved.path, run.config_of(member.policy), origin)
    except OSError as error:
        run.saves.note_failure(step.member, _failure(run, error))
        if step.member in steps:
            steps[step.member] = replace(steps[step.member], retry_at=time.monotonic() + _RETRY_SECONDS)
    except InputError as error:
        problems = {parent.id: await asyncio.to_thread(problem_with, parent.path) for parent in step.parents}
        damaged = {parent: problem for parent, problem in problems.items() if isinstance(problem, DamagedError)}
        if not damaged or not damaged.keys() <= run.checkpoints.saved.keys():
            run.metrics.event(f"member {step.member} could not be replaced: {error}", level="warning")
            steps.pop(step.member, None)
        for parent, problem in damaged.items():
            population.discard_checkpoint(parent, problem)
    else:
        population.complete_exploit_step(step, saved)
        steps.pop(step.member, None)


def _origin(run: Run, member: Member) -> dict[str, object]:
    origin = origin_of(run.state, member, run.directory.path.resolve().name)
    return origin | {"unity_package": run.state.unity_package or None}


def _failure(run: Run, error: OSError) -> str:
    return f"cannot save a checkpoint in {run.directory.checkpoints}: {error.strerror}"


def _copy_for_first_release(path: Path, copy: Path) -> None:
    """Release 0.1 refuses a description whose config or spec has newer keys, even if they are not in use."""
    description = read_description(path)
    config = json.loads(description.config.for_workers(first_release=True))
    add_to_description(path, {"config": config, "spec": json.loads(description.spec.to_json())}, copy)


async def _to_its_end(work: Callable[[], T]) -> T:
    """Runs `work` in a thread. A cancelled call still waits for it, so that it can clear away what that wrote."""
    running = asyncio.ensure_future(asyncio.to_thread(work))
    try:
        return await asyncio.shield(running)
    finally:
        await asyncio.gather(running, return_exceptions=True)


def _check_and_label(path: Path, spec_json: str, origin: Mapping[str, object]) -> str | None:
    """Checks that an upload is whole, since a killed learner's stream ends just as a finished one does.

    It then adds the `origin`, so that a copy still says which run and step it is. In a game, it returns the policy's
    digest.
    """
    try:
        if read_description(path).spec.to_json() != spec_json:
            raise MessageError("the checkpoint is for another environment")
        policy = Checkpoint.read(path, with_state=False).policy
        add_to_description(path, origin)  # which checks the rest against the learner's checksums
    except InputError as error:
        raise MessageError("the upload is not a whole checkpoint") from error
    return policy.digest if "game" in origin else None

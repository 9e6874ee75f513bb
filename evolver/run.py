"""The run itself: a plain object that is told what happened and what time it is, and decides what comes next."""

import json
from pathlib import Path
from typing import Literal

import grpc

from common.config import Config
from common.errors import InputError
from common.files import write_atomically
from common.policy import Version
from common.rpc import RefusalError
from common.run_directory import RunDirectory, SavedCheckpoint
from common.spec import EnvSpec
from common.v1 import evolver_pb2 as pb
from evolver import placement
from evolver.checkpoints import INITIAL, Shelf
from evolver.evaluations import Evaluations
from evolver.metrics import Metrics
from evolver.orders import Mode, OrderWriter, update_limit
from evolver.registry import Registry
from evolver.state import Member, Process, Role, Score
from evolver.store import Store

Phase = Literal["running", "finishing", "stopping", "ended"]
Outcome = Literal["solved", "finished", "interrupted", "failed"]

_STOPPING_SECONDS = 6.0
_STALL_SECONDS = 2.0
_KEPT_SCORES = 16


class Run:
    def __init__(self, directory: RunDirectory, config: Config, now: float) -> None:
        self.directory, self.config = directory, config
        self.store = Store(directory.database)
        self.state = state = self.store.load()
        self.registry = Registry(state, config.seed, now)
        self.shelf = Shelf(directory)
        if state.last_checkpoint and not self.shelf.saved:
            raise InputError(f"cannot resume {directory.path}: its checkpoints are missing or damaged")
        state.last_checkpoint = max(state.last_checkpoint, self.shelf.last_id)
        self.evaluations = Evaluations(state, config)
        self.metrics = Metrics(state, self.store, directory.tensorboard, config.evolution.population == 1)
        self.phase: Phase = "running"
        self.outcome: Outcome | None = None
        self._failure: str | None = None
        self._now = self._next_sample = now
        self._stop_by = float("inf")
        self._requested_at: dict[int, float] = {}
        self._finalists: set[int] = set()
        self._steps_at_start = state.env_steps
        directory.summary.unlink(missing_ok=True)
        self.store.save(state)

    @property
    def training(self) -> bool:
        return self.phase == "running" and self.state.env_steps > self._steps_at_start

    def register(self, request: pb.RegisterRequest, now: float) -> Process:
        known = request.incarnation in self.state.processes
        process = self.registry.register(request, now)
        if not known:
            self.metrics.event(f"joined from {process.host}", process.id)
        return process

    def declare_spec(self, incarnation: str, spec: EnvSpec) -> None:
        actor = self.registry.find(incarnation)
        self.state.spec_json = self.state.spec_json or spec.to_json()
        if differences := EnvSpec.from_json(self.state.spec_json).differences(spec):
            raise RefusalError(grpc.StatusCode.FAILED_PRECONDITION, f"its {'; its '.join(differences)}")
        actor.declared = True

    def hear(self, beat: pb.Heartbeat, now: float) -> Process:
        process = self.registry.hear(beat, now)
        for problem in beat.problems:
            self.metrics.event(problem[:2000], process.id, "warning")
        if process.member is not None:
            member = self.state.members[process.member]
            if process.role == "actor":
                self.metrics.add_training(member.number, beat.episodes)
            elif beat.version.epoch == member.epoch:
                member.updates = beat.version.update
        if score := self.evaluations.finish(process, beat.evaluation):
            self.metrics.add_evaluation(score, beat.evaluation.episodes)
            self._take_score(score)
        if beat.leaving and self.phase == "running":
            self.metrics.event("left", process.id)
        return process

    def current_member(self, number: int, version: Version) -> Member:
        if number >= len(self.state.members) or self.state.members[number].epoch != version.epoch:
            raise RefusalError(grpc.StatusCode.ABORTED, f"member {number} is not in epoch {version.epoch}")
        return self.state.members[number]

    def keep_checkpoint(self, upload: Path, member: Member, version: Version, request: int) -> SavedCheckpoint:
        """`upload` is a whole, checked file in the checkpoints' folder."""
        state = self.state
        saved = self.directory.new_checkpoint(state.last_checkpoint + 1, member.number, state.env_steps)
        upload.replace(saved.path)
        self.shelf.add(saved)
        state.last_checkpoint = saved.id
        member.updates = max(member.updates, version.update)
        member.answered = max(member.answered, min(request, member.request))
        self.evaluations.on_checkpoint(member, saved)
        if state.best is None or state.best.member == member.number:
            self.shelf.name(saved.id, "latest")
        in_use = [job.checkpoint.id for job in self.evaluations.jobs.values()]
        in_use += [each.start for each in state.members if each.start and each.number != member.number]
        self.shelf.prune(
            member.number, self.config.checkpoint.keep, [*in_use, state.best.checkpoint if state.best else None]
        )
        self.store.save(state)
        return saved

    def forgo_checkpoint(self, number: int, request: int) -> None:
        """It could not be written. Training goes on, and the next one is tried when it is due."""
        member = self.state.members[number]
        member.answered = max(member.answered, min(request, member.request))
        self.evaluations.on_checkpoint(member, None)

    def request_checkpoints(self) -> dict[int, int]:
        """The request that each member with a learner must answer."""
        members = [member for member in self.state.members if self.state.learner_of(member) and self.state.spec_json]
        for member in members:
            member.request += 1
        return {member.number: member.request for member in members}

    def stop(self, outcome: Outcome, failure: str | None = None) -> None:
        if self.phase in ("running", "finishing"):
            self.phase, self.outcome, self._failure = "stopping", outcome, failure
            self._stop_by = self._now + _STOPPING_SECONDS
            self.metrics.event(f"stopping: {failure or outcome}", level="warning" if failure else "info")

    def tick(self, now: float) -> None:
        elapsed, self._now = now - self._now, now
        if elapsed > _STALL_SECONDS:  # it was this process that stood still, not the others
            self.registry.extend_leases(elapsed)
        elif self.training:
            self.state.seconds += elapsed
        for process in self.registry.expire(now):
            self.metrics.event("fell silent", process.id, "warning")
        if self.phase in ("running", "finishing"):
            self._organise()
        if self.phase == "stopping" and (now > self._stop_by + 1 or not self._anyone("actor", "learner", "replay")):
            self.phase = "ended"
        if now >= self._next_sample:
            self._next_sample = now + 1
            self.metrics.sample(now, record=self.training)
            self.store.save(self.state)

    def order_writer(self) -> OrderWriter:
        mode: Mode = {"running": pb.Orders.MODE_TRAIN, "finishing": pb.Orders.MODE_HOLD}.get(
            self.phase, pb.Orders.MODE_EXIT
        )
        modes: dict[Role, Mode] = {"actor": mode, "learner": mode, "replay": mode}
        if self.phase == "stopping" and self._anyone("actor") and self._now < self._stop_by:
            modes["replay"] = pb.Orders.MODE_DRAIN
        return OrderWriter(self.state, self.config, modes, self.evaluations.orders())

    def close(self, error: BaseException | None = None) -> None:
        state = self.state
        self.metrics.record()
        self.metrics.close()
        self.store.save(state)
        self.store.close()
        summary = {
            "status": "failed" if error else self.outcome,
            "env_steps": state.env_steps,
            "updates": state.updates,
            "seconds": round(state.seconds, 3),
            "eval_return": state.best and state.best.mean,
            "eval_episodes": state.best and state.best.episodes,
            "best_env_steps": state.best and state.best.env_steps,
            "error": str(error) if error else self._failure,
        }
        write_atomically(self.directory.summary, json.dumps(summary, indent=2) + "\n")

    def _organise(self) -> None:
        state, config = self.state, self.config
        placement.place_learners(state, config, self._begin_epoch)
        placement.place_tables(state, config)
        placement.place_actors(state, config)
        members = [member for member in state.members if state.learner_of(member) and state.spec_json]
        if self.evaluations.solves(state.best):
            self.stop("solved")
        elif self.phase == "running" and self._reached_limit():
            self.phase, self._finalists = "finishing", {member.number for member in members}
            if not state.updates:
                self.metrics.event(
                    "the run is ending before any update, as it is no longer than replay.min_size", level="warning"
                )
        for member in members:
            self._schedule(member)
        self.evaluations.assign_actors()
        if self.phase == "finishing" and not (self._anyone("actor") and any(map(self.evaluations.is_busy, members))):
            self.stop("finished")

    def _schedule(self, member: Member) -> None:
        config, steps = self.config, self.state.inserted.get(placement.table_of(self.config, member.number), 0)
        every = config.evaluation.every_steps
        member.next_evaluation = min(member.next_evaluation or every, steps + every)
        due = member.number in self._finalists or (self.training and member.updates and steps >= member.next_evaluation)
        if due and not self.evaluations.is_busy(member):
            self._finalists.discard(member.number)
            member.next_evaluation = (steps // every + 1) * every
            self.evaluations.begin(member)
        elif self._now - self._requested_at.setdefault(member.number, self._now) >= config.checkpoint.every_seconds:
            member.request += 1
        else:
            return
        self._requested_at[member.number] = self._now

    def _reached_limit(self) -> bool:
        state, stop, updates = self.state, self.config.stop, update_limit(self.config)
        members = [member for member in state.members if state.learner_of(member)] or state.members
        return bool(
            (stop.env_steps and state.env_steps >= stop.env_steps)
            or (stop.seconds and state.seconds >= stop.seconds)
            or (updates and members and all(member.updates >= updates for member in members))
        )

    def _begin_epoch(self, member: Member, learner: Process) -> None:
        latest = self.shelf.latest(member.number)
        member.epoch += 1
        member.start = latest.id if latest else INITIAL if self.shelf.path(INITIAL) else None
        source = f" from the checkpoint at step {latest.env_steps:,}" if latest else ""
        self.metrics.event(f"trains member {member.number}{source}", learner.id)
        self.store.save(self.state)  # an epoch must never be given out twice

    def _take_score(self, score: Score) -> None:
        state, member = self.state, self.state.members[score.member]
        member.scores = [*member.scores, score][-_KEPT_SCORES:]
        who = f"member {score.member}: " if self.config.evolution.population > 1 else ""
        kind = "fresh episodes" if score.confirming else "episodes"
        self.metrics.event(f"{who}return {score.mean:,.1f} over {score.episodes} {kind} at step {score.env_steps:,}")
        if self.evaluations.needs_confirming(score) or self.evaluations.solves(state.best):
            return
        if state.best is None or score.mean >= state.best.mean or self.evaluations.solves(score):
            self.shelf.name(score.checkpoint, "best")
            state.best = score
            self.store.save(state)

    def _anyone(self, *roles: Role) -> bool:
        return any(self.state.live(role) for role in roles)

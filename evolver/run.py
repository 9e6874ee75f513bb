"""The run itself: a plain object that is told what happened and what time it is, and decides what comes next."""

from typing import Literal

import grpc

from common.config import Config
from common.data.spec import EnvSpec
from common.errors import InputError
from common.rpc.server import RefusalError
from common.runs.directory import RunDirectory
from common.runs.summary import Outcome, Summary
from common.v1 import evolver_pb2 as pb
from evolver.cluster import placement
from evolver.cluster.orders import Mode, OrderWriter
from evolver.cluster.registry import Registry
from evolver.population.members import Population
from evolver.reporting.metrics import Metrics
from evolver.storage.checkpoints import CheckpointStore
from evolver.storage.database import Database
from evolver.storage.state import Member, Process, Role

Phase = Literal["running", "paused", "finishing", "stopping", "ended"]

_STOPPING_SECONDS = 6.0
_STALL_SECONDS = 2.0
_MODES: dict[Phase, Mode] = {
    "running": pb.Orders.MODE_TRAIN,
    "paused": pb.Orders.MODE_HOLD,
    "finishing": pb.Orders.MODE_HOLD,
    "stopping": pb.Orders.MODE_EXIT,
    "ended": pb.Orders.MODE_EXIT,
}


class Run:
    def __init__(self, directory: RunDirectory, config: Config, now: float) -> None:
        self.directory, self.config = directory, config
        self.database = Database(directory.database)
        self.state = state = self.database.load()
        self.registry = Registry(state, config.seed, now)
        self.checkpoints = CheckpointStore(directory)
        if state.has_checkpoints and not self.checkpoints.saved:
            raise InputError(f"cannot resume {directory.path}: its checkpoints are missing or damaged")
        state.last_checkpoint = max(state.last_checkpoint, self.checkpoints.last_id)
        self.metrics = Metrics(state, self.database, directory.tensorboard, config.evolution.population == 1)
        self.population = Population(state, config, self.database, self.checkpoints, self.metrics)
        self.phase: Phase = "paused" if state.paused else "running"
        self.outcome: Outcome | None = None
        self.failure: str | None = None
        self._evaluations = self.population.evaluations
        self._now = self._next_sample = now
        self._stop_by = float("inf")
        self._requested_at: dict[int, float] = {}
        self._finalists: set[int] = set()
        self._steps_at_start = state.env_steps
        directory.summary.unlink(missing_ok=True)
        self.database.save(state)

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
                self.metrics.add_statistics(member.number, beat.statistics)
            elif beat.version.epoch == member.epoch:
                member.updates = beat.version.update
                self.metrics.add_pictures(member.number, beat.pictures)
                if beat.divergence and not member.failure:
                    member.failure = beat.divergence[:2000]
                    self.metrics.event(f"member {member.number}: {member.failure}", process.id, "warning")
        if score := self._evaluations.finish(process, beat.evaluation):
            self.metrics.add_evaluation(score, beat.evaluation.episodes)
            self.population.take_score(score)
        if beat.leaving and self.phase in ("running", "paused"):
            self.metrics.event("left", process.id)
        return process

    def set_paused(self, paused: bool) -> None:
        if self.phase not in ("running", "paused"):
            raise RefusalError(grpc.StatusCode.FAILED_PRECONDITION, f"the run is {self.phase}")
        if paused != (self.phase == "paused"):
            self.phase, self.state.paused = "paused" if paused else "running", paused
            self.metrics.event("paused" if paused else "resumed")

    def stop(self, outcome: Outcome, failure: str | None = None) -> None:
        if self.outcome is None:
            if self.training:
                self.metrics.record()  # the learners' last losses leave with them
            self.phase, self.outcome, self.failure = "stopping", outcome, failure
            self.state.paused = False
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
        if self.outcome is None:
            self._organise()
        if self.phase == "stopping" and (now > self._stop_by + 1 or not self._anyone("actor", "learner", "replay")):
            self.phase = "ended"
        if now >= self._next_sample:
            self._next_sample = now + 1
            self.metrics.sample(now, record=self.training)
            self.database.save(self.state)

    def order_writer(self) -> OrderWriter:
        roles: tuple[Role, ...] = ("actor", "learner", "replay")
        modes = dict.fromkeys(roles, _MODES[self.phase])
        if self.phase == "stopping" and self._anyone("actor") and self._now < self._stop_by:
            modes["replay"] = pb.Orders.MODE_DRAIN
        return OrderWriter(self.state, self.config, modes, self._evaluations.orders())

    def close(self) -> None:
        state = self.state
        self.metrics.record()
        self.metrics.close()
        self.database.save(state)
        self.database.close()
        best = state.best
        Summary(
            run_dir=self.directory.path,
            status=self.outcome or "failed",
            env_steps=state.env_steps,
            updates=state.updates,
            seconds=round(state.seconds, 3),
            eval_return=best.mean if best else None,
            eval_episodes=best.episodes if best else None,
            success_rate=best.success_rate if best else None,
            best_env_steps=best.env_steps if best else None,
            error=self.failure,
        ).write()

    def _organise(self) -> None:
        state, config = self.state, self.config
        if self.phase == "running":
            state.finished &= self._reached_limit()
            self.population.evolve()
        self.population.place_learners()
        placement.place_tables(state, config.evolution.tables, sharded=not config.on_policy)
        placement.place_actors(state, config.evolution.max_actors)
        members, current = state.training_members(), [member for member in state.members if not member.retired]
        if self._evaluations.solves(state.best):
            self.stop("solved")
        elif config.evolution.method == "none" and current and all(member.failure for member in current):
            self.stop("failed", current[0].failure)
        elif self.phase == "running" and self._reached_limit():
            self._begin_finishing(members)
        for member in members:
            self._schedule(member)
        self._evaluations.assign_actors()
        if self.phase == "finishing" and not (self._anyone("actor") and any(map(self._evaluations.is_busy, members))):
            state.finished = True
            self.stop("finished")

    def _begin_finishing(self, members: list[Member]) -> None:
        """A run that was interrupted at its limit is still owed its last evaluation, so it waits for the means."""
        state = self.state
        if state.finished:
            self.stop("finished")
        elif (members and self._anyone("actor")) or self.training:
            self.phase, self._finalists = "finishing", {member.number for member in members}
            if not (state.updates or self.config.on_policy):
                self.metrics.event(
                    "the run ends before any update: it is no longer than replay.min_size", level="warning"
                )

    def _schedule(self, member: Member) -> None:
        steps, every = self.state.steps_of(member), self.config.evaluation.every_steps
        member.next_evaluation = min(member.next_evaluation or every, steps + every)
        due = member.number in self._finalists or (self.training and member.updates and steps >= member.next_evaluation)
        if due and not self._evaluations.is_busy(member):
            self._finalists.discard(member.number)
            member.next_evaluation = (steps // every + 1) * every
            self._evaluations.begin(member)
        elif (
            self._now - self._requested_at.setdefault(member.number, self._now) >= self.config.checkpoint.every_seconds
        ):
            member.request += self.phase == "running"
        else:
            return
        self._requested_at[member.number] = self._now

    def _reached_limit(self) -> bool:
        state, stop = self.state, self.config.stop
        limits = ((state.env_steps, stop.env_steps), (state.updates, stop.updates), (state.seconds, stop.seconds))
        return any(limit and done >= limit for done, limit in limits)

    def _anyone(self, *roles: Role) -> bool:
        return any(self.state.live(role) for role in roles)

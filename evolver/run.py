"""The run itself: a plain object that is told what happened and what time it is, and decides what comes next."""

import math
from collections.abc import Mapping
from functools import cache, partial

import grpc

from common.config import Config
from common.config.derived import derived_keys
from common.data.game import GameSpec
from common.data.spec import EnvSpec
from common.policy.exported import Version
from common.rpc.handlers import RefusalError
from common.runs.directory import RunDirectory
from common.runs.stored_config import read_stored_layer
from common.runs.summary import Outcome, Summary
from common.v1 import evolver_pb2 as pb
from evolver.cluster import placement
from evolver.cluster.admission import Admission
from evolver.cluster.orders import Mode, OrderWriter
from evolver.cluster.registry import Registry
from evolver.cluster.rotation import Rotation
from evolver.cluster.specs import Specs
from evolver.cluster.turns import Turns
from evolver.curriculum import Curriculum
from evolver.dashboard.video import save_video
from evolver.idleness import activity
from evolver.league.season import results_by_opponent
from evolver.phases import Phase, RunPhases
from evolver.population import tuning
from evolver.population.costs import Costs
from evolver.population.evaluations import Unscored
from evolver.population.members import Population
from evolver.population.scheduling import Scheduler
from evolver.population.stale_scores import forget_stale_scores
from evolver.reporting.metrics import Metrics
from evolver.reporting.summaries import summarise
from evolver.saves import Saves
from evolver.shutdown import Shutdown
from evolver.stop_conditions import StopConditions
from evolver.storage.opening import open_storage
from evolver.storage.state import Member, Process, Role, Score

_STALL_SECONDS = 2.0
_MODES: dict[Phase, Mode] = {
    "running": pb.Orders.MODE_TRAIN,
    "paused": pb.Orders.MODE_HOLD,
    "finishing": pb.Orders.MODE_HOLD,
    "stopping": pb.Orders.MODE_EXIT,
    "ended": pb.Orders.MODE_EXIT,
}


class Run:
    """One training run as the evolver sees it. It has no network or clock of its own, so tests can drive it."""

    def __init__(self, directory: RunDirectory, config: Config, now: float) -> None:
        self.directory = directory
        self.config = config
        self.config_of = cache(lambda policy: config.for_policy(policy) if policy else config)
        """Gives a policy's config, and for no name the run's."""
        self.database, state, self.checkpoints, warnings = open_storage(directory, config)
        self.state = state
        self.registry = Registry(state, config.seed, now)
        self.metrics = Metrics(state, self.database, directory.tensorboard, config)
        self.saves = Saves(state, self.checkpoints, self.metrics)
        for text in warnings:
            self._warn(text)
        if warning := forget_stale_scores(state, config, self.checkpoints):
            self._warn(warning)
        self.curriculum = Curriculum(state, config, self.metrics)
        self.population = Population(state, config, self.database, self.checkpoints, self.metrics)
        for sentence in tuning.review_changes(state, config):
            self.metrics.event(sentence)
        self.phases = RunPhases(state)
        self.turns: Turns | None = None
        if config.deterministic:
            self.turns = Turns(state, config, self.curriculum, self._warn)
        self._on_policy = any(self.config_of(name).needs.on_policy for name in ("", *config.policies))
        self._evaluations = self.population.evaluations
        derived = derived_keys(read_stored_layer(directory))
        self._spaces_snapshots = "replay.snapshot_seconds" in derived
        self.costs = Costs(state, config, derived, self.metrics.note)
        self._scheduler = Scheduler(state, config, self._evaluations, self.costs)
        self._stop_conditions = StopConditions(
            state,
            config,
            self.phases,
            self._evaluations,
            self._scheduler,
            self.curriculum,
            self.population.league,
            self._warn,
        )
        self._rotation = Rotation(state)
        self._admission = Admission(state, config, self.registry, self.metrics)
        self._specs = Specs(
            state,
            config,
            self.database,
            self.checkpoints,
            self.metrics,
            self.population.forget_untrained,
            self.population.players.take_game,
        )
        self.shutdown: Shutdown | None = None
        """Set when the run starts to stop."""
        self.changed_at = now
        """When anything last happened that is worth writing down."""
        self._activity = ""
        self._unplaced: list[str] = []  # a warning for each table that no server has room for
        self._now = now
        self._next_sample = now
        self._steps_at_start = state.steps
        directory.summary.unlink(missing_ok=True)
        self.database.save(state)

    @property
    def phase(self) -> Phase:
        """The run's current phase."""
        return self.phases.phase

    @property
    def outcome(self) -> Outcome | None:
        """How the run ends, or None until it starts to stop."""
        return self.phases.outcome

    @property
    def training(self) -> bool:
        """Whether the run is running and has taken a step since this evolver started."""
        return self.phase == "running" and self.state.steps > self._steps_at_start

    def register(self, request: pb.RegisterRequest, now: float) -> Process:
        """Admits a process, or recognises one that has registered before."""
        return self._admission.register(request, now)

    def declare_spec(
        self,
        incarnation: str,
        spec: EnvSpec,
        fingerprint: Mapping[str, str] | None = None,
        game: GameSpec | None = None,
    ) -> None:
        """Accepts an actor's environment spec. The first one sets the run's, and one that differs is refused."""
        self._specs.declare(self.registry.find(incarnation), spec, fingerprint or {}, game)

    def hear(self, beat: pb.Heartbeat, now: float) -> Process:
        """Takes in all that a heartbeat reports, and returns the process that sent it."""
        known = self.state.processes.get(beat.incarnation)
        updates_before = known.counters.get("updates", 0) if known else 0
        self._admission.check_reads_the_spec(known)
        process = self.registry.hear(beat, now)
        self._specs.hear(process)
        for problem in beat.problems:
            self.metrics.event(problem[:2000], process.id, "warning")
        for note in beat.notes:
            self.metrics.note(note[:2000], process.id if process.invitation else "evolver")  # a guest signs its own
        if process.member is not None:
            member = self.state.members[process.member]
            if process.role == "actor":
                self._hear_actor(beat, member)
            else:
                new_updates = process.counters.get("updates", 0) - updates_before
                self.metrics.add_learner_gauges(member.number, process.gauges, new_updates)
                self._hear_learner(beat, process, member)
        if self.turns:
            self.turns.hear(process, beat)
        if job := self._evaluations.answered_job(process, beat.evaluation):
            # An older actor does not time itself. No actor can have spent longer on the job than it has had it.
            seconds = min(beat.evaluation.seconds or math.inf, now - job.given_at)
            self.costs.add_evaluation(job.checkpoint.member, seconds, job.confirming)
        score = self._evaluations.finish(process, beat.evaluation)
        if isinstance(score, Unscored):
            self._warn(score.reason)
        elif score:
            self._take_score(score, beat.evaluation)
        if beat.leaving and self.phase in ("running", "paused"):
            self.metrics.event("left", process.id)
        return process

    def set_paused(self, paused: bool) -> None:
        """Pauses or resumes the run. This is refused once the run is finishing or stopping."""
        self._refuse_unless_going()
        if paused and self.phase == "running":
            self.phases.pause()
            self.metrics.event("paused")
        elif not paused and self.phase == "paused":
            self.phases.resume()
            self.metrics.event("resumed")

    def set_hyperparameters(self, values: Mapping[str, float], member: int | None) -> None:
        """Changes hyperparameters, for one member or for all. This is refused once the run is finishing or stopping."""
        self._refuse_unless_going()
        self._admission.refuse_changes_that_a_learner_would_ignore()
        with self.metrics.recording_changes():
            sentences = tuning.change(self.state, self.config, values, member)
        for sentence in sentences:
            self.metrics.event(f"{sentence}, at step {self.state.steps:,}")
        self.database.save(self.state)

    def stop(self, outcome: Outcome, failure: str | None = None) -> None:
        """Begins to stop the run with this outcome. If it is already stopping, the first outcome stands."""
        if self.outcome is None:
            if self.training:
                self.metrics.record()  # the learners' last losses leave with them
            self.phases.stop(outcome, failure)
            self.shutdown = Shutdown(self.state, self.saves, self._now, self._stop_conditions.finalists)
            self.metrics.event(f"stopping: {failure or outcome}", level="warning" if failure else "info")

    def tick(self, now: float) -> None:
        """Advances to the time `now`: expires leases, makes the decisions that are due, and saves once a second."""
        elapsed = now - self._now
        self._now = now
        if elapsed > _STALL_SECONDS:  # it was this process that stood still, not the others
            self.registry.extend_leases(elapsed)
        elif self.training or self._is_collecting():
            self.state.seconds += elapsed
        for process in self.registry.expire(now):
            self.metrics.event("fell silent", process.id, "warning")
        has_uploaded = self.saves.tick(now)
        if self.saves.is_uploading(now) or self._evaluations.is_fetching(now):
            self._stop_conditions.postpone(elapsed)
        if self.outcome is None:
            self._organise()
        if self.shutdown and self.phase == "stopping":
            self.shutdown.tick(now, has_uploaded)
            if self.shutdown.is_over:
                self._end(self.shutdown)
        if now >= self._next_sample:
            self._next_sample = now + 1
            self.population.maintain(now)
            self._save_unless_idle()

    def order_writer(self) -> OrderWriter:
        """Returns the object that writes each process's orders for the run as it is now."""
        roles: tuple[Role, ...] = ("actor", "learner", "replay")
        modes = dict.fromkeys(roles, _MODES[self.phase])
        if self.shutdown and self.phase == "stopping" and self.shutdown.is_draining:
            modes["replay"] = pb.Orders.MODE_DRAIN
        return OrderWriter(
            self.state,
            self.config_of,
            modes,
            self._evaluations.orders(),
            self.population.players,
            self.turns,
            self._spaces_snapshots,
        )

    def close(self) -> None:
        """Records the last metrics, saves the state and writes summary.json. If any of that fails, so has the run."""
        self.metrics.record()
        self.metrics.close()
        if loss := self.population.finish():
            self.phases.note_loss(loss)
        self.database.close()
        try:
            self.summary().write()
        except OSError as error:
            self.phases.note_loss(f"cannot write {self.directory.summary}: {error.strerror}")

    def summary(self) -> Summary:
        """Sums up a run that has ended."""
        return summarise(self.state, self.directory, self.outcome or "failed", self.phases.failure)

    def _refuse_unless_going(self) -> None:
        if self.phase not in ("running", "paused"):
            raise RefusalError(grpc.StatusCode.FAILED_PRECONDITION, f"the run is {self.phase}")

    def _warn(self, text: str) -> None:
        self.metrics.event(text, level="warning")

    def _end(self, shutdown: Shutdown) -> None:
        self.phases.end()
        if loss := shutdown.loss() or self.population.finish():
            self._warn(loss)
            self.phases.note_loss(loss)

    def _save_unless_idle(self) -> None:
        current = activity(self.state)
        has_changed = current != self._activity
        self._activity = current
        self.metrics.sample(self._now, record=self.training and has_changed)
        if has_changed:
            self.changed_at = self._now
            self.database.save(self.state)
        else:
            self.database.commit()

    def _is_collecting(self) -> bool:
        """A slow environment's first rollout takes a long time to reach replay, and that is training time too."""
        return self.phase == "running" and any(actor.gauges.get("unsent_steps") for actor in self.state.live("actor"))

    def _take_score(self, score: Score, result: pb.EvaluationResult) -> None:
        self.metrics.add_evaluation(score, result.episodes)
        self.population.take_score(score, result.results)
        played = self.directory.new_checkpoint(score.checkpoint, score.member, score.env_steps)
        self.metrics.milestones.add_evaluation(score, result.episodes.returns, played.path)
        if result.video:
            self.metrics.writes.attempt(
                "the video", partial(save_video, self.directory, self.database, result.video, score)
            )

    def _hear_actor(self, beat: pb.Heartbeat, member: Member) -> None:
        if beat.policy != member.policy:  # it has yet to change over from another policy
            return
        self.metrics.add_training(member.number, beat.episodes)
        if beat.episodes.returns:
            self._rotation.note_ending(member.number)
        self.metrics.add_statistics(member.number, beat.statistics)
        self.population.league.pool.note_training(member.number, results_by_opponent(beat.results))
        if self.turns is None and not member.is_exploiter:
            self.curriculum.hear(member.number, beat.episodes)

    def _hear_learner(self, beat: pb.Heartbeat, learner: Process, member: Member) -> None:
        if beat.version.epoch != member.epoch:  # it speaks of a term that is over
            return
        member.updates = beat.version.update
        self.saves.note_reached(member.number, Version.of(beat.version))
        self.metrics.add_pictures(member.number, beat.pictures)
        if beat.divergence and member.condition == "healthy":
            member.diverge(beat.divergence[:2000])
            self.metrics.event(f"member {member.number}: {member.failure}", learner.id, "warning")

    def _organise(self) -> None:
        """Evolves, places the processes, checks the stop conditions, and schedules evaluations and checkpoints."""
        state = self.state
        if self.turns and self.turns.is_under_way and self.phase != "finishing":
            if not self.turns.has_its_processes:
                self._mend_turn(self.turns)
            return
        if self.turns:
            self.turns.conclude()
        if self.phase == "running":
            if not self._stop_conditions.reached_limit():
                self.phases.reopen()
            self.curriculum.advance()
            self.population.evolve()
        self._place_processes()
        members = state.training_members()
        self._check_stop_conditions()
        for member in members:
            self._scheduler.schedule(member, self._now, self.training, self.phase == "running")
        for warning in self._evaluations.assign_actors(self._now):
            self._warn(warning)
        if self.turns and self.phase == "running" and not any(map(self._evaluations.is_busy, members)):
            self.turns.begin()
        if self._stop_conditions.has_finished(self._now):
            self.stop("finished")

    def _place_processes(self) -> None:
        evolution = self.config.evolution
        self.population.place_learners()
        tables = self.state.game.tables(self.config) if self.state.game else evolution.tables
        is_sharded = not (self._on_policy or self.turns or self.state.offline)
        unplaced = placement.place_tables(self.state, tables, sharded=is_sharded)
        for warning in unplaced:
            if warning not in self._unplaced:
                self._warn(warning)
        self._unplaced = unplaced
        cap = self.config.actor.count if self.turns else evolution.max_actors
        members = [] if self.state.offline else self._rotation.members_to_serve()  # then actors only evaluate
        placement.place_actors(self.state, cap, members)

    def _mend_turn(self, turns: Turns) -> None:
        """A process of the turn is silent, gone or has diverged. The turn waits until it is back, or is replaced."""
        turns.note_absences()
        self._place_processes()
        if not self.state.training_members():
            self._check_stop_conditions()
        turns.begin()

    def _check_stop_conditions(self) -> None:
        if verdict := self._stop_conditions.check(self._now, self.training):
            self.stop(*verdict)

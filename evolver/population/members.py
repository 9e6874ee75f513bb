"""Members' lives: who trains each, from which checkpoint, and what becomes of their scores and uploads."""

import math
from pathlib import Path

import grpc

from common.config import Config, yaml_text
from common.config.evolution import EvolutionConfig
from common.files import write_atomically
from common.policy.exported import Version
from common.rpc.server import RefusalError
from common.runs.directory import SavedCheckpoint
from common.runs.summary import show_return
from evolver.population.evaluations import Evaluations
from evolver.population.evolution import Evolution, ExploitStep
from evolver.reporting.metrics import Metrics
from evolver.storage.checkpoints import INITIAL, CheckpointStore
from evolver.storage.database import Database, LineageRecord
from evolver.storage.state import Cause, Member, Process, RunState, Score

_KEPT_SCORES = 16


class Population:
    def __init__(
        self, state: RunState, config: Config, database: Database, checkpoints: CheckpointStore, metrics: Metrics
    ) -> None:
        self._state, self._config, self._database, self._checkpoints, self._metrics = (
            state,
            config,
            database,
            checkpoints,
            metrics,
        )
        self.evaluations = Evaluations(state, config)
        self.evolution = Evolution(state, config, checkpoints, database)
        members = state.current_members()
        members.sort(key=lambda member: -member.scores[-1].mean if member.scores else math.inf)
        for surplus in members[config.evolution.population :]:  # a resume may have shrunk the population
            state.retire(surplus)
        for member in state.members:  # or changed the search space, or what made a member diverge
            member.recover()
            drawn = self.evolution.first_settings()
            member.settings = {
                key: member.settings[key] if config.allows(key, member.settings.get(key)) else drawn[key]
                for key in drawn
            }

    def place_learners(self) -> None:
        """A member whose learner is gone goes to a spare. Until there is one, the old learner may still come back."""
        state = self._state
        for spare in (learner for learner in state.live("learner") if learner.member is None):
            members = state.current_members()
            if member := next((each for each in members if state.learner_of(each) is None), None):
                self._hand_over(member, spare)
            elif len(members) < self._config.evolution.population:
                self._hand_over(self._new_member(members), spare)

    def evolve(self) -> None:
        if generation := self.evolution.advance():
            ranking = ", ".join(f"{member} ({show_return(fitness)})" for member, fitness in generation.fitness.items())
            self._metrics.event(f"generation {generation.number} ranks members {ranking}")

    def reserve_checkpoint(self, member: int) -> SavedCheckpoint:
        self._state.last_checkpoint += 1
        return self._checkpoints.directory.new_checkpoint(self._state.last_checkpoint, member, self._state.env_steps)

    def complete(self, exploit_step: ExploitStep, saved: SavedCheckpoint | None) -> None:
        """`saved` is where the birth was written, if it has parents."""
        member = self._state.members[exploit_step.member]
        member.recover()
        member.settings = exploit_step.settings
        member.scores = []
        if saved:
            self._checkpoints.add(saved)
        parents = [parent.member for parent in exploit_step.parents]
        origin = f"from member {' and '.join(map(str, parents))}" if parents else "afresh"
        shown = "".join(f", {key.partition('.')[2]} {value:.4g}" for key, value in exploit_step.settings.items())
        self._metrics.event(f"member {member.number} starts again {origin}{shown}")
        self._record(member, exploit_step.cause, parents)
        member.next_evaluation = self._state.steps_of(member) + self._config.evaluation.every_steps
        self._begin_epoch(member, saved.id if saved else None)

    def current_member(self, number: int, version: Version) -> Member:
        members = self._state.members
        if number >= len(members) or members[number].epoch != version.epoch or members[number].condition == "retired":
            raise RefusalError(grpc.StatusCode.ABORTED, f"member {number} is not in epoch {version.epoch}")
        return members[number]

    def keep_checkpoint(self, upload: Path, member: Member, version: Version, request: int) -> SavedCheckpoint:
        """`upload` is a whole, checked file in the checkpoints' folder."""
        state, saved = self._state, self.reserve_checkpoint(member.number)
        upload.replace(saved.path)
        self._checkpoints.add(saved)
        member.updates = max(member.updates, version.update)
        self.settle_request(member, request, saved)
        leader = state.members[state.best.member] if state.best else member
        if leader is member or leader not in state.training_members():
            self._checkpoints.name(saved.id, "latest")
        in_use = [job.checkpoint.id for job in self.evaluations.jobs.values()]
        in_use += [
            parent.id for exploit_step in self.evolution.exploit_steps.values() for parent in exploit_step.parents
        ]
        in_use += [state.best.checkpoint] if state.best else []
        self._checkpoints.prune(member.number, self._config.checkpoint.keep, in_use)
        for each in state.members:
            if each.condition == "retired":
                self._checkpoints.prune(each.number, 0, in_use)
        state.has_checkpoints = True
        self._database.save(state)
        return saved

    def settle_request(self, member: Member, request: int, saved: SavedCheckpoint | None) -> None:
        """Without `saved` it could not be written. Training goes on, and the next one is tried when it is due."""
        member.answered = max(member.answered, min(request, member.request))
        self.evaluations.on_checkpoint(member, saved)

    def request_checkpoints(self) -> dict[int, int]:
        """The request that each training member must answer."""
        members = self._state.training_members()
        for member in members:
            member.request += 1
        return {member.number: member.request for member in members}

    def take_score(self, score: Score) -> None:
        state, config, member = self._state, self._config, self._state.members[score.member]
        if score.epoch == member.epoch:  # otherwise it was earned by weights that the member no longer has
            member.scores = [*member.scores, score][-_KEPT_SCORES:]
            if not score.confirming:
                member.new_scores = [*member.new_scores, score][-config.evolution.scores :]
        who = f"member {score.member}: " if config.evolution.population > 1 else ""
        kind = "fresh episodes" if score.confirming else "episodes"
        text = f"{who}return {show_return(score.mean)} over {score.episodes} {kind} at step {score.env_steps:,}"
        self._metrics.event(text if score.success_rate is None else f"{text}; {score.success_rate:.0%} were successes")
        if self.evaluations.needs_confirming(score) or self.evaluations.solves(state.best):
            return
        by = config.evaluation.best_by
        if by == "success" and score.success_rate is None and state.best is None:
            advice = 'no episode ended with info["is_success"], so the best is by return; set evaluation.success_return'
            self._metrics.event(advice, level="warning")
        if state.best is None or score.fitness(by) >= state.best.fitness(by) or self.evaluations.solves(score):
            self._checkpoints.name(score.checkpoint, "best")
            state.best = score
            self._database.save(state)
            if config.evolution.population > 1 or score.settings:
                winner = config.with_hyperparameters(score.settings).model_copy(update={"evolution": EvolutionConfig()})
                write_atomically(
                    self._checkpoints.directory.best_config, yaml_text.dump(winner.model_dump(mode="json"))
                )

    def _new_member(self, others: list[Member]) -> Member:
        state, taken = self._state, {member.table for member in others}
        table = 0 if self._config.evolution.share_replay else min(set(range(len(others) + 1)) - taken)
        member = Member(number=len(state.members), table=table, settings=self.evolution.first_settings())
        state.members.append(member)
        self.evolution.welcome(member)
        if member.number not in self.evolution.exploit_steps:
            self._record(member, "joined", [])
        return member

    def _hand_over(self, member: Member, learner: Process) -> None:
        if replaced := self._state.processes.get(member.learner or ""):
            replaced.member = None
        member.recover()
        member.learner = learner.incarnation
        learner.member = member.number
        latest = self._checkpoints.latest(member.number)
        source = f" from the checkpoint at step {latest.env_steps:,}" if latest else ""
        self._metrics.event(f"trains member {member.number}{source}", learner.id)
        self._begin_epoch(member, latest.id if latest else None)

    def _begin_epoch(self, member: Member, checkpoint: int | None) -> None:
        member.epoch, member.new_scores = member.epoch + 1, []
        member.start = checkpoint or (INITIAL if self._checkpoints.path(INITIAL) else None)
        self._database.save(self._state)  # an epoch must never be given out twice

    def _record(self, member: Member, cause: Cause, parents: list[int]) -> None:
        state = self._state
        self._database.add_lineage_record(
            LineageRecord(
                member=member.number,
                cause=cause,
                parents=parents,
                generation=state.generation,
                env_steps=state.env_steps,
                seconds=state.seconds,
                settings=member.settings,
            )
        )

"""Keeping track of members: which learner trains each, from which checkpoint, and how each has scored."""

from collections.abc import Iterable
from pathlib import Path

import grpc

from common.config import Config
from common.errors import InputError
from common.files import move_durably
from common.policy.exported import Version
from common.rpc.handlers import RefusalError
from common.runs.directory import SavedCheckpoint
from common.runs.summary import show_return
from common.v1 import evolver_pb2 as pb
from evolver.cluster.players import Players
from evolver.league.season import League
from evolver.population import places
from evolver.population.evaluations import Evaluations
from evolver.population.evolution import Evolution, ExploitStep
from evolver.population.safekeeping import Safekeeping
from evolver.population.scores import Scores
from evolver.reporting.metrics import Metrics
from evolver.storage.best import forget_best
from evolver.storage.checkpoints import INITIAL, CheckpointStore
from evolver.storage.database import Database, LineageRecord
from evolver.storage.state import Cause, LeagueState, Member, Process, RunState, Score

_UNSAVED_REQUESTS = 1000  # far more than an evolver can make between two saves of its state


class Population:
    """The run's members, with their learners, checkpoints and scores."""

    def __init__(
        self, state: RunState, config: Config, database: Database, checkpoints: CheckpointStore, metrics: Metrics
    ) -> None:
        self._state = state
        self._config = config
        self._database = database
        self._checkpoints = checkpoints
        self._metrics = metrics
        self.evolution = Evolution(state, config, checkpoints, database)
        self.league = League(state, config, checkpoints, self.evolution, metrics)
        self.players = Players(state, config, checkpoints, self.league.pool)
        self.evaluations = Evaluations(state, config, self.players)
        self._safekeeping = Safekeeping(state, config, database, checkpoints, metrics)
        self._scores = Scores(state, config, checkpoints, self.evaluations, self.league, self._safekeeping, metrics)
        self._fit_members_to_config()
        for member in state.members:
            # An evolver that was killed may have made requests that it never stored. Learners ignore a number twice.
            member.request = member.answered = member.request + _UNSAVED_REQUESTS

    def place_learners(self) -> None:
        """Gives each spare learner a member that lacks one, or a new member if there is room for one.

        Until a spare takes a member over, its old learner may still come back to it.
        """
        state = self._state
        for spare in (learner for learner in state.live("learner") if learner.member is None):
            members = state.current_members()
            members.sort(key=lambda each: each.is_exploiter)
            if member := next((each for each in members if state.learner_of(each) is None), None):
                self._hand_over(member, spare)
            elif member := places.next_member(state, self._config):
                self._hand_over(self._admit(member), spare)

    def policies_without_learner(self) -> list[str]:
        """Lists the policies of a game that no learner trains."""
        state = self._state
        served = {each.policy for each in state.current_members() if state.learner_of(each) and not each.is_exploiter}
        return [name for name in state.game.trained if name not in served] if state.game else []

    def checkpoint_with(self, digest: str) -> int | None:
        """Gives the id of the checkpoint in the pool, or in an evaluation, whose policy has this digest."""
        league = self._state.league
        known = {league.players[name].digest: score.checkpoint for name, score in league.scores_in_pool().items()}
        return (known | self.evaluations.other_checkpoints()).get(digest)

    def evolve(self) -> None:
        """Lets evolution make the decisions that are due, and announces any new generation."""
        if generation := self.evolution.advance():
            ranking = ", ".join(f"{member} ({show_return(fitness)})" for member, fitness in generation.fitness.items())
            self._metrics.event(f"generation {generation.number} ranks members {ranking}")

    def reserve_checkpoint(self, member: int, env_steps: int | None = None) -> SavedCheckpoint:
        """Chooses the id and path of a member's next checkpoint, by default at this step. Nothing is written yet."""
        state = self._state
        state.last_checkpoint += 1
        steps = state.steps if env_steps is None else env_steps
        return self._checkpoints.directory.new_checkpoint(state.last_checkpoint, member, steps)

    def complete_exploit_step(self, exploit_step: ExploitStep, saved: SavedCheckpoint | None) -> None:
        """Restarts a member as an exploit step decided, in a new term.

        `saved` is the checkpoint that was written for it, or None if it has no parents and starts afresh.
        """
        member = self._state.members[exploit_step.member]
        member.recover()
        member.hyperparameters = exploit_step.hyperparameters
        member.scores = []
        if saved:
            self._checkpoints.add(saved)
        parents = [parent.member for parent in exploit_step.parents]
        origin = "from " + " and ".join(f"member {parent}" for parent in parents) if parents else "afresh"
        shown = "".join(f", {key.partition('.')[2]} {value:.4g}" for key, value in member.hyperparameters.items())
        self._metrics.event(f"member {member.number} starts again {origin}{shown}")
        self._record_lineage(member, exploit_step.cause, parents)
        self._state.league.recent.pop(member.number, None)
        member.next_evaluation = self._state.steps_of(member) + self._config.evaluation.every_steps
        self._begin_term(member, saved.id if saved else None)

    def current_member(self, number: int, version: Version) -> Member:
        """Returns the member that a learner speaks for, and refuses a version from a term that is over."""
        members = self._state.members
        if number >= len(members) or members[number].epoch != version.epoch or members[number].condition == "retired":
            raise RefusalError(grpc.StatusCode.ABORTED, f"member {number} is not in term {version.epoch}")
        return members[number]

    def keep_checkpoint(
        self,
        upload: Path,
        member: Member,
        version: Version,
        request: int,
        env_steps: int | None = None,
        digest: str | None = None,
    ) -> SavedCheckpoint:
        """Makes an upload the member's newest checkpoint, and prunes its older ones.

        `upload` must be a whole, checked file in the checkpoints' folder. It is on disk when this returns.
        """
        state = self._state
        saved = self.reserve_checkpoint(member.number, env_steps)
        move_durably(upload, saved.path)
        self._checkpoints.add(saved, digest)
        member.updates = max(member.updates, version.update)
        self.acknowledge_request(member, request, saved)
        if self._leads(member):
            self._safekeeping.make_latest(saved.id)
            if state.has_several_policies:
                self._safekeeping.make_latest(saved.id, member.policy)
        self._prune_checkpoints(member)
        state.has_checkpoints = True
        self._metrics.milestones.add_checkpoint(saved, version.update)
        self._database.save(state)
        return saved

    def acknowledge_request(self, member: Member, request: int, saved: SavedCheckpoint | None) -> None:
        """Notes that the member's learner has answered a request for a checkpoint.

        `saved` is None if the file could not be written. Training then goes on, and the next save is tried when it is
        due.
        """
        member.answered = max(member.answered, min(request, member.request))
        self.evaluations.on_checkpoint(member, saved)

    def request_checkpoints(self) -> dict[int, int]:
        """Asks every training member for a checkpoint, and returns the request number for each."""
        members = self._state.training_members()
        for member in members:
            member.request += 1
        return {member.number: member.request for member in members}

    def take_score(self, score: Score, results: Iterable[pb.Results] = ()) -> None:
        """Credits a score to its member, with its `results` in a league. It may make its checkpoint the best."""
        self._scores.take(score, results)

    def discard_checkpoint(self, checkpoint: int, problem: InputError) -> None:
        """Sets a damaged checkpoint aside, with a warning. Whatever was to use it makes do with a whole one."""
        if saved := self._checkpoints.saved.get(checkpoint):
            self._safekeeping.discard(checkpoint, problem)
            if checkpoint not in self._checkpoints.saved:
                self.evolution.replace_parent(saved)
                self._drop_jobs_without_weights()

    def restart_terms_from(self, checkpoint: int) -> None:
        """Gives each member whose learner cannot have the checkpoint that its term starts from a new term."""
        for member in self._state.current_members():
            latest = self._checkpoints.latest(member.number)
            if member.start == checkpoint and (latest is None or latest.id < checkpoint):
                source = f"from the checkpoint at step {latest.env_steps:,}" if latest else "afresh"
                self._metrics.event(f"member {member.number} starts again {source}", level="warning")
                self._begin_term(member, latest.id if latest else None)

    def forget_untrained(self) -> None:
        """Deletes the checkpoints and scores of members that never trained, and has each start afresh."""
        self._safekeeping.wait()
        self.evaluations.jobs.clear()
        self.evolution.exploit_steps.clear()
        forget_best(self._state, self._checkpoints.directory)
        self._state.has_checkpoints = False
        self._state.league = LeagueState()
        self._database.save(self._state)  # first, since a resume refuses a run whose checkpoints are missing
        directory = self._checkpoints.directory
        for path in (directory.named_checkpoint("latest"), *directory.policy_links()):
            path.unlink(missing_ok=True)
        for member in self._state.members:
            self._checkpoints.prune(member.number, 0, ())
        for member in self._state.current_members():
            self.acknowledge_request(member, member.request, None)
            self._begin_term(member, None)
            if member.policy:  # the next game may have other policies
                self._state.retire(member)

    def maintain(self, now: float) -> None:
        """Checks the best checkpoint and its copy when that is due, and mends them. Call it once a second."""
        self._safekeeping.maintain(now)
        self._scores.follow_league()
        self._drop_jobs_without_weights()

    def finish(self) -> str | None:
        """Makes a last try to get all on disk, and returns a sentence if anything is not there."""
        loss = self._safekeeping.finish()
        self._metrics.writes.retry()
        self._database.save(self._state, final=True)
        return loss or self._metrics.writes.failure

    def _leads(self, member: Member) -> bool:
        """In a population, `latest` follows the member with the best score for as long as that member trains."""
        state = self._state
        best = self._checkpoints.saved.get(state.best_checkpoints().get(member.policy, INITIAL))
        leader = state.members[best.member] if best else member
        return not member.is_exploiter and (leader is member or leader not in state.training_members())

    def _drop_jobs_without_weights(self) -> None:
        self.evaluations.recast_without(self._checkpoints.saved)
        jobs = self.evaluations.jobs
        for number in [number for number, job in jobs.items() if job.checkpoint.id not in self._checkpoints.saved]:
            del jobs[number]
            if (member := self._state.members[number]) in self._state.training_members():
                self.evaluations.begin(member)  # it may be the run's last, which is not scheduled twice

    def _fit_members_to_config(self) -> None:
        """A resume may have shrunk the population, changed the search space, or mended what made a member diverge."""
        for surplus in places.surplus_members(self._state, self._config):
            self._state.retire(surplus)
        for member in self._state.members:
            member.recover()
            hyperparameters = self.evolution.draw_hyperparameters()
            for key in hyperparameters:
                if self._config.allows(key, member.hyperparameters.get(key)):
                    hyperparameters[key] = member.hyperparameters[key]
            member.hyperparameters = hyperparameters

    def _prune_checkpoints(self, member: Member) -> None:
        in_use = [job.checkpoint.id for job in self.evaluations.jobs.values()]
        for exploit_step in self.evolution.exploit_steps.values():
            in_use.extend(parent.id for parent in exploit_step.parents)
        in_use += [*self._state.best_checkpoints().values(), *self.league.checkpoints]
        in_use += self.evaluations.other_checkpoints().values()
        self._checkpoints.prune(member.number, self._config.checkpoint.keep, in_use)
        for number in {saved.member for saved in self._checkpoints.saved.values()}:
            if self._state.members[number].condition == "retired":
                self._checkpoints.prune(number, 0, in_use)

    def _admit(self, member: Member) -> Member:
        member.hyperparameters = self.evolution.draw_hyperparameters()
        self._state.members.append(member)
        self.evolution.start_from_elites(member)
        if member.number not in self.evolution.exploit_steps:
            self._record_lineage(member, "joined", [])
        return member

    def _hand_over(self, member: Member, learner: Process) -> None:
        if replaced := self._state.processes.get(member.learner or ""):
            replaced.member = None
        member.recover()
        member.learner = learner.incarnation
        learner.member = member.number
        latest = self._checkpoints.latest(member.number)
        source = f" from the checkpoint at step {latest.env_steps:,}" if latest else ""
        role = f" ({member.policy}{' exploiter' if member.is_exploiter else ''})" if member.policy else ""
        self._metrics.event(f"trains member {member.number}{role}{source}", learner.id)
        self._begin_term(member, latest.id if latest else None)

    def _begin_term(self, member: Member, checkpoint: int | None) -> None:
        member.epoch += 1
        member.new_scores = []
        member.start = checkpoint
        if checkpoint is None and self._checkpoints.path(INITIAL):
            member.start = INITIAL
        self._database.save(self._state)  # a term's number must never be given out twice

    def _record_lineage(self, member: Member, cause: Cause, parents: list[int]) -> None:
        state = self._state
        self._database.add_lineage_record(
            LineageRecord(
                member=member.number,
                cause=cause,
                parents=parents,
                generation=state.generation,
                env_steps=state.steps,
                seconds=state.seconds,
                hyperparameters=member.hyperparameters,
            )
        )

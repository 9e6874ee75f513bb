"""Evaluation jobs. Each plays one checkpoint, so a score always belongs to weights that are on disk."""

import statistics
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from common.config import Config
from common.policy.transfer import SLOW_SECONDS
from common.runs.directory import SavedCheckpoint
from common.runs.summary import metric_values, show_return
from common.v1 import evolver_pb2 as pb
from evolver.cluster.players import Cast, Players
from evolver.cluster.registry import derived_seed
from evolver.storage.state import Member, Process, RunState, Score

_SEED_PATH = 100  # no role has this number, so no process shares an evaluation's seed
MOST_LOST = 0.1  # with more, the episodes that survive may be only the policy's good ones
_LEAST_PATIENCE = 20.0
_WARN_AFTER = 10  # times the patience, if no other actor is free


@dataclass
class Job:
    """One evaluation: a checkpoint, how many episodes to play with it, and the actor that plays them."""

    id: int
    checkpoint: SavedCheckpoint
    term: int
    episodes: int
    confirming: bool
    hyperparameters: dict[str, float]
    lesson: int
    actor: str | None = None
    cut_short: bool = False
    stalled: list[str] = field(default_factory=list)
    """The actors that had it before, and made no progress. They may only be slow, so the first answer counts."""
    given_at: float = 0
    """When its actor got it."""
    progress: tuple[float, ...] = ()
    progress_at: float = 0
    has_warned: bool = False
    cast: Cast | None = None
    """In a game, who else plays. No actor gets the job until that is known."""


class Unscored(NamedTuple):
    """An evaluation that was played, but whose episodes cannot stand for the policy."""

    reason: str


class Evaluations:
    """The evaluations under way. A member has at most one: first a request for a checkpoint, and then a job."""

    def __init__(self, state: RunState, config: Config, players: Players) -> None:
        self.jobs: dict[int, Job] = {}
        """The job under way for each member that has one."""
        self._state = state
        self._config = config
        self._players = players
        self._requests: dict[int, int] = {}  # the checkpoint request that each member's evaluation awaits
        self._patience = _LEAST_PATIENCE  # it grows to fit an environment whose steps or starts are slow
        self._unreliable: set[str] = set()  # the actors that have stalled, and not answered a job since

    def is_busy(self, member: Member) -> bool:
        """Says whether the member has an evaluation under way."""
        return member.number in self._requests or member.number in self.jobs

    def begin(self, member: Member) -> None:
        """Starts an evaluation, by asking for a checkpoint of the member, and of each that it plays with."""
        member.request += 1
        self._requests[member.number] = member.request
        for partner in self._players.partners(member):
            if partner.number not in self._requests and partner.request == partner.answered:
                partner.request += 1

    def other_checkpoints(self) -> dict[str, int]:
        """Gives the checkpoints that play beside or against those being evaluated, by digest."""
        return {digest: each for job in self.jobs.values() if job.cast for digest, each in job.cast.checkpoints.items()}

    def recast_without(self, saved: Collection[int]) -> None:
        """Begins again each job of which another player's checkpoint is no longer among the `saved`."""
        for job in list(self.jobs.values()):
            if job.cast and not all(each in saved for each in job.cast.checkpoints.values()):
                self._add(replace(job, cast=None))

    def on_checkpoint(self, member: Member, checkpoint: SavedCheckpoint | None) -> None:
        """Makes a job of the checkpoint if an evaluation awaited it. After None, for a failed save, it waits on."""
        awaited = self._requests.get(member.number)
        if checkpoint is None or awaited is None or member.answered < awaited:
            return
        del self._requests[member.number]
        job = Job(
            id=0,  # _add numbers it
            checkpoint=checkpoint,
            term=member.epoch,
            episodes=self._config.evaluation.episodes,
            confirming=False,
            hyperparameters=member.hyperparameters,
            lesson=self._state.lesson if self._config.evaluation.lesson == "current" else self._config.last_lesson,
        )
        self._add(job)

    def assign_actors(self, now: float) -> list[str]:
        """Gives a free actor to each job whose own has gone or makes no progress. Returns a warning for each stall."""
        actors = {actor.incarnation: actor for actor in self._state.live("actor") if actor.declared}
        self._unreliable &= actors.keys()
        warnings: list[str] = []
        for member, job in self.jobs.items():
            if not self._is_cast(job):
                continue
            if actor := actors.get(job.actor or ""):
                warnings += self._watch(job, actor, self._free_actor(actors, member), now)
            else:
                job.stalled = [each for each in job.stalled if each in actors]
                back = actors[job.stalled.pop()] if job.stalled else None
                self._give(job, back or self._free_actor(actors, member), now)
        return warnings

    def is_fetching(self, now: float) -> bool:
        """Says whether an actor is receiving the policy for a job, and has not stalled."""
        for job in self.jobs.values():
            actor = self._state.processes.get(job.actor or "")
            if actor and actor.gauges.get("evaluation_bytes") and now < job.progress_at + self._patience:
                return True
        return False

    def cut_short(self, up_to: int) -> None:
        """Has the jobs whose ids are at most `up_to` answered at once, with what has been played."""
        for job in self.jobs.values():
            job.cut_short |= job.id <= up_to

    def orders(self) -> dict[str | None, pb.EvaluationJob]:
        """Returns each job as an order, keyed by its actor's incarnation."""
        return {
            actor: pb.EvaluationJob(
                id=job.id,
                checkpoint=job.checkpoint.id,
                episodes=job.episodes,
                seed=derived_seed(self._config.seed, _SEED_PATH, job.id),
                lesson=job.lesson,
                cut_short=job.cut_short,
                policy=self._state.members[job.checkpoint.member].policy,
                players=job.cast.players if job.cast else None,
            )
            for job in self.jobs.values()
            for actor in (job.actor, *job.stalled)
        }

    def answered_job(self, actor: Process, result: pb.EvaluationResult) -> Job | None:
        """Returns the job that awaits this actor's result, if any does."""
        job = next((job for job in self.jobs.values() if job.id == result.job), None)
        return job if job and actor.incarnation in (job.actor, *job.stalled) else None

    def finish(self, actor: Process, result: pb.EvaluationResult) -> Score | Unscored | None:
        """Turns an actor's result into a score, and starts a confirming job if the score meets `stop.return`.

        This returns None if no job awaits the result, or if the actor gave the job up.
        """
        if (job := self.answered_job(actor, result)) is None:
            return None
        returns = list(result.episodes.returns)
        if actor.incarnation in job.stalled:  # it was only slow
            self._patience *= 2 ** len(job.stalled)
        self._unreliable.discard(actor.incarnation)
        del self.jobs[job.checkpoint.member]
        if result.cut_short:
            return Unscored(
                f"an evaluation was cut short after {len(returns)} of {job.episodes} episodes, so that the run ends on "
                "time; give it longer with evaluation.final_seconds, or fewer steps with evaluation.max_steps"
            )
        if not returns:
            return None
        if result.lost > MOST_LOST * (result.lost + len(returns)):
            return Unscored(
                f"the evaluation at step {job.checkpoint.env_steps:,} gives no score, since the environment failed in "
                f"{result.lost} of its {result.lost + len(returns)} episodes; the others had a mean return of "
                f"{show_return(statistics.fmean(returns))}"
            )
        score = Score(
            checkpoint=job.checkpoint.id,
            member=job.checkpoint.member,
            epoch=job.term,
            env_steps=job.checkpoint.env_steps,
            mean=statistics.fmean(returns),
            standard_error=statistics.stdev(returns) / len(returns) ** 0.5 if len(returns) > 1 else 0,
            episodes=len(returns),
            success_rate=statistics.fmean(result.episodes.successes) if result.episodes.successes else None,
            confirming=job.confirming,
            hyperparameters=job.hyperparameters,
            metrics=metric_values(result.statistics),
            lost=result.lost,
            lessons_left=self._config.last_lesson - job.lesson,
        )
        if job.cast and job.cast.partners:
            score.partners = job.cast.partners
            policies = [player.policy for player in job.cast.players.usual]
            score.returns = {name: result.policy_returns[name] for name in policies if name in result.policy_returns}
        if self.needs_confirming(score):
            self._add(replace(job, episodes=self._config.evaluation.confirm_episodes, confirming=True))
        return score

    def needs_confirming(self, score: Score) -> bool:
        """Says whether a score meets `stop.return` but has yet to be checked on fresh episodes."""
        target = self._config.stop.return_
        return target is not None and score.overall >= target and not (score.confirming or score.lessons_left)

    def solves(self, score: Score | None) -> bool:
        """Says whether a confirming score beats `stop.return` by `confirm_margin` standard errors."""
        target = self._config.stop.return_
        margin = self._config.evaluation.confirm_margin
        if score is None or target is None:
            return False
        return score.confirming and score.overall - margin * score.standard_error >= target

    def _is_cast(self, job: Job) -> bool:
        """A job waits for the checkpoints that its partners' learners have been asked for."""
        member = self._state.members[job.checkpoint.member]
        if member.policy and not job.cast:
            training = [each for each in self._players.partners(member) if each in self._state.training_members()]
            if all(each.answered >= each.request for each in training):
                job.cast = self._players.for_evaluation(member)
        return bool(job.cast) or not member.policy

    def _free_actor(self, actors: dict[str, Process], member: int) -> Process | None:
        """Prefers one that has never stalled, then one on a fast link, and then one of the member's own."""

        def drawbacks(actor: Process) -> tuple[bool, bool, bool]:
            is_slow = actor.gauges.get("pull_seconds", 0) >= SLOW_SECONDS
            return actor.incarnation in self._unreliable, is_slow, actor.member != member

        busy = {actor for job in self.jobs.values() for actor in (job.actor, *job.stalled)}
        return min((actor for key, actor in actors.items() if key not in busy), key=drawbacks, default=None)

    def _give(self, job: Job, actor: Process | None, now: float) -> None:
        if actor and actor.incarnation != job.actor:
            job.given_at = now
        job.actor = actor.incarnation if actor else None
        job.progress = self._progress_of(actor) if actor else ()
        job.progress_at = now
        job.has_warned = False

    def _progress_of(self, actor: Process) -> tuple[float, ...]:
        """Where an evaluation must wait for a training episode to end, that episode's steps are progress too."""
        progress = [actor.gauges.get(name, 0) for name in ("evaluation_bytes", "evaluation_steps")]
        if self._config.env.abilities.whole_episodes and "evaluation_bytes" in actor.gauges:
            progress += [actor.counters.get("steps", 0), actor.gauges.get("unsent_steps", 0)]
        return tuple(progress)

    def _watch(self, job: Job, actor: Process, free: Process | None, now: float) -> Iterator[str]:
        if self._progress_of(actor) != job.progress:
            self._give(job, actor, now)
        seconds = now - job.progress_at
        if seconds < self._patience * 2 ** len(job.stalled):
            return
        stall = f"{actor.id} has made no progress with its evaluation for {seconds:.0f} s"
        if free:
            job.stalled.append(actor.incarnation)
            self._unreliable.add(actor.incarnation)
            self._give(job, free, now)
            yield f"{stall}, so it moves to {free.id}"
        elif seconds >= _WARN_AFTER * self._patience and not job.has_warned:
            job.has_warned = True
            yield f"{stall}, and no other actor is free; start another, or restart this one"

    def _add(self, job: Job) -> None:
        self._state.last_job += 1
        self.jobs[job.checkpoint.member] = replace(job, id=self._state.last_job, actor=None, stalled=[])

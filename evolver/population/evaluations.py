"""Evaluation jobs. Each plays one checkpoint, so a score always belongs to weights that are on disk."""

import statistics
from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

from common.config import Config
from common.runs.directory import SavedCheckpoint
from common.runs.summary import metric_values, show_return
from common.v1 import evolver_pb2 as pb
from evolver.cluster.registry import derived_seed
from evolver.storage.state import Member, Process, RunState, Score

_SEED_PATH = 100  # no role has this number, so no process shares an evaluation's seed
MOST_LOST = 0.1  # with more, the episodes that survive may be only the policy's good ones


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


class Unscored(NamedTuple):
    """An evaluation that was played, but whose episodes cannot stand for the policy."""

    reason: str


class Evaluations:
    """The evaluations under way. A member has at most one: first a request for a checkpoint, and then a job."""

    def __init__(self, state: RunState, config: Config) -> None:
        self.jobs: dict[int, Job] = {}
        """The job under way for each member that has one."""
        self._state = state
        self._config = config
        self._requests: dict[int, int] = {}  # the checkpoint request that each member's evaluation awaits

    def is_busy(self, member: Member) -> bool:
        """Says whether the member has an evaluation under way."""
        return member.number in self._requests or member.number in self.jobs

    def begin(self, member: Member) -> None:
        """Starts an evaluation, by asking the member's learner for a checkpoint."""
        member.request += 1
        self._requests[member.number] = member.request

    def on_checkpoint(self, member: Member, checkpoint: SavedCheckpoint | None) -> None:
        """Makes a job of the checkpoint if an evaluation awaited it. None, for a failed save, drops the request."""
        awaited = self._requests.get(member.number)
        if awaited is None or member.answered < awaited:
            return
        del self._requests[member.number]
        if checkpoint:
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

    def assign_actors(self) -> None:
        """Gives a free actor to each job that lacks a live one, preferring the member's own actors."""
        actors = {actor.incarnation: actor for actor in self._state.live("actor") if actor.declared}
        busy = Counter(job.actor for job in self.jobs.values())
        for member, job in self.jobs.items():
            if job.actor not in actors:
                free = (actor for actor in actors.values() if not busy[actor.incarnation])
                chosen = min(free, key=lambda actor: actor.member != member, default=None)
                job.actor = chosen.incarnation if chosen else None
                busy[job.actor] += 1

    def cut_short(self, up_to: int) -> None:
        """Has the jobs whose ids are at most `up_to` answered at once, with what has been played."""
        for job in self.jobs.values():
            job.cut_short |= job.id <= up_to

    def orders(self) -> dict[str | None, pb.EvaluationJob]:
        """Returns each job as an order, keyed by its actor's incarnation."""
        return {
            job.actor: pb.EvaluationJob(
                id=job.id,
                checkpoint=job.checkpoint.id,
                episodes=job.episodes,
                seed=derived_seed(self._config.seed, _SEED_PATH, job.id),
                lesson=job.lesson,
                cut_short=job.cut_short,
            )
            for job in self.jobs.values()
        }

    def finish(self, actor: Process, result: pb.EvaluationResult) -> Score | Unscored | None:
        """Turns an actor's result into a score, and starts a confirming job if the score meets `stop.return`.

        This returns None if no job awaits the result, or if the actor gave the job up.
        """
        job = next((job for job in self.jobs.values() if (job.id, job.actor) == (result.job, actor.incarnation)), None)
        returns = list(result.episodes.returns)
        if job is None:
            return None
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
        if self.needs_confirming(score):
            self._add(replace(job, episodes=self._config.evaluation.confirm_episodes, confirming=True))
        return score

    def needs_confirming(self, score: Score) -> bool:
        """Says whether a score meets `stop.return` but has yet to be checked on fresh episodes."""
        target = self._config.stop.return_
        return target is not None and score.mean >= target and not (score.confirming or score.lessons_left)

    def solves(self, score: Score | None) -> bool:
        """Says whether a confirming score beats `stop.return` by `confirm_margin` standard errors."""
        target = self._config.stop.return_
        margin = self._config.evaluation.confirm_margin
        if score is None or target is None:
            return False
        return score.confirming and score.mean - margin * score.standard_error >= target

    def _add(self, job: Job) -> None:
        self._state.last_job += 1
        self.jobs[job.checkpoint.member] = replace(job, id=self._state.last_job)

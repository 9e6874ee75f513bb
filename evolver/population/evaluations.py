"""Evaluation jobs. Each plays one checkpoint, so a score always belongs to weights that are on disk."""

import statistics
from collections import Counter
from dataclasses import dataclass, replace

from common.config import Config
from common.runs.directory import SavedCheckpoint
from common.v1 import evolver_pb2 as pb
from evolver.cluster.registry import derived_seed
from evolver.storage.state import Member, Process, RunState, Score

_SEED_PATH = 100  # apart from the roles' numbers, which start the processes' paths


@dataclass
class Job:
    id: int
    checkpoint: SavedCheckpoint
    epoch: int
    episodes: int
    confirming: bool
    settings: dict[str, float]
    actor: str | None = None


class Evaluations:
    """A member has at most one under way: first as a request for a checkpoint, then as a job."""

    def __init__(self, state: RunState, config: Config) -> None:
        self.jobs: dict[int, Job] = {}
        self._state, self._config = state, config
        self._requests: dict[int, int] = {}

    def is_busy(self, member: Member) -> bool:
        return member.number in self._requests or member.number in self.jobs

    def begin(self, member: Member) -> None:
        member.request += 1
        self._requests[member.number] = member.request

    def on_checkpoint(self, member: Member, checkpoint: SavedCheckpoint | None) -> None:
        if member.answered >= self._requests.get(member.number, member.answered + 1):
            del self._requests[member.number]
            if checkpoint:
                self._add(Job(0, checkpoint, member.epoch, self._config.evaluation.episodes, False, member.settings))

    def assign_actors(self) -> None:
        """A member's own actors come first, but any actor can play any checkpoint."""
        actors = {actor.incarnation: actor for actor in self._state.live("actor") if actor.declared}
        busy = Counter(job.actor for job in self.jobs.values())
        for member, job in self.jobs.items():
            if job.actor not in actors:
                free = (actor for actor in actors.values() if not busy[actor.incarnation])
                chosen = min(free, key=lambda actor: actor.member != member, default=None)
                job.actor = chosen.incarnation if chosen else None
                busy[job.actor] += 1

    def orders(self) -> dict[str | None, pb.EvaluationJob]:
        """By the actor's incarnation."""
        return {
            job.actor: pb.EvaluationJob(
                id=job.id,
                checkpoint=job.checkpoint.id,
                episodes=job.episodes,
                seed=derived_seed(self._config.seed, _SEED_PATH, job.id),
            )
            for job in self.jobs.values()
        }

    def finish(self, actor: Process, result: pb.EvaluationResult) -> Score | None:
        """None if no job awaits this result, or the actor gave the job up."""
        job = next((job for job in self.jobs.values() if (job.id, job.actor) == (result.job, actor.incarnation)), None)
        returns = list(result.episodes.returns)
        if job is None:
            return None
        del self.jobs[job.checkpoint.member]
        if not returns:
            return None
        score = Score(
            checkpoint=job.checkpoint.id,
            member=job.checkpoint.member,
            epoch=job.epoch,
            env_steps=job.checkpoint.env_steps,
            mean=statistics.fmean(returns),
            standard_error=statistics.stdev(returns) / len(returns) ** 0.5 if len(returns) > 1 else 0,
            episodes=len(returns),
            success_rate=statistics.fmean(result.episodes.successes) if result.episodes.successes else None,
            confirming=job.confirming,
            settings=job.settings,
        )
        if self.needs_confirming(score):
            self._add(replace(job, episodes=self._config.evaluation.confirm_episodes, confirming=True))
        return score

    def needs_confirming(self, score: Score) -> bool:
        target = self._config.stop.return_
        return target is not None and score.mean >= target and not score.confirming

    def solves(self, score: Score | None) -> bool:
        target, margin = self._config.stop.return_, self._config.evaluation.confirm_margin
        if score is None or target is None:
            return False
        return score.confirming and score.mean - margin * score.standard_error >= target

    def _add(self, job: Job) -> None:
        self._state.last_job += 1
        self.jobs[job.checkpoint.member] = replace(job, id=self._state.last_job)

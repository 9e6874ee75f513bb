"""The evaluations, checkpoints and lessons of a run, kept for those who watch it."""

from collections import deque
from collections.abc import Iterable
from pathlib import Path

from common.config import Config
from common.runs.directory import SavedCheckpoint
from common.v1 import evolver_pb2 as pb
from evolver.storage.state import RunState, Score

_KEPT = 1024


class Milestones:
    """The newest milestones since this evolver started. Their ids are consecutive, so a watcher notices a gap."""

    def __init__(self, state: RunState) -> None:
        self._state = state
        self._kept: deque[pb.Milestone] = deque(maxlen=_KEPT)

    def after(self, last: int) -> list[pb.Milestone]:
        """Lists those whose ids are above `last`, the oldest first."""
        return [milestone for milestone in self._kept if milestone.id > last]

    def add_evaluation(self, score: Score, returns: Iterable[float], checkpoint: Path) -> None:
        """Notes a score, once the run has decided whether it is the best."""
        state = self._state
        evaluation = pb.Milestone.Evaluation(
            member=score.member,
            mean_return=score.mean,
            returns=returns,
            success_rate=score.success_rate,
            metrics=score.metrics,
            is_best=state.best is score
            or (score.rating is not None and score.checkpoint in state.best_checkpoints().values()),
            policy=state.members[score.member].policy,
            rating=score.rating,
            confirming=score.confirming,
            checkpoint=str(checkpoint.absolute()),
        )
        self._add(pb.Milestone(env_steps=score.env_steps, evaluation=evaluation))

    def add_checkpoint(self, saved: SavedCheckpoint, updates: int) -> None:
        """Notes a checkpoint that is on disk."""
        checkpoint = pb.Milestone.Checkpoint(member=saved.member, updates=updates, path=str(saved.path.absolute()))
        self._add(pb.Milestone(env_steps=saved.env_steps, checkpoint=checkpoint))

    def add_lesson(self, config: Config) -> None:
        """Notes that the current lesson has begun."""
        state = self._state
        lessons = config.curriculum
        lesson = pb.Milestone.Lesson(number=state.lesson + 1, lessons=len(lessons), name=lessons[state.lesson].name)
        self._add(pb.Milestone(env_steps=state.steps, lesson=lesson))

    def _add(self, milestone: pb.Milestone) -> None:
        self._state.last_milestone += 1
        milestone.id = self._state.last_milestone
        milestone.seconds = self._state.seconds
        self._kept.append(milestone)

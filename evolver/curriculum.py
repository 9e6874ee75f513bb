"""Advances the run through the lessons of its curriculum."""

import statistics
from collections import defaultdict, deque

from common.config import Config
from common.config.curriculum import Until
from common.runs.summary import show_return
from common.v1 import evolver_pb2 as pb
from evolver.reporting.metrics import Metrics
from evolver.storage.state import RunState


class Curriculum:
    """Watches the current lesson's training episodes, and begins the next lesson for all actors at once.

    In a population, the first member to meet a condition ends the lesson for all.
    """

    def __init__(self, state: RunState, config: Config, metrics: Metrics) -> None:
        self._state = state
        self._config = config
        self._metrics = metrics
        self._latest: defaultdict[int, deque[tuple[float, bool | None]]] = defaultdict(self._new_window)
        self._has_warned = False
        state.lesson = min(state.lesson, config.last_lesson)  # a resume may have shortened the curriculum
        if not config.curriculum:
            state.lesson_started = None
        elif state.lesson_started is None:
            state.lesson_started = state.env_steps
        if config.curriculum:
            metrics.event(f"training in {self.title}")
            metrics.milestones.add_lesson(config)

    @property
    def title(self) -> str:
        """Names the current lesson, as in `lesson 2 of 5 (hills)`."""
        lessons = self._config.curriculum
        name = lessons[self._state.lesson].name
        return f"lesson {self._state.lesson + 1} of {len(lessons)}" + (f" ({name})" if name else "")

    @property
    def is_unfinished(self) -> bool:
        """Whether there are lessons still to come."""
        return self._state.lesson < self._config.last_lesson

    def hear(self, member: int, episodes: pb.Episodes) -> None:
        """Takes in training episodes. Those of an earlier lesson do not count."""
        if not self.is_unfinished:
            return
        for index, lesson in enumerate(episodes.lessons):
            if lesson == self._state.lesson:
                success = episodes.successes[index] if episodes.successes else None
                self._latest[member].append((episodes.returns[index], success))

    def advance(self) -> None:
        """Begins the next lesson if the current one's condition is met."""
        if not self.is_unfinished or (reason := self._reason_to_end()) is None:
            return
        state = self._state
        state.lesson += 1
        state.lesson_started = state.env_steps
        self._latest.clear()
        if self._config.evaluation.lesson == "current":
            for member in state.members:
                member.new_scores = []  # a generation compares scores of one lesson
        self._metrics.event(f"{self.title} begins at step {state.env_steps:,}, {reason}")
        self._metrics.milestones.add_lesson(self._config)

    @property
    def _until(self) -> Until:
        until = self._config.curriculum[self._state.lesson].until
        assert until is not None
        return until

    def _new_window(self) -> deque[tuple[float, bool | None]]:
        return deque(maxlen=self._until.episodes)

    def _reason_to_end(self) -> str | None:
        until = self._until
        steps = self._state.env_steps - (self._state.lesson_started or 0)
        if until.steps and steps >= until.steps:
            return f"after {steps:,} steps in the last"
        for window in self._latest.values():
            if len(window) < until.episodes:
                continue
            mean = statistics.fmean(each for each, _ in window)
            if until.return_ is not None and mean >= until.return_:
                return f"since the last {len(window)} episodes had a mean return of {show_return(mean)}"
            if until.success_rate is None:
                continue
            rate = statistics.fmean(bool(success) for _, success in window)
            if rate >= until.success_rate:
                return f"since {rate:.0%} of the last {len(window)} episodes were successes"
            if not self._has_warned and all(success is None for _, success in window):
                self._has_warned = True
                advice = 'no episode ends with info["is_success"]; give it, or set evaluation.success_return'
                self._metrics.event(f"{self.title} waits for a success rate, but {advice}", level="warning")
        return None

"""Reports a run's evaluations to Optuna, and stops the run when the pruner says so."""

import math
from collections.abc import Mapping

import numpy as np
from optuna import Trial
from optuna.pruners import BasePruner, HyperbandPruner, MedianPruner, NopPruner, SuccessiveHalvingPruner

from common.config import Config
from common.errors import InputError, shorten, suggest
from covey.events import EvaluationEvent

_PRUNERS = ("median", "halving", "hyperband", "none")
_STARTUP_TRIALS = 3
_MOST_REPORTS = 200
_MOST_REPORTS_AT_ONCE = 20
_MOST_CARRIED_FORWARD = 500
_STALE_GAPS = 3


def score_of(name: str, mean_return: float, success_rate: float | None, metrics: Mapping[str, float]) -> float | None:
    """Picks what `evaluation.best_by` names from an evaluation, or gives None if that has no such number."""
    return {**metrics, "return": mean_return, "success": success_rate}.get(name)


def report_interval(config: Config) -> int:
    """Gives the environment steps between reports, counted over a whole population.

    Evaluations that are spaced by their cost may be far apart, so a long run then reports at fewer steps.
    """
    interval = config.evaluation.every_steps * config.evolution.tables
    if "every_steps" in config.evaluation.model_fields_set or not config.stop.env_steps:
        return interval
    return interval * math.ceil(config.stop.env_steps / (_MOST_REPORTS * interval))


def why_not_prunable(config: Config) -> str | None:
    """Says why a config's evaluations cannot be compared between trials, or gives None if they can."""
    if not config.evaluation.episodes:
        return "evaluation.episodes is 0"
    if config.curriculum and config.evaluation.lesson == "current":
        return "with evaluation.lesson: current, a trial that is further on plays a harder lesson"
    return None


def make_pruner(given: str | BasePruner | None, config: Config) -> BasePruner:
    """Gives the pruner that a name stands for, sized for this config. One of Optuna's own objects is used as it is."""
    if isinstance(given, BasePruner):
        return given
    name = str(given).strip().lower()
    interval = report_interval(config)
    limit = config.stop.env_steps
    match name:
        case "median":
            return MedianPruner(n_startup_trials=_STARTUP_TRIALS, n_warmup_steps=(limit or 0) // 4)
        case "halving":
            return SuccessiveHalvingPruner(min_resource=max(interval, (limit or 0) // 9), reduction_factor=3)
        case "hyperband":
            if limit is None:
                raise InputError("the pruner hyperband needs stop.env_steps, to size its brackets")
            return HyperbandPruner(min_resource=min(limit, max(interval, limit // 27)), max_resource=limit)
        case "none":
            return NopPruner()
    raise InputError(f"there is no pruner {shorten(name)!r}; {suggest(name, _PRUNERS)}")


class Reporter:
    """Reports one run's evaluations at the multiples of an interval.

    Pruners compare trials at equal steps, but evaluations land a little after they are due, and a busy run skips some.
    So the score at each multiple is interpolated between the evaluations on either side of it.
    """

    def __init__(self, trial: Trial, config: Config, interval: int, reported: int = 0) -> None:
        """`reported` is the last step that a resumed trial has reported."""
        self.pruned_at: int | None = None
        """The step at which the pruner gave the trial up, if it has."""
        self._trial = trial
        self._config = config
        self._interval = interval
        self._reported = reported
        self._by_member: dict[int, tuple[int, float]] = {}  # each member's latest steps and score
        self._previous: tuple[int, float] | None = None

    def hear(self, event: EvaluationEvent) -> None:
        """Reports the multiples that an evaluation has passed. A population's score is its best member's."""
        evaluation = self._config.evaluation
        mean = event.mean_return if event.rating is None else event.rating  # a league's returns depend on its pool
        score = score_of(evaluation.best_by, mean, event.success_rate, event.metrics)
        if event.confirming or self.pruned_at is not None or score is None or not math.isfinite(score):
            return
        gap = max(self._interval, event.env_steps - self._by_member.get(event.member, (0, 0))[0])
        self._by_member[event.member] = event.env_steps, score
        oldest = event.env_steps - _STALE_GAPS * gap  # a member that has retired is scored no more
        scores = [each for steps, each in self._by_member.values() if steps >= oldest]
        score = (max if evaluation.best_is == "highest" else min)(scores)
        earlier_steps, earlier_score = self._previous or (event.env_steps, score)
        self._previous = event.env_steps, score
        due = range(self._reported + self._interval, event.env_steps + 1, self._interval)
        for step in due[-_MOST_REPORTS_AT_ONCE:]:
            self._trial.report(float(np.interp(step, (earlier_steps, event.env_steps), (earlier_score, score))), step)
            self._reported = step
            if self._trial.should_prune():
                self.pruned_at = step
                if event.env_steps < (self._config.stop.env_steps or math.inf):  # else it is ending anyway
                    event.stop()
                return

    def carry_forward(self) -> None:
        """Reports a solved run's last score at the steps that it did not need, where slower trials are compared."""
        if self._previous is None:
            return
        steps, score = self._previous
        limit = self._config.stop.env_steps or 10 * steps
        for step in range(self._reported + self._interval, limit + 1, self._interval)[:_MOST_CARRIED_FORWARD]:
            self._trial.report(score, step)
            self._trial.should_prune()  # the halving pruners record a trial's rungs only when they are asked

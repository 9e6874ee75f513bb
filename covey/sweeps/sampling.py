"""Chooses the values of each new trial."""

import math
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState

from common.errors import InputError, shorten, suggest

_SAMPLERS = ("tpe", "random")
_MOST_REDRAWS = 10_000


class FreshPointSampler(BaseSampler):
    """Draws with one of Optuna's samplers, but steers it away from the points that failed or are being tried.

    Optuna's samplers ignore failed trials, so a region in which training diverges looks unexplored to them, and they
    keep going back. They also repeat points, which here costs a whole training.
    """

    def __init__(self, sampler: BaseSampler, distributions: dict[str, BaseDistribution]) -> None:
        self.whole_study: optuna.Study | None = None
        """The study whose points must not be repeated. Under Hyperband, a sampler is shown only a part of it."""
        self._sampler = sampler
        self._distributions = distributions
        self._random = RandomSampler()

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        """All the keys are drawn together."""
        return self._distributions

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        """Asks a copy of the study, in which each trial without a score counts as pruned at its start."""
        drawn = [each for each in study.get_trials(deepcopy=False) if each.params.keys() == search_space.keys()]
        copy = optuna.create_study(sampler=self._sampler, direction=study.direction.name.lower())  # type: ignore[arg-type]
        for each in drawn:
            if each.state in (TrialState.COMPLETE, TrialState.PRUNED):
                copy.add_trial(each)
            else:
                worst = optuna.create_trial(state=TrialState.PRUNED, params=each.params, distributions=search_space)
                copy.add_trial(worst)
        point = copy.ask(search_space).params
        whole = self.whole_study or study
        tried = [] if self.is_exhausted(whole) else [each.params for each in whole.get_trials(deepcopy=False)]
        for _ in range(_MOST_REDRAWS):
            if point not in tried:
                break
            point = {key: self.sample_independent(study, trial, key, each) for key, each in search_space.items()}
        return point

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        """Draws one key at random."""
        return self._random.sample_independent(study, trial, param_name, param_distribution)

    def is_exhausted(self, study: optuna.Study) -> bool:
        """Says whether the space is finite, and each of its points has a trial."""
        tried = {
            tuple(trial.params[key] for key in self._distributions)
            for trial in study.get_trials(deepcopy=False)
            if trial.params.keys() == self._distributions.keys()
        }
        return len(tried) >= math.prod(map(_size, self._distributions.values()))


def make_sampler(given: str | BaseSampler, distributions: dict[str, BaseDistribution]) -> BaseSampler:
    """Gives the sampler that a name stands for. One of Optuna's own objects is used as it is."""
    if isinstance(given, BaseSampler):
        return given
    name = str(given).strip().lower()
    if name not in _SAMPLERS:
        raise InputError(f"there is no sampler {shorten(name)!r}; {suggest(name, _SAMPLERS)}")
    return FreshPointSampler(TPESampler() if name == "tpe" else RandomSampler(), distributions)


def _size(distribution: BaseDistribution) -> float:
    if isinstance(distribution, CategoricalDistribution):
        return len(distribution.choices)
    return distribution.high - distribution.low + 1 if isinstance(distribution, IntDistribution) else math.inf

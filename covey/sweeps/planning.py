"""Checks all that a sweep was given, before anything is written."""

import difflib
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from numbers import Integral
from pathlib import Path
from typing import Any

from optuna.distributions import BaseDistribution
from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler

from common.config import Config
from common.errors import InputError, shorten
from common.files import check_writable
from common.runs.directory import RunDirectory, user_run_path
from covey.local.objects import Namer
from covey.playing import MAX_EPISODES
from covey.sweeps.checking import check_space
from covey.sweeps.configs import TrialConfigs
from covey.sweeps.pruning import make_pruner
from covey.sweeps.sampling import make_sampler
from covey.sweeps.space import read_space
from evolver.population.stale_scores import what_is_scored
from evolver.storage.initial_weights import find_initial_weights
from evolver.storage.run_names import RUNS, run_name

MAX_TRIALS = 100_000
MAX_SEEDS = 1000
_HIGHEST_SEED = 2**62


@dataclass(frozen=True)
class SweepPlan:
    """A sweep that is ready to run."""

    folder: Path
    configs: TrialConfigs
    shared: dict[str, Any]
    """What `configs.shared` gave as the sweep was checked."""
    example: Config
    """The config at one valid point of the space."""
    versions: list[str]
    """Each `env.version` in the space, which for a script's class is a hash of its code."""
    distributions: dict[str, BaseDistribution]
    trials: int
    seeds: list[int]
    episodes: int
    pruner: BasePruner
    sampler: BaseSampler

    @property
    def definition(self) -> dict[str, Any]:
        """All that must stay the same for the scores of a study's trials to compare, by names for messages."""
        rules = {f"the rule of {key}": rule.as_written() for key, rule in self.configs.space.items()}
        scoring = {"the list of seeds": self.seeds, "the number of episodes": self.episodes}
        version = {"the version of the environment's code": ", ".join(self.versions) or None}
        return rules | self.shared | version | scoring


def plan_sweep(
    source: Any,
    space: Mapping[str, Any] | str | Path,
    out: str | Path | None,
    overrides: Mapping[str, Any],
    trials: int,
    seeds: int | Iterable[int],
    episodes: int,
    pruner: str | BasePruner | None,
    sampler: str | BaseSampler,
) -> SweepPlan:
    """Takes the arguments of `covey.sweep`, and raises InputError for the first that is wrong."""
    trials = _whole("trials", trials, 1, MAX_TRIALS)
    episodes = _whole("episodes", episodes, 1, MAX_EPISODES)
    if source is None:
        raise InputError("give a CONFIG: a YAML file, a preset such as pendulum, or an environment id")
    folder = user_run_path(out or RUNS / f"{run_name(Namer().in_source(source)).removeprefix('__main__-')}-sweep")
    user_run_path(folder / f"trial-{trials}" / "seed-1000")
    check_writable(folder / "best.yaml")
    if RunDirectory(folder).source.exists():
        raise InputError(f"{folder} is a run directory; choose another --out")
    configs, example, valid = check_space(TrialConfigs(source, dict(overrides), read_space(space)))
    find_initial_weights(example)
    _refuse_a_misspelt_metric(example)
    _warn_of_different_tasks(valid)
    distributions = {key: rule.distribution() for key, rule in configs.space.items()}
    return SweepPlan(
        folder=folder,
        configs=configs,
        shared=configs.shared(),
        example=example,
        versions=sorted({version for config in valid if (version := getattr(config.env, "version", None))}),
        distributions=distributions,
        trials=trials,
        seeds=_listed_seeds(seeds, example.seed),
        episodes=episodes,
        pruner=make_pruner(pruner, example),
        sampler=make_sampler(sampler, distributions),
    )


def _whole(name: str, value: Any, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        raise InputError(f"{name} must be a whole number from {least} to {most:,}, and not {shorten(repr(value))}")
    return int(value)


def _listed_seeds(seeds: int | Iterable[int], first: int) -> list[int]:
    if not isinstance(seeds, Iterable):
        return list(range(first, first + _whole("seeds", seeds, 1, MAX_SEEDS)))
    listed = [_whole("a seed", seed, 0, _HIGHEST_SEED) for seed in islice(seeds, MAX_SEEDS + 1)]
    if not 1 <= len(listed) <= MAX_SEEDS or len(set(listed)) < len(listed):
        raise InputError(f"seeds must be a number, or a list of 1 to {MAX_SEEDS:,} different seeds")
    return listed


def _warn_of_different_tasks(configs: list[Config]) -> None:
    first, *others = map(what_is_scored, configs)
    differing = sorted({key for other in others for key in first | other if first.get(key) != other.get(key)})
    if differing:
        warnings.warn(
            f"the trials are scored on different tasks, since they differ in {shorten(', '.join(differing))}, so the "
            "easiest task may win. To score them all on one, fix it in evaluation.env",
            stacklevel=4,
        )


def _refuse_a_misspelt_metric(config: Config) -> None:
    """Any number in an episode's last `info` is a metric too, so only a name that is nearly a declared one is wrong."""
    name = config.evaluation.best_by
    declared = list(getattr(config.env, "metrics", ()))
    if name.startswith("env/") and name[4:] not in declared:
        near = difflib.get_close_matches(name[4:], declared, n=1, cutoff=0.75)
        if near:
            raise InputError(f"evaluation.best_by is {name}; did you mean env/{near[0]}? If not, add it to env.metrics")

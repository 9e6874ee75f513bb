"""Turns the numbers in an environment's `info` into metrics of an episode."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, SupportsFloat

import gymnasium
import numpy as np

from actor.environments.gymnasium.wrappers import Env
from common.config.environments import MAX_METRICS, Aggregation
from common.errors import shorten, suggest

_AGGREGATED = "_covey_metrics"
DEEPEST = 4
_STEPS_TO_APPEAR = 1000


def episode_metrics(last_info: Mapping[Any, Any]) -> dict[str, float]:
    """Gives what `env.metrics` aggregated, and then the other numbers in an episode's last info."""
    aggregated = last_info.get(_AGGREGATED, {})
    # One more than the limit is kept, so that the user is told of those that are left out.
    numbers = itertools.islice(_numbers(last_info), MAX_METRICS + 1)
    return aggregated | {name: value for name, value in numbers if name not in aggregated}


def _numbers(info: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    """A nested number is named by its path, as in `reward/distance`. Keys that begin with `_` are private."""
    for key, value in info.items():
        if str(key).startswith("_"):
            continue
        if isinstance(value, Mapping):
            if prefix.count("/") < DEEPEST:
                yield from _numbers(value, f"{prefix}{key}/")
        elif (number := as_number(value)) is not None:
            yield f"{prefix}{key}", number


def as_number(value: Any) -> float | None:
    """Gives a single number of any type as a float, and None for anything else."""
    if isinstance(value, float):
        return float(value)
    if isinstance(value, int):
        return float(value) if value.bit_length() < 1000 else np.inf
    if isinstance(value, np.ndarray | np.generic) and value.size == 1 and value.dtype.kind in "biuf":
        return float(value.item())
    return None


class MissingNames:
    """Notices the names in `env.metrics` that no info has held. All copies of an environment share one."""

    def __init__(self, names: Mapping[str, Aggregation]) -> None:
        self.unseen = set(names)
        self.steps = 0

    def take_problems(self, last_info: Mapping[Any, Any]) -> list[str]:
        """Describes each name once, after it has been missing for a while."""
        if not self.unseen or self.steps < _STEPS_TO_APPEAR:
            return []
        known = [name for name, _ in itertools.islice(_numbers(last_info), MAX_METRICS)]
        problems = [
            f"env.metrics: info has not held a number {name!r} so far"
            + (f"; {shorten(suggest(name, known), 200)}" if known else "")
            for name in sorted(self.unseen)
        ]
        self.unseen.clear()
        return problems


class AggregateMetrics(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Aggregates the numbers that `env.metrics` names, over the steps whose info holds them."""

    def __init__(self, env: Env, aggregations: Mapping[str, Aggregation], missing: MissingNames) -> None:
        super().__init__(env)
        self._aggregations = aggregations
        self._missing = missing
        self._totals: dict[str, float] = {}
        self._counts: dict[str, int] = {}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Starts the aggregates afresh. The sum of no values is 0."""
        self._totals = {name: 0.0 for name, how in self._aggregations.items() if how == "sum"}
        self._counts = dict.fromkeys(self._aggregations, 0)
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        """Adds the step's numbers, and puts the aggregates into the episode's last info."""
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._missing.steps += 1
        for name, how in self._aggregations.items():
            if (value := as_number(_look_up(info, name))) is not None:
                self._add(name, how, value)
        if np.any(terminated) or np.any(truncated):
            info = {**(info or {}), _AGGREGATED: self._totals}
        return observation, reward, terminated, truncated, info

    def _add(self, name: str, how: Aggregation, value: float) -> None:
        self._missing.unseen.discard(name)
        self._counts[name] += 1
        total = self._totals.get(name, value)
        if how == "sum":
            total += value
        elif how == "mean":
            total += (value - total) / self._counts[name]
        elif how == "last":
            total = value
        else:
            total = min(total, value) if how == "min" else max(total, value)
        self._totals[name] = total


def _look_up(info: Any, name: str) -> Any:
    if not isinstance(info, Mapping):
        return None
    if name in info or "/" not in name:
        return info.get(name)
    first, _, rest = name.partition("/")
    return _look_up(info.get(first), rest)

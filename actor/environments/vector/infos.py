"""Turns the batched `info` of a vector environment into metrics of episodes.

Each key holds a value for every copy, and `_key` may say which copies have one. A single number counts for all.
"""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from actor.environments.gymnasium.metrics import DEEPEST, MissingNames, as_number
from actor.environments.vector.arrays import on_host
from common.config.environments import MAX_METRICS, Aggregation
from common.data.codec import Array

FINAL_OBSERVATION_KEYS = ("final_obs", "final_observation", "terminal_observation")
_NO_METRICS = frozenset({*FINAL_OBSERVATION_KEYS, "final_info", "env_id", "players"})  # the last two number the copies


class Numbers(NamedTuple):
    """One value for each copy, which means nothing where it is not `given`."""

    values: Array
    given: Array


def given_rows(info: Mapping[Any, Any], key: Any, copies: int) -> Array:
    """Says which copies have a value for this key."""
    given = on_host(info.get(f"_{key}"))
    is_mask = isinstance(given, np.ndarray) and given.shape == (copies,) and given.dtype == bool
    return given if is_mask else np.ones(copies, bool)


def final_info(info: Mapping[Any, Any]) -> Mapping[Any, Any] | None:
    """Gives the last infos of episodes that were reset in the same step, batched as `info` is."""
    final = info.get("final_info")
    return _by_key(final) if isinstance(final, np.ndarray | list | tuple) else final


def _by_key(infos: Any) -> dict[Any, Any]:
    """Batches a sequence that has a dict or None for each copy."""
    batched: dict[Any, Any] = {}
    for row, info in enumerate(infos):
        for key, value in (info or {}).items():
            if key not in batched:
                batched[key] = np.full(len(infos), None)
            batched[key][row] = value
    return batched


def _entries(info: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Mapping[Any, Any], Any]]:
    for key, value in info.items():
        if str(key).startswith("_") or (not prefix and key in _NO_METRICS):
            continue
        if not isinstance(value, Mapping):
            yield f"{prefix}{key}", info, key
        elif prefix.count("/") < DEEPEST:
            yield from _entries(value, f"{prefix}{key}/")


def _as_numbers(info: Mapping[Any, Any], key: Any, copies: int) -> Numbers | None:
    value = info[key]
    if len(getattr(value, "shape", ())) > 1 and np.prod(value.shape) != copies:
        return None  # a large tensor is not fetched from its device
    value = np.fromiter(value, object, len(value)) if isinstance(value, list | tuple) else np.asarray(on_host(value))
    if value.ndim and value.size != copies:
        return None
    given = given_rows(info, key, copies)
    value = np.broadcast_to(value.reshape(-1), copies)
    if value.dtype.kind in "biuf":
        return Numbers(value.astype(float), given)
    if value.dtype != object:
        return None
    numbers = [as_number(each) for each in value]  # as Gymnasium batches numpy's booleans
    return Numbers(np.array(numbers, float), given & [number is not None for number in numbers])


def _numbers(info: Mapping[Any, Any], copies: int, only: Mapping[str, Any] | None) -> Iterator[tuple[str, Numbers]]:
    for name, holder, key in _entries(info):
        if (only is None or name in only) and (numbers := _as_numbers(holder, key, copies)):
            yield name, numbers


def step_numbers(info: Mapping[Any, Any], done: Array, only: Mapping[str, Any] | None = None) -> dict[str, Numbers]:
    """Gives the numbers of each copy's step by their paths, and not those of a reset that followed at once."""
    # One more than the limit is kept, so that the user is told of those that are left out.
    found = dict(itertools.islice(_numbers(info, len(done), only), MAX_METRICS + 1))
    if not isinstance(last := final_info(info), Mapping):
        return found
    found = {name: Numbers(values, given & ~done) for name, (values, given) in found.items()}
    for name, (values, given) in itertools.islice(_numbers(last, len(done), only), MAX_METRICS + 1):
        others = found.get(name, Numbers(values, np.zeros_like(done)))
        found[name] = Numbers(np.where(done, values, others.values), np.where(done, given, others.given))
    return found


class Metrics:
    """Aggregates what `env.metrics` names over each copy's episode, and reads the rest from its last info."""

    def __init__(self, aggregations: Mapping[str, Aggregation], copies: int) -> None:
        self.aggregations = aggregations
        self._missing = MissingNames(aggregations)
        self._totals = {name: np.zeros(copies) for name in aggregations}
        self._counts = {name: np.zeros(copies, np.int64) for name in aggregations}

    def begin(self, rows: Array) -> None:
        """Starts these copies' aggregates afresh."""
        for name in self.aggregations:
            self._totals[name][rows] = 0
            self._counts[name][rows] = 0

    def add(self, info: Mapping[Any, Any], done: Array) -> None:
        """Takes in one step of all copies."""
        self._missing.steps += len(done)
        for name, (values, given) in step_numbers(info, done, self.aggregations).items():
            if not given.any():
                continue
            self._missing.unseen.discard(name)
            how = self.aggregations[name]
            totals = self._totals[name]
            counts = self._counts[name]
            counts += given
            with np.errstate(all="ignore"):  # a metric that is not finite is reported where it is shown
                if how == "sum":
                    values = totals + values
                elif how == "mean":
                    values = totals + (values - totals) / counts
                elif how != "last":
                    values = np.where(counts == 1, values, (np.fmin if how == "min" else np.fmax)(totals, values))
            np.copyto(totals, values, where=given)

    def of_episodes(self, info: Mapping[Any, Any], done: Array, rows: Array) -> tuple[Array | None, dict[str, Array]]:
        """Gives the successes and the metrics of the episodes that end in these rows, as `Outcomes` holds them."""
        found = {
            name: Numbers(self._totals[name], (self._counts[name] > 0) | (how == "sum"))
            for name, how in self.aggregations.items()
        }
        last = step_numbers(info, done)
        found |= {name: numbers for name, numbers in last.items() if name not in found}
        metrics = {}
        for name, (values, given) in found.items():
            if (has := given[rows]).any():
                metrics[name] = values[rows] if has.all() else np.ma.array(values[rows], mask=~has)
        successes = None
        if "success" in metrics:
            values = np.ma.filled(metrics["success"], np.nan)
            successes = np.where((values == 0) | (values == 1), values, np.nan)
        if "is_success" in last:
            values, given = last["is_success"]
            successes = np.where(given[rows], values[rows] != 0, np.nan if successes is None else successes)
        return successes, metrics

    def take_doubts(self, info: Mapping[Any, Any], done: Array) -> list[str]:
        """Describes each name of `env.metrics` once, after it has been missing for a while."""
        return self._missing.take_problems(dict.fromkeys(step_numbers(info, done), 0)) if self._missing.unseen else []

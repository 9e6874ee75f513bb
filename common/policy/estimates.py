"""Lays out a policy's probabilities and Q-values as the environment's action space is laid out."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from common.data.codec import Array, Columns
from common.data.spaces import Space
from common.data.spec import EnvSpec

ESTIMATES = ("probabilities", "value", "q_values")
"""What a policy may give beside its actions."""

_NEAREST_TO_A_BOUND = 1 - 1e-7  # float32 cannot tell actions beyond this from the bound itself


@dataclass(frozen=True, eq=False)
class BoxDistribution:
    """A policy's distribution over a Box of actions: the tanh of a Gaussian, stretched from -1..1 to the Box's bounds.

    Its dimensions are independent. For a batch, `mean` and `std` have a row for each observation.
    """

    mean: Array
    """The Gaussian's mean, before the tanh."""
    std: Array
    """The Gaussian's standard deviation, before the tanh."""
    low: Array
    """The Box's lower bounds."""
    high: Array
    """The Box's upper bounds."""

    @property
    def median(self) -> Array:
        """The median action, within the Box's bounds. It is the one that the policy takes when it does not sample."""
        return self.low + (np.tanh(self.mean) + 1) * (self.high / 2 - self.low / 2)

    def __getitem__(self, row: int) -> "BoxDistribution":
        return BoxDistribution(self.mean[row], self.std[row], self.low, self.high)


def nest(space: Space, make: Callable[[Space], Any]) -> Any:
    """Returns dicts and tuples in the form of a space, with what `make` gives for each of its arrays in turn."""
    if space.kind in ("box", "categories"):
        return make(space)
    parts = [nest(part, make) for part in space.parts]
    return dict(zip(space.keys, parts, strict=True)) if space.kind == "dict" else tuple(parts)


def as_probabilities(spec: EnvSpec, columns: Columns) -> Any:
    """Returns a batch's probabilities: [N, choices] for each discrete branch, and a BoxDistribution for each Box."""
    # In float64 they add up to 1 closely enough for numpy's `choice`.
    branches = (each / each.sum(1, keepdims=True) for each in _branches(spec, columns.get("probabilities")))
    used = 0

    def make(space: Space) -> Any:
        nonlocal used
        if space.kind == "categories":
            return _grouped(space.shape, branches)
        own = slice(used, used + space.size)
        used += space.size
        mean, std = (columns[f"pre_squash_{each}"][:, own].reshape(-1, *space.shape) for each in ("mean", "std"))
        return BoxDistribution(mean, std, np.reshape(space.low, space.shape), np.reshape(space.high, space.shape))

    return nest(spec.action, make)


def as_q_values(spec: EnvSpec, q: Array) -> Any:
    """Returns a batch's Q-values: [N, choices] for each discrete branch and None for each Box, or else [N]."""
    if not spec.branches:
        return q.astype(float)
    branches = _branches(spec, q)
    return nest(spec.action, lambda space: _grouped(space.shape, branches) if space.kind == "categories" else None)


def q_of_actions(spec: EnvSpec, q: Array, actions: Columns) -> Array:
    """Returns the [N] Q-values of the actions for which `q` was worked out."""
    if not spec.branches:
        return q.astype(float)
    return _taken(spec, q, actions).min(1)  # the branches agree, unless one's choice is illegal


def log_probabilities(spec: EnvSpec, columns: Columns, actions: Columns) -> Array:
    """Returns the [N] log-probabilities of actions. Their continuous part is a density, in the environment's units."""
    terms = []
    if spec.branches:
        with np.errstate(divide="ignore"):
            terms.append(np.log(_taken(spec, columns["probabilities"], actions)))
    if spec.continuous:
        low, high = action_bounds(spec)
        free = high > low  # a dimension whose bounds are equal is certain
        squashed = actions["continuous"][:, free].clip(-_NEAREST_TO_A_BOUND, _NEAREST_TO_A_BOUND)
        mean, std = (columns[f"pre_squash_{each}"][:, free].astype(float) for each in ("mean", "std"))
        gaussian = -(((np.arctanh(squashed) - mean) / std) ** 2) / 2 - np.log(std * math.sqrt(2 * math.pi))
        terms.append(gaussian - np.log1p(-(squashed**2)) - np.log((high / 2 - low / 2)[free]))
    return np.concatenate(terms, axis=1).sum(1)


def action_bounds(spec: EnvSpec) -> tuple[Array, Array]:
    """Returns the lower and the upper bound of each continuous dimension of an action."""
    boxes = [leaf.space for leaf in spec.action.leaves() if leaf.space.kind == "box"]
    return np.concatenate([box.low for box in boxes]), np.concatenate([box.high for box in boxes])


def _taken(spec: EnvSpec, by_choice: Array, actions: Columns) -> Array:
    offsets = np.cumsum((0, *spec.branches[:-1]))
    return np.take_along_axis(by_choice, actions["discrete"] + offsets, axis=1).astype(float)


def _branches(spec: EnvSpec, by_choice: Array | None) -> Iterator[Array]:
    if by_choice is not None:
        yield from np.split(by_choice.astype(float), np.cumsum(spec.branches)[:-1], axis=1)


def _grouped(shape: tuple[int, ...], branches: Iterator[Array]) -> Any:
    return tuple(_grouped(shape[1:], branches) for _ in range(shape[0])) if shape else next(branches)

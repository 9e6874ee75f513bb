"""Switches off wrappers that keep running statistics, since the policy and the learner do their work instead.

Each copy of such a wrapper would have statistics of its own, and none would be saved. So an evaluation or an exported
policy would see other numbers than training did.
"""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import wrappers

from actor.environments.gymnasium.wrappers import Env, layers

_SPREADS = ("var", "std", "m2")
_INSTEAD = {
    "observation": "the policy standardises observations itself",
    "reward": "it would change the scores; env.normalize_rewards scales rewards in the learner alone",
}


class SwitchedOff(NamedTuple):
    """What was done to an environment's wrappers."""

    unnormalized: bool
    """Whether its observations are no longer standardised."""
    notes: list[str]
    doubts: list[str]
    """What the user should look into."""


def switch_off_normalizers(env: Env) -> SwitchedOff:
    """Changes the wrappers in place. A clip that follows one goes too, since it was meant for standardised values."""
    off: dict[str, str] = {}  # by what it changes: the name of the wrapper that is off
    notes = []
    doubts = []
    for layer in reversed(layers(env)[:-1]):
        name = type(layer).__name__
        kind = _what_it_changes(layer)
        if kind and _is_normalizer(layer, kind):
            _pass_through(layer, kind)
            off[kind] = name
            notes.append(f"{name} is switched off (env.keep_normalizers), since {_INSTEAD[kind]}")
        elif kind in off and _is_clip(layer, kind):
            _pass_through(layer, kind)
            notes.append(f"the clip after {off[kind]} is switched off with it")
        elif kind in off and _may_expect_standard_values(layer):
            doubts.append(f"{name} gets raw {kind}s, since {off[kind]} is switched off; check that it suits them")
        elif not kind and _statistics(layer, nested_only=True):
            doubts.append(
                f"{name} seems to keep running statistics, which evaluations and exported policies will not share; "
                "if it standardises observations or rewards, remove it, since Covey does that itself"
            )
    return SwitchedOff("observation" in off, notes, doubts)


def _what_it_changes(layer: Any) -> str:
    if isinstance(layer, gymnasium.ObservationWrapper):
        return "observation"
    return "reward" if isinstance(layer, gymnasium.RewardWrapper | wrappers.NormalizeReward) else ""


def _is_normalizer(layer: Any, kind: str) -> bool:
    """One of the user's own is known by holding a mean and a spread, which move when it is shown a value."""
    if isinstance(layer, wrappers.NormalizeObservation | wrappers.NormalizeReward):
        return getattr(layer, "update_running_mean", True)
    shape = layer.env.observation_space.shape
    if kind == "observation" and (shape is None or shape != layer.observation_space.shape):
        return False
    if not (before := copy.deepcopy(_statistics(layer))):
        return False
    getattr(layer, kind)(np.full(shape, 3, layer.env.observation_space.dtype) if kind == "observation" else 3.0)
    return not all(map(np.array_equal, before, _statistics(layer)))


def _statistics(layer: Any, nested_only: bool = False) -> list[Any]:
    """Gives the means and spreads that a wrapper holds, in its own attributes or in those of a helper object."""
    helpers = [
        each for each in vars(layer).values() if hasattr(each, "__dict__") and not isinstance(each, gymnasium.Env)
    ]
    found = []
    for owner in [layer, *helpers]:
        numbers = {key.lower(): each for key, each in vars(owner).items() if isinstance(each, np.ndarray | float | int)}
        means = [each for key, each in numbers.items() if "mean" in key]
        spreads = [each for key, each in numbers.items() if any(word in key for word in _SPREADS)]
        is_counting = any("count" in key or key.strip("_") == "n" for key in numbers)
        if means and spreads and (is_counting or not nested_only):
            found += [*means, *spreads]
    return found


def _is_clip(layer: Any, kind: str) -> bool:
    """A clip is known by leaving small values as they are, and giving the same for all large ones."""
    if not isinstance(layer, wrappers.TransformObservation | wrappers.TransformReward):
        return False
    shape = layer.env.observation_space.shape if kind == "observation" else ()
    if shape is None:
        return False
    small, large, larger = (np.asarray(layer.func(np.full(shape, value, np.float32))) for value in (0.5, 1e6, 1e7))
    return small.shape == shape and bool((small == 0.5).all() and (large == larger).all())


def _may_expect_standard_values(layer: Any) -> bool:
    """Gymnasium's other wrappers only rearrange values."""
    kind = type(layer)
    return kind in (wrappers.TransformObservation, wrappers.TransformReward) or "gymnasium." not in kind.__module__


def _pass_through(layer: Any, kind: str) -> None:
    if kind == "reward":
        layer.step = lambda action: layer.env.step(action)
        return
    as_declared: Callable[[Any], Any] = lambda observation: np.asarray(observation, layer.observation_space.dtype)  # noqa: E731
    layer.observation = as_declared

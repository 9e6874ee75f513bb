"""Switches off wrappers that keep running statistics, since the policy and the learner do their work instead.

Each copy of such a wrapper would have statistics of its own, and none would be saved. So an evaluation or an exported
policy would see other numbers than training did.
"""

from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import wrappers
from gymnasium.vector import VectorObservationWrapper, VectorRewardWrapper

from actor.environments.gymnasium.wrapper_trials import is_clip, is_running_normalizer
from actor.environments.gymnasium.wrappers import Env, layers

_SPREADS = ("var", "std", "m2")
_VECTOR_WRAPPERS = {"observation": VectorObservationWrapper, "reward": VectorRewardWrapper}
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
    for layer in reversed(layers(env)):
        name = type(layer).__name__
        kind = _what_it_changes(layer)
        if kind and _is_normalizer(layer, kind):
            _pass_through(layer, kind)
            off[kind] = name
            notes.append(f"{name} is switched off (env.keep_normalizers), since {_INSTEAD[kind]}")
        elif kind in off and is_clip(layer, kind):
            _pass_through(layer, kind)
            notes.append(f"the clip after {off[kind]} is switched off with it")
        elif kind in off and _may_expect_standard_values(layer):
            doubts.append(f"{name} gets raw {kind}s, since {off[kind]} is switched off; check that it suits them")
        elif not _is_gymnasiums(layer) and _holds_running_statistics(layer):
            doubts.append(
                f"{name} seems to keep running statistics, which evaluations and exported policies will not share; "
                "if it standardises observations or rewards, remove that, since Covey does it itself"
            )
    return SwitchedOff("observation" in off, notes, doubts)


def switch_off_vector_normalizers(env: Any) -> SwitchedOff:
    """Does the same for Gymnasium's two normalisers of a whole vector environment."""
    off = {}
    doubts = []
    for layer in reversed(layers(env)[:-1]):
        name = type(layer).__name__
        is_running = getattr(layer, "update_running_mean", True)
        if isinstance(layer, wrappers.vector.NormalizeObservation) and is_running:
            layer.observations = lambda observations: observations  # type: ignore[method-assign]
            off["observation"] = name
        elif isinstance(layer, wrappers.vector.NormalizeReward) and is_running:
            layer.step = layer.env.step  # type: ignore[method-assign]
            off["reward"] = name
        else:
            doubts += [
                f"{name} gets raw {kind}s, since {off[kind]} is switched off; check that it suits them"
                for kind in off
                if isinstance(layer, _VECTOR_WRAPPERS[kind])
            ]
    notes = [f"{name} is switched off (env.keep_normalizers), since {_INSTEAD[kind]}" for kind, name in off.items()]
    return SwitchedOff("observation" in off, notes, doubts)


def _what_it_changes(layer: Any) -> str:
    if isinstance(layer, gymnasium.ObservationWrapper):
        return "observation"
    return "reward" if isinstance(layer, gymnasium.RewardWrapper | wrappers.NormalizeReward) else ""


def _is_normalizer(layer: Any, kind: str) -> bool:
    if isinstance(layer, wrappers.NormalizeObservation | wrappers.NormalizeReward):
        return getattr(layer, "update_running_mean", True)
    # One with a reset of its own starts afresh in each episode, and so is the same in every copy.
    has_own_reset = type(layer).reset not in (gymnasium.ObservationWrapper.reset, gymnasium.RewardWrapper.reset)
    return not (_is_gymnasiums(layer) or has_own_reset) and is_running_normalizer(layer, kind)


def _is_gymnasiums(layer: Any) -> bool:
    return type(layer).__module__.startswith("gymnasium.")


def _holds_running_statistics(layer: Any) -> bool:
    """Says whether it has a mean, a spread and a count, in its own attributes or in those of a helper object."""
    helpers = [each for each in vars(layer).values() if not isinstance(each, gymnasium.Env)]
    for owner in [layer, *helpers]:
        attributes = getattr(owner, "__dict__", {})
        names = [str(key).lower() for key, each in attributes.items() if isinstance(each, np.ndarray | float | int)]
        has_mean = any("mean" in name for name in names)
        has_spread = any(word in name.split("_") for name in names for word in _SPREADS)
        if has_mean and has_spread and any(name.strip("_") in ("count", "n") for name in names):
            return True
    return False


def _may_expect_standard_values(layer: Any) -> bool:
    """Gymnasium's other wrappers only rearrange values."""
    return type(layer) in (wrappers.TransformObservation, wrappers.TransformReward) or not _is_gymnasiums(layer)


def _pass_through(layer: Any, kind: str) -> None:
    if kind == "reward":
        layer.step = lambda action: layer.env.step(action)
    else:
        layer.observation = lambda observation: np.asarray(observation, layer.observation_space.dtype)

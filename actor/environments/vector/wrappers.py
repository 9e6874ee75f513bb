"""What the wrappers around a vector environment, and those of the ordinary copies in one, mean for Covey."""

from copy import deepcopy
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorObservationWrapper, VectorWrapper
from gymnasium.wrappers import vector as batched

from actor.environments.gymnasium.normalizers import SwitchedOff, switch_off_normalizers, switch_off_vector_normalizers
from actor.environments.gymnasium.wrappers import layers

_PLAIN_RESETS = (VectorWrapper.reset, VectorObservationWrapper.reset)


def without_listed_infos(env: Any) -> Any:
    """Takes off an outermost DictInfoToList, since Covey reads infos as a batch."""
    return env.env if isinstance(env, batched.DictInfoToList) else env


def pass_reset_masks(env: Any) -> bool:
    """Says whether single copies can be reset through them. One with its own `reset` may forget the other copies."""
    return all(type(layer).reset in _PLAIN_RESETS for layer in layers(env)[:-1])


def that_skips_final_observations(env: Any) -> str | None:
    """Names a wrapper that changes observations, but not those in `info["final_obs"]`."""
    for layer in layers(env)[:-1]:
        if isinstance(layer, VectorObservationWrapper | gymnasium.ObservationWrapper):
            is_switched_off = "observations" in vars(layer)
            has_own_step = not type(layer).step.__module__.startswith("gymnasium.")
            knows_the_mode = getattr(getattr(layer, "autoreset_mode", None), "value", None) == "SameStep"
            if not (is_switched_off or has_own_step or knows_the_mode):
                return type(layer).__name__
    return None


def bounded(env: Any, space: Any) -> Any:
    """ClipAction declares no bounds. Covey scales its actions to the bounds, so it takes those that are clipped to."""
    stack = layers(env)
    for layer in stack:
        if isinstance(layer, batched.ClipAction) and layer.single_action_space == space:
            space = layer.env.single_action_space
    for layer in layers(stack[-1].envs[0]) if isinstance(stack[-1], SyncVectorEnv) else ():
        if isinstance(layer, gymnasium.wrappers.ClipAction) and layer.action_space == space:
            space = layer.env.action_space
    return space


def switch_off_all_normalizers(env: Any) -> SwitchedOff:
    """Switches off those around it, and those of its copies unless they are in other processes."""
    inner = layers(env)[-1]
    found = [switch_off_vector_normalizers(env)]
    if isinstance(inner, SyncVectorEnv):
        found += map(switch_off_normalizers, inner.envs)
    elif isinstance(inner, AsyncVectorEnv) and any(
        inner.call("has_wrapper_attr", name)[0] for name in ("obs_rms", "return_rms")
    ):
        found[0].doubts.append(
            f"the copies in {type(inner).__name__} keep running statistics, which evaluations and exported policies "
            "will not share; remove NormalizeObservation and NormalizeReward, since Covey does their work itself"
        )
    notes = dict.fromkeys(note for each in found for note in each.notes)
    doubts = dict.fromkeys(doubt for each in found for doubt in each.doubts)
    return SwitchedOff(any(each.unnormalized for each in found), list(notes), list(doubts))


class KeepLast(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Copies an episode's last observation and info, which the reset in the same step might otherwise overwrite."""

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        """Steps the copy."""
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            observation = deepcopy(observation)
            info = {key: value.copy() if isinstance(value, np.ndarray) else value for key, value in info.items()}
        return observation, reward, terminated, truncated, info

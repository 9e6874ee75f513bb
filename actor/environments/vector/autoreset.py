"""Works out when a vector environment resets a copy, and whether it can be asked to reset one."""

from collections.abc import Mapping
from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from actor.environments.gymnasium.wrappers import layers
from actor.environments.vector import infos, suites, wrappers
from common.config.environments import Autoreset, GymnasiumConfig
from common.data.codec import Array
from common.data.observing import MisfitError
from common.errors import InputError

_MODES: dict[str, Autoreset] = {"nextstep": "next_step", "samestep": "same_step", "disabled": "disabled"}
_HAS_RESET_MASKS = hasattr(gymnasium.vector, "AutoresetMode")  # both came with Gymnasium 1.1


class Resets:
    """How one vector environment resets its copies."""

    def __init__(self, env: Any, config: GymnasiumConfig) -> None:
        inner = layers(env)[-1]
        self.note: str | None = None
        self.is_assumed = False
        """Whether `next_step` is only a guess, for which each step must be shown to `check`."""
        self.mode = self._find_mode(env, config) if config.autoreset == "auto" else config.autoreset
        self.outlast_a_reset = (
            self.mode == "next_step" and isinstance(inner, AsyncVectorEnv) and not inner.shared_memory
        )
        """Whether a reset that is due still happens after `reset`, as it does in Gymnasium without shared memory."""
        is_gymnasiums = _HAS_RESET_MASKS and isinstance(inner, SyncVectorEnv | AsyncVectorEnv)
        takes_masks = is_gymnasiums or suites.package_of(type(inner)) in (suites.ALE, suites.ENVPOOL)
        self.singly = self.mode == "disabled" or (
            takes_masks and wrappers.pass_reset_masks(env) and not self.outlast_a_reset
        )
        """Whether it can reset some copies and leave the others alone."""

    def check(self, resetting: Array, done: Array, reward: Array, info: Mapping[str, Any]) -> None:
        """Corrects an assumed mode, or raises MisfitError. `resetting` says which copies ended in the step before."""
        if done.any() and any(key in info for key in infos.FINAL_OBSERVATION_KEYS):
            self.mode = "same_step"
            self.is_assumed = False
        elif (resetting & (done | (reward != 0))).any():
            raise MisfitError(
                "the step after an ending gave a reward or another ending, so it seems to be no reset; "
                'declare metadata["autoreset_mode"], or set env.autoreset to same_step, disabled or next_step'
            )

    def _find_mode(self, env: Any, config: GymnasiumConfig) -> Autoreset:
        """The attribute comes first, since Gymnasium and ALE write the mode into metadata that instances share."""
        inner = layers(env)[-1]
        kind = type(inner)
        declared = getattr(inner, "autoreset_mode", None)
        is_inherited = False
        if declared is None:
            metadata = getattr(env, "metadata", None) or {}
            declared = metadata.get("autoreset_mode")
            is_inherited = metadata is VectorEnv.metadata
        if declared is not None:
            word = str(getattr(declared, "value", declared)).lower().replace("_", "").replace("-", "")
            if word not in _MODES:
                raise InputError(f"{config.id} has the unknown autoreset_mode {declared!r}; set env.autoreset")
            self.is_assumed = is_inherited and _MODES[word] == "next_step"
            return _MODES[word]
        if kind.__module__.startswith("gymnasium.") or suites.package_of(kind) == suites.ENVPOOL:
            return "next_step"
        if not isinstance(inner, VectorEnv):
            self.note = f"{kind.__name__} is taken to reset in the same step, as Isaac Lab does (env.autoreset)"
            return "same_step"
        self.note = (
            f"{kind.__name__} declares no autoreset_mode, so it is taken to reset in the next step, unless an ending "
            'gives info["final_obs"] (env.autoreset)'
        )
        self.is_assumed = True
        return "next_step"

"""Tiny environments whose right answers are known."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from common.data.codec import Array
from common.data.needs import Actions

MATCH, CONSTANT = "CoveyMatch-v0", "CoveyConstant-v0"


class Match(gymnasium.Env[Array, dict[str, Any]]):
    """Aim at the number shown, and take the higher of two legal choices. The best return is 1, and 0.5 is no skill."""

    def __init__(self, actions: Actions) -> None:
        parts: dict[str, spaces.Space[Any]] = {}
        if actions != "discrete":
            parts["aim"] = spaces.Box(0, 4, (1,))
        if actions != "continuous":
            parts["choice"] = spaces.Discrete(4)
        self._is_masked = "choice" in parts
        self.action_space = spaces.Dict(parts)
        self.observation_space = spaces.Box(0, 4, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict[str, Any]]:
        """Draws the number and the legal choices."""
        super().reset(seed=seed)
        self._shown = self.np_random.uniform(0.2, 3.8, 1).astype(np.float32)
        self._legal = self.np_random.permutation([1, 1, 0, 0])
        self._info = {"action_mask": self._legal} if self._is_masked else {}
        return self._shown, self._info

    def step(self, action: dict[str, Any]) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        """Scores the action, which ends the episode. An illegal choice costs more than any legal one."""
        reward = 1.0
        if "aim" in action:
            reward -= abs(action["aim"][0] - self._shown[0]) / 2
        if "choice" in action and action["choice"] != np.flatnonzero(self._legal).max():
            reward -= 1 if self._legal[action["choice"]] else 2
        return self._shown, float(reward), True, False, self._info


class Constant(gymnasium.Env[Array, Any]):
    """Pays 1 for each of 5 steps, and always looks the same. It ends by a time limit, or by a termination."""

    def __init__(self, actions: Actions, terminates: bool) -> None:
        self.action_space = spaces.Discrete(2) if actions == "discrete" else spaces.Box(-1, 1, (1,))
        self.observation_space = spaces.Box(-1, 1, (1,))
        self._terminates = terminates

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict[str, Any]]:
        """Starts the count of steps."""
        super().reset(seed=seed)
        self._steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        """Pays 1, whatever the action."""
        self._steps += 1
        is_last = self._steps == 5
        return np.zeros(1, np.float32), 1.0, is_last and self._terminates, is_last and not self._terminates, {}


gymnasium.register(MATCH, f"{__name__}:Match", disable_env_checker=True)
gymnasium.register(CONSTANT, f"{__name__}:Constant", disable_env_checker=True)

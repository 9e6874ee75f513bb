"""A task for hindsight replay (Andrychowicz et al. 2017): covey train examples/bit_flipping.yaml

Each action flips one bit, and the only reward is for matching a goal. With 15 bits, random play almost never does.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces


class BitFlipping(gymnasium.Env[dict[str, Any], Any]):
    """Starts from random bits with a random goal, and allows as many flips as there are bits."""

    def __init__(self, bits: int = 15) -> None:
        self.bits = bits
        self.action_space = spaces.Discrete(bits)
        self.observation_space = spaces.Dict(
            {"achieved_goal": spaces.MultiBinary(bits), "desired_goal": spaces.MultiBinary(bits)}
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict[str, Any], dict[str, Any]]:
        """Draws the bits, and a goal that differs from them."""
        super().reset(seed=seed)
        self.steps = 0
        self.state = self.goal = self.np_random.integers(2, size=self.bits, dtype=np.int8)
        while (self.state == self.goal).all():
            self.state = self.np_random.integers(2, size=self.bits, dtype=np.int8)
        return self._observation(), {}

    def step(self, action: int) -> tuple[dict[str, Any], float, bool, bool, dict[str, Any]]:
        """Flips one bit."""
        self.state[action] ^= 1
        self.steps += 1
        is_success = bool(self.compute_terminated(self.state, self.goal, {}))
        reward = float(self.compute_reward(self.state, self.goal, {}))
        return self._observation(), reward, is_success, self.steps >= self.bits, {"is_success": is_success}

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        """Gives 0 at the goal and -1 elsewhere, for one step or for many."""
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0

    def compute_terminated(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        """Says whether the goal is reached. An environment need not have this method."""
        return (achieved_goal == desired_goal).all(axis=-1)

    def _observation(self) -> dict[str, Any]:
        return {"achieved_goal": self.state.copy(), "desired_goal": self.goal.copy()}

"""An environment that costs the processor nearly nothing and has any task's shapes."""

import time
from typing import Any

import gymnasium
import numpy as np


class Shapes(gymnasium.Env[Any, Any]):
    """Gives random observations of a chosen size, so that a benchmark measures Covey and not a simulator.

    With `step_seconds` it sleeps in each step, as if it waited for a simulator on another machine.
    """

    def __init__(self, observations: int = 17, actions: int = 6, step_seconds: float = 0) -> None:
        self._step_seconds = step_seconds
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (observations,))
        self.action_space = gymnasium.spaces.Box(-1, 1, (actions,))
        self._size = observations

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Starts an episode with a random observation."""
        super().reset(seed=seed)
        return self.np_random.standard_normal(self._size, np.float32), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Returns a random observation, with the action's first value as the reward."""
        if self._step_seconds:
            time.sleep(self._step_seconds)
        return self.np_random.standard_normal(self._size, np.float32), float(action[0]), False, False, {}


gymnasium.register("Shapes-v0", "benchmarks.shapes:Shapes", max_episode_steps=1000)

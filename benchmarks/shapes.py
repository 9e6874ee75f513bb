"""An environment that costs nearly nothing and has any task's shapes."""

from typing import Any

import gymnasium
import numpy as np


class Shapes(gymnasium.Env[Any, Any]):
    """Gives random observations of a chosen size, so that a benchmark measures Covey and not a simulator."""

    def __init__(self, observations: int = 17, actions: int = 6) -> None:
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (observations,))
        self.action_space = gymnasium.spaces.Box(-1, 1, (actions,))
        self._size = observations

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Starts an episode with a random observation."""
        super().reset(seed=seed)
        return self.np_random.standard_normal(self._size, np.float32), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Returns a random observation, with the action's first value as the reward."""
        return self.np_random.standard_normal(self._size, np.float32), float(action[0]), False, False, {}


gymnasium.register("Shapes-v0", "benchmarks.shapes:Shapes", max_episode_steps=1000)

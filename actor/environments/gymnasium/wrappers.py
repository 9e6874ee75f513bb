"""The wrappers that Gymnasium lacks."""

from typing import Any, SupportsFloat

import gymnasium
import numpy as np

Env = gymnasium.Env[Any, Any]


class RepeatAction(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Takes each action several times, and sums the rewards."""

    def __init__(self, env: Env, times: int) -> None:
        super().__init__(env)
        self._times = times

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        """Repeats the action, and stops early if the episode ends."""
        total = 0.0
        for _ in range(self._times):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += float(np.asarray(reward).item())
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info


class KeepObservations(gymnasium.ObservationWrapper[Any, Any, Any]):
    """Hides all but some entries of a vector observation."""

    def __init__(self, env: Env, indices: list[int]) -> None:
        super().__init__(env)
        whole: Any = env.observation_space
        self._indices = indices
        self.observation_space = gymnasium.spaces.Box(whole.low[indices], whole.high[indices], dtype=whole.dtype)

    def observation(self, observation: Any) -> Any:
        """Returns the entries that are kept."""
        return observation[self._indices]

"""A task that random actions never solve, so it needs a curriculum: covey train examples/tightrope.yaml"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

Observation = NDArray[np.float32]
DIRECTIONS = 4


class Tightrope(gymnasium.Env[Observation, np.int64]):
    """At each step a gust comes from one of four directions, and the walker must lean into it or fall.

    The only reward is 1 at the far end. On a rope of 20 steps, random actions get there once in 10^12 tries.
    A walker who falls lies in the net until the time is up, so an episode's length gives no hint either.
    That limit truncates the episode. If it terminated it, SAC's entropy bonus would make the net look worse.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Discrete(DIRECTIONS)

    def __init__(self, length: int = 20) -> None:
        self._length = length

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Starts at the near end. The option `wind` is the strength of the gusts."""
        super().reset(seed=seed)
        self._wind = (options or {}).get("wind", 1.0)
        self._steps = self._walked = 0
        return self._gust(), {}

    def step(self, action: np.int64) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        """Takes one step if the walker leans the right way."""
        if self._on_rope() and action == self._direction:
            self._walked += 1
        self._steps += 1
        arrived = self._walked == self._length
        observation = self._gust() if self._on_rope() else np.zeros(2, np.float32)
        info = {"is_success": arrived, "walked": self._walked}
        return observation, float(arrived), arrived, self._steps == self._length, info

    def _on_rope(self) -> bool:
        return self._walked == self._steps

    def _gust(self) -> Observation:
        self._direction = int(self.np_random.integers(DIRECTIONS))
        angle = 2 * np.pi * (self._direction + self.np_random.uniform(-0.3, 0.3)) / DIRECTIONS
        return (self._wind * np.array([np.cos(angle), np.sin(angle)])).astype(np.float32)

"""An environment of your own, in pixels. From this folder: covey train distracted.yaml"""

from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

SIDE, SPEED = 24, 0.12


class Distracted(gymnasium.Env[NDArray[np.uint8], NDArray[np.float32]]):
    """Steer the red square to the green one, among other squares that wander and change colour.

    An episode's return is the share of the way that was covered, so 1 for arriving and about 0 at random.
    """

    def __init__(self, distractors: int = 10) -> None:
        self.observation_space = gymnasium.spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)
        self.action_space = gymnasium.spaces.Box(-1, 1, (2,))
        self._distractors = distractors

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[NDArray[np.uint8], dict[str, Any]]:
        """Places the squares, with the red and the green one well apart."""
        super().reset(seed=seed)
        self._whole_way = 0.0
        while self._whole_way < 0.35:
            self._agent, self._goal = self.np_random.random((2, 2))
            self._whole_way = self._distance()
        self._others = self.np_random.random((self._distractors, 2))
        return self._picture(), {}

    def step(self, action: NDArray[np.float32]) -> tuple[NDArray[np.uint8], float, bool, bool, dict[str, Any]]:
        """Moves the squares, and pays for the progress towards the green one."""
        before = self._distance()
        self._agent = (self._agent + SPEED * action).clip(0, 1)
        self._others = (self._others + self.np_random.normal(0, SPEED, self._others.shape)).clip(0, 1)
        arrived = self._distance() < SPEED
        reward = (before - (0 if arrived else self._distance())) / self._whole_way
        return self._picture(), reward, arrived, False, {"is_success": arrived}

    def _distance(self) -> float:
        return float(np.linalg.norm(self._agent - self._goal))

    def _picture(self) -> NDArray[np.uint8]:
        picture = self.np_random.integers(0, 40, (SIDE, SIDE, 3), np.uint8)
        colours = [*self.np_random.integers([0, 0, 80], 256, (self._distractors, 3)), (0, 255, 0), (255, 0, 0)]
        for position, colour in zip([*self._others, self._goal, self._agent], colours, strict=True):
            row, column = (position * (SIDE - 4)).round().astype(int)
            picture[row : row + 4, column : column + 4] = colour
        return picture


gymnasium.register("Distracted-v0", f"{__name__}:Distracted", max_episode_steps=20)

"""An environment with Pendulum's spaces, whose renderer can misbehave."""

import os
import random
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


class Shade(gymnasium.Env):
    """Each step's reward is a grey level, which is also its frame. Rendering draws from every random stream."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}
    observation_space = spaces.Box(np.float32([-1, -1, -8]), np.float32([1, 1, 8]))
    action_space = spaces.Box(-2, 2, (1,))

    def __init__(self, render_mode=None, fault=None, draws=True):
        self.render_mode, self.fault, self.draws = render_mode, fault, draws
        with Path("instances").open("a") as file:
            file.write("x")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = self.shade = 0
        self.own = random.Random(int(self.np_random.integers(1000)))
        return np.zeros(3, np.float32), {}

    def step(self, action):
        self.t += 1
        self.shade = int(self.np_random.integers(20, 240))
        extra = (np.random.random() + random.random() + self.own.random() + (self.render_mode is not None)) * self.draws
        return np.zeros(3, np.float32), self.shade + extra, self.t == 4, False, {}

    def render(self):
        assert self.render_mode == "rgb_array"
        if self.draws:
            self.np_random.random(), np.random.random(), random.random(), self.own.random()
        if self.fault == "raises":
            raise RuntimeError("no display")
        if self.fault == "dies":
            os._exit(7)
        if self.fault == "hangs":
            os.read(os.pipe()[0], 1)
        return None if self.fault == "blank" else np.full((30, 40, 3), self.shade, np.uint8)


class Blind(Shade):
    metadata = {"render_modes": []}

    def __init__(self):
        super().__init__()

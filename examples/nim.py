"""Nim, as a small turn-based game of one's own, with a perfect player to measure a policy against."""

from functools import reduce
from operator import xor
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv


class Nim(AECEnv):  # type: ignore[misc]
    """Two players take turns to remove any number of counters from one heap. Whoever takes the last one wins.

    The observation has a row for each heap, with a 1 for each of its counters. An action names a counter, and takes
    it and all after it. So the observation is also the mask of legal actions.
    """

    def __init__(self, heaps: tuple[int, ...] = (3, 4, 5), render_mode: str | None = None) -> None:
        self.metadata = {"name": "nim", "render_modes": ["rgb_array"], "render_fps": 1}
        self.render_mode = render_mode
        self.possible_agents = ["player_0", "player_1"]
        self._full = (np.arange(max(heaps)) < np.array(heaps)[:, None]).astype(np.int8)
        self._actions = spaces.Discrete(self._full.size)
        self._observations = spaces.Dict(
            observation=spaces.Box(0, 1, self._full.shape, np.int8),
            action_mask=spaces.Box(0, 1, (self._full.size,), np.int8),
        )

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        """Both players see the same."""
        return self._observations

    def action_space(self, agent: str) -> spaces.Space[Any]:
        """Both players have the same moves."""
        return self._actions

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        """Fills the heaps."""
        self._counters = self._full.copy()
        self.agents = list(self.possible_agents)
        self.agent_selection = self.agents[0]
        self.rewards = dict.fromkeys(self.agents, 0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos: dict[str, dict[str, Any]] = {agent: {} for agent in self.agents}

    def observe(self, agent: str) -> dict[str, np.ndarray]:
        """Shows the heaps, and which moves are legal."""
        return {"observation": self._counters.copy(), "action_mask": self._counters.flatten()}

    def step(self, action: int | None) -> None:
        """Takes the counters, and passes the turn."""
        player = self.agent_selection
        if action is None:  # the last turn of a player whose game is over
            self._was_dead_step(action)
            return
        heap, first = divmod(action, self._counters.shape[1])
        self._counters[heap, first:] = 0
        (self.agent_selection,) = set(self.agents) - {player}
        if not self._counters.any():
            self.rewards = {player: 1, self.agent_selection: -1}
            self.terminations = dict.fromkeys(self.agents, True)
            self._accumulate_rewards()

    def render(self) -> np.ndarray:
        """Draws each counter as a white square."""
        square = np.pad(np.full((32, 32, 3), 255, np.uint8), ((8, 8), (8, 8), (0, 0)))
        return np.kron(self._counters[..., None].astype(np.uint8), square)


def perfect(observation: dict[str, np.ndarray], rng: np.random.Generator) -> int:
    """Leaves heaps whose sizes have an exclusive-or of 0, which wins. If it cannot, it moves at random."""
    counters = observation["observation"]
    sizes = counters.sum(1)
    balanced = sizes ^ reduce(xor, sizes)
    winning = [heap * counters.shape[1] + left for heap, left in enumerate(balanced) if left < sizes[heap]]
    return int(rng.choice(winning or np.flatnonzero(counters)))

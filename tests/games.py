"""Small PettingZoo games, whose right answers are known."""

from typing import ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Simple(ParallelEnv):
    metadata: ClassVar = {"name": "simple"}
    sizes: ClassVar = {}
    """Each agent's number of lamps, which is also its number of choices."""

    def __init__(self):
        self.possible_agents = list(self.sizes)
        self.random = np.random.default_rng()

    def observation_space(self, agent):
        return spaces.Box(0, 1, (self.sizes[agent],))

    def action_space(self, agent):
        return spaces.Discrete(self.sizes[agent])

    def reset(self, seed=None, options=None):
        self.random = np.random.default_rng(seed)
        self.agents, self.clock = list(self.possible_agents), 0
        return self.look(), {}

    def look(self):
        self.lit = {agent: self.random.integers(self.sizes[agent]) for agent in self.agents}
        return {agent: np.eye(self.sizes[agent], dtype=np.float32)[lamp] for agent, lamp in self.lit.items()}

    def step(self, actions):
        self.clock += 1
        rewards = self.pay({agent: float(actions[agent] == self.lit[agent]) for agent in self.agents})
        ended = {agent: self.ends(agent) for agent in self.agents}
        observations = self.look()
        self.agents = [agent for agent in self.agents if not ended[agent]]
        return observations, rewards, ended, {}, {}

    def pay(self, right):
        return right

    def ends(self, agent):
        return self.clock == 4


class Crew(Simple):
    """Three agents of two kinds name the lamp that is lit, four times each."""

    sizes: ClassVar = {"scout_0": 2, "scout_1": 2, "pilot_0": 3}


class Crews(Simple):
    sizes: ClassVar = Crew.sizes | {"pilot_1": 3}


class Duel(Simple):
    """Whoever names more of their lamps wins by the difference."""

    sizes: ClassVar = {"player_0": 3, "player_1": 3}

    def pay(self, right):
        first, second = right
        return {first: right[first] - right[second], second: right[second] - right[first]}


class WideDuel(Duel):
    sizes: ClassVar = {"player_0": 8, "player_1": 8}


class Siege(Duel):
    """The same between two unlike sides."""

    sizes: ClassVar = {"attacker": 2, "defender": 3}


class Relay(Simple):
    """The first runner leaves after one step. The second earns 1 at each of its four."""

    sizes: ClassVar = {"runner_0": 2, "runner_1": 2}

    def pay(self, right):
        return {agent: float(agent == "runner_1") for agent in right}

    def ends(self, agent):
        return self.clock == (1 if agent == "runner_0" else 4)


class Latecomer(Simple):
    """An agent that `possible_agents` does not list joins at the second step."""

    sizes: ClassVar = {"guest_0": 2, "guest_1": 2}

    def __init__(self):
        super().__init__()
        self.possible_agents = ["guest_0"]

    def step(self, actions):
        observations, *rest = super().step(actions)
        if self.clock == 2:
            self.agents.append("guest_1")
            observations = self.look()
        return observations, *rest


class Tug(Duel):
    """Its actions are continuous, and it keeps the last."""

    actions = ()

    def action_space(self, agent):
        return spaces.Box(-2, 2, (1,))

    def step(self, actions):
        self.actions = list(actions.values())
        return super().step({agent: action[0] for agent, action in actions.items()})


class Broken(Duel):
    """One match in five gives a reward that is not a number."""

    def pay(self, right):
        return dict.fromkeys(right, np.nan) if self.clock == 2 and self.random.random() < 0.2 else super().pay(right)


def sharp(observation):
    return int(observation.argmax())


def blunt(observation):
    return int(observation.argmin())

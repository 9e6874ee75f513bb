"""Runs a policy for many agents at once, and keeps each agent's recurrent state, last action and last noise."""

import numpy as np

from common.config import Config
from common.data.codec import Array, Columns
from common.data.spec import EnvSpec
from common.policy.inputs import memory_columns
from common.policy.noise import Noise, random_actions
from common.policy.runtime import Runtime


class Agents:
    """Acts for any number of agents, which may come, go and decide at different times.

    An agent is known by its episode's number, never by its row, so what it carries between steps follows it.
    """

    def __init__(self, spec: EnvSpec, state_size: int, noise: Noise, deterministic: bool) -> None:
        self.noise_scale = 0.0
        self._spec = spec
        self._noise = noise
        self._deterministic = deterministic
        self._memory_columns = memory_columns(spec, state_size)
        self._switches: tuple[tuple[int, float], Columns] = ((-1, 0.0), {})
        # The agents that acted last keep their columns whole, since the same ones usually act next.
        self._numbers: list[int] = []
        self._carried: Columns = {}
        self._ended: set[int] = set()
        self._waiting: dict[int, tuple[Array, ...]] = {}  # what is carried by agents that did not act last

    @classmethod
    def of(cls, config: Config, spec: EnvSpec, random: np.random.Generator, sample: bool = False) -> "Agents":
        """Returns agents that play a policy without exploring. With `sample`, they sample from its distribution."""
        noise = Noise(spec, random, candidates=config.rnd.candidates)
        return cls(spec, config.network.state_size, noise, deterministic=not sample)

    @classmethod
    def exploring(cls, config: Config, spec: EnvSpec, random: np.random.Generator) -> "Agents":
        """Returns agents that collect experience, with the exploration noise that the config asks for."""
        pull = config.actor.ou_theta if config.actor.noise_kind == "ou" else None
        noise = Noise(spec, random, config.actor.noise_correlation or 0, pull, config.rnd.candidates)
        return cls(spec, config.network.state_size, noise, deterministic=False)

    def act(self, policy: Runtime, episodes: Array, observed: Columns) -> Columns:
        """Returns the graph's outputs for these agents, and the `state` that each held before this step."""
        numbers = episodes.tolist()
        if numbers != self._numbers or self._ended:
            self._rearrange(numbers)
        noise = self._noise.draw(len(numbers), self._carried)
        decisions = policy.run({**observed, **self._carried, **noise, **self._switch_inputs(len(numbers))})
        if policy.warm_up and not self._deterministic:
            decisions |= random_actions(self._spec, noise, observed.get("mask"))
        carried = noise
        for name in self._memory_columns:
            carried[name] = decisions["next_state" if name == "state" else name.removeprefix("previous_")]
        if self._memory_columns:
            decisions["state"] = self._carried["state"]
        self._carried = carried
        return decisions

    def memory(self, episodes: Array) -> Columns:
        """Returns the recurrent inputs with which these agents would act next. It changes nothing."""
        memory = self._blank_memory(len(episodes))
        last_rows = {number: row for row, number in enumerate(self._numbers) if number not in self._ended}
        for row, number in enumerate(episodes.tolist() if memory else ()):
            if number in last_rows:
                for name, column in memory.items():
                    column[row] = self._carried[name][last_rows[number]]
            elif number in self._waiting:
                for column, value in zip(memory.values(), self._waiting[number][-len(memory) :], strict=True):
                    column[row] = value
        return memory

    def forget(self, episodes: list[int]) -> None:
        """Drops what the agents of these episodes carry. If a number is used again, its agent starts afresh."""
        for episode in episodes:
            self._waiting.pop(episode, None)
        self._ended.update(set(episodes).intersection(self._numbers))

    def forget_all(self) -> None:
        """Drops what every agent carries, as after a reset of the environment."""
        self._numbers = []
        self._carried = {}
        self._ended = set()
        self._waiting = {}

    def _rearrange(self, numbers: list[int]) -> None:
        """Lays out the carried columns with one row for each of `numbers`, and sets the other agents aside."""
        carried = self._noise.start(len(numbers)) | self._blank_memory(len(numbers))
        last_rows = {number: row for row, number in enumerate(self._numbers) if number not in self._ended}
        staying = [(row, last_rows.pop(number)) for row, number in enumerate(numbers) if number in last_rows]
        if staying:
            rows, before = np.array(staying).T
            for name, column in carried.items():
                column[rows] = self._carried[name][before]
        if self._waiting:
            for row, number in enumerate(numbers):
                for column, value in zip(carried.values(), self._waiting.pop(number, ()), strict=False):
                    column[row] = value
        for number, row in last_rows.items():
            self._waiting[number] = tuple(self._carried[name][row] for name in carried)
        self._numbers = numbers
        self._carried = carried
        self._ended = set()

    def _blank_memory(self, rows: int) -> Columns:
        memory = {name: column.zeros(rows) for name, column in self._memory_columns.items()}
        if "previous_discrete" in memory:
            memory["previous_discrete"][:] = -1
        return memory

    def _switch_inputs(self, rows: int) -> Columns:
        """Returns the inputs that are the same for every agent. They are cached, since they rarely change."""
        if self._switches[0] != (rows, self.noise_scale):
            switches = {
                "noise_scale": np.full((rows, 1), self.noise_scale, np.float32),
                "deterministic": np.full((rows, 1), self._deterministic),
            }
            self._switches = ((rows, self.noise_scale), switches)
        return self._switches[1]

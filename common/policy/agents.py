"""What surrounds the policy graph when it acts: noise, each agent's memory, and random warm-up."""

import numpy as np

from common.config import Config
from common.data.codec import Array, Columns
from common.data.spec import EnvSpec
from common.policy.inputs import memory_columns
from common.policy.noise import Noise, random_actions
from common.policy.runtime import Runtime


class Agents:
    """Acts for any number of agents. They are known by their episode's number, never by their row."""

    def __init__(self, spec: EnvSpec, state_size: int, noise: Noise, deterministic: bool) -> None:
        self.noise_scale = 0.0
        self._spec, self._noise, self._deterministic = spec, noise, deterministic
        self._memory_columns = memory_columns(spec, state_size)
        self._switches: tuple[tuple[int, float], Columns] = ((-1, 0.0), {})
        # The agents that acted last keep their columns whole, since the same ones usually act next.
        self._numbers: list[int] = []
        self._carried: Columns = {}
        self._ended: set[int] = set()
        self._waiting: dict[int, tuple[Array, ...]] = {}

    @classmethod
    def of(cls, config: Config, spec: EnvSpec, random: np.random.Generator, sample: bool = False) -> "Agents":
        """For playing a policy as it is."""
        noise = Noise(spec, random, candidates=config.rnd.candidates)
        return cls(spec, config.network.state_size, noise, deterministic=not sample)

    @classmethod
    def exploring(cls, config: Config, spec: EnvSpec, random: np.random.Generator) -> "Agents":
        pull = config.actor.ou_theta if config.actor.noise_kind == "ou" else None
        noise = Noise(spec, random, config.actor.noise_correlation or 0, pull, config.rnd.candidates)
        return cls(spec, config.network.state_size, noise, deterministic=False)

    def act(self, policy: Runtime, episodes: Array, observed: Columns) -> Columns:
        """The graph's outputs, and the `state` that each agent held before this step."""
        if (numbers := episodes.tolist()) != self._numbers or self._ended:
            self._rearrange(numbers)
        noise = self._noise.draw(len(numbers), self._carried)
        decisions = policy.run({**observed, **self._carried, **noise, **self._switch_inputs(len(numbers))})
        if policy.warm_up and not self._deterministic:
            decisions |= random_actions(self._spec, noise, observed.get("mask"))
        for name in self._memory_columns:
            noise[name] = decisions["next_state" if name == "state" else name.removeprefix("previous_")]
        if self._memory_columns:
            decisions["state"] = self._carried["state"]
        self._carried = noise
        return decisions

    def forget(self, episodes: list[int]) -> None:
        for episode in episodes:
            self._waiting.pop(episode, None)
        self._ended.update(set(episodes).intersection(self._numbers))

    def forget_all(self) -> None:
        self._numbers, self._carried, self._ended, self._waiting = [], {}, set(), {}

    def _rearrange(self, numbers: list[int]) -> None:
        carried = self._noise.start(len(numbers)) | {
            name: column.zeros(len(numbers)) for name, column in self._memory_columns.items()
        }
        if "previous_discrete" in carried:
            carried["previous_discrete"][:] = -1
        last_rows = {number: row for row, number in enumerate(self._numbers) if number not in self._ended}
        staying = [(row, last_rows.pop(number)) for row, number in enumerate(numbers) if number in last_rows]
        if staying:
            rows, before = np.array(staying).T
            for name, column in carried.items():
                column[rows] = self._carried[name][before]
        for row, number in enumerate(numbers) if self._waiting else ():
            for column, value in zip(carried.values(), self._waiting.pop(number, ()), strict=False):
                column[row] = value
        for number, row in last_rows.items():
            self._waiting[number] = tuple(self._carried[name][row] for name in carried)
        self._numbers, self._carried, self._ended = numbers, carried, set()

    def _switch_inputs(self, rows: int) -> Columns:
        if self._switches[0] != (rows, self.noise_scale):
            switches = {
                "noise_scale": np.full((rows, 1), self.noise_scale, np.float32),
                "deterministic": np.full((rows, 1), self._deterministic),
            }
            self._switches = ((rows, self.noise_scale), switches)
        return self._switches[1]

"""What surrounds the policy graph when it acts: noise, each agent's memory, and random warm-up."""

import math

import numpy as np

from common.codec import Array, Columns
from common.config import Config
from common.layout import Column, observed_columns
from common.policy import Runtime
from common.spec import EnvSpec

_NOISE_BLOCK = 1 << 14  # values drawn at a time, since a call costs more than a row's worth of them


def memory_columns(spec: EnvSpec, state_size: int) -> dict[str, Column]:
    """The graph inputs that carry over from one step to the next."""
    columns = {
        "state": Column((state_size,), "float32"),
        "previous_continuous": Column((spec.continuous,), "float32"),
        "previous_discrete": Column((len(spec.branches),), "int32"),
    }
    return {name: column for name, column in columns.items() if state_size and column.nbytes}


def noise_columns(spec: EnvSpec, candidates: int) -> dict[str, Column]:
    """A graph that chooses among several candidate actions takes the others' noise as `more_`."""
    sizes = {"normal": spec.continuous, "gumbel": sum(spec.branches)}
    sizes |= {f"more_{name}": size * (candidates - 1) for name, size in sizes.items()}
    return {name: Column((size,), "float32") for name, size in sizes.items() if size}


def input_columns(config: Config, spec: EnvSpec) -> dict[str, Column]:
    """Every input of the policy graph."""
    switches = {"noise_scale": Column((1,), "float32"), "deterministic": Column((1,), "bool")}
    memory, noise = memory_columns(spec, config.network.state_size), noise_columns(spec, config.rnd.candidates)
    return observed_columns(spec) | memory | noise | switches


class Noise:
    """With chance `correlation`, an agent keeps its last draw. Any one step's noise is distributed as it would be
    without that, but excursions last, which a task that needs momentum rarely gets otherwise.

    With `pull` it is an Ornstein-Uhlenbeck process instead: each draw is added to what is left of the last.
    """

    def __init__(
        self,
        spec: EnvSpec,
        random: np.random.Generator,
        correlation: float = 0,
        pull: float | None = None,
        candidates: int = 1,
    ) -> None:
        self._columns, self._random = noise_columns(spec, candidates), random
        self._correlation, self._pull = correlation, pull
        self._block_rows = 1 + _NOISE_BLOCK // (spec.action_size * candidates)
        self._block: Columns = {}
        self._keep, self._used = np.empty((0, 1), bool), 0

    def start(self, rows: int) -> Columns:
        """What stands for the last draw at an episode's start."""
        return {name: column.zeros(rows) for name, column in self._columns.items()} if self._pull else self.draw(rows)

    def draw(self, rows: int, last: Columns | None = None) -> Columns:
        if self._used + rows >= len(self._keep):
            self._refill(max(rows, self._block_rows))
        taken = slice(self._used, self._used + rows)
        self._used += rows
        if last is not None and self._pull:
            return {name: (1 - self._pull) * last[name] + block[taken] for name, block in self._block.items()}
        if last is None or not self._correlation:
            return {name: block[taken] for name, block in self._block.items()}
        return {name: np.where(self._keep[taken], last[name], block[taken]) for name, block in self._block.items()}

    def _refill(self, rows: int) -> None:
        draws = {"normal": self._random.normal, "gumbel": self._random.gumbel}
        self._block = {
            name: draws[name.removeprefix("more_")](size=(rows, *shape)).astype(dtype)
            for name, (shape, dtype) in self._columns.items()
        }
        self._keep, self._used = self._random.random((rows, 1)) < self._correlation, 0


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


def random_actions(spec: EnvSpec, noise: Columns, mask: Array | None) -> Columns:
    """In the form that the policy graph gives: any legal choice alike, and the tanh of a standard normal."""
    actions: Columns = {}
    log_prob = np.zeros(len(next(iter(noise.values()))), np.float32)
    if spec.continuous:
        normal = noise["normal"]
        actions |= {"continuous": np.tanh(normal), "pre_squash": normal}
        log_prob += (2 * np.log(np.cosh(normal)) - normal**2 / 2 - math.log(2 * math.pi) / 2).sum(1)
    if spec.branches:
        legal = np.ones(noise["gumbel"].shape, bool) if mask is None else mask
        edges = np.cumsum(spec.branches)[:-1]
        scores = np.split(np.where(legal, noise["gumbel"], -np.inf), edges, axis=1)
        actions["discrete"] = np.stack([branch.argmax(1) for branch in scores], axis=1).astype(np.int32)
        log_prob -= sum(np.log(branch.sum(1)) for branch in np.split(legal, edges, axis=1))
    return actions | {"log_prob": log_prob}

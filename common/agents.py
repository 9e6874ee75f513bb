"""What surrounds the policy graph when it acts: noise, each agent's memory, and random warm-up."""

import math

import numpy as np

from common.codec import Array, Columns
from common.layout import Column, observed_columns
from common.policy import Runtime
from common.spec import EnvSpec


def memory_columns(spec: EnvSpec, state_size: int) -> dict[str, Column]:
    """The graph inputs that carry over from one step to the next."""
    columns = {
        "state": Column((state_size,), "float32"),
        "previous_continuous": Column((spec.continuous,), "float32"),
        "previous_discrete": Column((len(spec.branches),), "int32"),
    }
    return {name: column for name, column in columns.items() if state_size and column.nbytes}


def input_columns(spec: EnvSpec, state_size: int) -> dict[str, Column]:
    """Every input of the policy graph."""
    noises = {"normal": Column((spec.continuous,), "float32"), "gumbel": Column((sum(spec.branches),), "float32")}
    return (
        observed_columns(spec)
        | memory_columns(spec, state_size)
        | {name: column for name, column in noises.items() if column.nbytes}
        | {"noise_scale": Column((1,), "float32"), "deterministic": Column((1,), "bool")}
    )


class Agents:
    """Acts for any number of agents. They are known by their episode's number, never by their row."""

    def __init__(self, spec: EnvSpec, state_size: int, random: np.random.Generator, deterministic: bool) -> None:
        self.noise_scale = 0.0
        self._spec, self._random, self._deterministic = spec, random, deterministic
        self._blank = {name: column.zeros(1)[0] for name, column in memory_columns(spec, state_size).items()}
        if "previous_discrete" in self._blank:
            self._blank["previous_discrete"][:] = -1
        self._memories: dict[int, tuple[Array, ...]] = {}
        self._switches: tuple[tuple[int, float], Columns] = ((-1, 0.0), {})

    def act(self, policy: Runtime, episodes: Array, observed: Columns) -> Columns:
        """The graph's outputs, and the `state` that each agent held before this step."""
        recalled = self._recall(episodes)
        decisions = policy.run(observed | recalled | self._noise(len(episodes)))
        if policy.warm_up and not self._deterministic:
            decisions |= random_actions(self._spec, len(episodes), observed.get("mask"), self._random)
        if recalled:
            carried = [
                decisions["next_state" if name == "state" else name.removeprefix("previous_")] for name in recalled
            ]
            self._memories.update(zip(episodes.tolist(), zip(*carried, strict=True), strict=True))
            decisions["state"] = recalled["state"]
        return decisions

    def forget(self, episodes: list[int]) -> None:
        for episode in episodes:
            self._memories.pop(episode, None)

    def forget_all(self) -> None:
        self._memories.clear()

    def _recall(self, episodes: Array) -> Columns:
        if not self._blank:
            return {}
        blank = tuple(self._blank.values())
        rows = [self._memories.get(episode, blank) for episode in episodes.tolist()]
        return {name: np.array(column) for name, column in zip(self._blank, zip(*rows, strict=True), strict=True)}

    def _noise(self, rows: int) -> Columns:
        if self._switches[0] != (rows, self.noise_scale):
            switches = {
                "noise_scale": np.full((rows, 1), self.noise_scale, np.float32),
                "deterministic": np.full((rows, 1), self._deterministic),
            }
            self._switches = ((rows, self.noise_scale), switches)
        noise = dict(self._switches[1])
        if self._spec.continuous:
            noise["normal"] = self._random.standard_normal((rows, self._spec.continuous), np.float32)
        if self._spec.branches:
            noise["gumbel"] = self._random.gumbel(size=(rows, sum(self._spec.branches))).astype(np.float32)
        return noise


def random_actions(spec: EnvSpec, rows: int, mask: Array | None, random: np.random.Generator) -> Columns:
    """Uniformly random legal actions, in the form that the policy graph gives."""
    actions: Columns = {"log_prob": np.full(rows, -spec.continuous * math.log(2), np.float32)}
    if spec.continuous:
        actions["continuous"] = random.uniform(-1 + 1e-6, 1 - 1e-6, (rows, spec.continuous)).astype(np.float32)
        actions["pre_squash"] = np.arctanh(actions["continuous"])
    if spec.branches:
        legal = np.ones((rows, sum(spec.branches)), bool) if mask is None else mask
        edges = np.cumsum(spec.branches)[:-1]
        scores = np.split(np.where(legal, random.random(legal.shape), -1), edges, axis=1)
        actions["discrete"] = np.stack([branch.argmax(1) for branch in scores], axis=1).astype(np.int32)
        actions["log_prob"] -= sum(np.log(branch.sum(1)) for branch in np.split(legal, edges, axis=1))
    return actions

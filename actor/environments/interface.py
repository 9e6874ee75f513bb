"""What the acting loop needs of a simulator."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from common.data.codec import Array, Columns
from common.data.layout import observed_columns
from common.data.spec import EnvSpec
from common.errors import CoveyError


class Rows(NamedTuple):
    """One row for each agent. The arrays never change afterwards."""

    episodes: Array
    observed: Columns
    reward: Array
    """For the agent's previous action."""

    @classmethod
    def blank(cls, spec: EnvSpec, count: int = 0) -> "Rows":
        observed = {name: column.zeros(count) for name, column in observed_columns(spec).items()}
        return cls(np.zeros(count, np.int64), observed, np.zeros(count))

    @classmethod
    def joined(cls, parts: Sequence["Rows"]) -> "Rows":
        if len(parts) == 1:
            return parts[0]
        observed = {name: np.concatenate([part.observed[name] for part in parts]) for name in parts[0].observed}
        episodes, rewards = [part.episodes for part in parts], [part.reward for part in parts]
        return cls(np.concatenate(episodes), observed, np.concatenate(rewards))

    def select(self, rows: Array | slice) -> "Rows":
        return Rows(
            self.episodes[rows], {name: array[rows] for name, array in self.observed.items()}, self.reward[rows]
        )


class Outcome(NamedTuple):
    episode: int
    terminated: bool
    """Otherwise it was truncated, and its value goes on past the last observation."""
    total_reward: float
    length: int
    success: bool | None = None
    """If the environment says."""


class Statistic(NamedTuple):
    name: str
    value: float
    aggregation: str
    """How several combine: mean, latest or sum."""


class Tick(NamedTuple):
    deciding: Rows
    """Agents that need an action. An episode's number is never used again."""
    ended: Rows | None = None
    """The final observations of episodes that ended."""
    outcomes: Sequence[Outcome] = ()
    """One for each row of `ended`."""
    lost: Sequence[int] = ()
    """Episodes that stopped with no final observation."""
    problems: Sequence[str] = ()
    statistics: Sequence[Statistic] = ()


@dataclass(frozen=True)
class Launch:
    """What a simulator in another process needs to start, besides its config."""

    seed: int = 0
    logs: Path | None = None
    name: str = "actor"
    """Starts the names of its log files."""
    keep_waiting: Callable[[], bool] = lambda: True
    """Asked now and then during a long wait, which ends in StoppedError if it says no."""
    say: Callable[[str], None] = lambda text: print(text, file=sys.stderr)
    """Asks the user to do something."""


class StoppedError(CoveyError):
    pass


class Environment(Protocol):
    spec: EnvSpec

    def reset(self, seed: int, episodes: int | None = None) -> Tick:
        """Abandons the episodes under way. With `episodes`, it need start no more than that many."""

    def step(self, actions: Columns) -> Tick:
        """The actions are `continuous` and `discrete`, with a row for each of the last tick's deciding agents."""

    def close(self) -> None: ...

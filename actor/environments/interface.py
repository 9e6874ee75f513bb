"""What the acting loop needs of a simulator."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol, overload

import numpy as np

from common.config.tasks import Task
from common.data.codec import Array, Columns
from common.data.layout import observed_columns
from common.data.spec import EnvSpec
from common.errors import CoveyError


class Rows(NamedTuple):
    """What some agents observe, with one row for each agent. The arrays must never change afterwards."""

    episodes: Array
    observed: Columns
    reward: Array
    """The reward for the agent's previous action."""

    @classmethod
    def blank(cls, spec: EnvSpec, count: int = 0) -> "Rows":
        """Returns that many rows of zeros."""
        observed = {name: column.zeros(count) for name, column in observed_columns(spec).items()}
        return cls(np.zeros(count, np.int64), observed, np.zeros(count))

    @classmethod
    def joined(cls, parts: Sequence["Rows"]) -> "Rows":
        """Returns the rows of all the parts, in order."""
        if len(parts) == 1:
            return parts[0]
        observed = {name: np.concatenate([part.observed[name] for part in parts]) for name in parts[0].observed}
        episodes = [part.episodes for part in parts]
        rewards = [part.reward for part in parts]
        return cls(np.concatenate(episodes), observed, np.concatenate(rewards))

    def select(self, rows: Array | slice) -> "Rows":
        """Returns the rows at these positions."""
        return Rows(
            self.episodes[rows], {name: array[rows] for name, array in self.observed.items()}, self.reward[rows]
        )


class Outcome(NamedTuple):
    """How one episode ended, and what it earned."""

    episode: int
    terminated: bool
    """If this is False the episode was truncated, and its value goes on past the last observation."""
    total_reward: float
    length: int
    success: bool | None = None
    """This is None unless the environment says whether the episode succeeded."""
    metrics: Mapping[str, float] = {}
    """The environment's own numbers about the episode."""


@dataclass(frozen=True, eq=False)
class Outcomes(Sequence[Outcome]):
    """Many outcomes by column, so that no Python need run for each. An `Outcome` is made only when it is asked for."""

    episodes: Array
    terminated: Array
    total_rewards: Array
    lengths: Array
    successes: Array | None = None
    """These are 1 or 0, or NaN where the environment did not say."""
    metrics: Mapping[str, Array] = field(default_factory=dict)
    """These are masked arrays where some episodes did not report a metric."""

    @overload
    def __getitem__(self, index: int) -> Outcome: ...

    @overload
    def __getitem__(self, index: slice) -> list[Outcome]: ...

    def __getitem__(self, index: int | slice) -> Outcome | list[Outcome]:
        if isinstance(index, slice):
            return [self[row] for row in range(len(self))[index]]
        success = np.nan if self.successes is None else self.successes[index]
        return Outcome(
            int(self.episodes[index]),
            bool(self.terminated[index]),
            float(self.total_rewards[index]),
            int(self.lengths[index]),
            None if np.isnan(success) else bool(success),
            {name: float(values[index]) for name, values in self.metrics.items() if values[index] is not np.ma.masked},
        )

    def __len__(self) -> int:
        return len(self.episodes)


class Statistic(NamedTuple):
    """A number that a simulator reports about itself."""

    name: str
    value: float | Array
    """An array stands for several values, in order."""
    aggregation: str
    """This says how several values combine: `mean`, `latest` or `sum`."""


class Tick(NamedTuple):
    """What an environment gives back from one reset or step, for all of its agents."""

    deciding: Rows
    """These agents need an action. An episode's number is never used again."""
    ended: Rows | None = None
    """The final observations of episodes that ended."""
    outcomes: Sequence[Outcome] = ()
    """There is one outcome for each row of `ended`, in its order. A vector environment gives them as `Outcomes`."""
    lost: Sequence[int] = ()
    """These episodes stopped with no final observation. One in `ended` too has an outcome, and a stand-in there."""
    problems: Sequence[str] = ()
    """These say how the environment failed."""
    statistics: Sequence[Statistic] = ()
    notes: Sequence[str] = ()
    """These say what Covey decided for the user. Each comes once."""
    doubts: Sequence[str] = ()
    """These say what the user should look into, though nothing has failed. Each comes once."""

    def all_statistics(self) -> list[Statistic]:
        """Returns the simulator's statistics, and the metrics of the episodes that ended."""
        metrics: list[tuple[str, float | Array]]
        if isinstance(self.outcomes, Outcomes):
            metrics = [(name, np.ma.compressed(values)) for name, values in self.outcomes.metrics.items()]
        else:
            metrics = [each for outcome in self.outcomes for each in outcome.metrics.items()]
        return [*self.statistics, *(Statistic(name, value, "mean") for name, value in metrics)]

    def terminated(self) -> Array:
        """Says, for each row of `ended`, whether its episode terminated, as opposed to being truncated."""
        if isinstance(self.outcomes, Outcomes):
            return self.outcomes.terminated
        return np.array([outcome.terminated for outcome in self.outcomes], bool)


@dataclass(frozen=True)
class Launch:
    """What a simulator in another process needs to start, besides its config."""

    seed: int = 0
    logs: Path | None = None
    name: str = "actor"
    """The names of its log files start with this."""
    keep_waiting: Callable[[], bool] = lambda: True
    """This is called now and then during a long wait, which ends in StoppedError if it returns False."""
    say: Callable[[str], None] = lambda text: print(text, file=sys.stderr)
    """This shows the user a request, such as to press Play."""


class StoppedError(CoveyError):
    """The process was told to stop while it was waiting for a simulator."""


class Environment(Protocol):
    """Any number of agents that share a spec. They may start, decide and end at different ticks."""

    spec: EnvSpec

    def reset(self, seed: int, episodes: int | None = None, task: Task | None = None) -> Tick:
        """Abandons the episodes under way. With `episodes`, it need start no more than that many.

        From now on it plays `task`, if one is given, and draws that task's ranges afresh for each episode.
        """

    def step(self, actions: Columns) -> Tick:
        """Applies the actions, and runs on to the next tick.

        The actions are `continuous` and `discrete`, with a row for each of the last tick's deciding agents.
        """

    def close(self) -> None:
        """Ends the simulator and frees what it holds."""

"""What an arena needs of one copy of a game."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from actor.environments.interface import Statistic
from common.config.environments import AnyEnvironment
from common.data.codec import Columns


@dataclass(slots=True)
class Report:
    """What a game says of one agent: that it needs an action, or that its episode has ended."""

    key: Hashable
    """It tells this agent from all others that are in play."""
    agent: str
    """Its name in the game's spec. Several may share one, as the agents of a Unity behaviour do."""
    group: Hashable
    """The agents that work together share this. It is None for one that has no teammates."""
    observed: Columns
    """Its observation and mask, as one row of each column."""
    observation: Any
    """Its observation as the game gave it, for a script."""
    reward: float
    """All that it has earned since its last report."""
    team_reward: float
    """The part of that which is also due to teammates who have left."""
    ending: int
    """RUNNING if it needs an action, and otherwise TERMINATED or TRUNCATED."""
    info: Mapping[str, Any]


class Step(NamedTuple):
    """What one copy of a game gives back from a reset or a step."""

    reports: Sequence[Report]
    """The endings come first."""
    is_over: bool = False
    """Whether the match has ended. A Unity scene never does, since its agents start again by themselves."""
    gone: Sequence[Hashable] = ()
    """The keys of agents that have left without a last report."""
    statistics: Sequence[Statistic] = ()
    doubts: Sequence[str] = ()


class Simulator(Protocol):
    """One copy of a game."""

    @property
    def env(self) -> Any:
        """The user's own object, for scripts and videos, or None if there is none."""

    def begin(self, seed: int, config: AnyEnvironment, step_limit: int | None) -> Step:
        """Abandons the match under way, and starts one with this `env` section."""

    def step(self, actions: Mapping[Hashable, Any]) -> Step:
        """Applies an action, in its own space, for each agent that needed one."""

    def close(self) -> None:
        """Ends it, and frees what it holds."""

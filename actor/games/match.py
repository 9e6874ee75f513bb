"""Keeps the books of one match: whose episodes are under way, what each has earned, and who has won."""

import statistics
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from actor.environments.game_interface import Report
from actor.games.players import Player
from common.data.chunks import TERMINATED


@dataclass(frozen=True, eq=False)
class Lineup:
    """Who plays each agent in a match, and from whose side its result is seen."""

    players: Mapping[str, Player | None]
    """By agent. None stands for the policy that is being trained."""
    team: frozenset[str] = frozenset()
    """The agents of our side. Without any, the match has no winner."""
    opponent: str = ""


@dataclass(slots=True, eq=False)
class Episode:
    """One agent's part in a match."""

    number: int
    agent: str
    group: Hashable
    player: Player | None
    counts: bool
    total_reward: float = 0
    length: int = 0
    ended_at: int = 0
    terminated: bool = False
    info: Mapping[str, Any] = field(default_factory=dict)


@dataclass(slots=True)
class Ending:
    """An episode's last report."""

    episode: Episode
    report: Report
    later_reward: float = 0
    """The discounted reward that its team earned after it had left."""
    discount: float = 1


class Result(NamedTuple):
    """A match that was played to its end."""

    lineup: Lineup
    episodes: list[Episode]
    margins: list[float]
    """Our side's mean return less the other's. A Unity scene has one for each of its arenas."""


class Match:
    """Follows the agents of one copy from a reset on.

    The agents of a Unity scene start again by themselves. There, a match is the first episode of each: an episode that
    starts after another of its behaviour has ended is taken to be the same agent's next, and does not count.
    """

    def __init__(self, lineup: Lineup, numbers: Iterator[int], is_bounded: bool, gamma: float | None) -> None:
        """With a `gamma`, a trained agent that leaves early shares its team's later reward, discounted by that."""
        self.lineup = lineup
        self.open: dict[Hashable, Episode] = {}
        self._numbers = numbers
        self._is_bounded = is_bounded
        self._gamma = gamma
        self._clock = 0
        self._counted: list[Episode] = []
        self._vacancies: defaultdict[str, int] = defaultdict(int)
        self._left_early: dict[Hashable, Ending] = {}

    @property
    def has_its_result(self) -> bool:
        """Whether every episode that counts has ended."""
        under_way = [*self.open.values(), *(ending.episode for ending in self._left_early.values())]
        return bool(self._counted) and not any(episode.counts for episode in under_way)

    def advance(self, reports: Sequence[Report]) -> tuple[list[Ending], list[tuple[Episode, Report]]]:
        """Takes in a step's reports. Returns the episodes that are now over, and those that need an action."""
        self._clock += 1
        if self._left_early:
            self._share_rewards(reports)
        endings = [ending for report in reports if report.ending and (ending := self._end(report))]
        if self._gamma is not None:
            endings = self._without_early_leavers(endings, reports)
        return endings, [(self._go_on(report), report) for report in reports if not report.ending]

    def drop(self, keys: Sequence[Hashable]) -> list[Episode]:
        """Forgets agents that have left without a word, and returns their episodes."""
        return [self.open.pop(key) for key in keys if key in self.open]

    def abandon(self) -> list[Episode]:
        """Returns the episodes that are still under way."""
        return [*self.open.values(), *(ending.episode for ending in self._left_early.values())]

    def result(self) -> Result:
        """Sums up a match that is over."""
        return Result(self.lineup, self._counted, list(self._margins()) if self.lineup.team else [])

    def _begin(self, report: Report) -> Episode:
        is_successor = not self._is_bounded and self._vacancies[report.agent] > 0
        if is_successor:
            self._vacancies[report.agent] -= 1
        player = self.lineup.players[report.agent]
        return Episode(next(self._numbers), report.agent, report.group, player, counts=not is_successor)

    def _go_on(self, report: Report) -> Episode:
        episode = self.open.get(report.key)
        if episode is None:
            episode = self.open[report.key] = self._begin(report)
        episode.total_reward += report.reward
        episode.length += 1
        return episode

    def _end(self, report: Report) -> Ending | None:
        """An agent that never acted has no steps, but in a bounded match its return counts."""
        episode = self.open.pop(report.key, None)
        if episode is None and not self._is_bounded:
            return None
        episode = episode or self._begin(report)
        episode.total_reward += report.reward
        episode.ended_at = self._clock
        episode.terminated = report.ending == TERMINATED
        episode.info = report.info
        self._vacancies[report.agent] += 1
        if episode.counts:
            self._counted.append(episode)
        return Ending(episode, report) if episode.length else None

    def _share_rewards(self, reports: Sequence[Report]) -> None:
        """Gives each agent that has left the mean reward of its teammates, discounted once for each of their turns."""
        assert self._gamma is not None
        for ending in self._left_early.values():
            teammates = {key for key, episode in self.open.items() if episode.group == ending.episode.group}
            heard = {each.key: each for each in reversed(reports) if each.key in teammates}.values()
            if heard:
                ending.discount *= self._gamma ** (len(heard) / len(teammates))
                ending.later_reward += ending.discount * sum(each.team_reward for each in heard) / len(teammates)

    def _without_early_leavers(self, endings: list[Ending], reports: Sequence[Report]) -> list[Ending]:
        """Holds back a trained agent's ending until its team has ended too, or it plays again."""
        over = []
        for ending in endings:
            episode = ending.episode
            if episode.player is None and episode.terminated and episode.group is not None:
                self._left_early[ending.report.key] = ending
            else:
                over.append(ending)
        playing = {episode.group for episode in self.open.values()}
        back = {report.key for report in reports if not report.ending}
        done = [key for key, each in self._left_early.items() if key in back or each.episode.group not in playing]
        return over + [self._left_early.pop(key) for key in done]

    def _margins(self) -> Iterator[float]:
        """In a scene with many arenas, the two sides' groups that end at the same time are taken to have met."""
        sides: tuple[dict[Hashable, list[Episode]], ...] = (defaultdict(list), defaultdict(list))
        for episode in self._counted:
            unit = None if self._is_bounded else (episode.group, episode.group is None and episode.number)
            sides[episode.agent not in self.lineup.team][unit].append(episode)
        by_time: defaultdict[int, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
        for side, units in enumerate(sides):
            for episodes in units.values():
                by_time[episodes[-1].ended_at][side].append(statistics.fmean(each.total_reward for each in episodes))
        ours: list[float] = []
        theirs: list[float] = []
        for _, (our_returns, their_returns) in sorted(by_time.items()):
            ours += our_returns
            theirs += their_returns
            if arenas := min(len(ours), len(theirs)):
                for own, other in zip(_parts(ours, arenas), _parts(theirs, arenas), strict=True):
                    yield own - other
                ours = []
                theirs = []


def _parts(returns: list[float], count: int) -> list[float]:
    """Gives the means of that many consecutive parts."""
    return returns if len(returns) == count else [float(part.mean()) for part in np.array_split(returns, count)]

"""Plays a series of matches between players that do not learn, a tick at a time."""

import statistics
from collections import defaultdict, deque
from collections.abc import Collection, Sequence

from actor.collection.statistics import Statistics
from actor.environments.interface import Outcome, Tick
from actor.games.arena import Arena, outcome
from actor.games.copies import GameCopies
from actor.games.match import Lineup, Result
from common.config.tasks import Task
from common.data.results import Results


class Series:
    """Plays the lineups in turn, each equally often, until at least that many `matches` are over.

    An outcome is the mean over the agents of `policies`, or of those of them on our team. In a Unity scene, each of
    those agents has an outcome of its own, and each arena counts as a match. Every match that starts is played to its
    end, so none is favoured.
    """

    def __init__(
        self,
        game: GameCopies,
        policies: Collection[str],
        lineups: Sequence[Lineup],
        matches: int,
        seed: int,
        task: Task,
        step_limit: int,
    ) -> None:
        self.outcomes: list[Outcome] = []
        self.results: defaultdict[str, Results] = defaultdict(Results)
        """By opponent."""
        self.margins: defaultdict[Lineup, list[float]] = defaultdict(list)
        self.statistics = Statistics()
        self.lost = 0
        """Matches that the environment's failures cut short. Each is played again."""
        self._game = game
        self._policies = policies
        self._lineups = lineups
        self._wanted = matches
        self._queue: deque[Lineup] = deque()
        self._under_way = 0
        self._played = 0
        self._returns: defaultdict[str, list[float]] = defaultdict(list)
        self._arena = Arena(game, next(iter(policies)), self._next_lineup, self._take_result, step_limit=step_limit)
        self._arena.on_loss = self._play_again
        self._first: Tick | None = self._arena.reset(seed, task=task)

    @property
    def steps(self) -> int:
        """How many actions have been taken."""
        return self._arena.decisions

    @property
    def done(self) -> bool:
        """Whether all its matches have been played."""
        return self._played >= self._wanted and not (self._queue or self._under_way)

    @property
    def is_hopeless(self) -> bool:
        """Whether so many matches were lost to failures that it should be given up."""
        return self.lost > 10 + 3 * self._wanted

    def policy_returns(self) -> dict[str, float]:
        """Gives the mean return of each trained policy's agents. Where a match has sides, only ours counts."""
        return {name: statistics.fmean(self._returns[name]) for name in self._game.spec.trained if self._returns[name]}

    def advance(self) -> Tick:
        """Steps each copy once."""
        tick = self._arena.step({})
        if first := self._first:
            tick = tick._replace(problems=[*first.problems, *tick.problems], doubts=[*first.doubts, *tick.doubts])
            self._first = None
        self.statistics.add(tick.statistics)
        return tick

    def close(self) -> None:
        """Abandons the matches under way."""
        self._arena.close()

    def _next_lineup(self) -> Lineup | None:
        if not self._queue and self._played + self._under_way < self._wanted:
            self._queue.extend(self._lineups)
        if not self._queue:
            return None
        self._under_way += 1
        return self._queue.popleft()

    def _play_again(self, lineup: Lineup) -> None:
        self.lost += 1
        self._under_way -= 1
        self._queue.appendleft(lineup)

    def _take_result(self, result: Result) -> None:
        self._under_way -= 1
        lineup = result.lineup
        for margin in result.margins:
            self.results[lineup.opponent].add_match(margin)
        self.margins[lineup] += result.margins
        policy_of = self._game.spec.policy_of
        ours = []
        for episode in result.episodes:
            if episode.agent in lineup.team or not lineup.team:
                self._returns[policy_of[episode.agent]].append(episode.total_reward)
                if policy_of[episode.agent] in self._policies:
                    ours.append(outcome(episode))
        self.statistics.add(Tick(None, outcomes=ours).all_statistics())  # type: ignore[arg-type]
        if not ours:  # agents that may appear did not, and the match must still count towards the end
            ours = [Outcome(0, True, 0, 0)]
        self.outcomes += [_mean(ours)] if self._game.has_matches else ours
        self._played += len(result.margins) or (1 if self._game.has_matches else len(ours))


def _mean(outcomes: list[Outcome]) -> Outcome:
    successes = [each.success for each in outcomes if each.success is not None]
    return Outcome(
        outcomes[0].episode,
        all(each.terminated for each in outcomes),
        statistics.fmean(each.total_reward for each in outcomes),
        max(each.length for each in outcomes),
        any(successes) if successes else None,
    )

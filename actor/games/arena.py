"""Plays matches in the copies of a game, and shows the trained agents to the acting loop as an environment."""

import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from actor.environments.bad_values import bad_rows
from actor.environments.game_interface import Report, Simulator, Step
from actor.environments.gymnasium.metrics import episode_metrics
from actor.environments.gymnasium.process_state import seed_global_generators
from actor.environments.interface import Outcome, Rows, Statistic, Tick
from actor.environments.recovery import BadValueError
from actor.games.copies import Copy, GameCopies
from actor.games.match import Ending, Episode, Lineup, Match, Result
from actor.games.players import Asked, Player
from common.config.tasks import Task
from common.data.codec import Columns
from common.data.layout import observed_columns
from common.data.spaces import ActionTranslator

# Players keep their memory by episode number, and one player may be in several arenas.
_EPISODE_NUMBERS = itertools.count()


@dataclass(eq=False)
class _Table:
    """One copy, with the match that it is playing."""

    copy: Copy
    match: Match | None = None
    actions: dict[Hashable, Any] = field(default_factory=dict)


@dataclass
class _Waiting:
    """The agents that one player has to act for."""

    rows: list[int] = field(default_factory=list)
    episodes: list[int] = field(default_factory=list)
    asked: list[tuple[_Table, Report]] = field(default_factory=list)


class Arena:
    """An environment whose agents are those of one policy, in the seats that each match's lineup leaves to it.

    Players act for all other agents, in one batch each. At each tick, every copy takes one step.
    """

    def __init__(
        self,
        game: GameCopies,
        policy: str,
        next_lineup: Callable[[], Lineup | None],
        on_result: Callable[[Result], None] | None = None,
        *,
        step_limit: int | None = None,
        gamma: float | None = None,
    ) -> None:
        """A copy stays idle while `next_lineup` gives None. Without `on_result`, a Unity scene is never reset.

        `step_limit` applies unless the task has its own. For `gamma`, see Match.
        """
        self.spec = game.spec.policies[policy].spec
        self.decisions = 0
        """How many actions all agents have taken."""
        self.on_loss: Callable[[Lineup], None] = lambda _: None
        """It is called for each match that a failure has cut short."""
        self._game = game
        self._policy = policy
        self._next_lineup = next_lineup
        self._on_result = on_result
        self._step_limit = step_limit
        self._gamma = gamma
        self._columns = {name: observed_columns(each.spec) for name, each in game.spec.policies.items()}
        self._translators = {name: ActionTranslator(each.spec.action) for name, each in game.spec.policies.items()}
        self._tables = [_Table(copy) for copy in game.copies]
        self._waiting: dict[tuple[str, Player | None], _Waiting] = {}
        self._rows: dict[str, Rows] = {}  # by policy, all the reports of the last tick
        self._notes = game.notes
        self._task: Task

    @property
    def is_playing(self) -> bool:
        """Whether a match is under way."""
        return any(table.match for table in self._tables)

    def reset(self, seed: int, episodes: int | None = None, task: Task | None = None) -> Tick:
        """Abandons the matches under way, and starts new ones. The first call must give a task."""
        self._task = task or self._task
        self._random = np.random.default_rng(seed)
        seed_global_generators(seed)
        self.close()
        notes = self._notes
        self._notes = []
        return self._advance()._replace(notes=notes)

    def step(self, actions: Columns) -> Tick:
        """Applies the trained agents' actions and the players', and steps each copy once."""
        for (policy, player), waiting in self._waiting.items():
            chosen = actions
            if player:
                asked = [
                    Asked(report, table.copy.simulator and table.copy.simulator.env) for table, report in waiting.asked
                ]
                chosen = player.act(self._select(policy, waiting.rows, waiting.episodes), asked)
            for (table, report), action in zip(waiting.asked, self._translators[policy](chosen), strict=True):
                table.actions[report.key] = action
            self.decisions += len(waiting.rows)
        return self._advance()

    def close(self) -> None:
        """Abandons the matches under way. The copies belong to the caller, and stay open."""
        for table in self._tables:
            self._abandon(table)

    def _advance(self) -> Tick:
        moves = [(table, move) for table in self._tables if (move := self._move(table))]
        if not moves and (pause := min(table.copy.backoff.seconds_left() for table in self._tables)):
            time.sleep(min(0.01, pause))
        outcomes = self._game.map(lambda pair: pair[0].copy.attempt(pair[1]), moves)
        steps = {table: step for (table, _), step in zip(moves, outcomes, strict=True)}
        places = self._stack(steps)
        self._waiting = defaultdict(_Waiting)
        endings: list[Ending] = []
        lost: list[int] = []
        problems: list[str] = []
        statistics: list[Statistic] = []
        doubts: list[str] = []
        for table, step in steps.items():
            assert table.match is not None
            if isinstance(step, str):
                problems.append(step)
                self.on_loss(table.match.lineup)
                lost += self._abandon(table)
            else:
                lost += self._take_in(table, table.match, step, places, endings)
                statistics += step.statistics
                doubts += step.doubts
        own = self._waiting.get((self._policy, None))
        deciding = self._select(self._policy, own.rows, own.episodes) if own else Rows.blank(self.spec)
        ended = self._final_rows(endings) if endings else None
        return Tick(
            deciding, ended, [outcome(each.episode) for each in endings], lost, problems, statistics, (), doubts
        )

    def _move(self, table: _Table) -> Callable[[Simulator], Step] | None:
        """Gives the call that takes a copy's next step, or starts its next match, or None if it stays idle."""
        actions = table.actions
        table.actions = {}
        if table.match:
            return lambda simulator: simulator.step(actions)
        if table.copy.backoff.seconds_left() or (lineup := self._next_lineup()) is None:
            return None
        table.match = Match(lineup, _EPISODE_NUMBERS, self._game.has_matches, self._gamma)
        seed = int(self._random.integers(2**31))
        env = self._task.draw(self._random)
        return lambda simulator: simulator.begin(seed, env, env.max_steps or self._step_limit)

    def _stack(self, steps: dict[_Table, Step | str]) -> dict[int, int]:
        """Turns each policy's reports into rows, and gives each one's row by its id. A bad value fails its copy."""
        policy_of = self._game.spec.policy_of
        by_policy: defaultdict[str, list[tuple[_Table, Report]]] = defaultdict(list)
        for table, step in steps.items():
            for report in () if isinstance(step, str) else step.reports:
                by_policy[policy_of[report.agent]].append((table, report))
        places: dict[int, int] = {}
        for policy, pairs in by_policy.items():
            rows = self._rows[policy] = self._as_rows(policy, [report for _, report in pairs])
            places |= {id(report): row for row, (_, report) in enumerate(pairs)}
            for row, fault in bad_rows(rows, self._game.spec.policies[policy].spec).items():
                table, report = pairs[row]
                if not isinstance(steps[table], str):
                    steps[table] = table.copy.fail(BadValueError(f"for {report.agent}, {fault}"))
        return places

    def _take_in(
        self, table: _Table, match: Match, step: Step, places: dict[int, int], endings: list[Ending]
    ) -> list[int]:
        """Adds a step's agents to `endings` or to those that wait. Returns the trained episodes that were lost."""
        ended, deciding = match.advance(step.reports)
        endings += [each for each in ended if each.episode.player is None]
        self._forget([each.episode for each in ended])
        lost = self._forget(match.drop(step.gone))
        if ended:
            table.copy.note_ending()
        if step.is_over or (self._on_result and not self._game.has_matches and match.has_its_result):
            if self._on_result:
                self._on_result(match.result())
            return lost + self._abandon(table)
        if ended and self._task.ranges and (set_parameters := getattr(table.copy.simulator, "set_parameters", None)):
            set_parameters(self._task.draw(self._random))
        for episode, report in deciding:
            waiting = self._waiting[self._game.spec.policy_of[report.agent], episode.player]
            waiting.rows.append(places[id(report)])
            waiting.episodes.append(episode.number)
            waiting.asked.append((table, report))
        return lost

    def _abandon(self, table: _Table) -> list[int]:
        match = table.match
        table.match = None
        return self._forget(match.abandon()) if match else []

    def _forget(self, episodes: Sequence[Episode]) -> list[int]:
        """Has players forget their episodes, and returns the numbers of the trained ones."""
        for episode in episodes:
            if episode.player:
                episode.player.forget([episode.number])
        return [episode.number for episode in episodes if episode.player is None]

    def _as_rows(self, policy: str, reports: Sequence[Report]) -> Rows:
        observed = {
            name: np.array([report.observed[name] for report in reports], column.dtype)
            for name, column in self._columns[policy].items()
        }
        return Rows(np.zeros(len(reports), np.int64), observed, np.array([report.reward for report in reports], float))

    def _select(self, policy: str, rows: list[int], episodes: list[int]) -> Rows:
        return self._rows[policy].select(np.array(rows))._replace(episodes=np.array(episodes, np.int64))

    def _final_rows(self, endings: Sequence[Ending]) -> Rows:
        rows = self._as_rows(self._policy, [each.report for each in endings])
        numbers = np.array([each.episode.number for each in endings], np.int64)
        return Rows(numbers, rows.observed, rows.reward + [each.later_reward for each in endings])


def outcome(episode: Episode) -> Outcome:
    """Gives the outcome of an episode that has ended."""
    success = episode.info.get("is_success")
    metrics = episode_metrics(episode.info) if episode.info else {}
    succeeded = None if success is None else bool(success)
    return Outcome(episode.number, episode.terminated, episode.total_reward, episode.length, succeeded, metrics)

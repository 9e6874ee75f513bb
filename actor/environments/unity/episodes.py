"""Follows agents from message to message, and numbers their episodes."""

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from actor.environments.interface import Outcome, Rows, Tick
from actor.environments.recovery import BadValueError
from common.data.codec import Array, Columns
from common.data.layout import find_bad_value
from common.data.spec import EnvSpec

# An agent that has not been heard of for this many messages has left the scene without ending its episode.
ABSENT_TICKS = 2000
_MOST_BAD_ROWS = 1000


class Report(NamedTuple):
    """What a message says of one agent, besides its observation."""

    agent: Hashable
    reward: float
    done: bool
    interrupted: bool


@dataclass(slots=True)
class _Episode:
    number: int
    heard: int
    total_reward: float
    length: int = 0


class Episodes:
    """Turns what Unity says of its agents into ticks, in which each episode has a number of its own."""

    def __init__(self, spec: EnvSpec) -> None:
        self._spec = spec
        self._numbers = itertools.count()
        self._open: dict[Hashable, _Episode] = {}
        self._clock = 0
        self._bad_rows = 0
        self._limit: int | None = None

    def reset(self, limit: int | None) -> None:
        """Abandons the episodes under way, and sets the step limit of later ones.

        An agent cannot be reset alone, so at `limit` its episode is truncated and the next starts where it is.
        """
        self._open = {}
        self._limit = limit

    def advance(self, reports: Sequence[Report], observed: Columns) -> tuple[Tick, Array]:
        """Returns the tick for one message, and the position among `reports` of each of its deciding rows."""
        self._clock += 1
        rows = Rows(np.zeros(len(reports), np.int64), observed, np.array([report.reward for report in reports], float))
        faults = self._faults(rows)
        lost = self._absent()
        outcomes = []
        ended = []
        deciding = []
        numbers = []
        # One id may both end an episode and start the next.
        for row, report in sorted(enumerate(reports), key=lambda pair: not pair[1].done):
            episode = self._open.pop(report.agent, None)
            if row in faults:
                if episode:
                    lost.append(episode.number)
                continue
            # What came before the first action is no step's reward, but Unity counts it in the episode's return.
            opening_reward = 0 if episode else report.reward
            if episode:
                episode.total_reward += report.reward
                episode.length += 1
                episode.heard = self._clock
                if report.done or episode.length == self._limit:
                    terminated = report.done and not report.interrupted
                    outcomes.append(Outcome(episode.number, terminated, episode.total_reward, episode.length))
                    ended.append(row)
                    episode = None
            if not report.done:
                if episode is None:
                    episode = _Episode(next(self._numbers), self._clock, opening_reward)
                self._open[report.agent] = episode
                deciding.append(row)
                numbers.append(episode.number)
        final = rows.select(np.array(ended, int))._replace(episodes=np.array([each.episode for each in outcomes]))
        positions = np.array(deciding, int)
        waiting = rows.select(positions)._replace(episodes=np.array(numbers, np.int64))
        problems = [f"an episode was lost: {fault}" for fault in set(faults.values())] if lost else []
        return Tick(waiting, final if ended else None, outcomes, lost, problems), positions

    def _faults(self, rows: Rows) -> dict[int, str]:
        def fault(part: Rows) -> str | None:
            return find_bad_value(part.observed | {"reward": part.reward}, self._spec)

        count = len(rows.reward)
        faults = {}
        if count and fault(rows):  # one check of all rows is enough in the usual case
            for row in range(count):
                if text := fault(rows.select(slice(row, row + 1))):
                    faults[row] = text
        self._bad_rows = self._bad_rows + count if len(faults) == count else 0
        if self._bad_rows > _MOST_BAD_ROWS:
            raise BadValueError(f"every agent keeps giving bad values: {next(iter(faults.values()))}")
        return faults

    def _absent(self) -> list[int]:
        gone = [agent for agent, episode in self._open.items() if self._clock - episode.heard > ABSENT_TICKS]
        return [self._open.pop(agent).number for agent in gone]

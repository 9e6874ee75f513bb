"""Plays an environment with random actions, and keeps a record of what it did."""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from actor.collection.statistics import Statistics
from actor.environments.interface import Environment, Outcome, Rows, Tick
from common.config.tasks import Task
from common.data.codec import Array, Columns
from common.errors import CoveyError, InputError
from common.policy.noise import Noise, random_actions
from common.process.user_modules import describe_error

_KEPT_REWARDS = 100_000
_KEPT_ROWS = 2000
_LARGEST_KEPT_PART = 1024


@dataclass
class Record:
    """What came of some random steps."""

    steps: int = 0
    seconds: float = 0
    """The time spent in the environment's own steps."""
    outcomes: list[Outcome] = field(default_factory=list)
    statistics: Statistics = field(default_factory=Statistics)
    problems: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    rewards: deque[float] = field(default_factory=lambda: deque(maxlen=_KEPT_REWARDS))
    vectors: defaultdict[str, deque[Array]] = field(
        default_factory=lambda: defaultdict(lambda: deque(maxlen=_KEPT_ROWS))
    )
    """The latest values of each small part of the observation."""
    first_observed: Columns = field(default_factory=dict)
    changed: set[str] = field(default_factory=set)
    """The parts of the observation that were seen to take another value than their first."""

    def add(self, tick: Tick, is_reset: bool = False) -> None:
        """Takes in a tick."""
        self.outcomes += tick.outcomes
        self.problems.update([*tick.problems, *tick.doubts])
        self.notes += tick.notes
        self.statistics.add(tick.all_statistics())
        for rows in (tick.deciding, tick.ended):
            if rows and len(rows.episodes):
                self._add_observations(rows)
        # The row of an episode that has just begun holds no reward, so only endings are sure to in such a tick.
        rewarded = tick.ended or tick.deciding
        if not (is_reset or tick.lost):
            self.rewards.extend(rewarded.reward.tolist())

    def _add_observations(self, rows: Rows) -> None:
        for name, column in rows.observed.items():
            if column[0].size <= _LARGEST_KEPT_PART:
                self.vectors[name].extend(column.reshape(len(column), -1))
        for name in rows.observed.keys() - self.changed:
            if (rows.observed[name] != self.first_observed.setdefault(name, rows.observed[name][0])).any():
                self.changed.add(name)


def play(
    environment: Environment,
    task: Task,
    steps: int,
    seconds: float,
    seed: int,
    watch: Callable[[Rows], None] = lambda _: None,
) -> Record:
    """Takes `steps` random steps, or as many as `seconds` allow. `watch` is shown what is observed before each."""
    record = Record()
    noise = Noise(environment.spec, np.random.default_rng(seed))
    deadline = time.monotonic() + seconds
    try:
        tick = environment.reset(seed, task=task)
        record.add(tick, is_reset=True)
        while record.steps < steps and time.monotonic() < deadline:
            rows = tick.deciding
            count = len(rows.episodes)
            actions = {}
            if count:
                watch(rows)
                actions = random_actions(environment.spec, noise.draw(count), rows.observed.get("mask"))
            started = time.perf_counter()
            tick = environment.step(actions)
            record.seconds += time.perf_counter() - started
            record.steps += count
            record.add(tick, is_reset=not count)
    except InputError:
        raise
    except Exception as error:  # noqa: BLE001 (the failure is what a probe reports)
        record.problems[str(error) if isinstance(error, CoveyError) else describe_error(error)] += 1
    return record

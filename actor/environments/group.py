"""Simulators in other processes: stepped side by side, and restarted when they die."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from actor.environments.interface import Environment, Outcome, Outcomes, Rows, Tick
from actor.environments.recovery import Backoff
from common.config.tasks import Task
from common.data.codec import Columns
from common.errors import RunError


class SimulatorError(RunError):
    """The simulator's process died or stopped answering. A new one may do better."""


class Group:
    """Steps several simulators side by side, and presents them as one environment.

    Those that can begin a step without waiting for it are all stepped from this thread. Others get a thread each.
    """

    def __init__(self, openers: Sequence[Callable[[], "Restarting"]], notes: Sequence[str] = ()) -> None:
        """`notes` go out with the first tick."""
        self._notes = notes
        self._pool = ThreadPoolExecutor(len(openers))
        opening = [self._pool.submit(opener) for opener in openers]
        self._simulators = [future.result() for future in opening if not future.exception()]
        for future in opening:
            if error := future.exception():
                self.close()
                raise error
        self.spec = self._simulators[0].spec

    def reset(self, seed: int, episodes: int | None = None, task: Task | None = None) -> Tick:
        """Resets every simulator with a seed of its own, and shares out `episodes` among them."""
        count = len(self._simulators)
        seeds = np.random.default_rng(seed).integers(2**63, size=count).tolist()
        shares = [None if episodes is None else len(range(index, episodes, count)) for index in range(count)]
        ticks = self._pool.map(lambda simulator, *both: simulator.reset(*both, task), self._simulators, seeds, shares)
        tick = self._join(list(ticks))
        notes = [*self._notes, *tick.notes]
        self._notes = ()
        return tick._replace(notes=notes)

    def step(self, actions: Columns) -> Tick:
        """Gives each simulator its own agents' actions, and waits for them all."""
        shares = [{name: array[start:end] for name, array in actions.items()} for start, end in self._rows]
        if not all(simulator.can_begin_step for simulator in self._simulators):
            return self._join(list(self._pool.map(Restarting.step, self._simulators, shares)))
        for simulator, share in zip(self._simulators, shares, strict=True):
            simulator.begin_step(share)
        return self._join(list(map(Restarting.step, self._simulators, shares)))

    def close(self) -> None:
        """Closes every simulator."""
        list(self._pool.map(lambda simulator: simulator.close(), self._simulators))
        self._pool.shutdown()

    def _join(self, ticks: list[Tick]) -> Tick:
        ticks = [renumbered(tick, len(ticks), index) for index, tick in enumerate(ticks)]
        self._rows = list(pairwise(accumulate((len(tick.deciding.episodes) for tick in ticks), initial=0)))
        deciding = Rows.joined([tick.deciding for tick in ticks])
        ticks = [tick for tick in ticks if any(tick[1:])]
        if not ticks:
            return Tick(deciding)
        ended = [tick.ended for tick in ticks if tick.ended]
        return Tick(
            deciding,
            Rows.joined(ended) if ended else None,
            joined_outcomes([tick.outcomes for tick in ticks]),
            [episode for tick in ticks for episode in tick.lost],
            [problem for tick in ticks for problem in tick.problems],
            [statistic for tick in ticks for statistic in tick.statistics],
            list(dict.fromkeys(note for tick in ticks for note in tick.notes)),
            list(dict.fromkeys(doubt for tick in ticks for doubt in tick.doubts)),
        )


class Restarting:
    """Wraps a simulator in another process, and starts a new one when it dies. Its episodes are then lost."""

    def __init__(self, opener: Callable[[], Environment], running: Environment | None = None) -> None:
        """`running` is the first simulator, if that has been opened already."""
        self._open = opener
        self._simulator: Environment | None = running or opener()
        self.spec = self._simulator.spec
        self._backoff = Backoff()
        self._task: Task | None = None
        self._restarts = 0
        self._good_steps = 0
        self._proven = False

    def reset(self, seed: int, episodes: int | None = None, task: Task | None = None) -> Tick:
        """Resets the simulator, after starting a new one if the last has died."""
        self._task = task or self._task
        self._seeds = np.random.default_rng(seed)
        self._episodes_left = episodes
        self._under_way: set[int] = set()
        self._latest = np.zeros(0, np.int64)
        return self._attempt(self._begin)

    @property
    def can_begin_step(self) -> bool:
        """Whether `begin_step` can be called now."""
        return hasattr(self._simulator, "begin_step")

    def begin_step(self, actions: Columns) -> None:
        """Lets the simulator start on a step, whose result `step` then waits for."""
        self._simulator.begin_step(actions)  # type: ignore[union-attr]

    def step(self, actions: Columns) -> Tick:
        """Steps the simulator. While it waits to be restarted, the ticks have no agents."""
        if (simulator := self._simulator) is not None:
            return self._attempt(lambda: simulator.step(actions))
        time.sleep(min(0.01, self._backoff.seconds_left()))
        if self._backoff.seconds_left():
            return Tick(Rows.blank(self.spec))
        return self._attempt(self._begin)

    def close(self) -> None:
        """Closes the simulator, if one is running."""
        simulator = self._simulator
        self._simulator = None
        if simulator is not None:
            simulator.close()

    def _begin(self) -> Tick:
        self._simulator = self._simulator or self._open()
        self.spec.require_same(self._simulator.spec, "the environment has changed since it first started")
        return self._simulator.reset(int(self._seeds.integers(2**63)), self._episodes_left, self._task)

    def _attempt(self, advance: Callable[[], Tick]) -> Tick:
        try:
            tick = renumbered(advance(), 1, self._restarts << 32)
        except SimulatorError as error:
            self.close()
            problem = self._backoff.note_failure(error, self._good_steps, self._proven)
            lost = sorted(self._under_way.union(self._latest.tolist()))
            self._under_way = set()
            self._latest = np.zeros(0, np.int64)
            self._restarts += 1
            self._good_steps = 0
            return Tick(Rows.blank(self.spec), lost=lost, problems=[problem])
        self._good_steps += 1
        if self.can_begin_step:  # copies of a Gymnasium environment decide at every tick
            self._latest = tick.deciding.episodes
        else:
            self._under_way.update(tick.deciding.episodes.tolist())
            self._under_way.difference_update(tick.lost, (outcome.episode for outcome in tick.outcomes))
        if tick.outcomes:
            self._backoff.failures = 0
            self._proven = True
            if self._episodes_left is not None:
                self._episodes_left = max(0, self._episodes_left - len(tick.outcomes))
        return tick


def renumbered(tick: Tick, stride: int, offset: int) -> Tick:
    """Maps each episode's number n to `n * stride + offset`, so that no two simulators share a number."""
    if stride == 1 and not offset:
        return tick

    def rows(part: Rows) -> Rows:
        return Rows(part.episodes * stride + offset, part.observed, part.reward)

    outcomes = tick.outcomes
    if isinstance(outcomes, Outcomes):
        outcomes = replace(outcomes, episodes=outcomes.episodes * stride + offset)
    elif outcomes:
        outcomes = [outcome._replace(episode=outcome.episode * stride + offset) for outcome in outcomes]
    lost = [episode * stride + offset for episode in tick.lost]
    return Tick(rows(tick.deciding), tick.ended and rows(tick.ended), outcomes, lost, *tick[4:])


def joined_outcomes(parts: Sequence[Sequence[Outcome]]) -> Sequence[Outcome]:
    """Gives the outcomes of all the parts in order, by column if all come so."""
    parts = [part for part in parts if len(part)]
    columns = [part for part in parts if isinstance(part, Outcomes)]
    if len(parts) == 1:
        return parts[0]
    if not parts or len(columns) < len(parts):
        return [outcome for part in parts for outcome in part]
    successes = [np.full(len(part), np.nan) if part.successes is None else part.successes for part in columns]
    masked: Any = np.ma  # numpy does not annotate its functions
    metrics = {
        name: masked.concatenate([part.metrics.get(name, masked.masked_all(len(part))) for part in columns])
        for name in dict.fromkeys(name for part in columns for name in part.metrics)
    }
    return Outcomes(
        np.concatenate([part.episodes for part in columns]),
        np.concatenate([part.terminated for part in columns]),
        np.concatenate([part.total_rewards for part in columns]),
        np.concatenate([part.lengths for part in columns]),
        np.concatenate(successes),
        metrics,
    )

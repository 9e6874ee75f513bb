"""Copies of a Gymnasium environment, stepped one by one."""

import logging
import math
import random
import time
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from actor.environments.bad_values import bad_rows
from actor.environments.doubts import Doubts
from actor.environments.gymnasium import checks, frames, masks
from actor.environments.gymnasium.checks import PLAIN_FLAGS, PLAIN_REWARDS
from actor.environments.gymnasium.instances import Instance, Instances
from actor.environments.gymnasium.metrics import episode_metrics
from actor.environments.gymnasium.process_state import seed_global_generators, seed_spaces
from actor.environments.gymnasium.wrappers import name_method
from actor.environments.interface import Outcome, Rows, Tick
from actor.environments.recovery import ONE_INSTANCE_ADVICE, Backoff, BadValueError
from actor.environments.watchdog import watchdog
from common.config.environments import GymnasiumConfig
from common.config.tasks import Task
from common.data.codec import Array, Columns
from common.data.layout import LARGEST_VALUE, find_bad_value, observed_columns
from common.data.observing import MisfitError, write_row
from common.data.spaces import ActionTranslator
from common.errors import InputError

_KEYS_THAT_BUILD = ("id", "kwargs", "wrappers", "max_steps")

log = logging.getLogger(__name__)


@dataclass(slots=True, eq=False)
class _Copy:
    instance: Instance | None
    step: Any = None
    """The instance's method, which is looked up once for each episode."""
    episode: int = -1
    total_reward: float = 0.0
    length: int = 0
    seed: int | None = None
    """The seed for its next reset, or None to go on with its current random stream."""
    backoff: Backoff = field(default_factory=Backoff)


class _Ending(NamedTuple):
    terminated: bool
    info: Mapping[str, Any]


class GymnasiumCopies:
    """Steps copies of a Gymnasium environment in this process, each as one agent.

    A copy that raises, hangs or gives a value that is not finite loses its episode and is rebuilt, while the others go
    on. A value that does not fit its space is a mistake in the environment's code, and raises MisfitError.
    """

    is_vector = False

    def __init__(
        self,
        config: GymnasiumConfig,
        copies: int,
        fallback_limit: int | None,
        render_mode: str | None = None,
        seed: int = 0,
    ) -> None:
        seed_global_generators(seed)
        self._seeds = np.random.default_rng(seed)
        self._task = Task(env=config)
        self._instances = Instances(config, fallback_limit, render_mode)
        self.metadata = self._instances.first.env.metadata
        self.spec = self._instances.spec
        self._translate = ActionTranslator(self.spec.action)
        self._columns = observed_columns(self.spec)
        self._is_plain = list(self._columns) == ["observation"] and bool(self.spec.observation.shape)
        dtype = np.dtype(self.spec.observation.dtype)
        self._plain_dtypes = (dtype, np.dtype(np.float64), np.dtype(np.float32)) if dtype.kind == "f" else (dtype,)
        self._awaits_masks = bool(self.spec.branches) and not self.spec.masked
        self._mask_choice = config.mask
        self._float_codes = [
            name for name, (_, space) in self.spec.observations.items() if space.codes and "float" in space.dtype
        ]
        self.copies = copies
        self.next_episode = 0
        self.on_observation: Callable[[int, Any, Mapping[str, Any]], None] | None = None
        """Is given the episode, observation and info of each reset and step. A step with a bare array may skip it."""
        self.notes = self._instances.notes
        """These go out with the first tick."""
        self._doubts = Doubts()  # they go out when an episode next ends
        self._proven = False
        self._copies = [_Copy(self._instances.first)]
        try:
            self._copies += (_Copy(self._instances.make(config)) for _ in range(copies - 1))
        except InputError as error:
            self.close()
            raise InputError(f"with one instance open, {error}; {ONE_INSTANCE_ADVICE}") from error

    def reset(self, seed: int, episodes: int | None = None, task: Task | None = None) -> Tick:
        """Starts a new episode in each copy. With `episodes`, no more than that many are ever started."""
        self._task = task or self._task
        self._seeds = np.random.default_rng(seed)
        seed_global_generators(seed)
        for copy in self._copies:
            copy.seed = self._new_seed()
        self._starts_left = math.inf if episodes is None else episodes
        self._playing: list[_Copy] = []
        self._idle = list(self._copies)
        first = Tick(Rows.blank(self.spec), notes=self.notes, doubts=self._instances.doubts)
        self.notes = []
        self._instances.doubts = []
        return self._start_idle(first)

    def step(self, actions: Columns) -> Tick:
        """Steps each playing copy once, and resets those whose episodes end."""
        # The loop is written for speed: with a fast environment, each call in it is a few percent of the actor.
        playing = self._playing
        dog = watchdog
        observed = {name: column.zeros(len(playing)) for name, column in self._columns.items()}
        whole: Any = observed["observation"] if self._is_plain else None
        plain_type = np.ndarray if self._is_plain else None
        shape = self.spec.observation.shape
        dtypes = self._plain_dtypes
        awaits_masks = self._awaits_masks
        rewards = []
        endings: dict[int, _Ending | Exception] = {}  # by row: how its episode ended, or why it is lost
        translated = self._translate(actions) if playing else ()
        dog.calls += 1
        for row, action in enumerate(translated):
            copy = playing[row]
            try:
                dog.calls += 2  # one call has ended, and the next begins
                observation, reward, terminated, truncated, info = copy.step(action)
                if type(reward) is not float:
                    reward = float(reward) if type(reward) in PLAIN_REWARDS else checks.checked_reward(reward)
                if type(info) is not dict:
                    info = checks.checked_info(info)
                goes_on = terminated is False and truncated is False
                if not goes_on and (type(terminated) not in PLAIN_FLAGS or type(truncated) not in PLAIN_FLAGS):
                    terminated = checks.checked_flag("terminated", terminated)
                    truncated = checks.checked_flag("truncated", truncated)
                if type(observation) is plain_type and observation.shape == shape and observation.dtype in dtypes:
                    whole[row] = observation
                else:
                    self._write(copy, observed, row, observation, info, terminated, truncated)
                if terminated or truncated:
                    endings[row] = _Ending(bool(terminated), dict(info))
                elif info and awaits_masks and not copy.length and masks.find_in_info(info, self._mask_choice):
                    raise MisfitError('it gives info["action_mask"] but reset() does not; it must give one too')
            except (Exception, SystemExit) as error:  # noqa: BLE001 (reported, and raised if it persists)
                dog.leave_call()
                endings[row] = checks.unless_fatal(error, "step", _named(copy, "step"))
                rewards.append(0.0)
                dog.calls += 1
                continue
            rewards.append(reward)
            copy.total_reward += reward
            copy.length += 1
        dog.calls += 1
        rows = Rows(self._episodes, observed, np.array(rewards))
        if not sum(map(abs, rewards)) < LARGEST_VALUE or find_bad_value(observed, self.spec):
            bad = self._bad_rows(rows, playing, "step")
            endings |= {row: error for row, error in bad.items() if not isinstance(endings.get(row), Exception)}
        if endings:
            return self._start_idle(self._end(rows, endings))
        if self._idle:
            return self._start_idle(Tick(rows))
        return Tick(rows)

    def random_state(self) -> Any:
        """Gives a value that changes when the first copy draws from its `np_random` or from a global generator."""
        instance = self._copies[0].instance
        own = instance and getattr(instance.env.unwrapped.np_random, "bit_generator", None)
        legacy: Any = np.random.get_state()
        return own and str(own.state), legacy[1].tobytes(), legacy[2], random.getstate()

    def render(self) -> Any:
        """Returns the first copy's frame, or None while that copy is being rebuilt."""
        instance = self._copies[0].instance
        return None if instance is None else instance.env.render()

    def render_unnoticed(self) -> Any:
        """Is like `render`, for a copy that was not opened to render and whose episode must not be changed by it."""
        instance = self._copies[0].instance
        return None if instance is None else frames.render_unnoticed(instance.env)

    def any_instance(self) -> Any:
        """Gives an open instance or, while every copy is being rebuilt, the first that there was."""
        return next((copy.instance for copy in self._copies if copy.instance), self._instances.first).env

    def close(self) -> None:
        """Closes every copy."""
        for copy in self._copies:
            self._discard(copy)

    def _write(
        self,
        copy: _Copy,
        observed: Columns,
        row: int,
        observation: Any,
        info: Mapping[str, Any],
        terminated: bool = False,
        truncated: bool = False,
    ) -> None:
        """Copies an observation and its mask into a row. With nothing left to choose, an empty mask is no fault."""
        assert copy.instance is not None
        if self.on_observation:
            self.on_observation(copy.episode, observation, info)
        source = None if terminated else copy.instance.masks
        mask = source.read(observation, info) if source else None
        write_row(self.spec, observed, row, observation, mask)
        if source and mask is None and not truncated:
            self._doubts.add(f"{self.spec.mask_name} is missing at some steps, and there every action counts as legal")
        if truncated and source and find_bad_value({"mask": observed["mask"][row : row + 1]}, self.spec):
            observed["mask"][row] = True

    def _end(self, rows: Rows, endings: dict[int, _Ending | Exception]) -> Tick:
        """Returns a tick without the rows that ended or failed, and makes their copies idle."""
        ended = []
        outcomes = []
        lost = []
        problems = []
        for row, ending in sorted(endings.items()):
            copy = self._playing[row]
            if isinstance(ending, Exception):
                lost.append(copy.episode)
                problems.append(self._fail(copy, ending))
            else:
                ended.append(row)
                outcomes.append(_outcome(copy, ending))
                self._doubts.add(*self._instances.missing_metrics.take_problems(ending.info))
                copy.backoff.failures = 0
                self._proven = True
            self._idle.append(copy)
        going_on = np.ones(len(self._playing), bool)
        for row in sorted(endings, reverse=True):
            going_on[row] = False
            del self._playing[row]
        final = rows.select(np.array(ended)) if ended else None
        for name in self._float_codes:
            if final and (final.observed[name] % 1).any():
                self._doubts.add(f"{name} is read as codes, but holds fractions; make it a vector in env.observations")
        return Tick(rows.select(going_on.nonzero()[0]), final, outcomes, lost, problems, doubts=self._doubts.take())

    def _start_idle(self, tick: Tick) -> Tick:
        """Starts an episode in each idle copy that may start one, and adds its row to the tick."""
        if not self._playing and self._starts_left and any(copy.backoff.failures for copy in self._idle):
            time.sleep(min(0.1, *(copy.backoff.seconds_left() for copy in self._idle)))
        started: list[_Copy] = []
        waiting = []
        problems = list(tick.problems)
        rows = Rows.blank(self.spec, int(min(len(self._idle), self._starts_left)))
        for copy in self._idle:
            if not self._starts_left or copy.backoff.seconds_left():
                waiting.append(copy)
                continue
            self._starts_left -= 1
            try:
                self._start(copy, rows, len(started))
                started.append(copy)
            except (Exception, SystemExit) as error:  # noqa: BLE001 (reported, and raised if it persists)
                watchdog.leave_call()
                problems.append(self._fail(copy, checks.unless_fatal(error, "reset", _named(copy, "reset"))))
                waiting.append(copy)
        if len(started) < len(rows.episodes):
            rows = rows.select(slice(len(started)))
        if started and find_bad_value(rows.observed, self.spec):
            bad = self._bad_rows(rows, started, "reset")
            problems += [self._fail(started[row], error) for row, error in bad.items()]
            waiting += [started[row] for row in bad]
            good = [row for row in range(len(started)) if row not in bad]
            started = [started[row] for row in good]
            rows = rows.select(np.array(good, int))
        self._idle = waiting
        self._playing += started
        deciding = Rows.joined([tick.deciding, rows]) if started else tick.deciding
        self._episodes: Array = deciding.episodes
        return tick._replace(deciding=deciding, problems=problems)

    def _start(self, copy: _Copy, rows: Rows, row: int) -> None:
        """Resets a copy, and writes its first observation into that row."""
        copy.episode = self.next_episode
        self.next_episode += 1
        copy.total_reward = 0.0
        copy.length = 0
        config: Any = self._task.draw(self._seeds)
        if copy.instance and not builds_the_same(copy.instance.config, config):
            self._discard(copy)
        watchdog.calls += 1
        copy.instance = copy.instance or self._instances.make(config)
        env = copy.instance.env
        if copy.seed is not None:
            seed_spaces(env.unwrapped, copy.seed)
        options = config.reset_options
        options = options if options is None else deepcopy(options)  # the environment may take entries out of them
        observation, info = checks.checked_reset(env.reset(seed=copy.seed, options=options))
        watchdog.calls += 1
        copy.step = env.step
        copy.seed = None
        rows.episodes[row] = copy.episode
        self._write(copy, rows.observed, row, observation, info)

    def _bad_rows(self, rows: Rows, copies: list[_Copy], method: str) -> dict[int, BadValueError]:
        found = bad_rows(rows, self.spec).items()
        return {row: BadValueError(f"{_named(copies[row], method)}{problem}") for row, problem in found}

    def _fail(self, copy: _Copy, error: Exception) -> str:
        problem = copy.backoff.note_failure(error, copy.length, self._proven)
        self._discard(copy)
        self._starts_left += 1
        return problem

    def _discard(self, copy: _Copy) -> None:
        instance = copy.instance
        copy.instance = None
        copy.step = None
        copy.seed = self._new_seed()
        try:
            if instance is not None:
                with watchdog.watching():
                    instance.env.close()
        except (Exception, SystemExit):
            log.exception("the environment also failed to close")

    def _new_seed(self) -> int:
        return int(self._seeds.integers(2**31))


def builds_the_same(one: GymnasiumConfig, other: GymnasiumConfig) -> bool:
    """Says whether an instance that was made for one section can play the other."""
    return one is other or all(getattr(one, key) == getattr(other, key) for key in _KEYS_THAT_BUILD)


def _named(copy: _Copy, method: str) -> str:
    return f"{name_method(copy.instance.env, method)}: " if copy.instance else ""


def _outcome(copy: _Copy, ending: _Ending) -> Outcome:
    if not ending.info:
        return Outcome(copy.episode, ending.terminated, copy.total_reward, copy.length)
    success = ending.info.get("is_success")
    metrics = episode_metrics(ending.info)
    if success is None and metrics.get("success") in (0, 1):
        success = metrics["success"]
    succeeded = None if success is None else bool(np.all(success))
    return Outcome(copy.episode, ending.terminated, copy.total_reward, copy.length, succeeded, metrics)

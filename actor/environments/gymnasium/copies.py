"""Copies of a Gymnasium environment, stepped one by one.

Gymnasium's vector environments are not used: their auto-reset either inserts a row that is no transition, or hands
out a final observation that the environment may have overwritten.
"""

import itertools
import logging
import math
import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from actor.environments.gymnasium import factory, spaces
from actor.environments.gymnasium.wrappers import Env
from actor.environments.interface import Outcome, Rows, Tick
from actor.environments.recovery import Backoff, BadValueError
from actor.environments.watchdog import watchdog
from common.config.environments import GymnasiumConfig
from common.data.codec import Array, Columns
from common.data.layout import LARGEST_VALUE, find_bad_value, observed_columns
from common.data.observing import check_observation, write_row
from common.data.spaces import ActionTranslator
from common.errors import InputError
from common.process.user_modules import describe_error

log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Copy:
    env: Env | None
    episode: int = -1
    total_reward: float = 0.0
    length: int = 0
    success: Any = None
    seed: int | None = None
    """The seed for its next reset, or None to go on with its current random stream."""
    backoff: Backoff = field(default_factory=Backoff)


class GymnasiumCopies:
    """Steps copies of a Gymnasium environment in this process, each as one agent.

    A copy that raises, hangs or gives a bad value loses its episode and is rebuilt, while the others go on.
    """

    def __init__(
        self, config: GymnasiumConfig, copies: int, fallback_limit: int | None, render_mode: str | None = None
    ) -> None:
        self._config = config
        self._fallback_limit = fallback_limit
        self._render_mode = render_mode
        first = self._make()
        self.metadata = first.metadata
        self.spec = spaces.describe(first.observation_space, first.action_space)
        try:
            observation, info = first.reset(seed=0, options=config.reset_options)
        except Exception as error:
            raise InputError(f"cannot reset {config.id}: {describe_error(error)}") from error
        check_observation(self.spec, observation)
        if self.spec.branches and "action_mask" in info:
            self.spec = self.spec.model_copy(update={"masked": True})
        self._translate = ActionTranslator(self.spec.action)
        self._columns = observed_columns(self.spec)
        self._is_plain = list(self._columns) == ["observation"] and bool(self.spec.observation.shape)
        self._copies = [_Copy(first), *(_Copy(self._make()) for _ in range(copies - 1))]
        self._numbers = itertools.count()
        self._proven = False

    def reset(self, seed: int, episodes: int | None = None) -> Tick:
        """Starts a new episode in each copy. With `episodes`, no more than that many are ever started."""
        self._seeds = np.random.default_rng(seed)
        for copy in self._copies:
            copy.seed = self._new_seed()
        self._starts_left = math.inf if episodes is None else episodes
        self._playing: list[_Copy] = []
        self._idle = list(self._copies)
        return self._start_idle(Tick(Rows.blank(self.spec)))

    def step(self, actions: Columns) -> Tick:
        """Steps each playing copy once, and resets those whose episodes end."""
        # The loop is written for speed: with a fast environment, each call in it is a few percent of the actor.
        playing = self._playing
        spec = self.spec
        dog = watchdog
        observed = {name: column.zeros(len(playing)) for name, column in self._columns.items()}
        whole = observed["observation"] if self._is_plain else None
        rewards = np.zeros(len(playing))
        total_size = 0.0
        endings: dict[int, bool | Exception] = {}  # by row: whether it terminated, or why its episode is lost
        translated = self._translate(actions) if playing else ()
        for row, action in enumerate(translated):
            copy = playing[row]
            try:
                dog.calls += 1
                observation, reward, terminated, truncated, info = copy.env.step(action)  # type: ignore[union-attr]
                dog.calls += 1
                reward = float(reward if type(reward) is not np.ndarray else reward.item())
                rewards[row] = reward
                if whole is None:
                    write_row(spec, observed, row, observation, info.get("action_mask"))
                else:
                    whole[row] = observation
            except InputError:
                raise
            except Exception as error:  # noqa: BLE001 (reported, and raised if it persists)
                dog.leave_call()
                endings[row] = error
                continue
            total_size += abs(reward)
            copy.total_reward += reward
            copy.length += 1
            if terminated or truncated:
                endings[row] = bool(terminated)
                copy.success = info.get("is_success")
                if spec.masked and (terminated or find_bad_value({"mask": observed["mask"][row : row + 1]}, spec)):
                    observed["mask"][row] = True  # with nothing left to choose, an empty mask is no fault
            elif copy.length == 1 and spec.branches and not spec.masked and "action_mask" in info:
                raise InputError('step() gives info["action_mask"] but reset() does not; it must give one too')
        rows = Rows(self._episodes, observed, rewards)
        if not total_size < LARGEST_VALUE or find_bad_value(observed, spec):
            bad = self._bad_rows(rows)
            endings |= {row: error for row, error in bad.items() if not isinstance(endings.get(row), Exception)}
        if endings:
            return self._start_idle(self._end(rows, endings))
        if self._idle:
            return self._start_idle(Tick(rows))
        return Tick(rows)

    def render(self) -> Any:
        """Returns the first copy's frame, or None while that copy is being rebuilt."""
        env = self._copies[0].env
        return None if env is None else env.render()

    def close(self) -> None:
        """Closes every copy."""
        for copy in self._copies:
            self._discard(copy)

    def _end(self, rows: Rows, endings: dict[int, bool | Exception]) -> Tick:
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
                success = None if copy.success is None else bool(np.all(copy.success))
                outcomes.append(Outcome(copy.episode, ending, copy.total_reward, copy.length, success))
                copy.backoff.failures = 0
                self._proven = True
            self._idle.append(copy)
        going_on = [row for row in range(len(self._playing)) if row not in endings]
        self._playing = [self._playing[row] for row in going_on]
        final = rows.select(np.array(ended)) if ended else None
        return Tick(rows.select(np.array(going_on, int)), final, outcomes, lost, problems)

    def _start_idle(self, tick: Tick) -> Tick:
        """Starts an episode in each idle copy that may start one, and adds its row to the tick."""
        if not self._playing and self._starts_left and any(copy.backoff.failures for copy in self._idle):
            time.sleep(min(0.1, *(copy.backoff.seconds_left() for copy in self._idle)))
        started = []
        problems = list(tick.problems)
        for copy in list(self._idle):
            if not self._starts_left or copy.backoff.seconds_left():
                continue
            self._starts_left -= 1
            try:
                started.append(self._start(copy))
            except Exception as error:  # noqa: BLE001 (reported, and raised if it persists)
                problems.append(self._fail(copy, error))
                continue
            self._idle.remove(copy)
            self._playing.append(copy)
        deciding = Rows.joined([tick.deciding, *started])
        self._episodes: Array = deciding.episodes
        return tick._replace(deciding=deciding, problems=problems)

    def _start(self, copy: _Copy) -> Rows:
        copy.episode = next(self._numbers)
        copy.total_reward = 0.0
        copy.length = 0
        with watchdog.watching():
            copy.env = copy.env or self._make()
            observation, info = copy.env.reset(seed=copy.seed, options=self._config.reset_options)
        copy.seed = None
        row = Rows.blank(self.spec, 1)
        row.episodes[0] = copy.episode
        write_row(self.spec, row.observed, 0, observation, info.get("action_mask"))
        if problem := find_bad_value(row.observed, self.spec):
            raise BadValueError(problem)
        return row

    def _bad_rows(self, rows: Rows) -> dict[int, BadValueError]:
        singles = (rows.select(slice(row, row + 1)) for row in range(len(rows.episodes)))
        problems = (find_bad_value(single.observed | {"reward": single.reward}, self.spec) for single in singles)
        return {row: BadValueError(problem) for row, problem in enumerate(problems) if problem}

    def _fail(self, copy: _Copy, error: Exception) -> str:
        if isinstance(error, ValueError) and "(expected 5, got 4)" in str(error):
            raise InputError("step() gives 4 values, as in the old Gym; give terminated and truncated in place of done")
        problem = copy.backoff.note_failure(error, copy.length, self._proven)
        self._discard(copy)
        copy.seed = self._new_seed()
        self._starts_left += 1
        return problem

    def _discard(self, copy: _Copy) -> None:
        env = copy.env
        copy.env = None
        try:
            if env is not None:
                with watchdog.watching():
                    env.close()
        except Exception:
            log.exception("the environment also failed to close")

    def _make(self) -> Env:
        return factory.make(self._config, self._fallback_limit, self._render_mode)

    def _new_seed(self) -> int:
        return int(self._seeds.integers(2**31))

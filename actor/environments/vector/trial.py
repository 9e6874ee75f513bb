"""Plays both forms of an environment with the same seeds and random actions, to see whether they are one task.

Where both start alike and a step draws no random number, they must agree step by step. Otherwise only their averages
can be compared. A false alarm costs only speed, since `auto` then steps ordinary copies.
"""

import math
import time
from contextlib import closing
from typing import NamedTuple

import numpy as np

from actor.environments.gymnasium.copies import GymnasiumCopies
from actor.environments.gymnasium.factory import is_vector
from actor.environments.interface import Outcome, Rows
from actor.environments.recovery import LOST_EPISODE
from actor.environments.vector import making
from actor.environments.vector.copies import VectorCopies
from common.config.environments import GymnasiumConfig
from common.data.codec import Array
from common.errors import CoveyError, RunError
from common.policy.noise import Noise, random_actions
from common.process.user_modules import describe_error

_SECONDS = 2.0
_MOST_STEPS = 1000
_ENOUGH_EQUAL_STEPS = 100
_LONGEST_EPISODE = 200
_COMPARED_STEPS = 20  # later, rounding alone may have parted them
_FEWEST_EPISODES = 4
_STANDARD_ERRORS = 6


class _Episode(NamedTuple):
    rows: list[Rows]
    """One for each tick. A terminal observation is left out, since nothing is learnt from it."""
    outcome: Outcome | None
    """This is None if the time ran out."""
    is_random: bool
    """Whether the steps of an ordinary copy drew a random number."""
    doubts: list[str]


def find_difference(form: making.Form, config: GymnasiumConfig) -> str | None:
    """Describes how the vector form is seen to differ, or to fail."""
    if (form.step_limit(config) or 0) > _LONGEST_EPISODE:
        kwargs = {name: value for name, value in config.kwargs.items() if name != "max_episode_steps"}
        config = config.model_copy(update={"kwargs": kwargs, "max_steps": _LONGEST_EPISODE})
    with closing(GymnasiumCopies(config, 1, _LONGEST_EPISODE)) as single:
        try:
            made = making.construct(form, config, 1, 0, None)
            if not is_vector(made):
                return "its vector entry point gives no vector environment"
            with closing(VectorCopies(made, form, config, 1, _LONGEST_EPISODE)) as vector:
                single.spec.require_same(vector.spec, "its spaces or its masks differ")
                return _compare(single, vector, form.name)
        except Exception as error:  # noqa: BLE001 (the user is told, and ordinary copies are played)
            cause = error if isinstance(error, CoveyError) else describe_error(error)
            return f"its vector form did not pass a trial: {cause}"


def _compare(single: GymnasiumCopies, vector: VectorCopies, name: str) -> str | None:
    deadline = time.monotonic() + _SECONDS
    outcomes: list[tuple[Outcome, Outcome]] = []
    all_equal = True
    steps = 0
    while steps < (_ENOUGH_EQUAL_STEPS if all_equal else _MOST_STEPS) and time.monotonic() < deadline:
        one = _play(single, len(outcomes), deadline)
        other = _play(vector, len(outcomes), deadline + _SECONDS, len(one.rows) if one.outcome is None else None)
        if other.doubts and not one.doubts:
            return other.doubts[0]
        what = _first_difference(one, other)
        if what and not one.is_random and _observe_alike(one.rows[0], other.rows[0]):
            return f"{name} gives other {what} than a single copy does, from the same start and actions"
        if one.outcome is None or other.outcome is None:
            break
        outcomes.append((one.outcome, other.outcome))
        all_equal &= not what and one.outcome.length == other.outcome.length
        all_equal &= _are_close(one.outcome.total_reward, other.outcome.total_reward)
        steps += one.outcome.length
    if not outcomes:
        return None
    _play(vector, 0, deadline + _SECONDS, episodes=2)  # which fails if it resets otherwise than it is taken to
    expected, found = zip(*outcomes, strict=True)
    names = [{metric for outcome in each for metric in outcome.metrics} for each in (expected, found)]
    if missing := names[0] - names[1]:
        return f"the info of {name} lacks {min(missing)}"
    return _other_average(_figures(expected), _figures(found), name)


def _play(
    copies: GymnasiumCopies | VectorCopies, seed: int, deadline: float, most_rows: int | None = None, episodes: int = 1
) -> _Episode:
    """Raises RunError if the environment fails."""
    noise = Noise(copies.spec, np.random.default_rng(seed))
    tick = copies.reset(seed, episodes)
    state = copies.random_state() if isinstance(copies, GymnasiumCopies) else None
    rows = [tick.deciding]
    doubts = list(tick.doubts)
    while not tick.problems and (count := len(tick.deciding.episodes)) and len(rows) != most_rows:
        tick = copies.step(random_actions(copies.spec, noise.draw(count), tick.deciding.observed.get("mask")))
        doubts += tick.doubts
        last = tick.ended or tick.deciding
        rows.append(last._replace(observed={}) if tick.terminated().any() else last)
        if time.monotonic() > deadline:
            break
    if tick.problems:
        raise RunError(tick.problems[0].removeprefix(LOST_EPISODE))
    is_random = isinstance(copies, GymnasiumCopies) and state != copies.random_state()
    return _Episode(rows, tick.outcomes[0] if tick.outcomes else None, is_random, doubts)


def _first_difference(one: _Episode, other: _Episode) -> str | None:
    for first, second in zip(one.rows[: _COMPARED_STEPS + 1], other.rows, strict=False):
        if not _are_close(first.reward, second.reward):
            return "rewards"
        if bool(first.observed) != bool(second.observed):
            return "endings"
        if not _observe_alike(first, second):
            return "observations"
    lengths = {min(each.outcome.length, _COMPARED_STEPS) for each in (one, other) if each.outcome}
    return "endings" if len(lengths) > 1 else None


def _observe_alike(one: Rows, other: Rows) -> bool:
    return all(_are_close(column, other.observed[name]) for name, column in one.observed.items())


def _are_close(one: Array | float, other: Array | float) -> bool:
    return bool((np.abs(np.subtract(one, other, dtype=float)) <= 1e-4 + 1e-3 * np.abs(one, dtype=float)).all())


def _figures(outcomes: tuple[Outcome, ...]) -> dict[str, Array]:
    lengths = np.array([outcome.length for outcome in outcomes])
    return {"reward": np.array([outcome.total_reward for outcome in outcomes]) / lengths, "length": lengths}


def _other_average(expected: dict[str, Array], found: dict[str, Array], name: str) -> str | None:
    for figure, one in expected.items():
        other = found[figure]
        if len(one) < _FEWEST_EPISODES or _are_close(one.mean(), other.mean()):
            continue
        error = math.sqrt((one.var(ddof=1) + other.var(ddof=1)) / len(one))
        if abs(one.mean() - other.mean()) > _STANDARD_ERRORS * error:
            means = f"{other.mean():.3g} in {name}, and {one.mean():.3g} in a single copy"
            return f"with random actions the mean {figure} is {means}"
    return None

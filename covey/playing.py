"""What `covey eval` and `covey match` share: checking their arguments, choosing the task, and playing it through."""

import math
import reprlib
import sys
import time
from collections.abc import Callable, Mapping
from numbers import Real
from pathlib import Path
from typing import Any

from actor.evaluation.episodes import Evaluation
from actor.games.series import Series
from common.config import Config
from common.config.environments import NO_ENVIRONMENT, AnyEnvironment
from common.config.layers import Layer, flatten
from common.config.loading import resolve
from common.config.players import absolute_source
from common.config.policies import PolicyConfig
from common.config.sources import override_layer
from common.errors import InputError, RunError, shorten

_PROGRESS_SECONDS = 10
MAX_EPISODES = 1_000_000


def check_overrides(overrides: object) -> None:
    """Raises InputError unless they are a mapping or None."""
    if not isinstance(overrides, Mapping | None):
        raise InputError(f'overrides must be a mapping, such as {{"env.max_steps": 50}}, not {reprlib.repr(overrides)}')


def require_frames(env: AnyEnvironment) -> None:
    """Raises InputError if the environment cannot be recorded."""
    if not env.abilities.gives_frames:
        raise InputError(f"{env.id} cannot be recorded, since it gives no frames; watch it with --render")


def whole_number(name: str, value: Any, least: int, most: float = math.inf) -> int:
    """Gives an argument as an int, and raises InputError unless it is a whole number within these bounds."""
    is_whole = isinstance(value, Real) and not isinstance(value, bool) and value % 1 == 0
    if not (is_whole and least <= value <= most):
        bounds = f"from {least} to {most:,}" if math.isfinite(most) else f"of {least} or more"
        raise InputError(f"{name} must be a whole number {bounds}, not {reprlib.repr(value)}")
    return int(value)


def play_through(
    evaluation: Evaluation | Series, episodes: int, env_id: str, before_step: Callable[[], None] = lambda: None
) -> None:
    """Plays to the end, and prints any problems, and now and then its progress."""
    next_word = time.monotonic() + _PROGRESS_SECONDS
    while not evaluation.done:
        if evaluation.is_hopeless:
            raise RunError(f"{env_id} fails in most episodes with this policy")
        before_step()
        tick = evaluation.advance()
        for problem in (*tick.problems, *tick.doubts):
            print(problem, file=sys.stderr)
        if time.monotonic() > next_word:
            next_word = time.monotonic() + _PROGRESS_SECONDS
            print(f"{len(evaluation.outcomes)} of {episodes} episodes, {evaluation.steps:,} steps", file=sys.stderr)


def config_to_play(trained: Config, overrides: Mapping[str, Any], lesson: int | None) -> Config:
    """Gives a config without lessons, whose `env` is the task to play, so that an override wins over all else."""
    if lesson is not None and not 1 <= lesson <= len(trained.curriculum):
        raise InputError(f"--lesson {lesson}: the run's curriculum has {len(trained.curriculum)} lessons")
    given = override_layer(overrides)
    policies = _with_players(trained, given.values.pop("policies", {}))
    if other := min(given.values.keys() - {"env", "evaluation"}, default=None):
        raise InputError(f"--set can change only env and evaluation here, and not {shorten(other)}")
    if trained.env.id == NO_ENVIRONMENT and not given.section("env").keys() & {"id", "kind"}:
        raise InputError("the run was trained without an environment; name one with --set env.id=ID")
    task = trained.evaluation_task(None if lesson is None else lesson - 1)
    replaced = dict(flatten(given.section("env")))
    ranges: dict[str, Any] = {}
    for path, bounds in task.ranges:
        if ".".join(path) not in replaced:
            place = ranges
            for key in path[:-1]:
                place = place.setdefault(key, {})
            place[path[-1]] = bounds.model_dump(mode="json", exclude_none=True)
    sections = {"env": task.env.model_dump(exclude={"copies"}), "evaluation": trained.evaluation.model_dump()}
    sections["evaluation"]["env"] = ranges
    played = resolve([Layer(sections), given])
    return trained.model_copy(
        update={"env": played.env, "evaluation": played.evaluation, "curriculum": [], "policies": policies}
    )


def _with_players(trained: Config, given: Any) -> dict[str, PolicyConfig]:
    """Gives the run's policies, with other players for those that it did not train."""
    policies = dict(trained.policies)
    fixed = {f"policies.{name}.player": name for name, policy in policies.items() if policy.player}
    for key, source in flatten({"policies": given} if given else {}):
        if key not in fixed or not (isinstance(source, str) and source):
            raise InputError(f"--set can only give a fixed policy another player here, and cannot set {shorten(key)}")
        policies[fixed[key]] = policies[fixed[key]].model_copy(update={"player": absolute_source(source, Path())})
    return policies

"""Tries a config's environment and the user's own code before anything is started."""

import os
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, redirect_stdout
from pathlib import Path
from typing import NamedTuple

from actor.environments import open_environment
from actor.environments.gymnasium.goals import open_goals
from actor.environments.gymnasium.process_state import keeping_global_generators
from actor.environments.interface import Environment
from actor.games.checks import check_game
from actor.games.copies import GameCopies
from common.config import Config
from common.config.environments import NO_ENVIRONMENT
from common.config.tasks import Task
from common.data.game import GameSpec
from common.data.goals import goal_space
from common.data.layout import Layout
from common.data.sizes import check_batch_fits
from common.data.spec import EnvSpec
from common.errors import InputError
from common.process.learner_call import call_learner, has_torch
from common.runs.user_files import Part, named_files
from replay.persistence.dump import check_dump


def check_environment(config: Config) -> Layout | None:
    """Opens one copy of the environment, checks that the config can train on it, and returns its data layout.

    It returns None for an environment that must be opened only once, such as a robot or the Unity editor, and for
    an offline run whose environment is not on this machine.
    """
    if config.env.abilities.one_instance or config.env.id == NO_ENVIRONMENT:
        return None
    if not config.local_actors and not _can_be_opened(config):
        return None
    env = config.training_task().env
    with hosting_an_environment(), closing(open_environment(env, copies=1)) as environment:
        spec = environment.spec
        if config.replay.hindsight:
            goal_space(spec)
            with open_goals(environment, env):
                pass
    for name, task in other_tasks(config).items():
        with opening_other_task(name, task, spec):
            pass
    spec.check_trainable(config)
    layout = Layout.of(config, spec)
    check_batch_fits(config, layout)
    return layout


def _can_be_opened(config: Config) -> bool:
    try:
        with hosting_an_environment(), closing(open_environment(config.training_task().env, copies=1)):
            return True
    except InputError as error:
        warnings.warn(f"the demonstrations are not checked against the environment: {error}", stacklevel=1)
        return False


def inspect_game(config: Config) -> GameSpec | None:
    """Opens one copy of a game, checks that the config can train it, and returns its spec.

    It returns None for a game that must be opened only once, as in the Unity editor.
    """
    if config.env.abilities.one_instance:
        return None
    with hosting_an_environment():
        with closing(GameCopies(config, config.training_task().env, 1, for_training=True)) as copies:
            game = copies.spec
        for name, task in other_tasks(config).items():
            with closing(GameCopies(config, task.env, 1, for_training=True)) as copies:
                if differences := game.differences(copies.spec):
                    raise InputError(f"{name}: it must be the game that training begins with: its {differences[0]}")
        check_game(config, game)
    return game


class Training(NamedTuple):
    """What one policy is trained with. Outside a game there is one such policy."""

    config: Config
    layout: Layout | None
    """None if the environment cannot be tried beforehand."""


def inspect_training(config: Config, try_environment: bool = True) -> tuple[GameSpec | None, list[Training]]:
    """Checks the environment, whether or not it is a game, and returns any game's spec and each trained policy."""
    if not config.is_game:
        return None, [Training(config, check_environment(config) if try_environment else None)]
    if not try_environment or (game := inspect_game(config)) is None:
        return None, [Training(config, None)]
    configs = {name: config.for_policy(name) for name in game.trained}
    return game, [Training(own, Layout.of(own, game.policies[name].spec)) for name, own in configs.items()]


def other_tasks(config: Config) -> dict[str, Task]:
    """Gives each task that differs from the one that training begins with, under a name for messages."""
    if not config.env.abilities.starts_on_demand:
        return {}  # a Unity scene's tasks differ only in parameters, which are not worth starting a player for
    later = range(1, config.last_lesson + 1)
    tasks = {f"curriculum: lesson {number + 1}": config.training_task(number) for number in later}
    if config.evaluation.env:
        tasks["evaluation.env"] = config.evaluation_task()
    return tasks


@contextmanager
def opening_other_task(name: str, task: Task, spec: EnvSpec) -> Iterator[Environment]:
    """Opens one copy, which must have this spec. An InputError, in the block too, gets the task's name."""
    try:
        with hosting_an_environment(), closing(open_environment(task.env, copies=1)) as environment:
            spec.require_same(environment.spec, "it must have the spaces that training begins with")
            yield environment
    except InputError as error:
        raise InputError(f"{name}: {error}") from error


def check_start(config: Config, layout: Layout | None) -> None:
    """Checks the replay dump that `replay.start_from` names, against `layout` if that is known."""
    if config.replay.start_from:
        check_dump(Path(config.replay.start_from), layout)


def check_user_code(config: Config, layout: Layout | None, copies: Mapping[Part, Path]) -> None:
    """Loads the user's files, or `copies` in their place. With a `layout` it also builds, updates and exports them."""
    if named_files(config) and has_torch():
        job = {"config": config.model_dump_json(), "spec": layout and layout.spec.to_json(), "copies": copies}
        call_learner("try_out", job)


@contextmanager
def hosting_an_environment() -> Iterator[None]:
    """Keeps what a simulator prints, from Python or C, out of a command's JSON, and the caller's random state whole."""
    sys.stdout.flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr), keeping_global_generators():
            yield
    finally:
        os.dup2(original, 1)
        os.close(original)

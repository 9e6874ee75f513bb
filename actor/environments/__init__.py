"""Simulators behind one interface, in which agents are known by their episode's number."""

from functools import partial

import numpy as np

from actor.environments.group import Group, Restarting
from actor.environments.interface import Environment, Launch
from common.config.environments import NO_ENVIRONMENT, AnyEnvironment, GymnasiumConfig, UnityConfig
from common.errors import InputError


def open_environment(
    config: AnyEnvironment, copies: int, fallback_limit: int | None = None, launch: Launch | None = None
) -> Environment:
    """Starts that many copies of the environment.

    `fallback_limit` truncates episodes where the environment has no step limit of its own. A Unity scene serves for
    both training and evaluation, and applies it only to evaluations.
    """
    if config.id == NO_ENVIRONMENT:
        raise InputError("the run was trained offline without an environment; name one with --set env.id=ID")
    launch = launch or Launch()
    if isinstance(config, UnityConfig):
        return _open_scenes(config, 1 if config.editor else copies, fallback_limit, launch)
    assert isinstance(config, GymnasiumConfig)  # a game is opened as GameCopies
    if config.subprocess:
        from actor.environments.gymnasium.processes import open_in_processes

        return open_in_processes(config, copies, fallback_limit, launch.seed)
    from actor.environments.vector.choice import open_copies

    return open_copies(config, copies, fallback_limit, seed=launch.seed)


def fingerprint(config: AnyEnvironment) -> dict[str, str]:
    """Hashes the code of an open environment. A Unity build has none, since its files differ between systems."""
    if isinstance(config, UnityConfig):
        return {}
    from actor.environments.gymnasium.fingerprint import code_fingerprint

    return code_fingerprint(config)


def _open_scenes(config: UnityConfig, players: int, fallback_limit: int | None, launch: Launch) -> Environment:
    from actor.environments.unity.scene import Scene

    openers = []
    for number, seeds in enumerate(np.random.default_rng(launch.seed).spawn(players)):
        log = launch.logs and launch.logs / f"{launch.name}-player-{number}.log"
        openers.append(partial(Restarting, partial(Scene, config, fallback_limit, launch, seeds, log)))
    return Group(openers) if players > 1 else openers[0]()

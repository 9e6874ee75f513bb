"""Simulators behind one interface, in which agents are known by their episode's number."""

from functools import partial

from actor.environments.interface import Environment
from common.config.schema import EnvConfig


def open_environment(config: EnvConfig, copies: int, fallback_limit: int | None = None) -> Environment:
    """`fallback_limit` truncates episodes where the environment has no step limit of its own."""
    if config.subprocess:
        from actor.environments.group import Group, Restarting
        from actor.environments.subprocess_copy import SubprocessCopy

        return Group([partial(Restarting, partial(SubprocessCopy, config, fallback_limit))] * copies)
    from actor.environments.gymnasium_copies import GymnasiumCopies

    return GymnasiumCopies(config, copies, fallback_limit)

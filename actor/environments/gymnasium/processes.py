"""Shares the copies of an environment among child processes, as `env.processes` asks."""

import re
from functools import partial

import gymnasium
import numpy as np

from actor.environments.group import Group, Restarting
from actor.environments.gymnasium.lookup import entry_module
from actor.environments.gymnasium.subprocess_copies import SubprocessCopies
from common.config.environments import GymnasiumConfig
from common.process.resources import available_cores

_INDEPENDENT_SUITES = re.compile(r"ALE/|MinAtar/|\w+NoFrameskip-v")


def open_in_processes(config: GymnasiumConfig, copies: int, fallback_limit: int | None, seed: int) -> Group:
    """Starts the processes. The user's module is imported only in them."""
    count = _count(config, copies)
    notes = []
    opened = []
    if count is None:
        # Only a process that has made the environment knows whether it is a vector one, which needs no others.
        seeds = _seeds(seed, copies)
        first = SubprocessCopies(config, 1, fallback_limit, seeds[0])
        count = 1 if first.is_vector else copies
        if first.is_vector and first.copies == 1 < copies:
            first.close()
        else:
            opened.append(first)
        if count > available_cores():
            notes.append(
                "env.subprocess gives each copy a process, in case it has global state; if several can share one, "
                "a number in env.processes is faster"
            )
    shares = [len(range(index, copies, count)) for index in range(count)]
    openers = [
        partial(SubprocessCopies, config, share, fallback_limit, each)
        for share, each in zip(shares, _seeds(seed, count), strict=True)
    ]
    running = [*opened, *[None] * (count - len(opened))]
    return Group([partial(Restarting, *both) for both in zip(openers, running, strict=True)], notes)


def _seeds(seed: int, count: int) -> list[int]:
    return np.random.default_rng(seed).integers(2**63, size=count).tolist()


def _count(config: GymnasiumConfig, copies: int) -> int | None:
    """Gives the number of processes, or None if that depends on what the environment turns out to be."""
    if isinstance(config.processes, int):
        return min(config.processes, copies)
    if config.processes == "each" or copies == 1:
        return copies
    if config.vector == "always":
        return 1
    return min(copies, available_cores()) if _has_no_global_state(config) else None


def _has_no_global_state(config: GymnasiumConfig) -> bool:
    """That is known of Gymnasium's own environments and wrappers, and of Atari and MinAtar."""
    registration = gymnasium.registry.get(config.id)
    is_gymnasiums = registration is not None and entry_module(registration).startswith("gymnasium.envs.")
    has_own_wrappers = any(":" in wrapper.name or "." in wrapper.name for wrapper in config.wrappers)
    return (is_gymnasiums or bool(_INDEPENDENT_SUITES.match(config.id))) and not has_own_wrappers

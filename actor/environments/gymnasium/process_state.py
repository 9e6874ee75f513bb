"""The state of the whole process that environments often rely on: its arguments and its global random generators."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


@contextmanager
def without_arguments() -> Iterator[None]:
    """Hides the process's arguments, so that an environment that parses them finds none and takes its defaults."""
    arguments = sys.argv
    sys.argv = arguments[:1]
    try:
        yield
    finally:
        sys.argv = arguments


def seed_global_generators(seed: int) -> None:
    """Seeds `random` and `np.random`, which many environments draw from in place of their own `np_random`."""
    random.seed(seed)
    np.random.seed(np.random.SeedSequence(seed).generate_state(2))


@contextmanager
def keeping_global_generators() -> Iterator[None]:
    """Puts `random` and `np.random` back afterwards as they were."""
    states = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


def seed_spaces(env: Any, seed: int) -> None:
    """Seeds an environment's spaces, which it may sample itself, as for an opponent's move."""
    for name in ("action_space", "observation_space"):
        if space := getattr(env, name, None):
            space.seed(seed)

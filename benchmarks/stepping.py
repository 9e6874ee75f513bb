"""Steps a second of each way to run an environment, with random actions, against stepping it bare."""

import argparse
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any

import gymnasium
import numpy as np

from actor.environments import open_environment
from actor.environments.interface import Environment
from benchmarks.harness import show, show_ratio
from common.config.environments import GymnasiumConfig
from common.errors import InputError
from common.policy.noise import Noise, random_actions

_SECONDS = 0.15
_TURNS = 5
_BATCHES = 61
_CASES: list[tuple[str, int, dict[str, Any]]] = [
    ("CartPole-v1", 1024, {"vector": "always"}),
    ("CartPole-v1", 4096, {"vector": "always"}),
    ("MinAtar/Breakout-v1", 128, {}),
    ("Pendulum-v1", 16, {}),
    ("Pendulum-v1", 16, {"subprocess": True}),
    ("HalfCheetah-v5", 16, {}),
    ("HalfCheetah-v5", 16, {"subprocess": True}),
    ("ALE/Pong-v5", 8, {"subprocess": True}),
    ("ALE/Pong-v5", 8, {"vector": "always"}),
]

Stepper = Callable[[int], int]
"""Takes the numbered step in all copies, and gives the number of transitions."""


def main(arguments: argparse.Namespace) -> None:
    """Times Covey and the bare loop in turns. The bare loop has one process, and counts resets as steps."""
    for env_id, copies, keys in _CASES:
        print(f"Steps a second: {env_id}, {copies} copies, {keys or 'in the actor'}")
        with ExitStack() as cleanup:
            try:
                open_environment(GymnasiumConfig(id=env_id), 1).close()  # this also registers its id here
            except InputError as error:
                print(f"  skipped: {error}")
                continue
            environment = cleanup.enter_context(closing(open_environment(GymnasiumConfig(id=env_id, **keys), copies)))
            bare = _bare_vector if "vector" in keys else _bare_copies
            steppers = [_covey(environment, copies), bare(env_id, copies, cleanup)]
            ours, theirs = np.array([[_rate(stepper) for stepper in steppers] for _ in range(_TURNS)]).T
        show("Covey", ours.tolist(), "/s")
        show("bare", theirs.tolist(), "/s")
        show_ratio("of that, as the median of the turns", float(np.median(ours / theirs)))


def _rate(stepper: Stepper) -> float:
    steps = 0
    ticks = 0
    started = time.perf_counter()
    while (seconds := time.perf_counter() - started) < _SECONDS:
        steps += stepper(ticks % _BATCHES)
        ticks += 1
    return steps / seconds


def _covey(environment: Environment, copies: int) -> Stepper:
    noise = Noise(environment.spec, np.random.default_rng(0))
    batches = [random_actions(environment.spec, noise.draw(copies), None) for _ in range(_BATCHES)]
    tick = environment.reset(0)

    def step(number: int) -> int:
        nonlocal tick
        count = len(tick.deciding.episodes)
        tick = environment.step({name: column[:count] for name, column in batches[number].items()})
        return count

    return step


def _bare_vector(env_id: str, copies: int, cleanup: ExitStack) -> Stepper:
    env = cleanup.enter_context(closing(gymnasium.make_vec(env_id, copies)))
    env.reset(seed=0)
    batches = [env.action_space.sample() for _ in range(_BATCHES)]

    def step(number: int) -> int:
        env.step(batches[number])
        return copies

    return step


def _bare_copies(env_id: str, copies: int, cleanup: ExitStack) -> Stepper:
    envs = [cleanup.enter_context(gymnasium.make(env_id, disable_env_checker=True)) for _ in range(copies)]
    for seed, env in enumerate(envs):
        env.reset(seed=seed)
    batches = [[env.action_space.sample() for env in envs] for _ in range(_BATCHES)]

    def step(number: int) -> int:
        for env, action in zip(envs, batches[number], strict=True):
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
        return copies

    return step

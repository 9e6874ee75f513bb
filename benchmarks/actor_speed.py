"""A real actor's steps a second on one core, with its policy, pulls and sending, against bare stepping."""

import argparse
import time
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import psutil

from benchmarks.harness import FIRST_CORE, LAST_CORE, cluster, on_core, show, show_ratio
from common.data.spaces import ActionTranslator
from common.policy.agents import Agents
from common.policy.runtime import OnnxRuntime
from common.runs.checkpoint import Checkpoint

_SECONDS = 1.5
_REPEATS = 5
_COPIES = 16
_TICKS = 1000


def main(arguments: argparse.Namespace) -> None:
    """Measures an actor's steps a second on two environments, against stepping them with no policy or network."""
    measure("HalfCheetah-v5", [256, 256], 0.7)
    measure("Pendulum-v1", [64, 64], 0.6)


def measure(env_id: str, hidden: list[int], floor: float) -> None:
    """Times the actor and the bare loops in turn, on the same core, since a shared machine's speed drifts."""
    print(f"Steps a second: {env_id}, {_COPIES} copies, layers {hidden}, one core")
    overrides = {
        "env.copies": _COPIES,
        "network.hidden": hidden,
        "replay.samples_per_insert": 0.1,  # the policy keeps changing, but the learner holds nobody back
        "replay.slack": 10**4,
        "learner.compile": "never",
    }
    rates: dict[str, list[float]] = {"Covey": [], "random actions": [], "the policy's actions": []}
    with on_core(LAST_CORE), cluster(env_id, overrides) as running:
        running.start("learner", LAST_CORE)
        running.start("replay", LAST_CORE)
        actor = psutil.Process(running.start("actor", FIRST_CORE).process.pid)
        random_actions = _random_actions(env_id)
        running.until(lambda status: status["run"]["updates"] > 10)
        for _ in range(_REPEATS):
            # The actor runs meanwhile, so its next heartbeats are free of the pause below.
            policy_actions = _policy_actions(running.client.save_checkpoint()[0])
            rates["Covey"].append(running.rate(lambda status: status["run"]["env_steps"], _SECONDS))
            actor.suspend()
            with on_core(FIRST_CORE):
                rates["random actions"].append(_bare_rate(env_id, random_actions))
                rates["the policy's actions"].append(_bare_rate(env_id, policy_actions))
            actor.resume()
    ours = rates.pop("Covey")
    show("Covey", ours, "/s")
    for name, bare in rates.items():
        show(f"bare stepping, {name}", bare, "/s")
        show_ratio("of that, as the median of the turns", float(np.median(np.divide(ours, bare))), floor)


def _random_actions(env_id: str) -> list[list[Any]]:
    space = gymnasium.make(env_id).action_space
    return [[space.sample() for _ in range(_COPIES)] for _ in range(_TICKS)]


def _policy_actions(checkpoint: str) -> list[list[Any]]:
    """Records the policy's actions for replaying, since a simulator's cost depends on what its agent does."""
    saved = Checkpoint.read(Path(checkpoint), with_state=False)
    config = saved.description.config
    spec = saved.description.spec
    agents = Agents.exploring(config, spec, np.random.default_rng(0))
    policy = OnnxRuntime(saved.policy)
    copies, observations = _start(config.env.id)
    translate = ActionTranslator(spec.action)
    actions = []
    for _ in range(_TICKS):
        chosen = agents.act(policy, np.arange(_COPIES), {"observation": np.array(observations)})
        actions.append(list(translate(chosen)))
        steps = [env.step(action) for env, action in zip(copies, actions[-1], strict=True)]
        observations = [env.reset()[0] if any(step[2:4]) else step[0] for env, step in zip(copies, steps, strict=True)]
    return actions


def _start(env_id: str) -> tuple[list[gymnasium.Env[Any, Any]], list[Any]]:
    copies = [gymnasium.make(env_id, disable_env_checker=True) for _ in range(_COPIES)]
    return copies, [env.reset(seed=seed)[0] for seed, env in enumerate(copies)]


def _bare_rate(env_id: str, actions: list[list[Any]]) -> float:
    """Plays the actions from the same start, again and again, until the time is long enough to trust."""
    copies, _ = _start(env_id)
    steps = 0
    started = time.perf_counter()
    while (seconds := time.perf_counter() - started) < _SECONDS / 2:
        for seed, env in enumerate(copies):
            env.reset(seed=seed)
        for tick in actions:
            for env, action in zip(copies, tick, strict=True):
                if any(env.step(action)[2:4]):
                    env.reset()
        steps += _TICKS * _COPIES
    return steps / seconds

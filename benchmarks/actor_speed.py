"""A real actor's steps a second on one core, with its policy, pulls and sending, against bare stepping."""

import argparse
import signal
import time
from typing import Any

import gymnasium

from benchmarks.harness import FIRST_CORE, LAST_CORE, cluster, on_core, show, show_ratio

_SECONDS, _REPEATS, _COPIES = 2, 5, 16


def main(arguments: argparse.Namespace) -> None:
    for env_id, hidden, floor in (("HalfCheetah-v5", [256, 256], 0.8), ("Pendulum-v1", [64, 64], 0.6)):
        print(f"Steps a second: {env_id}, {_COPIES} copies, layers {hidden}, one core")
        settings = {
            "env.copies": _COPIES,
            "network.hidden": hidden,
            "replay.samples_per_insert": 0.1,  # the policy keeps changing, but the learner holds nobody back
            "replay.slack": 10**6,
            "learner.compile": "never",
        }
        with cluster(env_id, settings, LAST_CORE) as running:
            running.start("learner", LAST_CORE)
            running.start("replay", LAST_CORE)
            actor = running.start("actor", FIRST_CORE)
            running.until(lambda status: status["run"]["updates"] > 10)
            copies = _bare_copies(env_id)
            ours, bare = [], []
            for _ in range(_REPEATS):  # in turn, since a shared machine's speed drifts
                ours.append(running.rate(lambda status: status["run"]["env_steps"], _SECONDS))
                actor.process.send_signal(signal.SIGSTOP)
                with on_core(FIRST_CORE):
                    bare.append(_bare_rate(copies))
                actor.process.send_signal(signal.SIGCONT)
        show_ratio("of bare stepping", show("Covey", ours, "/s") / show("bare stepping", bare, "/s"), floor)


def _bare_copies(env_id: str) -> list[gymnasium.Env[Any, Any]]:
    copies = [gymnasium.make(env_id, disable_env_checker=True) for _ in range(_COPIES)]
    for seed, env in enumerate(copies):
        env.reset(seed=seed)
    return copies


def _bare_rate(copies: list[gymnasium.Env[Any, Any]]) -> float:
    actions = [copies[0].action_space.sample() for _ in range(997)]
    started, steps = time.perf_counter(), 0
    while time.perf_counter() - started < _SECONDS:
        for env in copies:
            steps += 1
            if any(env.step(actions[steps % len(actions)])[2:4]):
                env.reset()
    return steps / (time.perf_counter() - started)

"""Whether more actors give more steps, on a simulator that sleeps, so that two cores can carry 64 of them."""

import argparse
import time
from functools import partial
from statistics import linear_regression
from typing import Any

import psutil

from benchmarks.harness import Cluster, cluster, show, show_ratio
from covey.local.child import Child

_COUNTS = (1, 8, 64)
_SETTLING_SECONDS = 3
_SECONDS = 15
# An actor steps its copies in turn, so it makes up to 100 steps a second however many it has. With one copy each, 64
# actors would call their policies 6,400 times a second, each time with cold caches, and that fills two cores.
_SIMULATOR = {"env.kwargs": {"step_seconds": 0.01}, "env.copies": 8, "learner.compile": "never"}
_PPO = {"algorithm": {"name": "ppo", "rollout_steps": 128, "sequence_length": 16, "minibatch_size": 1024}}
_RUNS: dict[str, dict[str, Any]] = {
    "SAC": {"replay": {"min_size": 100, "samples_per_insert": 4}},
    "PPO": _PPO,
    "PPO with overlap": _PPO | {"algorithm.overlap": True},
}
_FLOOR = 0.85


def main(_: argparse.Namespace) -> None:
    """Compares the steps stored a second by 8 and by 64 actors with that many times one actor's."""
    for name in _RUNS:
        measure(name)


def measure(name: str) -> None:
    """Adds actors to one run, and shows each count's rate beside the share of the time that the learner is busy."""
    print(f"Steps stored a second on a simulator that sleeps 10 ms a step: {name}")
    # Without overlap, a round's actors wait for every moment that the learner works.
    bottleneck_share = 1 - _FLOOR if name == "PPO" else _FLOOR
    with cluster("benchmarks.shapes:Shapes-v0", _SIMULATOR | _RUNS[name]) as running:
        running.start("replay")
        running.start("learner")
        actors: list[Child] = []
        alone = 0.0
        for count in _COUNTS:
            add_actors(running, actors, count)
            psutil.cpu_percent()
            rate, busy = rate_and_busy_share(running, _SECONDS)
            show(f"{count} at once: learner {busy:.0%} busy, cores {psutil.cpu_percent():.0f}%", [rate], "/s")
            alone = alone or rate
            if count > 1:
                show_ratio("of linear", rate / (count * alone), _FLOOR if busy < bottleneck_share else None)


def add_actors(running: Cluster, actors: list[Child], count: int) -> None:
    """Starts actors until there are `count`, and waits until each has stored steps.

    The run is paused while they start, so that they have the cores to themselves.
    """
    running.until(lambda _: True)
    running.client.set_paused(True)
    actors += [running.start("actor") for _ in range(count - len(actors))]
    running.until(partial(_have, count, "gauges", "pull_seconds"))
    running.client.set_paused(False)
    running.until(partial(_have, count, "counters", "steps"))


def _have(count: int, kind: str, name: str, status: dict[str, Any]) -> bool:
    return sum(name in process[kind] for process in status["processes"] if process["role"] == "actor") == count


def rate_and_busy_share(running: Cluster, seconds: float) -> tuple[float, float]:
    """Returns the steps stored a second, less any stale ones, and the share of the time that the learner trains.

    Steps arrive in bursts, so this fits a line to its readings. They are few, since each costs the cores a little.
    """
    time.sleep(_SETTLING_SECONDS)
    readings = []
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        run = running.client.status()["run"]
        counters = run["counters"]
        useful = run["env_steps"] - counters.get("stale_steps", 0)
        readings.append((time.monotonic(), useful, counters.get("training_seconds", 0)))
        time.sleep(0.25)
    times, steps, training_seconds = zip(*readings, strict=True)
    return linear_regression(times, steps).slope, linear_regression(times, training_seconds).slope

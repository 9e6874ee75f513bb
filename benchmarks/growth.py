"""What happens with larger tables, more actors and longer runs."""

import argparse
import time

import psutil

from benchmarks.harness import cluster, show, show_ratio
from benchmarks.replay_speed import filled_table
from benchmarks.scaling import add_actors, rate_and_busy_share
from covey.local.child import Child

# Actors play the policy, and not the random actions of a warm-up, at both counts. Replay never holds them back.
_BARELY_LEARNING = {"replay.min_size": 1000, "replay.samples_per_insert": 1e-6}
_SECONDS = 8
_GROWING_SECONDS = 8  # until the new actors' messages have their full size, steps are taken faster than they are stored


def main(_: argparse.Namespace) -> None:
    """Measures how sampling slows as the table grows, and how throughput changes from 4 actors to 40."""
    print("Prioritised samples with updates a second, by the size of the table")
    smaller = None
    for steps in (10**5, 10**6, 10**7):
        with filled_table(steps) as table:
            rate = show(f"{steps:,} steps", table.sample_rates(), "/s")
        if smaller:
            show_ratio("of the rate at a tenth of the size", rate / smaller, round(1 / 1.5, 3))
        smaller = rate

    more_actors()


def more_actors() -> None:
    """Measures 4 actors before and after 40, since a shared machine's speed drifts."""
    print("Steps stored a second, by the number of actors: Pendulum-v1")
    with cluster("Pendulum-v1", _BARELY_LEARNING) as running:
        running.start("replay")
        running.start("learner")
        actors: list[Child] = []
        add_actors(running, actors, 4)
        before, _ = rate_and_busy_share(running, _SECONDS)
        add_actors(running, actors, 40)
        time.sleep(_GROWING_SECONDS)
        many = show("40 actors", [rate_and_busy_share(running, _SECONDS)[0] for _ in range(2)], "/s")
        show("an actor's resident memory", [_megabytes(actor) for actor in actors], "MB")
        for actor in actors[4:]:
            psutil.Process(actor.process.pid).suspend()
        after, _ = rate_and_busy_share(running, _SECONDS)
        show_ratio("of the rate with 4", many / show("4 actors", [before, after], "/s"), 0.8)


def soak(arguments: argparse.Namespace) -> None:
    """Trains for a long time and prints each process's memory, to show up leaks."""
    print(f"Resident memory over {arguments.soak_minutes:g} minutes of training, once the table is full")
    overrides = {
        "replay": {"capacity": 20_000, "sampler": "proportional"},
        "evaluation.every_steps": 5000,
        "stop.return": None,
    }
    with cluster("pendulum", overrides | {"learner.compile": "always"}) as running:
        for role in ("learner", "replay", "actor"):
            running.start(role)
        running.until(lambda status: status["run"]["env_steps"] > 25_000)
        readings = []
        for _ in range(30):
            time.sleep(2 * arguments.soak_minutes)
            readings.append([_megabytes(child) for child in running.launcher.children])
        print(f"  {running.client.status()['run']['updates']:,} updates")
        for child, series in zip(running.launcher.children, zip(*readings, strict=True), strict=True):
            print(f"  {child.name:<12}" + " ".join(f"{value:7.1f}" for value in (*series[::6], series[-1])) + " MB")


def _megabytes(child: Child) -> float:
    return psutil.Process(child.process.pid).memory_info().rss / 1e6

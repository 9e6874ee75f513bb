"""What `deterministic: true` costs: training's speed with it, against its speed without."""

import argparse
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import covey
from benchmarks.harness import show

_ROUNDS = 3
_SECONDS = 8
_TASKS: dict[str, tuple[str, dict[str, Any]]] = {
    "SAC, eager": ("pendulum", {"learner.compile": "never"}),
    "SAC, compiled": ("pendulum", {"learner.compile": "always"}),
    "PPO, eager": ("cartpole-ppo", {"learner.compile": "never"}),
}


def main(arguments: argparse.Namespace) -> None:
    """Trains each task for a fixed time, in turn freely and in lock step, with one actor and with two."""
    for name, (source, overrides) in _TASKS.items():
        for actors in (1, 2):
            print(f"Steps a second of {name}, on {source} with actor.count {actors}")
            speeds: dict[bool, list[float]] = {False: [], True: []}
            for seed in range(_ROUNDS):
                for deterministic in (True, False) if seed % 2 else (False, True):
                    settings = overrides | {"deterministic": deterministic, "actor.count": actors, "seed": seed}
                    speeds[deterministic].append(_speed(source, settings))
            free = show("free", speeds[False], "/s")
            print(f"  in lock step it has {show('deterministic', speeds[True], '/s') / free:.2f} of that speed")


def _speed(source: str, overrides: Mapping[str, Any]) -> float:
    """Returns one run's steps a second, from its first update on, so that neither warm-up nor compiling counts."""
    progress: list[covey.ProgressEvent] = []

    def note(event: covey.Event) -> None:
        if isinstance(event, covey.ProgressEvent) and event.updates and event.status["run"]["state"] == "running":
            progress.append(event)
            if event.seconds > progress[0].seconds + _SECONDS:
                event.stop()

    with tempfile.TemporaryDirectory() as folder:
        endless = {**overrides, "stop.env_steps": 10**9, "stop.return": None, "evaluation.every_steps": 5000}
        covey.train(source, Path(folder, "run"), endless, callbacks=[note], quiet=True)
    return (progress[-1].env_steps - progress[0].env_steps) / (progress[-1].seconds - progress[0].seconds)

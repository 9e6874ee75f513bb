"""Training's speed with a callback and the MLflow tracker, against its speed without them."""

import argparse
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import covey
from benchmarks.harness import show, show_ratio
from benchmarks.mlflow_server import mlflow_server
from covey.events import EndEvent, Event

_FLOOR = 0.97
_WARM_UP_SECONDS = 90  # the first build of the update counts as training time
_TASKS: dict[str, tuple[str, dict[str, Any]]] = {
    "SAC": ("pendulum", {"evaluation.every_steps": 5000}),
    "PPO": ("CartPole-v1", {"algorithm.name": "ppo", "evaluation.every_steps": 50_000}),
}


def main(arguments: argparse.Namespace) -> None:
    """Trains each algorithm for a fixed time, in turn with and without its watchers."""
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    seconds = arguments.watched_seconds
    # The server stands for another machine, so it gets only the time that nothing else wants.
    with tempfile.TemporaryDirectory() as folder, mlflow_server(Path(folder), niceness=19) as port:
        uri = f"http://127.0.0.1:{port}"
        for name, (source, overrides) in _TASKS.items():
            print(f"Steps a second of {name} on {source}, in runs of {seconds:g} s")
            # This run fills the compiler's cache, and has the server load what it loads at its first requests.
            _speed(source, overrides, _WARM_UP_SECONDS, uri)
            speeds: dict[str | None, list[float]] = {None: [], uri: []}
            for pair in range(arguments.watched_pairs):
                # The order alternates, so that a drift in the machine's speed favours neither.
                for tracker in (uri, None) if pair % 2 else (None, uri):
                    speeds[tracker].append(_speed(source, {**overrides, "seed": pair}, seconds, tracker))
            alone = show("alone", speeds[None], "/s")
            watched = show("with a callback and MLflow", speeds[uri], "/s")
            show_ratio("of the speed alone", watched / alone, _FLOOR)


def _speed(source: str, overrides: Mapping[str, Any], seconds: float, tracker: str | None) -> float:
    """Returns one run's steps a second. With a `tracker`, which is a server's URI, the run has a callback too."""
    limits = {"stop.seconds": seconds, "stop.env_steps": None, "stop.return": None}
    settings = {**overrides, **limits, "learner.compile": "always"}  # or a build would start in each run
    events: list[Event] = []
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder, "run")
        if tracker:
            settings["tracking.mlflow.uri"] = tracker
        summary = covey.train(source, run, settings, callbacks=[events.append] if tracker else [], quiet=True)
    if tracker:
        _require_watched(events, tracker, summary.env_steps)
    return summary.env_steps / summary.seconds


def _require_watched(events: list[Event], tracker: str, env_steps: int) -> None:
    """A watcher that did nothing would cost nothing."""
    from mlflow import MlflowClient

    client = MlflowClient(tracker)
    experiments = [each.experiment_id for each in client.search_experiments()]
    latest = client.search_runs(experiments, max_results=1)
    if not (latest and latest[0].data.metrics.get("summary/env_steps") == env_steps):
        raise SystemExit("MLflow did not get the whole run")
    if not (len(events) > 1 and isinstance(events[-1], EndEvent)):
        raise SystemExit("the callback did not get the run's events")

"""Trains a preset through the daemons and writes its curve, as a process of its own, so that its start is cold."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import covey
from covey.events import EvaluationEvent, Event, ProgressEvent


class CurveWriter:
    """A callback that appends a run's progress and scores to the job's curve."""

    def __init__(self, job: dict[str, Any]) -> None:
        self._job = job
        self._evaluations: dict[int, dict[str, Any]] = {}

    def __call__(self, event: Event) -> None:
        """Writes the point that an event stands for, if any."""
        if isinstance(event, ProgressEvent) and event.status["run"]["state"] == "running":
            # Steps that are queued, or were discarded, have not been trained on.
            trained = min(event.env_steps, event.status["run"]["counters"].get("sampled_steps", 0))
            self.write("progress", event.seconds, trained, event.train_return)
        elif isinstance(event, EvaluationEvent):
            kind = "confirmation" if event.confirming else "evaluation"
            point = self.write(kind, event.seconds, event.env_steps, event.mean_return)
            self._evaluations.setdefault(event.env_steps, point)

    def write(self, kind: str, training_seconds: float, steps: float, score: float | None) -> dict[str, Any]:
        """Appends a point for this moment, and returns it."""
        seconds = time.time() - self._job["started"]
        point = {"kind": kind, "seconds": seconds, "training_seconds": training_seconds}
        return self._append(point | {"steps": int(steps), "score": score})

    def write_solved(self, steps: int, score: float | None) -> None:
        """Appends the moment of the evaluation that fresh episodes have since confirmed."""
        self._append(self._evaluations[steps] | {"kind": "solved", "score": score})

    def _append(self, point: dict[str, Any]) -> dict[str, Any]:
        with Path(self._job["curve"]).open("a", encoding="utf-8") as curve:
            print(json.dumps(point), file=curve)
        return point


def main(job: dict[str, Any]) -> None:
    """Trains, and then scores the last checkpoint if the job asks for that."""
    curve = CurveWriter(job)
    summary = covey.train(job["preset"], job["run_dir"], job["overrides"], device="cpu", quiet=True, callbacks=[curve])
    if summary.status == "solved" and summary.best_env_steps is not None:
        curve.write_solved(summary.best_env_steps, summary.eval_return)
    if episodes := job["final_episodes"]:
        report = covey.evaluate(summary, "latest", episodes, seed=10_000 + job["overrides"]["seed"])
        curve.write("final", summary.seconds, summary.env_steps, report["mean_return"])


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))

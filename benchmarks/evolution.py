"""One run, and populations with and without evolution, at equal environment steps in all.

An interrupted benchmark carries on from what its folder holds.
"""

import argparse
import statistics
from pathlib import Path
from typing import Any

import covey

_OUT = Path("runs/evolution")
_TASKS = ("hopper", "walker2d")
# The members of a population would take the cores from the compiler, so they wait for it.
_SHARED = {"stop.env_steps": 60_000, "learner.compile": "always"}
_SIDES: dict[str, dict[str, Any]] = {
    "one": {},
    "pbt": {"evolution.method": "pbt"},
    "none": {"evolution.population": 4, "evolution.share_replay": True},
    "cem": {"evolution.method": "cem"},
}


def main(arguments: argparse.Namespace) -> None:
    """Trains each side on each task, and prints how its best checkpoint scores on new episodes."""
    tasks, seeds = arguments.suite_tasks or _TASKS, arguments.seeds or range(3)
    print(f"The best checkpoint's return after {_SHARED['stop.env_steps']:,} steps", flush=True)
    for side, overrides in _SIDES.items():
        results = covey.suite(_OUT / side, _SHARED | overrides, tasks=tasks, seeds=seeds, device="cpu", quiet=True)
        for task in results.tasks:
            returns = [run.best.mean for run in task.seeds]
            minutes = statistics.fmean(run.cpu_seconds for run in task.seeds) / 60
            by_seed = ", ".join(f"{value:,.0f}" for value in returns)
            mean = statistics.fmean(returns)
            print(f"  {task.name:<16}{side:<6}{mean:>8,.0f}  ({by_seed}), {minutes:.1f} CPU minutes each", flush=True)

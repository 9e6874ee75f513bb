"""Today's defaults against those of release 0.1 on the suite's unseen half, for the same time on one core.

Release 0.1 is taken from git. An interrupted benchmark carries on from what its folder holds.
"""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

from pydantic import BaseModel

import covey
from benchmarks.harness import FIRST_CORE, assignments, on_core, show_ratio
from benchmarks.release import unpack_release
from common.runs.directory import RunDirectory
from covey.scoring import SeedResult, score_run
from covey.suites.results import SuiteRun
from covey.suites.statistics import interquartile_mean
from covey.suites.tasks import Task, choose_tasks

_EPISODES = 20
_OUT = Path("runs/defaults").resolve()
_CODE = _OUT / "code"


class ReleaseRun(BaseModel):
    """One run of release 0.1."""

    scored: SeedResult
    cpu_seconds: float


def main(arguments: argparse.Namespace) -> None:
    """Trains both on each task, and compares the interquartile means of their scores."""
    seeds = arguments.seeds or [0]
    unpack_release(_CODE)
    ours: list[list[float]] = []
    theirs: list[list[float]] = []
    print(f"Final return over {_EPISODES} episodes: today's defaults, and release 0.1's", flush=True)
    for task in choose_tasks(arguments.suite_tasks or ["unseen"]):
        with on_core(FIRST_CORE):
            pairs = [_pair(task, seed) for seed in seeds]
        for today, release in pairs:
            sides = _describe(today, today.cpu_seconds), _describe(release.scored, release.cpu_seconds)
            print(f"  {task.name:<20}{' | '.join(sides)}", flush=True)
        ours.append([task.normalized(today.final.mean) for today, _ in pairs])
        theirs.append([task.normalized(release.scored.final.mean) for _, release in pairs])
    today_iqm, release_iqm = interquartile_mean(ours), interquartile_mean(theirs)
    print(f"  Interquartile means: {today_iqm:.3f} and {release_iqm:.3f}")
    if release_iqm > 0:
        show_ratio("higher", today_iqm / release_iqm, 1.15)


def _describe(run: SeedResult, cpu_seconds: float) -> str:
    return f"{run.final.mean:>7,.0f} ± {run.final.std:<4,.0f} {run.env_steps:>8,} steps {cpu_seconds:>5,.0f} CPU s"


def _pair(task: Task, seed: int) -> tuple[SuiteRun, ReleaseRun]:
    results = covey.suite(_OUT / "today", tasks=task.name, seeds=[seed], episodes=_EPISODES, device="cpu", quiet=True)
    (today,) = (run for each in results.tasks if each.name == task.name for run in each.seeds if run.seed == seed)
    kept = _OUT / "release" / task.name / f"result-{seed}.json"
    if not kept.exists():
        run = _train_release(task, seed, today.seconds, kept.with_name(f"seed-{seed}"))
        kept.write_text(run.model_dump_json(), encoding="utf-8")
    return today, ReleaseRun.model_validate_json(kept.read_bytes())


def _train_release(task: Task, seed: int, seconds: float, folder: Path) -> ReleaseRun:
    if folder.exists():  # it was interrupted
        shutil.rmtree(folder)
    overrides = task.config | {"seed": seed, "stop.env_steps": None, "stop.seconds": seconds}
    command = [sys.executable, "-c", "import covey.main; covey.main.covey()", "train", task.env, "--device", "cpu"]
    before = _children_seconds()
    subprocess.run(
        [*command, "--run-dir", str(folder), *assignments(overrides)],
        cwd=_CODE,
        env=os.environ | {"PYTHONPATH": str(_CODE)},
        stdout=subprocess.DEVNULL,
        check=True,
    )
    cpu_seconds = round(_children_seconds() - before, 1)
    return ReleaseRun(scored=score_run(RunDirectory(folder), seed, _EPISODES), cpu_seconds=cpu_seconds)


def _children_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system

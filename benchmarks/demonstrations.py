"""Learning from demonstrations, from logged data and in hindsight. Each teacher is a run of Covey's own.

An interrupted benchmark carries on from what its folder holds.
"""

import argparse
import json
import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium

import covey
from benchmarks.harness import ROOT, show_ratio
from common.config.sources import parse_assignments

_OUT = Path("runs/demonstrations")
_TEST_SEED = 10_000  # of the episodes that score a policy; no run or recording plays them
_TEACHERS: dict[str, tuple[str, dict[str, Any]]] = {
    "lander": ("LunarLander-v3", {"stop.env_steps": 200_000}),
    "cheetah": ("HalfCheetah-v5", {"stop.env_steps": 200_000}),
    "hopper": ("Hopper-v5", {"stop.env_steps": 200_000}),
    "pendulum": ("pendulum", {}),
    "car": (
        "MountainCar-v0",
        {"stop.env_steps": 150_000, "stop.return": -100, "evaluation.every_steps": 5000, "evaluation.episodes": 30},
    ),
}


class WithoutReward(gymnasium.RewardWrapper[Any, Any]):
    """Pays nothing."""

    def reward(self, reward: Any) -> float:
        """Gives 0."""
        return 0.0


class Job:
    """Trains and scores the runs of one comparison, for each of the seeds."""

    def __init__(self, seeds: Sequence[int], changes: Mapping[str, Any]) -> None:
        self.seeds = seeds
        self.changes = changes

    def train(self, name: str, source: Any, overrides: Mapping[str, Any]) -> list[Path]:
        """Returns the folder of each seed's run."""
        settings = {**overrides, **self.changes}
        return [_trained(_OUT / name / str(seed), source, settings, seed) for seed in self.seeds]

    def score(self, name: str, runs: Sequence[Path], episodes: int, key: str = "mean_return") -> float:
        """Prints what each run's last checkpoint scores, and returns the mean."""
        return _show(name, runs, [_score(run, "latest", episodes)[key] for run in runs])


def main(arguments: argparse.Namespace) -> None:
    """Runs each comparison that `--parts` names."""
    job = Job(arguments.seeds or range(21, 24), parse_assignments(arguments.set))
    for name in arguments.parts:
        PARTS[name](job)


def _cloning(job: Job, task: str, recorded: int, scored: int) -> None:
    teacher = _teacher(task)
    print(f"Cloning {recorded} episodes of {_TEACHERS[task][0]}", flush=True)
    own = _show("the teacher", [teacher], [_score(teacher, "best", scored)["mean_return"]])
    settings = {"algorithm.name": "bc", "demonstrations.path": _recording(task, recorded)}
    clones = job.train(f"{task}-bc", _TEACHERS[task][0], settings)
    show_ratio("clone / teacher", job.score("bc", clones, scored) / own, 0.9)


def _offline(job: Job) -> None:
    _teacher("hopper")
    dump = _OUT / "teachers/hopper.dump"
    print(f"Offline on all that SAC played as it learned Hopper-v5: {covey.read_demonstrations(dump)}", flush=True)
    data = {"demonstrations.path": str(dump), "demonstrations.offline": True}
    means = [
        job.score(name, job.train(f"hopper-{name}", "Hopper-v5", data | {"algorithm.name": name}), 30)
        for name in ("bc", "sac")
    ]
    show_ratio("offline sac / bc", means[1] / means[0], 1.25)


def _sparse(job: Job, algorithm: str) -> None:
    print(f"Steps until {algorithm} solves MountainCar-v0", flush=True)
    limit, every = (300_000, 1000) if algorithm == "sac" else (1_000_000, 4000)
    task = {"algorithm.name": algorithm, "stop.return": -110, "stop.env_steps": limit, "evaluation.every_steps": every}
    means = []
    for side, more in {"alone": {}, "shown": {"demonstrations.path": _recording("car", 20)}}.items():
        runs = job.train(f"car-{algorithm}-{side}", "MountainCar-v0", task | more)
        means.append(_show(side, runs, [_summary(run)["env_steps"] for run in runs]))
    show_ratio("alone / with 20 demonstrations", means[0] / means[1], 3)


def _beside(job: Job) -> None:
    print("SAC on HalfCheetah-v5 after 50,000 steps", flush=True)
    for side, more in {"alone": {}, "shown": {"demonstrations.path": _recording("cheetah", 100)}}.items():
        job.score(side, job.train(f"cheetah-{side}", "HalfCheetah-v5", {"stop.env_steps": 50_000} | more), 10)


def _gail(job: Job, algorithm: str) -> None:
    print(f"GAIL with {algorithm} on Pendulum-v1, with no reward in the environment or the demonstrations", flush=True)
    hidden = {"env.wrappers": [f"{__name__}:WithoutReward"]}
    teacher = _teacher("pendulum")
    settings = hidden | {"algorithm.name": algorithm, "gail": True, "evaluation.env.wrappers": []}
    settings |= {"demonstrations.path": _recording("pendulum", 20, hidden)}
    settings |= {"stop.env_steps": 50_000 if algorithm == "sac" else 500_000}
    own = _show("the teacher", [teacher], [_score(teacher, "best", 100)["mean_return"]])
    learned = job.score("gail", job.train(f"gail-{algorithm}", "Pendulum-v1", settings), 100)
    show_ratio("the teacher's cost / gail's", own / learned, 0.8)


def _hindsight(job: Job, name: str, source: str, steps: int, with_plain: bool = True) -> None:
    print(f"The success rate on {name} after {steps:,} steps", flush=True)
    for side in ("hindsight", "plain") if with_plain else ("hindsight",):
        runs = job.train(f"{name}-{side}", source, {"replay.hindsight": side != "plain", "stop.env_steps": steps})
        job.score(side, runs, 200, "success_rate")


def _trained(run: Path, source: Any, overrides: Mapping[str, Any], seed: int, dump: Path | None = None) -> Path:
    if not (run / "summary.json").exists() or _summary(run)["status"] not in ("solved", "finished"):
        covey.train(source, run, overrides, seed=seed, resume=run.exists(), device="cpu", dump=dump, quiet=True)
    return run


def _teacher(task: str) -> Path:
    run = _OUT / "teachers" / task
    return _trained(run, *_TEACHERS[task], 0, run.with_suffix(".dump") if task == "hopper" else None)


def _recording(task: str, episodes: int, overrides: Mapping[str, Any] | None = None) -> str:
    folder = _OUT / "shown" / task
    if not folder.exists():
        covey.record(_teacher(task), episodes=episodes, out=folder, overrides=overrides)
    return str(folder)


def _score(run: Path, checkpoint: str, episodes: int) -> dict[str, Any]:
    return covey.evaluate(run, checkpoint, episodes, _TEST_SEED)


def _summary(run: Path) -> Any:
    return json.loads((run / "summary.json").read_bytes())


def _show(name: str, runs: Sequence[Path], values: Sequence[float]) -> float:
    mean = statistics.fmean(values)
    digits = 2 if abs(mean) <= 1 else 0
    by_seed = ", ".join(f"{value:,.{digits}f}" for value in values)
    seconds = max(_summary(run)["seconds"] for run in runs)
    print(f"  {name:<44}{mean:>12,.{digits}f}  ({by_seed}), at most {seconds:.0f} s each", flush=True)
    return mean


PARTS: dict[str, Callable[[Job], None]] = {
    "lander": lambda job: _cloning(job, "lander", 100, 200),
    "cheetah": lambda job: _cloning(job, "cheetah", 100, 30),
    "offline": _offline,
    "beside": _beside,
    "sparse-sac": lambda job: _sparse(job, "sac"),
    "sparse-ppo": lambda job: _sparse(job, "ppo"),
    "gail-sac": lambda job: _gail(job, "sac"),
    "gail-ppo": lambda job: _gail(job, "ppo"),
    "bits": lambda job: _hindsight(job, "bits", str(ROOT / "examples/bit_flipping.yaml"), 50_000),
    "reach": lambda job: _hindsight(job, "reach", "panda_gym:PandaReach-v3", 10_000),
    "push": lambda job: _hindsight(job, "push", "panda_gym:PandaPush-v3", 100_000, with_plain=False),
}

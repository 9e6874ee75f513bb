"""The same population with and without evolution, at equal total steps."""

import argparse
import statistics
import tempfile
from pathlib import Path

import covey
from benchmarks.harness import show
from common.runs.directory import RunDirectory
from covey.playback import evaluate
from evolver.storage.database import Database

_PRESET = "pendulum-pbt"
_SEEDS = range(3)
_EPISODES = 100


def main(_: argparse.Namespace) -> None:
    """Trains a population with each evolution method, and prints its best and median members' returns."""
    print(f"Each member's final policy over {_EPISODES} new episodes: {_PRESET}")
    for method in ("none", "pbt", "cem"):
        runs = [_final_returns(method, seed) for seed in _SEEDS]
        for name, pick in (("best", max), ("median", statistics.median)):
            by_seed = [pick(returns) for returns in runs]
            show(f"{method}, {name} member: {', '.join(f'{value:.0f}' for value in by_seed)}", by_seed, "")


def _final_returns(method: str, seed: int) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        directory = RunDirectory(Path(folder, "run"))
        covey.train(
            _PRESET, directory.path, {"evolution.method": method, "learner.compile": "always"}, seed=seed, quiet=True
        )
        members = [
            member.number
            for member in Database(directory.database, read_only=True).load().members
            if not member.retired
        ]
        latest = {saved.member: saved.path for saved in directory.saved_checkpoints()}
        return [evaluate(latest[member], "latest", _EPISODES, seed=10_000)["mean_return"] for member in members]

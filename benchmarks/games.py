"""Games: trains each with the real daemons, and judges the run's best policy by a measure that training never saw."""

import argparse
import os
import runpy
import shlex
import statistics
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import covey
from common.config.sources import ConfigSource, parse_assignments
from common.runs.checkpoint import read_description

_ROOT = Path(__file__).parents[1]
_RUNS = Path("runs", "games")
_MATCHES = 1000
_JUDGE_SEED = 1_000_000

Figures = dict[str, float]


class Task(NamedTuple):
    """A config to train, and the function that judges its run."""

    config: ConfigSource
    judge: Callable[[Path], Figures]
    overrides: Mapping[str, Any] = {}


def _tictactoe(run: Path) -> Figures:
    from benchmarks.opponents import tictactoe_losses

    return {"games that can be won against it": tictactoe_losses(covey.load_policy(run))}


def _poker(run: Path) -> Figures:
    exploitability = runpy.run_path(str(_ROOT / "examples" / "poker.py"))["exploitability"]

    return {"exploitability": exploitability(str(run))}


def _connect_four(run: Path) -> Figures:
    from benchmarks.opponents import minimax

    opponents: dict[str, Any] = {"random": "random"} | {f"depth {it}": partial(minimax, depth=it) for it in (2, 4)}
    return {f"wins against {name}": _wins(run, each) for name, each in opponents.items()}


def _spread(run: Path) -> Figures:
    return {"return": covey.evaluate(run, episodes=_MATCHES, seed=_JUDGE_SEED)["mean_return"]}


def _penalties(run: Path) -> Figures:
    """The early snapshots are the first two that the pool still has of each side."""
    saved = [(each.path, read_description(each.path).policy) for each in covey.open_run(run).checkpoints]
    figures = {}
    for ours, theirs in (("Striker", "Keeper"), ("Keeper", "Striker")):
        early = [path for path, policy in saved if policy == theirs][:2]
        figures[f"{ours}'s wins against early snapshots"] = statistics.fmean(_wins(run, it, ours) for it in early)
    return figures


def _blotto(run: Path) -> Figures:
    """Both figures are exact. They are means over the snapshots of the run's second half."""
    from benchmarks.opponents import Blotto

    saved = covey.open_run(run).checkpoints
    mixes = np.array([covey.load_policy(each).probabilities(Blotto.SIGHT) for each in saved])
    later = [index for index, each in enumerate(saved) if each.env_steps > saved[-1].env_steps / 2]
    payoffs = mixes @ Blotto.PAYOFFS @ mixes.T
    return {
        "exploitability": statistics.fmean((Blotto.PAYOFFS @ mixes[index]).max() for index in later),
        "worst loss to an earlier snapshot": statistics.fmean(payoffs[:index, index].max() for index in later),
    }


def _wins(run: Path, opponent: Any, team: str | None = None) -> float:
    result = covey.match(run, opponent, _MATCHES, seed=_JUDGE_SEED, team=team)
    return result.wins / result.matches


_PENALTIES = {
    "env": {"kind": "unity", "id": "Penalties", "scene": "Penalties"},
    "self_play": {"enabled": True},
    "stop": {"env_steps": 100_000},
}
_BLOTTO = {
    "env": {"kind": "pettingzoo", "id": "benchmarks.opponents:Blotto", "copies": 128},
    "algorithm": {"sequence_length": 2},
    "self_play": {"enabled": True},
    "stop": {"env_steps": 200_000},
}
TASKS = {
    "tictactoe": Task("tictactoe", _tictactoe),
    "kuhn": Task(_ROOT / "examples" / "kuhn.yaml", _poker),
    "leduc": Task(_ROOT / "examples" / "leduc.yaml", _poker),
    "connect-four": Task("connect-four", _connect_four),
    "spread": Task("simple-spread", _spread),
    "spread-own-critic": Task("simple-spread", _spread, {"algorithm.central_critic": False}),
    "penalties": Task(_PENALTIES, _penalties),
    "blotto": Task(_BLOTTO, _blotto),
    "blotto-latest": Task(_BLOTTO, _blotto, {"self_play.latest_share": 1}),
}


def main(arguments: argparse.Namespace) -> None:
    """Prints each run's figures. The runs are kept in runs/games."""
    for name in arguments.tasks:
        task = TASKS[name]
        for seed in arguments.seeds or (101, 102, 103):
            run = _RUNS / f"{name}-{seed}-{os.getpid()}"
            overrides = {**task.overrides, **parse_assignments(arguments.set)}
            if task.config is _PENALTIES:
                overrides["env.path"] = str(_stand_in_player())
            summary = covey.train(task.config, run, overrides, seed=seed, quiet=True)
            figures = "; ".join(f"{key} {value:.4g}" for key, value in task.judge(run).items())
            print(f"{name}, seed {seed}, {summary.env_steps:,} steps in {summary.seconds:.0f} s: {figures}", flush=True)


def _stand_in_player() -> Path:
    """The tests' stand-in speaks a Unity player's protocol, and has a scene with two unlike teams."""
    path = _RUNS.absolute() / "Penalties.x86_64"
    path.parent.mkdir(parents=True, exist_ok=True)
    python = f"PYTHONPATH={shlex.quote(str(_ROOT / 'tests'))} exec {shlex.quote(sys.executable)}"
    path.write_text(f'#!/bin/sh\n{python} -m standin.player "$@"\n', encoding="utf-8")
    path.chmod(0o755)
    return path

"""Runs one training job, Covey's or a peer's, and reads the curve that it writes as it goes.

A curve is a file under `build/benchmarks` with one JSON object on each line, so a job that is cut off keeps its points.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from benchmarks.harness import PEERS, ROOT, peer_python
from common.config import Config
from common.config.loading import load_config
from common.config.sources import parse_assignments

CURVES = ROOT / "build/benchmarks" / time.strftime("%Y%m%d-%H%M%S")
_REPORT_SECONDS = 120

Kind = Literal["progress", "evaluation", "confirmation", "solved", "final"]


@dataclass(frozen=True)
class Point:
    """One line of a curve. The score of a `progress` point is the mean of recent training episodes."""

    kind: Kind
    seconds: float
    """Since the process was started."""
    training_seconds: float
    """Since the first step."""
    steps: int
    score: float | None


@dataclass(frozen=True)
class Curve:
    """The points of one job."""

    points: list[Point]

    @classmethod
    def read(cls, path: Path) -> "Curve":
        """Reads the whole lines that a job has written so far."""
        lines = path.read_text(encoding="utf-8").split("\n")[:-1]
        return cls([Point(**json.loads(line)) for line in lines])

    def last(self, kind: Kind) -> Point | None:
        """Returns the newest point of a kind, or None if there is none."""
        return next((point for point in reversed(self.points) if point.kind == kind), None)

    @property
    def rate(self) -> float:
        """The steps trained on, over the time from the first step to the last."""
        last = self.last("progress")
        return last.steps / last.training_seconds if last and last.steps else 0

    @property
    def seconds_to_solve(self) -> float:
        """The time from a cold start to the evaluation that was later confirmed. It is infinite if none was."""
        solved = self.last("solved")
        return solved.seconds if solved else math.inf

    @property
    def final_score(self) -> float:
        """The score of the last policy. It is NaN if the job did not ask for one."""
        final = self.last("final")
        return math.nan if final is None or final.score is None else final.score

    def __str__(self) -> str:
        last = self.last("progress")
        if last is None:
            return "no step yet"
        text = f"{last.steps:,} steps in {last.training_seconds:,.1f} s, {self.rate:,.0f} a second"
        if solved := self.last("solved"):
            return f"{text}; solved {solved.seconds:,.1f} s from a cold start"
        if scored := self.last("final") or self.last("evaluation"):
            return f"{text}; {'final score' if scored.kind == 'final' else 'last evaluation'} {scored.score:.1f}"
        return text if last.score is None else f"{text}; training return {last.score:.1f}"


@dataclass(frozen=True)
class Peer:
    """Another library with its settings."""

    name: str
    """What `--sides` calls it."""
    title: str
    requirements: str
    script: str
    settings: Mapping[str, Any]
    prefix: Sequence[str] = ()
    """The words before its command."""


def is_chosen(name: str, arguments: argparse.Namespace) -> bool:
    """Says whether `--sides` asks for this side. `sb3` also stands for each name that starts with `sb3-`."""
    return not arguments.sides or any(f"{name}-".startswith(f"{side}-") for side in arguments.sides)


def preset_config(preset: str, arguments: argparse.Namespace, overrides: Mapping[str, Any] | None = None) -> Config:
    """Loads a preset, with the changes of `--set` and then the benchmark's own."""
    return load_config(preset, {**parse_assignments(arguments.set), **(overrides or {})})


def train_covey(
    label: str, preset: str, overrides: Mapping[str, Any], arguments: argparse.Namespace, final_episodes: int = 0
) -> Curve:
    """Trains a preset, prints its result and returns its curve. It compiles afresh, unless `--keep-cache` is given."""
    changes = {"evaluation.confirm_margin": 0, **parse_assignments(arguments.set), **overrides}
    name = f"{label}-covey-{changes['seed']}"
    job = {"preset": preset, "overrides": changes, "run_dir": str(CURVES / name), "final_episodes": final_episodes}
    with tempfile.TemporaryDirectory() as cache:
        variables = {} if arguments.keep_cache else {"COVEY_CACHE_DIR": cache}
        return _run(name, [sys.executable, "-m", "benchmarks.covey_job"], job, variables)


def train_peer(label: str, peer: Peer, config: Config, seed: int, seconds: float, **changes: Any) -> Curve:
    """Trains a peer on a config's task until it is solved or `seconds` are up. Prints its result, returns its curve."""
    job = {
        "env": config.env.model_dump(include={"id", "kwargs", "max_steps"}),
        "seed": seed,
        "training_seconds": seconds,
        "most_steps": 10**12,
        "target": config.stop.return_,
        "every_steps": 0,
        "episodes": config.evaluation.episodes,
        "confirm_episodes": config.evaluation.confirm_episodes,
        "evaluation_max_steps": config.evaluation.max_steps,
        "final_episodes": 0,
        **peer.settings,
        **changes,
    }
    command = [*peer.prefix, str(peer_python(peer.requirements)), "-P", str(PEERS / peer.script)]
    return _run(f"{label}-{peer.name}-{seed}", command, job, {})


def _run(name: str, command: Sequence[str], job: Mapping[str, Any], variables: Mapping[str, str]) -> Curve:
    CURVES.mkdir(parents=True, exist_ok=True)
    path = CURVES / f"{name}.jsonl"
    log = CURVES / f"{name}.log"
    path.write_bytes(b"")
    argument = json.dumps({**job, "curve": str(path), "started": time.time()})
    (CURVES / f"{name}.job.json").write_text(argument, encoding="utf-8")
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **variables}
    with (
        log.open("wb") as output,
        subprocess.Popen([*command, argument], stdout=output, stderr=output, env=environment) as process,
    ):
        while not _has_ended(process):
            print(f"    {name}, so far: {Curve.read(path)}", flush=True)
    if process.returncode:
        tail = log.read_text(encoding="utf-8", errors="replace")[-3000:]
        raise SystemExit(f"{name} failed with status {process.returncode}. {log} ends:\n{tail}")
    curve = Curve.read(path)
    print(f"    {name}: {curve}", flush=True)
    return curve


def _has_ended(process: "subprocess.Popen[bytes]") -> bool:
    try:
        process.wait(_REPORT_SECONDS)
    except subprocess.TimeoutExpired:
        return False
    return True

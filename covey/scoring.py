"""`covey score`: trains a config with several seeds, and scores each final policy on new episodes."""

import json
import re
import statistics
from collections.abc import Iterable, Mapping
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from common.config import Config
from common.config.layers import ConfigSource, changes, load_config
from common.errors import InputError
from common.files import write_atomically
from common.process.resources import available_cores
from common.runs.checkpoint import Checkpoint
from common.runs.directory import RunDirectory, find_checkpoint, user_run_path
from common.runs.summary import Summary, has_finished, show_return
from covey.output.curves import Point, draw_curves
from covey.playback import evaluate
from covey.training import train
from evolver.storage.database import Database
from evolver.storage.planning import RUNS, run_name

_FIRST_EPISODE_SEED = 1_000_000  # apart from those that `covey eval` plays, and with which a config was likely tuned


class Returns(BaseModel):
    mean: float
    std: float


class SeedResult(BaseModel):
    seed: int
    env_steps: int
    updates: int
    seconds: float
    resumes: int = 0
    """How often it was cut off. Each costs the updates that were still owed for the newest steps."""
    final: Returns
    """Of the last checkpoint."""
    best: Returns
    """Of the checkpoint that scored highest during training, on the same new episodes."""
    curve: list[Point]
    """The evaluations during training."""


class Results(BaseModel):
    """A results.json."""

    format: Literal[1] = 1
    covey: str
    name: str
    overrides: dict[str, Any]
    env: str
    algorithm: str
    device: str
    cores: int
    episodes: int
    mean_return: float
    """The mean over seeds of the final policy's return."""
    seeds: list[SeedResult]


def score(
    config: ConfigSource,
    out: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    seeds: Iterable[int] = range(3),
    episodes: int = 100,
    device: str = "auto",
    quiet: bool = False,
) -> Results:
    """Writes `results.json`, `curves.png` and a run directory for each seed into `out`.

    Called again, it resumes the seed that was cut off. The results take in every finished seed that is there.
    """
    overrides, name = dict(overrides or {}), run_name(config)
    folder = user_run_path(out or RUNS / f"{name}-scores")
    if "seed" in overrides:
        raise InputError("each run gets its own seed; choose them with --seeds and --first-seed")
    earlier = (int(match[1]) for path in folder.glob("seed-*") if (match := re.fullmatch(r"seed-(\d+)", path.name)))
    wanted = {*seeds, *(seed for seed in earlier if has_finished(RunDirectory(folder / f"seed-{seed}")))}
    if not wanted or episodes < 1:
        raise InputError("a score needs at least one seed and one episode")
    runs = {seed: RunDirectory(folder / f"seed-{seed}") for seed in sorted(wanted)}
    for seed, run in runs.items():
        resolved = load_config(config, overrides | {"seed": seed})
        _check_unchanged(run, resolved)
    done: list[SeedResult] = []
    for seed, run in runs.items():
        if not has_finished(run):
            resume = run.config.exists()
            train(config, run.path, overrides, seed=seed, resume=resume, device=device, quiet=quiet, advice=False)
        if not has_finished(run):  # by `covey stop`
            raise KeyboardInterrupt
        done.append(_score_run(run, seed, episodes))
    results = Results(
        covey=version("covey"),
        name=name,
        overrides=json.loads(json.dumps(overrides, default=str)),
        env=resolved.env.id,
        algorithm=resolved.algorithm.name,
        device=device,
        cores=available_cores(),
        episodes=episodes,
        mean_return=round(statistics.fmean(each.final.mean for each in done), 2),
        seeds=done,
    )
    write_atomically(folder / "results.json", results.model_dump_json() + "\n")
    curves = {f"seed {each.seed}": (each.curve, (each.env_steps, each.seconds, each.final.mean)) for each in done}
    write_atomically(folder / "curves.png", draw_curves(f"{results.algorithm} on {results.env}", curves))
    if not quiet:
        print(f"{as_text(results)}\nresults.json and curves.png are in {folder}")
    return results


def as_text(results: Results) -> str:
    lines = [f"{'seed':>4}{'steps':>12}{'minutes':>9}{'final policy':>22}{'best checkpoint':>22}"]
    for each in results.seeds:
        final, best = (
            f"{show_return(returns.mean)} ± {show_return(returns.std)}" for returns in (each.final, each.best)
        )
        lines.append(f"{each.seed:>4}{each.env_steps:>12,}{each.seconds / 60:>9.1f}{final:>22}{best:>22}")
        lines[-1] += "  (resumed)" if each.resumes else ""
    return "\n".join(
        [*lines, f"Mean return {show_return(results.mean_return)}, over {results.episodes} new episodes a seed"]
    )


def _check_unchanged(run: RunDirectory, config: Config) -> None:
    """Or one results file would mix two recipes."""
    if run.config.exists() and (changed := changes(load_config(run.config), config)):
        key, (old, new) = next(iter(changed.items()))
        raise InputError(f"{run.path} has {key} {old}, and not {new}; choose another --out")


def _score_run(run: RunDirectory, seed: int, episodes: int) -> SeedResult:
    def play(which: str) -> Returns:
        report = evaluate(run.path, which, episodes, _FIRST_EPISODE_SEED + seed)
        return Returns(mean=round(report["mean_return"], 2), std=round(report["std_return"], 2))

    summary = Summary.read(run)
    last, best = (Checkpoint.read(find_checkpoint(run.path, which), with_state=False) for which in ("latest", "best"))
    final = play("latest")
    with closing(Database(run.database, read_only=True)) as database:
        starts, curve = database.load().registered.get("replay", 1), _curve(database, last.description.member)
    return SeedResult(
        seed=seed,
        env_steps=summary.env_steps,
        updates=summary.updates,
        seconds=round(summary.seconds, 1),
        resumes=starts - 1,  # `train` starts one replay server each time
        final=final,
        best=final if best.description == last.description else play("best"),
        curve=curve,
    )


def _curve(database: Database, member: int) -> list[Point]:
    return [
        (steps, round(seconds, 1), round(value, 2))
        for series in database.series()
        if (series.name, series.member) == ("eval/return_mean", member)
        for steps, seconds, value in database.points(series, list(range(series.points)))
    ]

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
from common.config.loading import changes, resolve
from common.config.sources import ConfigSource, override_layer, read_source
from common.errors import InputError
from common.files import write_atomically
from common.process.resources import available_cores
from common.runs.checkpoint import read_description
from common.runs.directory import RunDirectory, user_run_path
from common.runs.policy_checkpoints import find_policies
from common.runs.stored_config import read_config
from common.runs.summary import Summary, has_finished, show_return
from covey.output.curves import Point, draw_curves
from covey.playback import evaluate
from covey.training import train
from evolver.storage.database import Database
from evolver.storage.initial_weights import INHERITED
from evolver.storage.resuming import chosen_keys
from evolver.storage.run_names import RUNS, run_name

# Far from the seeds that `covey eval` plays, since a config may have been tuned on those.
_FIRST_EPISODE_SEED = 1_000_000


class Returns(BaseModel):
    """The mean and standard deviation of a policy's episode returns."""

    mean: float
    std: float


class SeedResult(BaseModel):
    """What one seed's run cost, and how its policies scored."""

    seed: int
    env_steps: int
    updates: int
    seconds: float
    resumes: int = 0
    """How often the run was interrupted and resumed. Each time loses the updates still due for the newest steps."""
    final: Returns
    """The returns of the last checkpoint."""
    best: Returns
    """The returns of the checkpoint that scored highest during training, on the same new episodes."""
    curve: list[Point]
    """The evaluations during training."""


class Results(BaseModel):
    """The scores of one config over several seeds, as `results.json` stores them."""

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
    """Trains a config once for each seed, and scores each final policy on new episodes.

    It writes `results.json`, `curves.png` and a run directory for each seed into `out`. Called again, it resumes the
    seed that was interrupted. The results include every finished seed that is in `out`.
    """
    overrides = dict(overrides or {})
    name = run_name(config)
    folder = user_run_path(out or RUNS / f"{name}-scores")
    if "seed" in overrides:
        raise InputError("each run gets its own seed; choose them with --seeds and --first-seed")
    wanted = {*seeds, *_finished_seeds(folder)}
    if not wanted or episodes < 1:
        raise InputError("a score needs at least one seed and one episode")
    runs = {seed: RunDirectory(folder / f"seed-{seed}") for seed in sorted(wanted)}
    for seed, run in runs.items():
        resolved = checked_config(run, config, overrides | {"seed": seed})
    done: list[SeedResult] = []
    for seed, run in runs.items():
        if not has_finished(run):
            resume = run.config.exists()
            train(config, run.path, overrides, seed=seed, resume=resume, device=device, quiet=quiet, advice=False)
        if not has_finished(run):  # `covey stop` ended it early
            raise KeyboardInterrupt
        done.append(score_run(run, seed, episodes))
    results = Results(
        covey=version("covey"),
        name=name,
        overrides=json.loads(json.dumps(overrides, default=str)),
        env=resolved.env.id,
        algorithm=resolved.algorithm.name,
        device=device,
        cores=available_cores(),
        episodes=episodes,
        mean_return=_rounded(statistics.fmean(each.final.mean for each in done)),
        seeds=done,
    )
    write_atomically(folder / "results.json", results.model_dump_json() + "\n")
    curves = {f"seed {each.seed}": (each.curve, (each.env_steps, each.seconds, each.final.mean)) for each in done}
    write_atomically(folder / "curves.png", draw_curves(f"{results.algorithm} on {results.env}", curves))
    if not quiet:
        print(f"{as_text(results)}\nresults.json and curves.png are in {folder}")
    return results


def as_text(results: Results) -> str:
    """Formats the results as a table with a row for each seed."""
    lines = [f"{'seed':>4}{'steps':>12}{'minutes':>9}{'final policy':>22}{'best checkpoint':>22}"]
    for each in results.seeds:
        final = f"{show_return(each.final.mean)} ± {show_return(each.final.std)}"
        best = f"{show_return(each.best.mean)} ± {show_return(each.best.std)}"
        line = f"{each.seed:>4}{each.env_steps:>12,}{each.seconds / 60:>9.1f}{final:>22}{best:>22}"
        if each.resumes:
            line += "  (resumed)"
        lines.append(line)
    lines.append(f"Mean return {show_return(results.mean_return)}, over {results.episodes} new episodes a seed")
    return "\n".join(lines)


def _rounded(value: float) -> float:
    """Keeps two decimals, or four significant digits of a return under 10."""
    return round(value, 2) if abs(value) >= 10 else float(f"{value:.4g}")


def _finished_seeds(folder: Path) -> list[int]:
    matches = (re.fullmatch(r"seed-(\d+)", path.name) for path in folder.glob("seed-*"))
    seeds = [int(match[1]) for match in matches if match]
    return [seed for seed in seeds if has_finished(RunDirectory(folder / f"seed-{seed}"))]


def checked_config(run: RunDirectory, source: ConfigSource, overrides: Mapping[str, Any]) -> Config:
    """Loads a run's config. Refuses a run that was trained with another, since the results would then mix the two."""
    layers = [*read_source(source), override_layer(overrides)]
    config = resolve(layers)
    if not run.config.exists():
        return config
    stored = read_config(run)
    inherited = set(INHERITED) - chosen_keys(layers, config) if config.checkpoint.start_from else set()
    for key, (old, new) in changes(stored, config).items():
        if key != "effort" and key not in inherited:  # an effort shows in other keys
            advice = f"add --set effort={stored.effort}, or choose" if stored.effort != config.effort else "choose"
            raise InputError(f"{run.path} has {key} {old}, and not {new}; {advice} another --out")
    return config


def score_run(run: RunDirectory, seed: int, episodes: int) -> SeedResult:
    """Plays a finished run's last and best policies on new episodes, and reads its learning curve."""

    def play(which: str) -> Returns:
        report = evaluate(run.path, which, episodes, _FIRST_EPISODE_SEED + seed)
        return Returns(mean=_rounded(report["mean_return"]), std=_rounded(report["std_return"]))

    summary = Summary.read(run)
    last, best = ([read_description(path) for path in find_policies(run.path, each)] for each in ("latest", "best"))
    final = play("latest")
    with closing(Database(run.database, read_only=True)) as database:
        starts = database.load().registered.get("replay", 1)
        curve = _curve(database, last[0].member)
    return SeedResult(
        seed=seed,
        env_steps=summary.updates if last[0].config.is_offline else summary.env_steps,
        updates=summary.updates,
        seconds=round(summary.seconds, 1),
        resumes=starts - 1,  # `train` starts one replay server each time
        final=final,
        best=final if best == last else play("best"),
        curve=curve,
    )


def _curve(database: Database, member: int) -> list[Point]:
    return [
        (steps, round(seconds, 1), _rounded(value))
        for series in database.series()
        if (series.name, series.member) == ("eval/return_mean", member)
        for steps, seconds, value in database.points(series, list(range(series.points)))
    ]

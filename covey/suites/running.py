"""Trains the suite's tasks seed by seed, and carries on from whatever its folder already holds."""

import json
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import filelock
from pydantic import ValidationError

from common.config import Config
from common.errors import InputError
from common.files import write_atomically
from common.process.resources import available_cores
from common.runs.directory import RunDirectory, user_run_path
from common.runs.summary import has_finished
from covey.local.inspection import inspect_training
from covey.scoring import checked_config, score_run
from covey.suites.cpu_time import CpuLog
from covey.suites.results import SuiteResults, SuiteRun, TaskResult, aggregates_of, as_text, draw
from covey.suites.tasks import HALVES, TASKS, Task, choose_tasks
from covey.training import train
from evolver.storage.run_names import RUNS

_SET_BY_THE_SUITE = {"seed": "choose the seeds with --seeds and --first-seed", "env.id": "choose tasks with --task"}


def suite(
    out: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    tasks: Iterable[str] = HALVES,
    seeds: Iterable[int] = range(3),
    episodes: int = 20,
    device: str = "auto",
    quiet: bool = False,
) -> SuiteResults:
    """Trains Covey's defaults, with `overrides` laid over them, on standard tasks, and scores each final policy.

    `tasks` holds names of tasks, or `tuning` or `unseen` for a half of them. It writes `results.json`, `curves.png` and
    the runs into `out`. Called again, it resumes the run that was interrupted. The results include every finished run
    that is in `out`, so several calls may fill one folder at once, each with its own tasks or seeds.
    """
    overrides = dict(overrides or {})
    folder = user_run_path(out or RUNS / "suite")
    if key := min(overrides.keys() & _SET_BY_THE_SUITE.keys(), default=None):
        raise InputError(f"the suite sets {key} for each run; {_SET_BY_THE_SUITE[key]}")
    chosen = choose_tasks([tasks] if isinstance(tasks, str) else tasks)
    wanted = [(task, seed) for seed in sorted(set(seeds)) for task in chosen]
    if not wanted or episodes < 1:
        raise InputError("a suite needs at least one task, one seed and one episode")
    settings = json.loads(json.dumps({"overrides": overrides, "episodes": episodes}, default=str))
    _refuse_other_settings(folder, settings)
    missing = [(task, seed) for task, seed in wanted if not _result_path(folder, task, seed).exists()]
    _check(folder, missing, overrides)
    _keep_settings(folder, settings)
    for task, seed in missing:
        _run(folder, task, seed, overrides, episodes, device, quiet)
        _write_results(folder, settings)
    results = _write_results(folder, settings)
    if not quiet:
        print(f"{as_text(results)}\nresults.json and curves.png are in {folder}")
    return results


def _check(folder: Path, runs: Sequence[tuple[Task, int]], overrides: dict[str, Any]) -> None:
    """Tries every task before the first is trained, so that a missing package is not found hours later."""

    def config_of(task: Task, seed: int) -> Config:
        return checked_config(_run_directory(folder, task, seed), task.config, overrides | {"seed": seed})

    for task in TASKS.values() if runs else ():  # the finished runs may have had another Covey's defaults
        for finished in _finished_runs(folder, task):
            config_of(task, finished.seed)
    configs = {task.name: config_of(task, seed) for task, seed in runs}
    for name, config in configs.items():
        try:
            inspect_training(config)
        except InputError as error:
            raise InputError(f"{name}: {error}\n--task picks other tasks, and covey[suite] installs them all") from None


def _run(
    folder: Path, task: Task, seed: int, overrides: dict[str, Any], episodes: int, device: str, quiet: bool
) -> None:
    run = _run_directory(folder, task, seed)
    resume = run.config.exists()
    cpu = CpuLog(run.path.with_name(f"cpu-{seed}.json"), resume)
    if not has_finished(run):
        options: dict[str, Any] = {"device": device, "quiet": quiet, "advice": False, "callbacks": cpu}
        train(task.config, run.path, overrides, seed=seed, resume=resume, **options)
    if not has_finished(run):  # `covey stop` ended it early
        raise KeyboardInterrupt
    scored = score_run(run, seed, episodes)
    cpu_curve = [cpu.seconds_at(steps) for steps, _, _ in scored.curve]
    result = SuiteRun(**dict(scored), cores=available_cores(), cpu_seconds=cpu.total, cpu_curve=cpu_curve)
    write_atomically(_result_path(folder, task, seed), result.model_dump_json() + "\n")


def _write_results(folder: Path, settings: Mapping[str, Any]) -> SuiteResults:
    with filelock.FileLock(folder / ".lock"):  # so that the last to write has read every run
        found = ((task, _finished_runs(folder, task)) for task in TASKS.values())
        tasks = [TaskResult.of(task, runs) for task, runs in found if runs]
        results = SuiteResults(covey=version("covey"), **settings, aggregates=aggregates_of(tasks), tasks=tasks)
        write_atomically(folder / "results.json", results.model_dump_json() + "\n")
        write_atomically(folder / "curves.png", draw(results))
    return results


def _finished_runs(folder: Path, task: Task) -> list[SuiteRun]:
    runs = []
    for path in (folder / task.name).glob("result-*.json"):
        try:
            runs.append(SuiteRun.model_validate_json(path.read_bytes()))
        except ValidationError:
            raise InputError(f"{path} is damaged; delete it, and its run is scored again") from None
    return sorted(runs, key=lambda run: run.seed)


def _refuse_other_settings(folder: Path, settings: Mapping[str, Any]) -> None:
    """One results file must not mix two configurations. A folder in which nothing was trained may take any."""
    path = folder / "settings.json"
    if not any((folder / name).is_dir() for name in TASKS) or not path.is_file():
        if (folder / "results.json").exists():
            raise InputError(f"{folder} holds other results; choose another --out")
        return
    try:
        stored = json.loads(path.read_bytes())
    except ValueError:
        raise InputError(f"{path} is damaged; choose another --out") from None
    if stored != settings:
        raise InputError(f"{folder} was started with {json.dumps(stored)}; give the same, or choose another --out")


def _keep_settings(folder: Path, settings: Mapping[str, Any]) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder / ".lock"):
            write_atomically(folder / "settings.json", json.dumps(settings) + "\n")
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from error


def _run_directory(folder: Path, task: Task, seed: int) -> RunDirectory:
    return RunDirectory(folder / task.name / f"seed-{seed}")


def _result_path(folder: Path, task: Task, seed: int) -> Path:
    return folder / task.name / f"result-{seed}.json"

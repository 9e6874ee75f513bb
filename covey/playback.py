"""Implements `covey eval`, which plays a saved policy."""

import math
import reprlib
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from actor.environments import open_environment
from actor.environments.interface import Environment, Launch
from actor.environments.viewing import open_for_video, open_in_window
from actor.evaluation.episodes import Evaluation, successes
from common.config import Config
from common.config.environments import for_this_machine
from common.config.layers import Layer, flatten
from common.config.loading import resolve
from common.config.sources import override_layer
from common.errors import InputError, RunError, shorten
from common.policy.runtime import OnnxRuntime
from common.runs.checkpoint import Checkpoint
from common.runs.summary import metric_values, show_return
from covey.local.inspection import hosting_an_environment
from covey.origins import AnyPath, AnyRun, as_path, locate
from covey.output.recording import Recording
from covey.script_environments import check_unchanged, objects_of

_PROGRESS_SECONDS = 10
MAX_EPISODES = 1_000_000


def evaluate(
    run: AnyRun,
    checkpoint: str | int = "best",
    episodes: int = 10,
    seed: int = 0,
    sample: bool = False,
    render: bool = False,
    video: AnyPath | None = None,
    unity_path: AnyPath | None = None,
    editor: bool = False,
    overrides: Mapping[str, Any] | None = None,
    lesson: int | None = None,
    *,
    env: str | Callable[..., Any] | None = None,
    which: str | int | None = None,
) -> dict[str, Any]:
    """Plays episodes with one of a run's checkpoints, and returns the report that `covey eval --json` prints.

    `run` is a run directory, a checkpoint file, or what `open_run` or `train` returned. `checkpoint` is "best",
    "latest" or a step, and `which` is another name for it.
    It plays what the run's evaluations played, or the `lesson` counted from 1. `overrides` changes dotted keys of `env`
    and `evaluation`, and `env` replaces `env.id` with an id, a class or a function that makes the environment.
    `sample` samples actions, `render` shows a window, and `video` records to an .mp4 or .gif file.

    The report has `checkpoint`, `episodes`, `lost_episodes`, `mean_return`, `std_return`, `min_return`, `max_return`,
    `mean_length`, `success_rate`, `metrics` and `returns`.
    """
    if render and video:
        raise InputError("give --render or --video, not both")
    episodes = _whole_number("episodes", episodes, 1, MAX_EPISODES)
    seed = _whole_number("seed", seed, 0)
    lesson = None if lesson is None else _whole_number("lesson", lesson, 1)
    film = as_path(video, "video") if video else None
    build = None if unity_path is None else as_path(unity_path, "unity_path")
    if not isinstance(overrides, Mapping | None):
        raise InputError(f'overrides must be a mapping, such as {{"env.max_steps": 50}}, not {reprlib.repr(overrides)}')
    path = locate(run, checkpoint if which is None else which)
    saved = Checkpoint.read(path, with_state=False)
    trained = saved.description.config
    with objects_of(trained, {**(overrides or {}), **({} if env is None else {"env.id": env})}) as named:
        config = _config_to_play(trained, named, lesson)
        if override_layer(named).section("evaluation").keys() & {"episodes", "n_eval_episodes"}:
            episodes = _whole_number("evaluation.episodes", config.evaluation.episodes, 1)
        config.env = for_this_machine(config.env, build, editor)
        if env is None:
            check_unchanged(trained, config)
        evaluation = _evaluate(saved, config, episodes, seed, sample, render, film)
    returns = np.array([outcome.total_reward for outcome in evaluation.outcomes], float)
    succeeded = successes(evaluation.outcomes, config)
    return {
        "checkpoint": str(path),
        "episodes": len(returns),
        "lost_episodes": evaluation.lost,
        "mean_return": float(returns.mean()),
        "std_return": float(returns.std()),
        "min_return": float(returns.min()),
        "max_return": float(returns.max()),
        "mean_length": float(np.mean([outcome.length for outcome in evaluation.outcomes])),
        "success_rate": float(np.mean(succeeded)) if succeeded else None,
        "metrics": metric_values(evaluation.statistics.take()),
        "returns": returns.tolist(),
    }


def as_text(report: Mapping[str, Any]) -> str:
    """Formats an evaluation's report for a person to read."""
    mean, std, low, high = (show_return(report[f"{each}_return"]) for each in ("mean", "std", "min", "max"))
    text = (
        f"return {mean} ± {std} over {report['episodes']} episodes (from {low} to {high}; "
        f"mean length {report['mean_length']:,.0f})"
    )
    if report["success_rate"] is not None:
        text += f"; {report['success_rate']:.0%} were successes"
    lines = [text, *(f"{name} {show_return(value)}" for name, value in sorted(report["metrics"].items()))]
    if report["lost_episodes"]:
        lines.append(f"The environment failed in {report['lost_episodes']:,} more episodes, which this leaves out.")
    return "\n".join(lines)


def _whole_number(name: str, value: Any, least: int, most: float = math.inf) -> int:
    is_whole = isinstance(value, Real) and not isinstance(value, bool) and value % 1 == 0
    if not (is_whole and least <= value <= most):
        bounds = f"from {least} to {most:,}" if math.isfinite(most) else f"of {least} or more"
        raise InputError(f"{name} must be a whole number {bounds}, not {reprlib.repr(value)}")
    return int(value)


def _evaluate(
    checkpoint: Checkpoint, config: Config, episodes: int, seed: int, sample: bool, render: bool, video: Path | None
) -> Evaluation:
    env = config.evaluation_task().env
    abilities = env.abilities
    if video and not abilities.gives_frames:
        raise InputError(f"{env.id} cannot be recorded, since it gives no frames; watch it with --render")
    with hosting_an_environment(), ExitStack() as cleanup:
        limit = config.evaluation.max_steps
        environment: Environment
        if video:
            rendered = open_for_video(env, limit, seed)
            environment = rendered
        elif render:
            environment = open_in_window(env, limit, seed)
        else:
            copies = min(episodes, config.evaluation.copies) if abilities.evaluates_apart else 1
            environment = open_environment(env, copies, limit, Launch(seed))
        cleanup.enter_context(closing(environment))
        checkpoint.description.spec.require_same(environment.spec, f"{env.id} is not as it was in this run")
        recording = None
        if video:
            frame_rate = rendered.metadata.get("render_fps", 30) / abilities.action_repeat
            recording = cleanup.enter_context(closing(Recording(video, frame_rate)))

        def record() -> None:
            if recording and (frame := rendered.render()) is not None:
                recording.add(frame)

        evaluation = Evaluation(environment, OnnxRuntime(checkpoint.policy), config, episodes, seed, sample)
        _play(evaluation, episodes, env.id, record)
    return evaluation


def _play(evaluation: Evaluation, episodes: int, env_id: str, before_step: Callable[[], None]) -> None:
    next_word = time.monotonic() + _PROGRESS_SECONDS
    while not evaluation.done:
        if evaluation.is_hopeless:
            raise RunError(f"{env_id} fails in most episodes with this policy")
        before_step()
        tick = evaluation.advance()
        for problem in (*tick.problems, *tick.doubts):
            print(problem, file=sys.stderr)
        if time.monotonic() > next_word:
            next_word = time.monotonic() + _PROGRESS_SECONDS
            print(f"{len(evaluation.outcomes)} of {episodes} episodes, {evaluation.steps:,} steps", file=sys.stderr)


def _config_to_play(trained: Config, overrides: Mapping[str, Any], lesson: int | None) -> Config:
    """Gives a config without lessons, whose `env` is the task to play, so that an override wins over all else."""
    if lesson is not None and not 1 <= lesson <= len(trained.curriculum):
        raise InputError(f"--lesson {lesson}: the run's curriculum has {len(trained.curriculum)} lessons")
    given = override_layer(overrides)
    if other := min(given.values.keys() - {"env", "evaluation"}, default=None):
        raise InputError(f"--set can change only env and evaluation here, and not {shorten(other)}")
    task = trained.evaluation_task(None if lesson is None else lesson - 1)
    replaced = dict(flatten(given.section("env")))
    ranges: dict[str, Any] = {}
    for path, bounds in task.ranges:
        if ".".join(path) not in replaced:
            place = ranges
            for key in path[:-1]:
                place = place.setdefault(key, {})
            place[path[-1]] = bounds.model_dump(mode="json", exclude_none=True)
    sections = {"env": task.env.model_dump(exclude={"copies"}), "evaluation": trained.evaluation.model_dump()}
    sections["evaluation"]["env"] = ranges
    played = resolve([Layer(sections), given])
    return trained.model_copy(update={"env": played.env, "evaluation": played.evaluation, "curriculum": []})

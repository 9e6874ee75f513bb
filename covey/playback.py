"""Implements `covey eval`, which plays a saved policy."""

import sys
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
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
from common.runs.directory import find_checkpoint
from common.runs.summary import metric_values, show_return
from covey.local.inspection import hosting_an_environment
from covey.output.recording import Recording

_PROGRESS_SECONDS = 10


def evaluate(
    run: Path,
    which: str,
    episodes: int,
    seed: int,
    sample: bool = False,
    render: bool = False,
    video: Path | None = None,
    unity_path: Path | None = None,
    editor: bool = False,
    overrides: Mapping[str, Any] | None = None,
    lesson: int | None = None,
) -> dict[str, Any]:
    """Plays episodes with one of a run's checkpoints, and returns the report that `covey eval --json` prints.

    It plays what the run's evaluations played, or the `lesson` counted from 1, with `overrides` laid over that.
    """
    if render and video:
        raise InputError("give --render or --video, not both")
    path = find_checkpoint(run, which)
    checkpoint = Checkpoint.read(path, with_state=False)
    config = _config_to_play(checkpoint.description.config, overrides or {}, lesson)
    config.env = for_this_machine(config.env, unity_path, editor)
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
    returns = np.array([outcome.total_reward for outcome in evaluation.outcomes])
    succeeded = successes(evaluation.outcomes, config)
    return {
        "checkpoint": str(path),
        "episodes": len(returns),
        "lost_episodes": evaluation.lost,
        "mean_return": returns.mean(),
        "std_return": returns.std(),
        "min_return": returns.min(),
        "max_return": returns.max(),
        "mean_length": np.mean([outcome.length for outcome in evaluation.outcomes]),
        "success_rate": np.mean(succeeded) if succeeded else None,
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

"""Implements `covey eval`, which plays a saved policy."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np

from actor.environments import open_environment
from actor.environments.interface import Environment, Launch
from actor.environments.viewing import open_for_video, open_in_window
from actor.evaluation.episodes import Evaluation, successes
from actor.games.series import Series
from common.config import Config
from common.config.environments import for_this_machine
from common.config.sources import override_layer
from common.errors import InputError
from common.policy.runtime import OnnxRuntime
from common.runs.checkpoint import Checkpoint, read_description
from common.runs.summary import metric_values, show_return
from covey.games.evaluating import evaluate_in_game
from covey.local.inspection import hosting_an_environment
from covey.origins import AnyPath, AnyRun, as_path, locate, locate_all
from covey.output.recording import Recording
from covey.playing import MAX_EPISODES, check_overrides, config_to_play, play_through, require_frames, whole_number
from covey.script_environments import check_unchanged, objects_of


def evaluate(
    run: AnyRun,
    checkpoint: str | int = "best",
    episodes: int = 10,
    seed: int = 0,
    sample: bool | None = None,
    render: bool = False,
    video: AnyPath | None = None,
    unity_path: AnyPath | None = None,
    editor: bool = False,
    overrides: Mapping[str, Any] | None = None,
    lesson: int | None = None,
    *,
    env: str | Callable[..., Any] | None = None,
    which: str | int | None = None,
    policy: str | None = None,
) -> dict[str, Any]:
    """Plays episodes with one of a run's checkpoints, and returns the report that `covey eval --json` prints.

    `run` is a run directory, a checkpoint file, or what `open_run` or `train` returned. `checkpoint` is "best",
    "latest" or a step, and `which` is another name for it.
    It plays what the run's evaluations played, or the `lesson` counted from 1. `overrides` changes dotted keys of `env`
    and `evaluation`, and `env` replaces `env.id` with an id, a class or a function that makes the environment.
    `sample` says whether actions are sampled, in place of what the run says. `render` shows a window, and `video`
    records to an .mp4 or .gif file.

    In a game, the run's policies play together, or after self-play against random play. The returns are those of the
    agents of `policy`, or else of all trained policies.

    The report has `checkpoint`, `episodes`, `lost_episodes`, `mean_return`, `std_return`, `min_return`, `max_return`,
    `mean_length`, `success_rate`, `metrics` and `returns`. That of a game also has `opponent` and `policy_returns`.
    """
    if render and video:
        raise InputError("give --render or --video, not both")
    episodes = whole_number("episodes", episodes, 1, MAX_EPISODES)
    seed = whole_number("seed", seed, 0)
    lesson = None if lesson is None else whole_number("lesson", lesson, 1)
    film = as_path(video, "video") if video else None
    build = None if unity_path is None else as_path(unity_path, "unity_path")
    check_overrides(overrides)
    paths = locate_all(run, checkpoint if which is None else which)
    path = paths[0] if policy is None else locate(run, checkpoint if which is None else which, policy=policy)
    saved = Checkpoint.read(path, with_state=False)
    trained = saved.description.config
    with objects_of(trained, {**(overrides or {}), **({} if env is None else {"env.id": env})}) as named:
        config = config_to_play(trained, named, lesson)
        if override_layer(named).section("evaluation").keys() & {"episodes", "n_eval_episodes"}:
            episodes = whole_number("evaluation.episodes", config.evaluation.episodes, 1)
        config.env = for_this_machine(config.env, build, editor)
        if env is None:
            check_unchanged(trained, config)
        evaluation: Evaluation | Series
        in_game: dict[str, Any] = {}
        if saved.description.policy:
            scored = [read_description(each).policy or "" for each in (paths if policy is None else [path])]
            evaluation = evaluate_in_game(paths, scored, config, episodes, seed, sample, render, film)
            has_league = config.self_play.enabled
            in_game = {"opponent": "random" if has_league else None, "policy_returns": evaluation.policy_returns()}
        else:
            samples = saved.description.samples if sample is None else sample
            evaluation = _evaluate(saved, config, episodes, seed, samples, render, film)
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
        **in_game,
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
    if len(by_policy := report.get("policy_returns", {})) > 1:
        lines += [f"{name}: return {show_return(mean)}" for name, mean in by_policy.items()]
    if report.get("opponent"):
        lines.append("The other teams played at random. To meet another opponent, use covey match.")
    if report["lost_episodes"]:
        lines.append(f"The environment failed in {report['lost_episodes']:,} more episodes, which this leaves out.")
    return "\n".join(lines)


def _evaluate(
    checkpoint: Checkpoint, config: Config, episodes: int, seed: int, sample: bool, render: bool, video: Path | None
) -> Evaluation:
    env = config.evaluation_task().env
    abilities = env.abilities
    if video:
        require_frames(env)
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
        trained = checkpoint.description.spec.for_environment(config, environment.spec)
        trained.require_same(environment.spec, f"{env.id} is not as it was in this run")
        recording = None
        if video:
            frame_rate = rendered.metadata.get("render_fps", 30) / abilities.action_repeat
            recording = cleanup.enter_context(closing(Recording(video, frame_rate)))

        def record() -> None:
            if recording and (frame := rendered.render()) is not None:
                recording.add(frame)

        evaluation = Evaluation(environment, OnnxRuntime(checkpoint.policy), config, episodes, seed, sample)
        play_through(evaluation, episodes, env.id, record)
    return evaluation

"""Runs a probe, and writes its report."""

import re
import statistics
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from actor.environments import open_environment
from actor.environments.interface import Environment, Launch, Rows
from actor.environments.viewing import open_in_window
from actor.games.arena import Arena
from actor.games.checks import try_scripts
from actor.games.copies import GameCopies
from actor.games.lineups import usual_lineup
from actor.games.players import RandomPlayer
from common.config import Config
from common.data.layout import Layout
from common.data.sizes import check_batch_fits, show_bytes, table_bytes, table_capacity
from common.data.spec import EnvSpec
from common.errors import InputError
from common.process.resources import available_memory
from common.runs.summary import metric_values, show_return
from covey.local.inspection import hosting_an_environment, opening_other_task, other_tasks
from covey.output.display import printable
from covey.output.recording import Recording, as_picture
from covey.probe.independence import check_independence
from covey.probe.playing import Record, play
from covey.probe.remarks import remarks

_GIF_FRAMES = 300


def probe(config: Config, steps: int, gif_folder: Path | None, render: bool, seconds: float = 30) -> dict[str, Any]:
    """Takes `steps` random steps in one copy, and returns the report that `covey probe --json` prints."""
    if config.is_game:
        return _probe_game(config, steps, gif_folder, render, seconds)
    task = config.training_task()
    seed = config.seed
    with hosting_an_environment(), ExitStack() as cleanup:
        environment = (
            open_in_window(task.env, None, seed) if render else open_environment(task.env, 1, None, Launch(seed))
        )
        cleanup.enter_context(closing(environment))
        spec = environment.spec
        gifs = _gif_paths(spec, gif_folder, task.env.id)
        record = _play_and_film(environment, config, steps, seconds, gifs)
        if task.env.abilities.evaluates_apart and not (record.problems or render):
            check_independence(environment, task, record)
    if not record.problems:
        _try_other_tasks(config, spec, record, steps, seconds)
    return _report(config, spec, record, gifs)


def _probe_game(config: Config, steps: int, gif_folder: Path | None, render: bool, seconds: float) -> dict[str, Any]:
    """Gives the first trained policy's report. It holds who plays whom as `game`, and each one's under `policies`."""
    reports = {}
    env = config.training_task().env
    with hosting_an_environment():
        copies = GameCopies(
            config, env, 1, Launch(config.seed), for_training=True, render_mode="human" if render else None
        )
        with closing(copies):
            game = copies.spec
            try_scripts(config, copies)
            random = np.random.default_rng(config.seed)
            others = {name: RandomPlayer(policy.spec, random) for name, policy in game.policies.items()}
            for name in game.trained:
                own = config.for_policy(name)
                arena = Arena(copies, name, partial(usual_lineup, game, {**others, name: None}))
                gifs = _gif_paths(arena.spec, gif_folder and gif_folder / name, env.id)
                record = _play_and_film(
                    arena, own, max(1, steps // len(game.trained)), seconds / len(game.trained), gifs
                )
                reports[name] = _report(own, arena.spec, record, gifs)
    problems = {text: count for report in reports.values() for text, count in report["problems"].items()}
    return reports[game.trained[0]] | {"problems": problems, "game": game.readings(config), "policies": reports}


def _play_and_film(
    environment: Environment, config: Config, steps: int, seconds: float, gifs: dict[str, Path]
) -> Record:
    with ExitStack() as cleanup:
        recordings = {name: cleanup.enter_context(closing(Recording(path))) for name, path in gifs.items()}
        frames = iter(range(_GIF_FRAMES))

        def film(rows: Rows) -> None:
            for name, recording in recordings.items() if next(frames, None) is not None else ():
                recording.add(as_picture(rows.observed[name][0], environment.spec.observations[name].space))

        return play(environment, config.training_task(), steps, seconds, config.seed, film)


def _report(config: Config, spec: EnvSpec, record: Record, gifs: dict[str, Path]) -> dict[str, Any]:
    metrics = metric_values(record.statistics.take())
    layout = Layout.of(config, spec)
    try:
        spec.check_trainable(config)
        check_batch_fits(config, layout)
    except InputError as error:
        record.problems[str(error)] += 1
    return {
        "env": config.training_task().env.id,
        "observation_space": str(spec.observation),
        "action_space": str(spec.action),
        "action_masks": spec.masked,
        "readings": spec.readings(),
        **_figures(record),
        "metrics": metrics,
        "notes": [*record.notes, *remarks(record, metrics, spec, config)],
        "problems": dict(record.problems.most_common(10)),
        "replay_capacity": table_capacity(config, layout),
        "replay_bytes": table_bytes(config, layout),
        "available_bytes": available_memory(),
        "gifs": [str(path) for path in gifs.values()],
    }


def _gif_paths(spec: EnvSpec, folder: Path | None, env_id: str) -> dict[str, Path]:
    if folder is None:
        return {}
    cameras = [name for name, leaf in spec.observations.items() if leaf.space.is_image]
    if not cameras:
        raise InputError(f"--gif saves image observations, but {env_id} has none: {spec.observation}")
    return {name: folder / (re.sub(r"\W+", "-", name) + ".gif") for name in cameras}


def _try_other_tasks(config: Config, spec: EnvSpec, record: Record, steps: int, seconds: float) -> None:
    """Plays the later lessons and the environment of evaluations, which share as many steps again."""
    others = other_tasks(config)
    for name, task in others.items():
        with opening_other_task(name, task, spec) as environment:
            played = play(environment, task, max(1, steps // len(others)), seconds / len(others), config.seed)
        record.problems.update({f"{name}: {text}": count for text, count in played.problems.items()})


def _figures(record: Record) -> dict[str, Any]:
    outcomes = record.outcomes
    returns = [outcome.total_reward for outcome in outcomes]
    return {
        "steps": record.steps,
        "steps_per_second": record.steps / record.seconds if record.seconds else 0,
        "episodes": len(outcomes),
        "truncated_episodes": sum(not outcome.terminated for outcome in outcomes),
        "mean_return": statistics.fmean(returns) if returns else None,
        "min_return": min(returns, default=None),
        "max_return": max(returns, default=None),
        "mean_length": statistics.fmean(outcome.length for outcome in outcomes) if outcomes else None,
        "min_reward": min(record.rewards, default=None),
        "max_reward": max(record.rewards, default=None),
    }


def as_text(report: dict[str, Any]) -> str:
    """Formats a probe's report for a person to read."""
    lines = [("environment", report["env"]), *(("game", text) for text in report.get("game", ()))]
    for name, own in report.get("policies", {"": report}).items():
        lines += [("policy", name), *_lines(own)] if name else _lines(own)
    return "\n".join(f"{name:<13}{printable(text)}" for name, text in lines)


def _lines(report: dict[str, Any]) -> list[tuple[str, str]]:
    episodes = "none ended"
    if report["episodes"]:
        mean, low, high = (show_return(report[f"{each}_return"]) for each in ("mean", "min", "max"))
        episodes = (
            f"{report['episodes']} ({report['truncated_episodes']} truncated), of {report['mean_length']:,.0f} steps "
            f"on average; return {mean}, from {low} to {high}"
        )
    needed = show_bytes(report["replay_bytes"])
    available = show_bytes(report["available_bytes"])
    lines = [
        ("observation", report["observation_space"]),
        ("action", report["action_space"] + (", with masks" if report["action_masks"] else "")),
        *(("reading", text) for text in report["readings"]),
        ("episodes", episodes),
    ]
    if report["min_reward"] is not None:
        lines.append(("rewards", f"from {show_return(report['min_reward'])} to {show_return(report['max_reward'])}"))
    lines += [("metric", f"{name} {show_return(value)}") for name, value in sorted(report["metrics"].items())]
    lines += [
        ("speed", f"{report['steps_per_second']:,.0f} steps a second, in one copy"),
        ("replay", f"{needed} for {report['replay_capacity']:,} steps; {available} is available"),
        *(("note", text) for text in report["notes"]),
        *(("problem", f"{text} (x{count})") for text, count in report["problems"].items()),
    ]
    if not report["problems"]:
        lines.append(("problems", f"none in {report['steps']:,} steps"))
    return lines + [("saved", path) for path in report["gifs"]]

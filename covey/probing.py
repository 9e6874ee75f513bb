"""Implements `covey probe`, which tries an environment with random actions."""

import re
import statistics
import time
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np

from actor.environments import open_environment
from actor.environments.interface import Environment, Outcome
from actor.environments.viewing import open_in_window
from common.config import Config
from common.data.layout import Layout
from common.data.sizes import show_bytes, table_bytes, table_capacity
from common.errors import InputError
from common.policy.noise import Noise, random_actions
from common.process.resources import available_memory
from common.process.user_modules import describe_error
from covey.local.inspection import output_to_stderr
from covey.output.recording import Recording, as_picture

_GIF_FRAMES = 300


def probe(config: Config, steps: int, gif_folder: Path | None, render: bool) -> dict[str, Any]:
    """Takes `steps` random steps in one copy, and returns the report that `covey probe --json` prints."""
    with output_to_stderr(), ExitStack() as cleanup:
        environment = open_in_window(config.env, None) if render else open_environment(config.env, copies=1)
        cleanup.enter_context(closing(environment))
        spec = environment.spec
        cameras = {name: leaf.space for name, leaf in spec.observations.items() if leaf.space.is_image}
        if gif_folder and not cameras:
            raise InputError(f"--gif saves image observations, but {config.env.id} has none: {spec.observation}")
        gifs: dict[str, Path] = {}
        if gif_folder:
            gifs = {name: gif_folder / (re.sub(r"\W+", "-", name) + ".gif") for name in cameras}
        recordings = {name: cleanup.enter_context(closing(Recording(path))) for name, path in gifs.items()}
        played = _play(environment, steps, config.seed, recordings)
    layout = Layout.of(config, spec)
    return {
        "env": config.env.id,
        "observation_space": str(spec.observation),
        "action_space": str(spec.action),
        "action_masks": spec.masked,
        **played,
        "replay_capacity": table_capacity(config, layout),
        "replay_bytes": table_bytes(config, layout),
        "available_bytes": available_memory(),
        "gifs": [str(path) for path in gifs.values()],
    }


def _play(environment: Environment, steps: int, seed: int, recordings: dict[str, Recording]) -> dict[str, Any]:
    spec = environment.spec
    noise = Noise(environment.spec, np.random.default_rng(seed))
    outcomes: list[Outcome] = []
    problems: Counter[str] = Counter()
    taken = 0
    seconds = 0.0
    try:
        tick = environment.reset(seed)
        while taken < steps:
            rows = tick.deciding
            for name, recording in recordings.items():
                if taken < _GIF_FRAMES and len(rows.episodes):
                    recording.add(as_picture(rows.observed[name][0], spec.observations[name].space))
            count = len(rows.episodes)
            actions = random_actions(spec, noise.draw(count), rows.observed.get("mask")) if count else {}
            started = time.perf_counter()
            tick = environment.step(actions)
            seconds += time.perf_counter() - started
            taken += count
            outcomes += tick.outcomes
            problems.update(tick.problems)
    except InputError:
        raise
    except Exception as error:  # noqa: BLE001 (the failure is what a probe reports)
        problems[f"it keeps failing: {describe_error(error)}"] += 1
    returns = [outcome.total_reward for outcome in outcomes]
    return {
        "steps": taken,
        "steps_per_second": taken / seconds if seconds else 0,
        "episodes": len(outcomes),
        "truncated_episodes": sum(not outcome.terminated for outcome in outcomes),
        "mean_return": statistics.fmean(returns) if returns else None,
        "min_return": min(returns, default=None),
        "max_return": max(returns, default=None),
        "mean_length": statistics.fmean(outcome.length for outcome in outcomes) if outcomes else None,
        "problems": dict(problems.most_common(10)),
    }


def as_text(report: dict[str, Any]) -> str:
    """Formats a probe's report for a person to read."""
    episodes = "none ended"
    if report["episodes"]:
        episodes = (
            "{episodes} ({truncated_episodes} truncated), of {mean_length:,.0f} steps on average; "
            "return {mean_return:,.2f}, from {min_return:,.2f} to {max_return:,.2f}"
        ).format(**report)
    needed = show_bytes(report["replay_bytes"])
    available = show_bytes(report["available_bytes"])
    action = report["action_space"]
    if report["action_masks"]:
        action += ", with masks"
    lines = [
        ("environment", report["env"]),
        ("observation", report["observation_space"]),
        ("action", action),
        ("episodes", episodes),
        ("speed", f"{report['steps_per_second']:,.0f} steps a second, in one copy"),
        ("replay", f"{needed} for {report['replay_capacity']:,} steps; {available} is available"),
    ]
    lines += [("problem", f"{text} (x{count})") for text, count in report["problems"].items()]
    if not report["problems"]:
        lines.append(("problems", f"none in {report['steps']:,} steps"))
    lines += [("saved", path) for path in report["gifs"]]
    return "\n".join(f"{name:<13}{text}" for name, text in lines)

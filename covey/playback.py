"""Implements `covey eval`, which plays a saved policy."""

import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np

from actor.environments import open_environment
from actor.environments.interface import Environment, Launch
from actor.environments.viewing import open_for_video, open_in_window
from actor.evaluation.episodes import Evaluation, successes
from common.config.environments import for_this_machine
from common.errors import InputError, RunError
from common.policy.runtime import OnnxRuntime
from common.runs.checkpoint import Checkpoint
from common.runs.directory import find_checkpoint
from covey.local.inspection import output_to_stderr
from covey.output.recording import Recording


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
) -> dict[str, Any]:
    """Plays episodes with one of a run's checkpoints, and returns the report that `covey eval --json` prints."""
    if render and video:
        raise InputError("give --render or --video, not both")
    path = find_checkpoint(run, which)
    checkpoint = Checkpoint.read(path, with_state=False)
    config = checkpoint.description.config
    config.env = for_this_machine(config.env, unity_path, editor)
    abilities = config.env.abilities
    if video and not abilities.gives_frames:
        raise InputError(f"{config.env.id} cannot be recorded, since it gives no frames; watch it with --render")
    with output_to_stderr(), ExitStack() as cleanup:
        limit = config.evaluation.max_steps
        recording = None
        environment: Environment
        if video:
            rendered = open_for_video(config.env, limit)
            environment = rendered
        elif render:
            environment = open_in_window(config.env, limit)
        else:
            copies = min(episodes, config.evaluation.copies) if abilities.evaluates_apart else 1
            environment = open_environment(config.env, copies, limit, Launch(seed))
        cleanup.enter_context(closing(environment))
        checkpoint.description.spec.require_same(environment.spec, f"{config.env.id} has changed since this run")
        if video:
            frame_rate = rendered.metadata.get("render_fps", 30) / abilities.action_repeat
            recording = cleanup.enter_context(closing(Recording(video, frame_rate)))
        evaluation = Evaluation(environment, OnnxRuntime(checkpoint.policy), config, episodes, seed, sample)
        while not evaluation.done:
            if evaluation.is_hopeless:
                raise RunError(f"{config.env.id} fails in most episodes with this policy")
            if recording and (frame := rendered.render()) is not None:
                recording.add(frame)
            for problem in evaluation.advance().problems:
                print(problem, file=sys.stderr)
    returns = np.array([outcome.total_reward for outcome in evaluation.outcomes])
    succeeded = successes(evaluation.outcomes, config)
    return {
        "checkpoint": str(path),
        "episodes": len(returns),
        "mean_return": returns.mean(),
        "std_return": returns.std(),
        "min_return": returns.min(),
        "max_return": returns.max(),
        "mean_length": np.mean([outcome.length for outcome in evaluation.outcomes]),
        "success_rate": np.mean(succeeded) if succeeded else None,
        "returns": returns.tolist(),
    }

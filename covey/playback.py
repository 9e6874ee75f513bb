"""`covey eval`: plays a saved policy."""

import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np

from actor.environments import open_environment
from actor.environments.interface import Environment, Launch
from actor.evaluation.episodes import Evaluation, successes
from common.config.environments import for_this_machine
from common.errors import InputError, RunError
from common.policy.runtime import OnnxRuntime
from common.runs.checkpoint import Checkpoint
from common.runs.directory import find_checkpoint
from covey.local.inspection import output_to_stderr
from covey.output.recording import Recording, open_in_window, open_rendered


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
    if render and video:
        raise InputError("give --render or --video, not both")
    path = find_checkpoint(run, which)
    checkpoint = Checkpoint.read(path, with_state=False)
    config = checkpoint.description.config
    config.env = for_this_machine(config.env, unity_path, editor)
    with output_to_stderr(), ExitStack() as cleanup:
        limit, recording = config.evaluation.max_steps, None
        environment: Environment
        if video:
            environment = rendered = open_rendered(config.env, limit, "rgb_array")
        elif render:
            environment = open_in_window(config.env, limit)
        else:
            copies = 1 if not config.env.abilities.evaluates_apart else min(episodes, config.evaluation.copies)
            environment = open_environment(config.env, copies, limit, Launch(seed))
        cleanup.enter_context(closing(environment))
        checkpoint.description.spec.require_same(environment.spec, f"{config.env.id} has changed since this run")
        if video and config.env.kind == "gymnasium":
            speed = rendered.metadata.get("render_fps", 30) / config.env.action_repeat
            recording = cleanup.enter_context(closing(Recording(video, speed)))
        playing = Evaluation(environment, OnnxRuntime(checkpoint.policy), config, episodes, seed, sample)
        while not playing.done:
            if playing.is_hopeless:
                raise RunError(f"{config.env.id} fails in most episodes with this policy")
            if recording and (frame := rendered.render()) is not None:
                recording.add(frame)
            for problem in playing.advance().problems:
                print(problem, file=sys.stderr)
    returns = np.array([outcome.total_reward for outcome in playing.outcomes])
    return {
        "checkpoint": str(path),
        "episodes": len(returns),
        "mean_return": returns.mean(),
        "std_return": returns.std(),
        "min_return": returns.min(),
        "max_return": returns.max(),
        "mean_length": np.mean([outcome.length for outcome in playing.outcomes]),
        "success_rate": np.mean(succeeded) if (succeeded := successes(playing.outcomes, config)) else None,
        "returns": returns.tolist(),
    }

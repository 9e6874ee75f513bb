"""`covey eval`: plays a saved policy."""

import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np

from actor.environments import open_environment
from actor.environments.interface import Environment
from actor.evaluation import Evaluation
from common.checkpoint import Checkpoint
from common.errors import InputError, RunError
from common.policy import OnnxRuntime
from common.run_directory import find_checkpoint
from covey.inspection import output_to_stderr
from covey.recording import Recording, open_rendered


def evaluate(
    run: Path,
    which: str,
    episodes: int,
    seed: int,
    sample: bool = False,
    render: bool = False,
    video: Path | None = None,
) -> dict[str, Any]:
    if render and video:
        raise InputError("give --render or --video, not both")
    path = find_checkpoint(run, which)
    checkpoint = Checkpoint.read(path, with_state=False)
    config = checkpoint.description.config
    with output_to_stderr(), ExitStack() as cleanup:
        limit, recording = config.evaluation.max_steps, None
        environment: Environment
        if render or video:
            environment = rendered = open_rendered(config.env, limit, "human" if render else "rgb_array")
        else:
            environment = open_environment(config.env, min(episodes, config.evaluation.copies), limit)
        cleanup.enter_context(closing(environment))
        if differences := checkpoint.description.spec.differences(environment.spec):
            raise InputError(f"{config.env.id} has changed since this run: its {'; its '.join(differences)}")
        if video:
            speed = rendered.metadata.get("render_fps", 30) / config.env.action_repeat
            recording = cleanup.enter_context(closing(Recording(video, speed)))
        playing = Evaluation(
            environment, OnnxRuntime(checkpoint.policy), config.network.state_size, episodes, seed, sample
        )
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
        "episodes": episodes,
        "mean_return": returns.mean(),
        "std_return": returns.std(),
        "min_return": returns.min(),
        "max_return": returns.max(),
        "mean_length": np.mean([outcome.length for outcome in playing.outcomes]),
        "returns": returns.tolist(),
    }

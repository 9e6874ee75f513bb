"""Writes samples of all that this version stores. At a release: python tests/store_samples.py tests/stored/VERSION"""

import json
import os
import shutil
import sys
from contextlib import chdir
from pathlib import Path

import games
import gymnasium
import numpy as np
import teaching
import toys
from public_names import public_names

import covey

# Stored configs hold the paths that they were given.
PROJECT = Path("/tmp/project")
TINY = {"network.hidden": [8, 8], "learner.compile": "never", "evaluation.episodes": 2, "checkpoint.keep": 1}
REPLAY = {"replay.capacity": 2000, "replay.min_size": 100, "algorithm.batch_size": 16, "stop.env_steps": 400}
STACKS = {"env.kwargs.shape": [16, 16, 3], "env.kwargs.length": 20, "network.file": "net.py"}
STACKS["env.wrappers"] = ["GrayscaleObservation", {"name": "FrameStackObservation", "kwargs": {"stack_size": 2}}]
LEAGUE = {"self_play": True, "algorithm.rollout_steps": 128, "env.copies": 4, "evaluation.every_steps": 500}
CLONE = {"algorithm.name": "bc", "demonstrations": "shown", "network.memory": "gru", "network.memory_size": 4}
NETWORK = """from torch import nn


class Flat(nn.Linear):
    def forward(self, observation):
        return super().forward(observation["observation"][:, :, ::4, ::4].flatten(1))


def make_encoder(shapes):
    return Flat(32, 4)
"""
RUNS = {
    "run": ("Pendulum-v1", REPLAY | {"schedules.tau.to": 0.001}),
    "clone": ("toys:Masked-v0", CLONE | {"algorithm.sequence_length": 2, "stop.updates": 100}),
    "hindsight": ("teaching:Arrive", REPLAY | {"env.kwargs.continuous": True, "replay.hindsight": True}),
    "stacks": ("toys:Pointer", REPLAY | STACKS | {"algorithm.name": "ddpg"}),
    "league": ({"env": {"kind": "pettingzoo", "id": "games:WideDuel"}}, LEAGUE | {"stop.env_steps": 1500}),
}


def observations(name):
    """Yields observations of a run's task, with their masks."""
    if name == "league":
        space = games.WideDuel().observation_space("player_0")
        yield from ((space.sample() * 20 - 10, None) for _ in range(40))
        return
    env = {
        "run": lambda: gymnasium.make("Pendulum-v1"),
        "clone": toys.Masked,
        "hindsight": lambda: teaching.Arrive(farthest=20),
        "stacks": lambda: gymnasium.wrappers.FrameStackObservation(
            gymnasium.wrappers.GrayscaleObservation(toys.Pointer((16, 16, 3))), 2
        ),
    }[name]()
    for seed in range(6 if name == "stacks" else 12):
        observation, info = env.reset(seed=seed)
        yield observation, info.get("action_mask")


def write_actions(name):
    policy = covey.load_policy(name, sample=False)
    steps = []
    for index, (observation, mask) in enumerate(observations(name)):
        if reset := index % 4 == 0:
            policy.reset()
        steps.append(
            {"reset": reset, "observation": observation, "mask": mask, "action": policy.act(observation, mask)}
        )
    lines = (json.dumps(step, default=lambda value: np.asarray(value).tolist()) for step in steps)
    Path(f"{name}-actions.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")


def main(out):
    os.environ["PYTHONPATH"] = str(Path(__file__).parent.absolute())
    PROJECT.mkdir()
    with chdir(PROJECT):
        Path("net.py").write_text(NETWORK)
        teaching.shown("Masked", 20)
        for name, (source, overrides) in RUNS.items():
            covey.train(source, name, TINY | overrides, dump="stack-steps.safetensors" if name == "stacks" else None)
            write_actions(name)
        Path("names.txt").write_text("".join(f"{name}\n" for name in sorted(public_names())))
    shutil.copytree(PROJECT, out, ignore=shutil.ignore_patterns("logs", "tensorboard", ".*", "net.py"))
    shutil.rmtree(PROJECT)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

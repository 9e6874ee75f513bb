"""Rounds through the real daemons: overlapping with training, and larger than any message."""

import signal

import pytest
from harness import entry
from offline import small

import covey as api
from common.data.sizes import MAX_MESSAGE_BYTES


@pytest.mark.slow
def test_the_fast_preset_learns_cartpole():
    assert api.train("cartpole-ppo-fast", "run", {"learner.compile": "never"}, quiet=True).status == "solved"


@pytest.mark.long
def test_a_round_larger_than_a_message_is_trained_on_whole(cluster):
    steps, side = 288, 1000
    assert steps * side * side > MAX_MESSAGE_BYTES
    settings = {"algorithm.rollout_steps": steps, "algorithm.batch_size": 8, "algorithm.epochs": 1, "env.copies": 2}
    updates = steps // 4 // 8
    settings |= {"stop.updates": updates, "evaluation.episodes": 0, "network.file": str(cluster.folder / "corner.py")}
    (cluster.folder / "corner.py").write_text(CORNER_NETWORK, encoding="utf-8")
    (cluster.folder / "wall.py").write_text(WALL, encoding="utf-8")
    evolver = cluster.evolver(f"{cluster.folder / 'wall.py'}:Wall", small("ppo") | settings)
    for command in ("replay-server", "learner", "actor"):
        cluster.worker(command)
    assert evolver.wait(120) == 0
    summary = cluster.summary()
    assert summary["updates"] == updates
    assert summary["env_steps"] < 2 * steps  # so they all came from the first round


@pytest.mark.long
def test_overlapping_rounds_go_on_whatever_is_lost(cluster):
    settings = small("ppo") | {"algorithm.overlap": True, "algorithm.round_seconds": 10**6}
    _, replay, learner, actor = cluster.whole("toys:Reach-v0", settings)
    assert not cluster.until_more(by=300)["run"]["counters"].get("stale_steps")
    for process, command in ((replay, "replay-server"), (learner, "learner"), (actor, "actor")):
        process.send_signal(signal.SIGKILL)
        successor = cluster.worker(command)
        cluster.until(lambda status, it=successor: entry(status, it).get("rate", 0) > 0)
        cluster.until_more()


CORNER_NETWORK = """
from torch import nn
class Corner(nn.Module):
    def forward(self, observation):
        return observation["observation"][:, 0, 0, :4]
make_encoder = lambda shapes: Corner()
"""
WALL = """
import gymnasium
import numpy as np
class Wall(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 255, (1000, 1000, 1), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}
    def step(self, action):
        return self.np_random.integers(0, 256, (1000, 1000, 1), np.uint8), float(action), False, False, {}
"""

"""Trains Stable-Baselines3's PPO on CartPole, MinAtar or Atari, and writes its curve."""

import json
import sys
from functools import partial

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor
from torch import nn

from benchmarks.peers.judge import Judge, make_env, player, speed_up_torch
from benchmarks.peers.sb3_vectors import Native, NativeCartPole, atari_vector, play_whole_games


class MinAtarCnn(BaseFeaturesExtractor):
    """The network of MinAtar's paper: 16 filters of 3x3, then 128 units."""

    def __init__(self, space):
        super().__init__(space, 128)
        height, width, channels = space.shape
        self.convolution = nn.Conv2d(channels, 16, 3)
        self.linear = nn.Linear(16 * (height - 2) * (width - 2), 128)

    def forward(self, grids):
        filtered = self.convolution(grids.permute(0, 3, 1, 2)).relu()
        return self.linear(filtered.permute(0, 2, 3, 1).flatten(1)).relu()  # channels stay last, so nothing is copied


class Rounds(BaseCallback):
    """Tells the judge of each round, once its updates are done."""

    def __init__(self, judge):
        super().__init__()
        self._judge = judge
        self._goes_on = True

    def _on_training_start(self):
        self._judge.start()

    def _on_rollout_start(self):
        if self.model.num_timesteps:
            returns = [episode["r"] for episode in self.model.ep_info_buffer]
            train_return = float(np.mean(returns)) if returns else None
            self._goes_on = self._judge.goes_on_after(self.model.num_timesteps, train_return)

    def _on_step(self):
        return self._goes_on


def make_vector(job):
    env = job["env"]
    if job["vector"] == "cartpole":
        return NativeCartPole(env, job["copies"])
    if job["vector"] == "atari":
        return Native(atari_vector(env, job["copies"], reward_clipping=True))
    return VecMonitor(DummyVecEnv([partial(make_env, env)] * job["copies"]))


def make_model(job):
    network = {"optimizer_kwargs": {"eps": 1e-5, "fused": True}}
    if job["network"] == "mlp":
        network |= {"net_arch": job["hidden"], "activation_fn": {"relu": nn.ReLU, "tanh": nn.Tanh}[job["activation"]]}
    elif job["network"] == "minatar":
        network |= {"net_arch": [], "features_extractor_class": MinAtarCnn}
    annealed = {name: LinearSchedule(job["ppo"][name], 0, 1) for name in job.get("annealed", ())}
    policy = "CnnPolicy" if job["network"] == "nature" else "MlpPolicy"
    hyperparameters = job["ppo"] | annealed
    return PPO(policy, make_vector(job), seed=job["seed"], device="cpu", policy_kwargs=network, **hyperparameters)


def main(job):
    torch.set_num_threads(job["threads"])
    speed_up_torch()
    model = make_model(job)

    def act(observations, greedy=True):
        return model.predict(observations, deterministic=greedy)[0]

    def play_atari(games):
        # The zoo scores Atari with sampled actions, and Covey with greedy ones. SB3 gets the better of the two.
        ways = (partial(act, greedy=greedy) for greedy in (True, False))
        return max(play_whole_games(job["env"], games, 10_000 + job["seed"], way) for way in ways)

    judge = Judge(job, play_atari if job["vector"] == "atari" else player(job, act))
    # Schedules span the planned steps. One round more lets the judge see the last round.
    model.learn(job["most_steps"] + job["copies"] * job["ppo"]["n_steps"], Rounds(judge))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))

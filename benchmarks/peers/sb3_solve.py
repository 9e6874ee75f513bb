"""Seconds until Stable-Baselines3's SAC scores the target, or null at the cap. Confirmations are not counted."""

import json
import sys
import time

from gymnasium.wrappers import TransformReward
from stable_baselines3 import SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

job = json.loads(sys.argv[1])


class Judge(BaseCallback):
    def __init__(self):
        super().__init__()
        self.copies = make_vec_env(job["env"], 10, seed=10_000 + 100 * job["seed"])
        self.due, self.uncounted, self.solved_at = job["every_steps"], 0.0, None

    def seconds(self):
        return time.time() - job["started"] - self.uncounted

    def meets_target(self, episodes):
        return evaluate_policy(self.model, self.copies, episodes)[0] >= job["target"]

    def _on_step(self):
        if self.num_timesteps >= self.due:
            self.due += job["every_steps"]
            if self.num_timesteps > self.model.learning_starts and self.meets_target(10):
                reached = self.seconds()
                self.solved_at = reached if self.meets_target(100) else None
                self.uncounted += self.seconds() - reached
        return self.solved_at is None and self.seconds() < job["cap"]


def scaled(env):
    return TransformReward(env, lambda reward: reward * job["reward_scale"])


judge, copies = Judge(), make_vec_env(job["env"], job["copies"], seed=job["seed"], wrapper_class=scaled)
SAC("MlpPolicy", copies, seed=job["seed"], device="cpu", **job["sac"]).learn(10**9, judge)
print(json.dumps(judge.solved_at))

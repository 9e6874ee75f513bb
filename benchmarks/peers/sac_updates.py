"""Updates a second of Stable-Baselines3's or SBX's SAC, from a filled buffer."""

import importlib
import json
import sys
import time

import gymnasium
import numpy as np
import torch
from stable_baselines3.common.logger import configure

job = json.loads(sys.argv[1])
torch.set_num_threads(1)


class Shapes(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (job["observations"],))
    action_space = gymnasium.spaces.Box(-1, 1, (job["actions"],))

    def reset(self, *, seed=None, options=None):
        return self.np_random.standard_normal(job["observations"], np.float32), {}

    def step(self, action):
        return self.reset()[0], float(action[0]), False, False, {}


sac = importlib.import_module(job["module"]).SAC
network = {"net_arch": job["hidden"]}
model = sac("MlpPolicy", Shapes(), batch_size=256, learning_starts=10**9, policy_kwargs=network, device=job["device"])
model.set_logger(configure(format_strings=[]))
model.learn(5000)


def rate(seconds):
    started, updates = time.perf_counter(), 0
    while time.perf_counter() - started < seconds:
        model.train(gradient_steps=8, batch_size=256)  # SBX is fastest with several updates in a call
        updates += 8
    return updates / (time.perf_counter() - started)


rate(1e-9), rate(1)  # compiles, then warms up
print(json.dumps([rate(job["seconds"]) for _ in range(job["repeats"])]))

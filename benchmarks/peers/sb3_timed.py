"""Trains Stable-Baselines3's SAC for a set time. Gives its steps, and the mean and deviation of 100 new episodes."""

import json
import sys
import time

import torch
from stable_baselines3 import SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

job = json.loads(sys.argv[1])
torch.set_num_threads(1)

model = SAC("MlpPolicy", job["env"], seed=job["seed"], device="cpu", **job["sac"])
deadline = time.monotonic() + job["seconds"]
model.learn(10**9, lambda *_: time.monotonic() < deadline)
mean, std = evaluate_policy(model, make_vec_env(job["env"], 10, seed=10_000), 100)
print(json.dumps([model.num_timesteps, float(mean), float(std)]))

"""Trains RLlib's PPO, and writes its curve. Ray listens on every interface, so this needs a network namespace."""

import json
import os
import socket
import sys
import tempfile

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on any system, Ray then takes loopback for its address

import ray
import torch
from ray._private.node import Node
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.tune.trainable import trainable

from benchmarks.peers.judge import Judge, player, speed_up_torch


def start_ray(folder, cores):
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise SystemExit("Ray listens on every interface, so run this in a network namespace that has only loopback")
    # Even with the dashboard and usage statistics off, its API server would ask cloud metadata servers where it runs.
    Node.start_api_server = lambda node, **_: setattr(node, "_webui_url", "")
    ray.init(address="local", num_cpus=cores, num_gpus=0, include_dashboard=False, _temp_dir=folder)


def make_algorithm(job):
    network = DefaultModelConfig(fcnet_hiddens=job["hidden"], fcnet_activation=job["activation"], vf_share_layers=False)
    config = PPOConfig().environment(job["env"]["id"], env_config=job["env"]["kwargs"])
    config.env_runners(
        num_env_runners=job["runners"],
        num_envs_per_env_runner=job["copies"] // max(1, job["runners"]),
        gym_env_vectorize_mode=job["vector"],
        sample_timeout_s=600,
    )
    config.training(**job["ppo"]).rl_module(model_config=network).debugging(seed=job["seed"])
    return config.build_algo()


def train(job):
    torch.set_num_threads(job["threads"])
    speed_up_torch()
    algorithm = make_algorithm(job)

    def act(observations):
        outputs = algorithm.get_module().forward_inference({"obs": torch.from_numpy(observations)})
        return outputs["action_dist_inputs"].argmax(-1).numpy()

    judge = Judge(job, player(job, act))
    judge.start()
    goes_on = True
    while goes_on:
        sampled = algorithm.train()["env_runners"]
        train_return = float(sampled["episode_return_mean"]) if "episode_return_mean" in sampled else None
        goes_on = judge.goes_on_after(int(sampled["num_env_steps_sampled_lifetime"]), train_return)
    algorithm.stop()


def main(job):
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:
        trainable.DEFAULT_STORAGE_PATH = folder  # or each run would leave a folder in ~/ray_results
        start_ray(folder, job["runners"] + 1)  # Ray's CPUs are only slots, and the driver takes none
        try:
            train(job)
        finally:
            ray.shutdown()


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))

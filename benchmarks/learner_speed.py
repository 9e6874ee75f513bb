"""The learner's speed: SAC against Stable-Baselines3 and SBX, and each compiled update against the eager one."""

import argparse
import time
from contextlib import closing
from itertools import pairwise
from typing import Any

import gymnasium
import numpy as np
import torch

from actor.environments import open_environment
from benchmarks.harness import FIRST_CORE, LAST_CORE, cluster, on_core, run_peer, show, show_ratio
from common.config.loading import load_config
from common.process.resources import keep_freed_memory
from learner.assembly import UserCode, build_algorithm
from learner.data.batch import Tensors
from learner.data.dummy import dummy_batches
from learner.update.compiling.compiler import Compiler
from learner.update.engine import Engine

_SECONDS = 3
_REPEATS = 3
_BATCH = 256
_CASES = [("HalfCheetah", 17, 6, [256, 256], 1.7, 0.9), ("Pendulum", 3, 1, [64, 64], 7, None)]
_MODULES = {"sb3": "stable_baselines3", "sbx": "sbx"}
_GPU_CASES = {
    "eager": {"compile": "never"},
    "CUDA graph": {"compile": "always"},
    "CUDA graph in bfloat16": {"compile": "always", "precision": "bfloat16"},
}

_TURNS = 9
_IMAGES = "benchmarks.learner_speed:Images"
_PPO = {
    "algorithm": {"name": "ppo", "epochs": 1, "sequence_length": 16},
    "network": {"hidden": [64, 64], "layer_norm": False},
}
_MINATAR = {"env.kwargs": {"shape": [10, 10, 4], "dtype": "bool"}}
_ATARI = {"env.kwargs": {"shape": [4, 84, 84], "dtype": "uint8"}}
_LONG_WINDOWS = {"algorithm": {"name": "dqn", "burn_in": 40, "sequence_length": 80, "batch_size": 16}}
# Each has its environment, its settings, and the batches in a round or message.
_UPDATES: dict[str, tuple[str, dict[str, Any], int]] = {
    "PPO, 2x64, minibatches of 64": ("CartPole-v1", _PPO | {"algorithm.minibatch_size": 64}, 64),
    "PPO, 2x64, minibatches of 256": ("CartPole-v1", _PPO | {"algorithm.minibatch_size": 256}, 64),
    "PPO, 2x64, minibatches of 4,096": ("CartPole-v1", _PPO | {"algorithm.minibatch_size": 4096}, 16),
    "PPO, LSTM, minibatches of 256": ("CartPole-v1", _PPO | {"algorithm.batch_size": 16, "network.memory": "lstm"}, 8),
    "DQN, GRU, burn-in 40, 16 windows of 80": ("CartPole-v1", _LONG_WINDOWS | {"network.memory": "gru"}, 2),
    "PPO, 10x10x4 images, minibatches of 1,024": (_IMAGES, _PPO | _MINATAR | {"algorithm.minibatch_size": 1024}, 8),
    "PPO, 4x84x84 images, minibatches of 256": (_IMAGES, _PPO | _ATARI | {"algorithm.minibatch_size": 256}, 1),
}


class Images(gymnasium.Env[Any, Any]):
    """Has the spaces of a game on a screen."""

    def __init__(self, shape: list[int], dtype: str) -> None:
        self.observation_space = gymnasium.spaces.Box(0, 1 if dtype == "bool" else 255, shape, np.dtype(dtype).type)
        self.action_space = gymnasium.spaces.Discrete(6)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Starts an episode with a random image."""
        super().reset(seed=seed)
        return self.observation_space.sample(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Ends the episode with a random image."""
        return self.observation_space.sample(), 0.0, True, False, {}


def main(_: argparse.Namespace) -> None:
    """Compares SAC's updates a second on one core with the peers', and with the core's matrix-multiply limit."""
    for task, observations, actions, hidden, sb3_floor, sbx_floor in _CASES:
        print(f"SAC updates a second: {task} shapes, layers {hidden}, batch {_BATCH}, one core")
        shapes = {"observations": observations, "actions": actions}
        ours = show("Covey", _covey_rates(shapes, hidden), "/s")
        for name, floor in (("sb3", sb3_floor), ("sbx", sbx_floor)):
            with on_core(FIRST_CORE):
                theirs = show(name.upper(), _peer_rates(name, shapes, hidden), "/s")
            show_ratio("faster", ours / theirs, floor)
        show_ratio(
            "of the matrix-multiply limit",
            ours * _multiplications(observations, actions, hidden) / _peak_multiplication_rate(),
        )


def on_gpu(_: argparse.Namespace) -> None:
    """Compares SAC's updates a second on a GPU with Stable-Baselines3's, in each of the learner's modes."""
    if not torch.cuda.is_available():
        raise SystemExit("this benchmark needs a CUDA device")
    task, observations, actions, hidden, *_floors = _CASES[0]
    print(f"SAC updates a second: {task} shapes, layers {hidden}, batch {_BATCH}, {torch.cuda.get_device_name()}")
    shapes = {"observations": observations, "actions": actions}
    theirs = show("SB3", _peer_rates("sb3", shapes, hidden, "cuda"), "/s")
    for name, learner in _GPU_CASES.items():
        ours = show(f"Covey, {name}", _covey_rates(shapes, hidden, "cuda", learner), "/s")
        show_ratio("faster", ours / theirs)


def updates(_: argparse.Namespace) -> None:
    """Compares the forms of the update on made-up data, on one core. They take turns, so that noise hits all alike."""
    keep_freed_memory()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    for title, (environment, overrides, count) in _UPDATES.items():
        print(f"Steps trained on a second, padding included: {title}")
        engine, message = _compiled_engine(environment, overrides, count)
        needs = engine.algorithm.needs
        steps = count * needs.batch_size * needs.window.trained
        forms: dict[str, Any] = {"eager": (None, None), "compiled, a call for each batch": (engine.faster_step, None)}
        if engine.faster_loop:
            forms["compiled, one call for them all"] = (engine.faster_step, engine.faster_loop)
        rates: dict[str, list[float]] = {name: [] for name in forms}
        with on_core(FIRST_CORE):
            for _turn in range(1 + _TURNS):
                for name, form in forms.items():
                    engine.faster_step, engine.faster_loop = form
                    started = time.perf_counter()
                    engine.update(message)
                    rates[name].append(steps / (time.perf_counter() - started))
        medians = [show(name, values[1:], "/s") for name, values in rates.items()]  # the first turn warms up
        show_ratio("faster than eager", medians[-1] / medians[0], 1)


def _compiled_engine(environment: str, overrides: dict[str, Any], count: int) -> tuple[Engine, Tensors]:
    """Gives an engine, with a made-up message of this many batches."""
    config = load_config(environment, overrides | {"learner.compile": "always"})
    with closing(open_environment(config.env, 1)) as opened:
        spec = opened.spec
    engine = Engine(build_algorithm(config, spec), torch.device("cpu"))
    with closing(Compiler(engine, UserCode(config))) as compiler:
        while not compiler.poll(0):
            time.sleep(0.5)
    if engine.faster_step is None:
        raise SystemExit("the update could not be compiled; train with learner.compile: always to see why")
    message = dummy_batches(config, spec, count, np.random.default_rng(0))
    if config.needs.table == "rounds":
        message = {name: column.flatten(0, 1)[None] for name, column in message.items()}
    return engine, message


def _peer_rates(name: str, shapes: dict[str, int], hidden: list[int], device: str = "cpu") -> list[float]:
    job = {"module": _MODULES[name], "hidden": hidden, "device": device, "seconds": _SECONDS, "repeats": _REPEATS}
    return run_peer(name, "sac_updates.py", shapes | job)


def _covey_rates(
    shapes: dict[str, int], hidden: list[int], device: str = "cpu", learner: dict[str, str] | None = None
) -> list[float]:
    """Measures Covey's updates a second with the same update as the peers: one-step targets and no layer norm."""
    overrides = {
        "env.kwargs": shapes,
        "network": {"hidden": hidden, "layer_norm": False},
        "algorithm": {"batch_size": _BATCH, "n_step": 1, "learning_rate": 3e-4},
        "replay": {"samples_per_insert": None, "min_size": 5000},
        "learner": learner or {"compile": "always"},
    }
    with cluster("benchmarks.shapes:Shapes-v0", overrides, LAST_CORE) as running:
        running.start("learner", FIRST_CORE if device == "cpu" else None, "--device", device)
        running.start("replay", LAST_CORE)
        actor = running.start("actor", LAST_CORE)
        running.until(lambda status: status["run"]["env_steps"] > 5000)
        actor.ask_to_stop()
        running.until(lambda status: status["run"]["updates"] > 200)
        return [running.rate(lambda status: status["run"]["updates"], _SECONDS) for _ in range(_REPEATS)]


def _multiplications(observations: int, actions: int, hidden: list[int]) -> int:
    """Counts the multiplications in one update.

    The policy runs forwards twice and backwards once, which costs two passes. Each critic runs forwards three times,
    backwards once, and backwards once more for its inputs alone.
    """
    policy = [observations, *hidden, 2 * actions]
    critic = [observations + actions, *hidden, 1]
    policy_weights, critic_weights = (sum(a * b for a, b in pairwise(sizes)) for sizes in (policy, critic))
    return _BATCH * (4 * policy_weights + 2 * 6 * critic_weights)


def _peak_multiplication_rate() -> float:
    """Measures one core's multiplications a second in a large matrix product."""
    torch.set_num_threads(1)
    matrix = torch.randn(512, 512)
    best = 0.0
    with on_core(FIRST_CORE):
        for _ in range(100):
            started = time.perf_counter()
            torch.mm(matrix, matrix)
            best = max(best, 512**3 / (time.perf_counter() - started))
    return best

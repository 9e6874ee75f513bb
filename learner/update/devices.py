"""Chooses the device that a learner trains on, and how many threads it takes."""

import math
import os

import torch

from common.errors import InputError
from common.process.resources import available_cores
from learner.algorithms.base import Algorithm

# Below this many multiplications in an update, a second thread costs more than it saves.
_WORK_FOR_A_THREAD = 30_000_000
# A convolution does far more work than it has weights: about this many multiplications for each value of its image.
_WORK_FOR_A_PIXEL = 256
_MOST_THREADS_FOR_IMAGES = 16


def choose_device(name: str) -> torch.device:
    """Gives the device that `--device` names."""
    name = name.strip().lower()
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if name == "cpu":
        return torch.device("cpu")
    index = name.partition(":")[2] or "0"
    if not index.isdigit() or int(index) >= torch.cuda.device_count():
        raise InputError(f"--device {name}: torch finds {torch.cuda.device_count()} CUDA devices here; use cpu or auto")
    return torch.device("cuda", int(index))


def use_deterministic_kernels() -> None:
    """Has torch give the same result each time, which on a GPU is slower. Call it before the first update."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.backends.cudnn.benchmark = False
    torch.backends.cudnn.deterministic = True
    torch.use_deterministic_algorithms(True)


def useful_threads(algorithm: Algorithm) -> int:
    """Gives the most threads that an update has enough work for."""
    steps = algorithm.needs.batch_size * algorithm.needs.window.trained
    weights = sum(parameter.numel() for parameter in algorithm.parameters())
    pixels = sum(math.prod(shape) for shape in algorithm.inputs.shapes.values() if len(shape) == 3)
    useful = max(1, steps * (weights + _WORK_FOR_A_PIXEL * pixels) // _WORK_FOR_A_THREAD)
    return min(useful, _MOST_THREADS_FOR_IMAGES) if pixels else useful


def choose_threads(algorithm: Algorithm, actors_nearby: int, learners_nearby: int) -> int:
    """Gives `learner.threads`, or else as many of this learner's share of the free cores as its update can use."""
    if algorithm.config.deterministic:  # sums depend on the threads, and so these must not depend on who has joined
        actors_nearby, learners_nearby = algorithm.config.actor.count, 1
    if algorithm.needs.table == "rounds" and not algorithm.needs.overlaps:
        actors_nearby = 0  # they wait while it trains
    free = (available_cores() - actors_nearby) // max(1, learners_nearby)
    return algorithm.config.learner.threads or max(1, min(free, useful_threads(algorithm)))

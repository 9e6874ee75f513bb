"""The time and the memory that it takes to load demonstrations, as they grow to two million steps.

Loading is all that happens before the first update: reading and checking the files, writing the run's copy, and
filling the replay server's table from it.
"""

import argparse
import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from gymnasium import spaces

import covey
from benchmarks.harness import show_ratio
from common.config.loading import load_config
from common.data.layout import Layout
from covey.demonstrations.for_runs import read_checked, write_copy
from replay.demonstrations import Demonstrations

_SIZES = (250_000, 500_000, 1_000_000, 2_000_000)
_OBSERVATION, _ACTION = 17, 6  # as HalfCheetah's


def main(arguments: argparse.Namespace) -> None:
    """Loads each size in a new process, with long episodes and with short ones."""
    for length in (1000, 50):
        print(f"Loading episodes of {length} steps", flush=True)
        costs = []
        for steps in _SIZES:
            with (
                tempfile.TemporaryDirectory() as folder,
                ProcessPoolExecutor(1, multiprocessing.get_context("forkserver"), max_tasks_per_child=1) as pool,
            ):
                pool.submit(_write, Path(folder), steps, length).result()
                seconds, megabytes = pool.submit(_load, Path(folder)).result()
            print(f"  {steps:>12,} steps{seconds:>8.2f} s{megabytes:>8,.0f} MB", flush=True)
            costs.append(np.array([seconds, megabytes]) / steps)
        for name, ratio in zip(("time", "memory"), costs[-1] / costs[0], strict=True):
            show_ratio(f"{name} for a step, largest / smallest", ratio)


def _write(folder: Path, steps: int, length: int) -> None:
    random = np.random.default_rng(0)
    covey.write_demonstrations(
        folder / "shown",
        action_space=spaces.Box(-1, 1, (_ACTION,)),
        observations=random.standard_normal((steps, _OBSERVATION), np.float32),
        actions=random.random((steps, _ACTION), np.float32),
        rewards=random.random(steps),
        terminated=np.arange(1, steps + 1) % length == 0,
    )


def _load(folder: Path) -> tuple[float, float]:
    """Returns the seconds, and the megabytes by which the process's peak memory rose."""
    config = load_config({"demonstrations": {"path": str(folder / "shown")}})
    before = _peak_megabytes()
    started = time.perf_counter()
    episodes, spec = read_checked(config, None)
    write_copy(folder / "copy", episodes, spec, config.demonstrations.path)
    Demonstrations(config, Layout.of(config, spec), folder / "copy", seed=0)
    return time.perf_counter() - started, _peak_megabytes() - before


def _peak_megabytes() -> float:
    if sys.platform == "linux":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    raise SystemExit("this benchmark needs Linux")

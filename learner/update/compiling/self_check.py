"""What a build must pass before any learner uses it, and how much it gains."""

import math
import time
from collections.abc import Callable

import numpy as np
import torch

from common.errors import RunError
from learner.data.batch import Tensors
from learner.data.minibatches import Batches, shuffled_epochs
from learner.update.compiling.library import CompiledStep
from learner.update.compiling.loop import CompiledLoop
from learner.update.engine import Engine
from learner.update.step import Result

_ALL_PERIODS_DUE = 720_720  # divisible by every period up to 16
_TIMED_PAIRS = 5
_TIMING_SECONDS = 3


def check_step(engine: Engine, compiled: CompiledStep, columns: Tensors) -> None:
    """Compares the optimisers' moments, which cover the whole backward pass, and the buffers that an update moves."""
    engine.updates = _ALL_PERIODS_DUE - 1
    start = engine.state()
    engine.load(start)
    engine.step(columns)
    expected = engine.state()
    engine.load(start)
    compiled(columns)
    tolerance = 1e-2 if engine.algorithm.config.learner.precision == "float32" else 0.3
    buffers = {f"networks/{name}" for name, buffer in engine.algorithm.named_buffers() if buffer.is_floating_point()}
    for name, found in engine.state().items():
        if not (name.endswith(("/mean", "/square")) or name in buffers) or not found.size:
            continue
        if not np.abs(found - expected[name]).max() <= tolerance * np.abs(expected[name]).max() + 1e-6:
            raise RunError(f"the compiled update disagrees with the eager one on {name}")


def check_loop(engine: Engine, compiled: CompiledStep, loop: CompiledLoop, columns: Tensors) -> None:
    """The loop must do just what calling the same library for each batch does. A round gets some padding."""
    message = {name: column[None] for name, column in columns.items()}
    size = len(columns["valid"])
    if engine.algorithm.needs.table == "rounds":
        batches = Batches.of_round(message, shuffled_epochs(max(1, size - 1), size, epochs=2))
    else:
        batches = Batches({name: torch.cat([column, column.flip(1)]) for name, column in message.items()})
    start = engine.state()
    results = [compiled(batch) for batch in batches]
    expected = engine.state()
    engine.load(start)
    tables = loop(batches, {}, lambda: False)
    pairs = [(name, found, expected[name]) for name, found in engine.state().items()]
    for number, result in enumerate(results):
        for table, outputs in zip(tables, result, strict=True):
            pairs += [(name, table[name][number].double().numpy(), outputs[name].double().numpy()) for name in table]
    for name, found, wanted in pairs:
        if not np.allclose(found, wanted, rtol=1e-4, atol=1e-6, equal_nan=True):
            raise RunError(f"the compiled loop disagrees with single updates on {name}")


def measure_speed_up(engine: Engine, compiled: CompiledStep, columns: Tensors) -> float:
    """Gives how many times as fast as the eager update the compiled one is, by the best of a few turns of each.

    It counts this thread's own time, since training goes on beside the build.
    """
    eager_seconds = math.inf
    compiled_seconds = math.inf
    deadline = time.thread_time() + _TIMING_SECONDS
    for _ in range(_TIMED_PAIRS):
        eager_seconds = min(eager_seconds, _seconds(engine.step, columns))
        compiled_seconds = min(compiled_seconds, _seconds(compiled, columns))
        if time.thread_time() > deadline:
            break
    return eager_seconds / compiled_seconds if compiled_seconds else 1  # some systems' clocks are coarse


def _seconds(step: Callable[[Tensors], Result], columns: Tensors) -> float:
    started = time.thread_time()
    step(columns)
    return time.thread_time() - started

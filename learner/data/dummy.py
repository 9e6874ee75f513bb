"""Made-up data of the right shapes, for tracing a network and checking the result."""

import math
from collections.abc import Mapping

import numpy as np

from common.config import Config
from common.data.codec import Columns
from common.data.extra_windows import DEMONSTRATED, with_prefix
from common.data.layout import Column, Layout
from common.data.spec import EnvSpec
from learner.data.batch import Tensors
from learner.data.tensors import to_tensors


def dummy_rows(spec: EnvSpec, columns: Mapping[str, Column], rows: int, random: np.random.Generator) -> Columns:
    """Gives random rows of these columns, with legal values wherever a network depends on that."""
    arrays = {name: column.zeros(rows) for name, column in columns.items()}
    for name, array in arrays.items():
        space = spec.observations[name].space if name in spec.observations else None
        if space and space.sizes:
            array.reshape(rows, -1)[:] = random.integers(space.sizes, size=(rows, space.size)) + space.starts
        elif space and space.is_image:
            array[:] = random.uniform(space.low[0], space.high[0], array.shape)
        elif name in ("discrete", "previous_discrete"):
            array[:] = random.integers(spec.branches, size=array.shape)
        elif array.dtype.kind == "f":
            array[:] = random.random(array.shape)
        else:
            array[:] = True if name == "mask" else random.integers(2, size=array.shape)
    return arrays


def dummy_batches(config: Config, spec: EnvSpec, count: int, random: np.random.Generator) -> Tensors:
    """Gives batches as replay would deliver them, with some windows cut short."""
    shown = config.demonstrated_windows
    own = config.needs.batch_size - (0 if config.needs.on_policy else shown)
    batches = _dummy_windows(config, spec, (count, own), random) if own else {}
    if own and config.replay.sampler != "uniform":
        batches["odds"] = random.uniform(0.5, 2, (count, own)).astype(np.float32)
    if shown:
        batches |= with_prefix(DEMONSTRATED, _dummy_windows(config, spec, (count, shown), random))
    return to_tensors(batches)


def _dummy_windows(config: Config, spec: EnvSpec, windows: tuple[int, int], random: np.random.Generator) -> Columns:
    window = config.needs.window
    rows = dummy_rows(spec, Layout.of(config, spec).without_hindsight.columns, math.prod(windows) * window.rows, random)
    batches = {name: array.reshape(*windows, window.rows, *array.shape[1:]) for name, array in rows.items()}
    if "state" in batches:
        batches["state"] = batches["state"][:, :, : window.burn_in + 1]
    batches["valid"] = np.arange(window.rows) <= window.burn_in + random.integers(1, 2 * window.steps, (*windows, 1))
    batches["terminal"] = random.random(windows) < 0.2
    return batches

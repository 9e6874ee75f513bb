"""Finds out what an ObservationWrapper or a RewardWrapper does, by showing made-up values to a copy of it."""

import copy
import logging
from typing import Any

import numpy as np

from common.data.codec import Array
from common.process.user_modules import describe_error

_TRIAL_VALUES = 1500
_COMPARED_VALUES = 200
_LARGEST_OBSERVATION = 1024

log = logging.getLogger(__name__)
_verdicts: dict[type, bool] = {}  # an environment with ranges is made anew for each episode


def is_clip(layer: Any, kind: str) -> bool:
    """Says whether it leaves small values as they are, and gives the same for all large ones."""
    shape = _shape(layer, kind)
    outputs = None if shape is None else _outputs(layer, kind, np.stack([np.full(shape, x) for x in (0.5, 1e6, 1e7)]))
    return outputs is not None and bool((outputs[0] == 0.5).all() and (outputs[1] == outputs[2]).all())


def is_running_normalizer(layer: Any, kind: str) -> bool:
    """Says whether it remembers what it has seen, and uses that to undo the values' offset or their size."""
    shape = _shape(layer, kind)
    if shape is None or np.prod(shape) > _LARGEST_OBSERVATION:
        return False
    first = _outputs(layer, kind, np.stack([np.full(shape, x) for x in (1.0, 3.0, 900.0, 3.0)]))
    if first is None or np.array_equal(first[1], first[3], equal_nan=True):
        return False
    if type(layer) not in _verdicts:
        _verdicts[type(layer)] = _undoes_offset_or_size(layer, kind, shape)
    return _verdicts[type(layer)]


def _undoes_offset_or_size(layer: Any, kind: str, shape: tuple[int, ...]) -> bool:
    values = np.random.default_rng(0).normal(50, 10, (_TRIAL_VALUES, *shape))
    trials = [_outputs(layer, kind, each) for each in (values, values + 100, values * 10)]
    plain, shifted, scaled = (None if each is None else each[-_COMPARED_VALUES:] for each in trials)
    if plain is None or not (plain.std(0) > 0).all():
        return False
    inputs = values[-_COMPARED_VALUES:]
    correlation = ((plain - plain.mean(0)) * (inputs - inputs.mean(0))).mean(0) / (plain.std(0) * inputs.std(0))
    is_unmoved = any(each is not None and np.abs(each - plain).mean() < plain.std() / 4 for each in (shifted, scaled))
    return bool((correlation > 0.9).all()) and is_unmoved


def _shape(layer: Any, kind: str) -> tuple[int, ...] | None:
    """Gives the shape of the values that it takes, or None unless it gives floats of the same shape."""
    if kind == "reward":
        return ()
    inner, outer = layer.env.observation_space, layer.observation_space
    return inner.shape if inner.shape == outer.shape and outer.dtype and outer.dtype.kind == "f" else None


def _outputs(layer: Any, kind: str, values: Array) -> Array | None:
    """Gives what a copy of the wrapper makes of each value in turn, or None if it cannot take them."""
    try:
        trial = copy.deepcopy(layer, {id(layer.env): layer.env})  # the environment beneath it is not copied
        with np.errstate(all="ignore"):
            outputs = np.array([getattr(trial, kind)(each.copy()) for each in values], float)
    except Exception as error:  # noqa: BLE001 (the values are made up, so the wrapper may well refuse them)
        log.debug("%s cannot be tried on made-up values: %s", type(layer).__name__, describe_error(error))
        return None
    return outputs if outputs.shape == values.shape else None

"""Converts between Covey's columns and the batches of a vector environment, which may be torch tensors on a GPU.

Torch is never imported here. If an environment gives a tensor, it has imported torch itself.
"""

import sys
from typing import Any

import numpy as np

from common.data.codec import Array
from common.data.observing import MisfitError, fitted
from common.data.spaces import ActionTranslator, Space


def device_of(value: Any) -> Any:
    """Gives the device of a torch tensor, or None for anything else."""
    torch = sys.modules.get("torch")
    return value.device if torch and isinstance(value, torch.Tensor) else None


def on_host(value: Any) -> Any:
    """Gives a tensor as an array, which may share its memory, and anything else as it is."""
    if type(value) is np.ndarray or device_of(value) is None:
        return value
    value = value.detach().cpu()
    return (value.float() if "bfloat" in str(value.dtype) else value).numpy()


def as_column(name: str, space: Space, value: Any, rows: int) -> Array:
    """Gives one part of a batch of observations in its space's dtype. It may be the environment's own buffer."""
    value = on_host(value)
    shape = (rows, *space.shape)
    if type(value) is np.ndarray and value.shape == shape and value.dtype == space.dtype:
        return np.ascontiguousarray(value)  # rows are then several times quicker to take
    if space.size == 1 and np.size(value) == rows:
        value = np.reshape(value, shape)
    with np.errstate(over="ignore"):  # an infinity is reported as a bad value
        return fitted(name, space.model_copy(update={"shape": shape}), value).astype(space.dtype, copy=False)


def as_numbers(name: str, value: Any, rows: int) -> Array:
    """Gives one number for each copy."""
    array = np.asarray(on_host(value))
    if array.size != rows or array.dtype.kind not in "biuf":
        raise MisfitError(f"{name} is {array.dtype}{list(array.shape)}, but must be a number for each of {rows} copies")
    return array.reshape(rows)


def as_flags(name: str, value: Any, rows: int) -> Array:
    """Gives `terminated` or `truncated` as booleans. Zeros and ones pass."""
    if type(value) is np.ndarray and value.shape == (rows,) and value.dtype.kind == "b":
        return value
    array = as_numbers(name, value, rows)
    if array.dtype == bool:
        return array
    flags = array != 0
    if (odd := array != flags).any():
        raise MisfitError(f"{name} holds {array[odd][0]:g}, but must be True or False for each copy")
    return flags


class BatchTranslator(ActionTranslator):
    """Gives the actions of all copies as one batch: an array, or a dict or tuple of arrays."""

    def _assemble(self, space: Space, unused: dict[str, Array]) -> Any:
        if space.parts:
            parts = [self._assemble(part, unused) for part in space.parts]
            return dict(zip(space.keys, parts, strict=True)) if space.kind == "dict" else tuple(parts)
        block = unused[space.kind][:, : space.size]
        unused[space.kind] = unused[space.kind][:, space.size :]
        return block.astype(space.dtype).reshape(len(block), *space.shape)


def on_device(batch: Any, device: Any) -> Any:
    """Gives a batch of actions as torch tensors."""
    if isinstance(batch, dict):
        return {key: on_device(part, device) for key, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(on_device(part, device) for part in batch)
    return sys.modules["torch"].as_tensor(batch, device=device)

"""Copies an environment's own observations and masks into rows of Covey's columns, if they fit as they are."""

import reprlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from common.data.codec import Array, Columns
from common.data.spaces import Leaf, Space
from common.data.spec import EnvSpec
from common.errors import InputError


class MisfitError(InputError):
    """A value does not fit the space that was declared for it."""


def write_row(spec: EnvSpec, observed: Columns, row: int, observation: Any, mask: Any) -> None:
    """Copies one observation and its action mask into `row` of the columns. A mask of None allows everything.

    Raises MisfitError for a part that numpy would have to broadcast or truncate.
    """
    for name, leaf in spec.observations.items():
        column = observed[name]
        value = pick(name, leaf, observation)
        if type(value) is not np.ndarray or value.dtype != column.dtype or value.shape != leaf.space.shape:
            value = fitted(name, leaf.space, value)
        column[row, ...] = value
    if spec.masked:
        observed["mask"][row] = True if mask is None else flat_mask(spec, mask)


def pick(name: str, leaf: Leaf, observation: Any) -> Any:
    """Returns one part of an observation. Raises MisfitError if it is not there."""
    try:
        return leaf.pick(observation)
    except (LookupError, TypeError):
        found = list(observation) if isinstance(observation, Mapping) else observation
        raise MisfitError(f"the observation lacks {name}; it holds {reprlib.repr(found)}") from None


def fitted(name: str, space: Space, value: Any) -> Array:
    """Returns a value as an array that the space's dtype can hold. Floats may be rounded to fewer bits."""
    array = _numbers(name, value)
    if array.shape != space.shape:
        if not array.size == space.size == 1:
            raise MisfitError(f"{name} has the shape {list(array.shape)}, but its space is {space}")
        array = array.reshape(space.shape)
    dtype = np.dtype(space.dtype)
    if dtype.kind != "f" and not np.can_cast(array.dtype, dtype):
        with np.errstate(invalid="ignore"):
            changed = array.astype(dtype) != array
        if changed.any():
            value = array[changed].flat[0]
            raise MisfitError(f"{name} holds {value:g}, which the {dtype} of its space {space} cannot hold")
    return array


def flat_mask(spec: EnvSpec, mask: Any) -> Array:
    """Returns a mask as one row of booleans. Raises MisfitError unless it has a 0 or a 1 for each choice."""
    is_flat = type(mask) is np.ndarray and mask.ndim == 1 and mask.dtype.kind in "biuf"
    flat = mask if is_flat else np.concatenate([np.zeros(0, bool), *_pieces(mask)])
    if len(flat) != sum(spec.branches):
        raise MisfitError(
            f"the action mask has {len(flat)} entries, but the discrete branches {list(spec.branches)} "
            f"need {sum(spec.branches)}; if it is no mask of actions, set env.mask: none"
        )
    legal = flat != 0
    if flat.dtype != bool and (odd := flat != legal).any():
        raise MisfitError(f"the action mask holds {flat[odd][0]:g}; it must be 1 for a legal choice and 0 for another")
    return legal


def _pieces(mask: Any) -> Iterator[Array]:
    """A mask may be flat, or nested as the action space is, with None for its continuous parts."""
    if isinstance(mask, Mapping):
        mask = [mask[key] for key in sorted(mask, key=str)]
    if isinstance(mask, list | tuple) and not all(isinstance(each, int | float | np.generic) for each in mask):
        for part in mask:
            yield from _pieces(part)
    elif mask is not None:
        yield np.ravel(_numbers("the action mask", mask))


def _numbers(name: str, value: Any) -> Array:
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError):  # it is ragged, or a tensor that numpy cannot read
        array = np.array(None)
    if array.dtype.kind not in "biuf":
        raise MisfitError(f"{name} is {reprlib.repr(value)}, which is not an array of numbers")
    return array

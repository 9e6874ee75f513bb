"""Copies an environment's own observations and masks into rows of Covey's columns."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from common.data.codec import Array, Columns
from common.data.spec import EnvSpec
from common.errors import InputError


def write_row(spec: EnvSpec, observed: Columns, row: int, observation: Any, mask: Any) -> None:
    """Copies one observation and its action mask into `row` of the columns. A mask of None allows everything."""
    for name, leaf in spec.observations.items():
        observed[name][row, ...] = leaf.pick(observation) if leaf.path else observation
    if spec.masked:
        observed["mask"][row] = True if mask is None else _flat_mask(spec, mask)


def check_observation(spec: EnvSpec, observation: Any) -> None:
    """Raises InputError if an observation does not match the spec.

    `write_row` is less strict, since numpy would broadcast a wrong shape.
    """
    for name, leaf in spec.observations.items():
        try:
            shape = np.shape(leaf.pick(observation))
        except (LookupError, TypeError, ValueError):
            raise InputError(f"the observation lacks {name}, or it is not an array") from None
        if shape != leaf.space.shape and not np.prod(shape) == leaf.space.size == 1:
            raise InputError(f"{name} has the shape {list(shape)}, but its space is {leaf.space}")


def _flat_mask(spec: EnvSpec, mask: Any) -> Array:
    flat = np.concatenate([np.zeros(0), *_pieces(mask)])
    if len(flat) != sum(spec.branches):
        raise InputError(
            f"the action mask has {len(flat)} entries, but the discrete branches {list(spec.branches)} "
            f"need {sum(spec.branches)}"
        )
    return flat != 0


def _pieces(mask: Any) -> Iterator[Array]:
    """A mask may be flat, or nested as the action space is, with None for its continuous parts."""
    if isinstance(mask, Mapping):
        mask = [mask[key] for key in sorted(mask, key=str)]
    if isinstance(mask, list | tuple):
        for part in mask:
            yield from _pieces(part)
    elif mask is not None:
        yield np.ravel(mask)

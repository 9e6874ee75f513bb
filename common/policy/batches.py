"""Reads the observations, masks and actions that a user gives to a policy, and puts its answers in the same form.

A batch is *listed* if it is a sequence of whole values. It is *stacked* if it has the form of one value, with a
further first dimension on each array, as in a Gymnasium vector environment.
"""

import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from common.data.codec import Array, Columns
from common.data.layout import find_bad_value
from common.data.observing import MisfitError, fitted, flat_mask, pick
from common.data.spaces import Leaf, Space
from common.data.spec import EnvSpec
from common.errors import InputError
from common.policy.estimates import action_bounds, nest

_ROUNDING = 1e-3  # how far beyond -1 and 1 a scaled action may be, as one in float16 can


class RowError(MisfitError):
    """One row of a batch does not fit."""

    def __init__(self, row: int, rows: int, problem: str) -> None:
        super().__init__(row, rows, problem)
        self.row = row
        self.problem = problem
        self._text = f"row {row} of the batch: {problem}" if rows > 1 else problem

    def __str__(self) -> str:
        return self._text


def is_listed(space: Space, batch: Any) -> bool:
    """Says whether a batch is listed. A tuple is stacked if the space is a Tuple, and listed otherwise."""
    if isinstance(batch, np.ndarray):
        return batch.dtype == object and batch.ndim > 0
    return isinstance(batch, Sequence) and not (isinstance(batch, tuple) and space.kind == "tuple")


def read_observations(spec: EnvSpec, batch: Any, masks: Any) -> Columns:
    """Returns the columns of a batch of observations. Masks that are not given come from it, or allow everything."""
    observed = read_values(spec.observation, "observation", batch)
    rows = len(next(iter(observed.values())))
    if spec.masked:
        observed["mask"] = read_masks(spec, batch, masks, rows)
    if problem := find_bad_value(observed, spec):
        each = ({name: column[row : row + 1] for name, column in observed.items()} for row in range(rows))
        row, problem = next((row, found) for row, one in enumerate(each) if (found := find_bad_value(one, spec)))
        raise RowError(row, rows, problem)
    return observed


def read_actions(spec: EnvSpec, batch: Any, rows: int) -> Columns:
    """Returns the environment's actions as `continuous` in [-1, 1] and `discrete` indices from 0.

    A continuous dimension whose bounds are equal says nothing, and becomes NaN.
    """
    columns = read_values(spec.action, "action", batch)
    if (count := len(next(iter(columns.values())))) != rows:
        raise InputError(f"there are {rows} observations, but {count} actions")
    return scale_actions(spec, columns)


def scale_actions(spec: EnvSpec, columns: Columns) -> Columns:
    """Does the same for the columns that `read_values` gives. Raises RowError for an action outside its space."""
    rows = len(next(iter(columns.values())))
    parts: dict[str, list[Array]] = {"continuous": [], "discrete": []}
    for leaf in spec.action.leaves():
        space, name = leaf.space, leaf.name("action")
        values = columns[name].reshape(rows, -1)
        if space.kind == "box":
            low, high = np.array(space.low), np.array(space.high)
            slack = _ROUNDING * (high / 2 - low / 2)
            legal = (low - slack <= values) & (values <= high + slack)
            parts["continuous"].append(values.astype(float))
        else:
            indices = values.astype(np.int64) - space.starts
            legal = (indices >= 0) & (indices < space.sizes)
            parts["discrete"].append(indices)
        if not legal.all():
            row = int(legal.all(1).argmin())
            raise RowError(row, rows, f"{name} holds {values[~legal][0]:g}, which is outside {space}")
    actions = {kind: np.concatenate(arrays, axis=1) for kind, arrays in parts.items() if arrays}
    if spec.continuous:
        low, high = action_bounds(spec)
        radius = np.where(high > low, high / 2 - low / 2, np.nan)
        actions["continuous"] = ((actions["continuous"] - (high / 2 + low / 2)) / radius).clip(-1, 1)
    return actions


def unscale_actions(spec: EnvSpec, actions: Columns) -> Columns:
    """Reverses `scale_actions`."""
    columns = {}
    used = {"continuous": 0, "discrete": 0}
    for leaf in spec.action.leaves():
        space = leaf.space
        kind = "continuous" if space.kind == "box" else "discrete"
        values = actions[kind][:, used[kind] : used[kind] + space.size]
        used[kind] += space.size
        if space.kind == "box":
            low, high = np.array(space.low), np.array(space.high)
            values = (values * (high / 2 - low / 2) + (high / 2 + low / 2)).clip(low, high)
        else:
            values = values + np.array(space.starts)
        columns[leaf.name("action")] = values.astype(space.dtype).reshape(len(values), *space.shape)
    return columns


def stack(space: Space, listed: Any) -> Any:
    """Stacks values of a space that are known to fit it."""
    leaves = space.leaves()

    def make(part: Space) -> Array:
        leaf = next(leaves)
        return np.array([leaf.pick(each) for each in listed] if leaf.path else listed, part.dtype)

    return nest(space, make)


def row_of(stacked: Any, row: int) -> Any:
    """Returns one row of arrays that may be nested in dicts and tuples."""
    if isinstance(stacked, Mapping):
        # Beside each key of `info`, a vector environment puts `_key`, which says which rows have it.
        own = [key for key in stacked if not (str(key).startswith("_") and key[1:] in stacked)]
        return {key: row_of(stacked[key], row) for key in own}
    if isinstance(stacked, tuple):
        return tuple(row_of(part, row) for part in stacked)
    return None if stacked is None else stacked[row]


def read_values(space: Space, root: str, batch: Any) -> Columns:
    """Returns each array of a batch under its column's name, which starts with `root`, in the space's own type."""
    leaves = {leaf.name(root): leaf for leaf in space.leaves()}
    if is_listed(space, batch):
        columns = {name: np.zeros((len(batch), *part.shape), part.dtype) for name, (_, part) in leaves.items()}
        for row, value in enumerate(batch):
            try:
                for name, leaf in leaves.items():
                    columns[name][row, ...] = fitted(name, leaf.space, _part(name, leaf, value))
            except MisfitError as error:
                raise RowError(row, len(batch), str(error)) from None
    else:
        columns = {name: _stacked(name, leaf.space, _part(name, leaf, batch)) for name, leaf in leaves.items()}
    counts = {name: len(column) for name, column in columns.items()}
    if len(set(counts.values())) > 1:
        raise InputError(f"the parts of the batch differ in their number of rows: {counts}")
    if not any(counts.values()):
        raise InputError(f"the batch holds no {root}s")
    return columns


def _part(name: str, leaf: Leaf, value: Any) -> Any:
    try:
        return pick(name, leaf, value)
    except MisfitError as error:  # its message is about observations
        raise MisfitError(str(error).replace("observation", name.partition("/")[0], 1)) from None


def _stacked(name: str, space: Space, values: Any) -> Array:
    try:
        shape = np.shape(values)
    except ValueError:
        raise MisfitError(f"{name} is {reprlib.repr(values)}, whose rows differ in shape") from None
    if not shape or (shape[1:] != space.shape and not space.size == np.prod(shape[1:]) == 1):
        wanted = ", ".join(["rows", *map(str, space.shape)])
        found = f"has the shape {list(shape)}" if shape else f"is {reprlib.repr(values)}"
        raise MisfitError(f"a batch is a list, or arrays with a row for each; {name} must be [{wanted}], but {found}")
    array = fitted(name, space.model_copy(update={"shape": tuple(shape)}), values)
    return array.astype(space.dtype, copy=False).reshape(shape[0], *space.shape)


def _masks_within(spec: EnvSpec, place: Leaf, batch: Any, rows: int) -> Any:
    if is_listed(spec.observation, batch):
        return [pick(spec.mask_name, place, observation) for observation in batch]
    masks = pick(spec.mask_name, place, batch)
    return _rows_of(masks, rows) if isinstance(masks, tuple) else masks


def read_masks(spec: EnvSpec, batch: Any, masks: Any, rows: int) -> Array:
    """Returns the column of masks for a batch of observations. Those that are not given come from it, or allow all."""
    if masks is None and isinstance(spec.mask_from, tuple):
        masks = _masks_within(spec, Leaf(spec.mask_from, spec.observation), batch, rows)
    column = np.ones((rows, sum(spec.branches)), bool)
    if masks is None:
        return column
    if isinstance(masks, np.ndarray) and masks.shape == column.shape and np.isin(masks, (0, 1)).all():
        return masks.astype(bool)
    if isinstance(masks, Mapping):
        masks = _rows_of(masks, rows)
    if not hasattr(masks, "__len__") or len(masks) != rows:
        raise InputError(f"give a mask for each of the {rows} observations, and not {reprlib.repr(masks)}")
    for row, mask in enumerate(masks):
        try:
            column[row] = True if mask is None else flat_mask(spec, mask)
        except MisfitError as error:
            raise RowError(row, rows, str(error)) from None
    return column


def _rows_of(masks: Any, rows: int) -> list[Any]:
    try:
        return [row_of(masks, row) for row in range(rows)]
    except (IndexError, TypeError):
        raise InputError(f"each part of the masks needs a row for each of the {rows} observations") from None

"""Reads a user's log, whether it is a DataFrame or arrays, and finds the rows of each episode."""

import reprlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from common.data.chunks import TERMINATED, TRUNCATED
from common.data.codec import Array
from common.errors import InputError, suggest

Log = dict[str, Any]
"""Each field that was given, as an array with a row for each step, or as dicts and tuples of such arrays."""

USUAL_NAMES = {
    "observations": ("observations", "observation", "obs"),
    "actions": ("actions", "action"),
    "rewards": ("rewards", "reward"),
    "terminated": ("terminated", "terminations", "termination", "terminals", "terminal"),
    "truncated": ("truncated", "truncations", "truncation", "timeouts", "timeout"),
    "episodes": ("episodes", "episode", "episode_id"),
    "next_observations": ("next_observations", "next_observation", "next_obs"),
    "masks": ("masks", "mask", "action_masks", "action_mask"),
}
_OF_OBSERVATIONS = ("observations", "masks")


def read_log(table: Any, fields: Mapping[str, Any]) -> Log:
    """Gives the fields as arrays, out of the table if there is one."""
    if not isinstance(table, Mapping | pd.DataFrame | None):
        raise InputError(f"data must be a DataFrame, a dict of arrays or a list of those, not {reprlib.repr(table)}")
    given = {name: value for name, value in fields.items() if value is not None}
    if table is None:
        log = {name: _as_arrays(value) for name, value in given.items()}
    else:
        found = {field: name for field, names in USUAL_NAMES.items() for name in reversed(names) if name in table}
        log = {name: _columns(table, selection, name) for name, selection in (found | given).items()}
        used = [selection for selection in given.values() if isinstance(selection, str)]
        done = next((name for name in ("done", "dones") if name in table and name not in used), None)
        if done and "terminated" not in log:
            raise InputError(f"{done} could mean terminated or truncated; say which, as in terminated={done!r}")
    for name in ("observations", "actions"):
        if name not in log:
            raise InputError(f"give {name}" + ("" if table is None else ", as the name of a column or a list of names"))
    steps = count_rows(log["actions"], "actions")
    for name, values in log.items():
        rows = count_rows(values, name)
        if rows != steps and not (name in _OF_OBSERVATIONS and rows > steps):
            raise InputError(f"there are {steps:,} rows of actions, but {rows:,} of {name}")
    return log


def _columns(table: Any, selection: Any, field: str) -> Any:
    if isinstance(selection, Mapping):
        return {key: _columns(table, part, field) for key, part in selection.items()}
    if isinstance(selection, tuple):
        return tuple(_columns(table, part, field) for part in selection)
    if isinstance(selection, list | pd.Index):
        columns = [_columns(table, name, field) for name in selection]
        try:
            return np.stack(columns, axis=1)
        except (TypeError, ValueError):
            kinds = ", ".join(
                f"{name} {each.dtype}{list(each.shape[1:]) or ''}"
                for name, each in zip(selection, columns, strict=True)
            )
            raise InputError(f"{field}: these columns cannot be put side by side: {kinds}") from None
    if not isinstance(selection, str | int):
        return _as_arrays(selection)
    if selection not in table:
        raise InputError(f"{field}: there is no column {selection!r}; {suggest(str(selection), map(str, table))}")
    if isinstance(table[selection], pd.DataFrame):
        raise InputError(f"{field}: several columns are named {selection!r}")
    return _as_arrays(table[selection])


def _as_arrays(values: Any) -> Any:
    """Gives arrays with a row for each step. Rows that do not stack stay as objects, for their episode to report."""
    if isinstance(values, Mapping):
        return {key: _as_arrays(part) for key, part in values.items()}
    if isinstance(values, tuple):
        return tuple(map(_as_arrays, values))
    if isinstance(values, pd.Series | pd.DataFrame):
        values = values.to_numpy(na_value=np.nan) if values.isna().to_numpy().any() else values.to_numpy()
    if isinstance(values, np.ndarray) and values.dtype != object:
        return values
    if not isinstance(values, list | np.ndarray):
        return np.asarray(values)
    rows = values if isinstance(values, list) else values.tolist()
    if not any(isinstance(row, Mapping | tuple) for row in rows[:1]):
        with suppress(ValueError):  # they differ in shape
            if (stacked := np.array(rows)).dtype.kind != "U":  # or one row of text has turned the others into text
                return stacked
    return np.fromiter(rows, object, len(rows))


def count_rows(values: Any, name: str) -> int:
    """Gives the number of rows that all the arrays of a field have."""
    parts = list(values.values()) if isinstance(values, dict) else values if isinstance(values, tuple) else None
    counts = {count_rows(part, name) for part in parts} if parts else {len(values) if np.ndim(values) else 0}
    if len(counts) > 1 or not any(counts):
        raise InputError(f"{name} must have one row for each step, but has {' or '.join(map(str, sorted(counts)))}")
    return counts.pop()


def split_episodes(log: Log, position: int | None) -> Iterator[tuple[object, Array, int]]:
    """Yields each episode's label, its rows of the steps, and its ending."""
    steps = count_rows(log["actions"], "actions")
    terminated, truncated = (_flags(log.get(name, np.zeros(steps)), name) for name in ("terminated", "truncated"))
    codes, labels = _labels(log["episodes"]) if "episodes" in log else (np.zeros(steps, int), None)
    order = np.argsort(codes, kind="stable")
    is_last = (terminated | truncated)[order] | (np.diff(codes[order], append=-1) != 0)
    groups = np.split(order, np.flatnonzero(is_last)[:-1] + 1)
    if len(groups) > 1 and count_rows(log["observations"], "observations") != steps:
        raise InputError(
            f"there are more observations than actions, which is allowed only for a single episode, but the log has "
            f"{len(groups):,}; give a list of episodes, or next_observations"
        )
    for number, rows in enumerate(groups):
        label = number if labels is None else labels[codes[rows[0]]]
        if position is not None:
            label = position if len(groups) == 1 else f"{label} of table {position}"
        yield label, rows, TERMINATED if terminated[rows[-1]] else TRUNCATED


def _labels(values: Array) -> tuple[Array, Any]:
    """Gives a number for each row's label, and the labels. Several columns make one label together."""
    columns = values.reshape(len(values), -1)
    if (is_missing := pd.isna(columns).any(axis=1)).any():
        raise InputError(f"episodes: row {is_missing.argmax()} has no value")
    return pd.factorize(columns[:, 0] if columns.shape[1] == 1 else pd.MultiIndex.from_arrays(list(columns.T)))


def _flags(values: Array, name: str) -> Array:
    if np.size(values) != len(values):
        raise InputError(f"{name} must have one flag in each row, but has the shape {list(np.shape(values))}")
    flags = np.ravel(values)
    if (odd := ~np.isin(flags, (0, 1))).any() or flags.dtype.kind in "SU":
        raise InputError(f"{name}: row {odd.argmax()} is {flags.tolist()[odd.argmax()]!r}, but must be true or false")
    return flags.astype(bool)


def take_rows(values: Any, rows: Array) -> Any:
    """Gives these rows of each of a field's arrays."""
    if isinstance(values, dict):
        return {key: take_rows(part, rows) for key, part in values.items()}
    return tuple(take_rows(part, rows) for part in values) if isinstance(values, tuple) else values[rows]

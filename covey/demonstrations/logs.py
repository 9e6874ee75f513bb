"""Implements `covey.write_demonstrations`, which turns a user's own logs into episodes."""

import reprlib
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from typing import Any

import numpy as np
import pandas as pd
from gymnasium import spaces

from actor.environments import open_environment
from common.data.chunks import TERMINATED, TRUNCATED
from common.data.codec import Array, Columns
from common.data.spaces import Space
from common.data.spec import EnvSpec
from common.errors import InputError, suggest
from common.policy.batches import read_masks, read_values
from covey.demonstrations.episodes import Demonstrations, Episode, checked_episode, naming
from covey.demonstrations.folders import FolderWriter
from covey.demonstrations.spaces import Spaces, widest_box
from covey.demonstrations.tasks import config_of
from covey.local.inspection import hosting_an_environment
from covey.origins import AnyPath, as_path

Log = dict[str, Any]
"""Each field that was given, as an array with a row for each step, or as dicts and tuples of such arrays."""

_USUAL_NAMES = {
    "observations": ("observations", "observation", "obs"),
    "actions": ("actions", "action"),
    "rewards": ("rewards", "reward"),
    "terminated": ("terminated", "terminations", "terminals"),
    "truncated": ("truncated", "truncations", "timeouts"),
    "episodes": ("episodes", "episode", "episode_id"),
    "next_observations": ("next_observations", "next_observation", "next_obs"),
    "masks": ("masks", "mask", "action_masks", "action_mask"),
}
_OF_OBSERVATIONS = ("observations", "masks")


def write_demonstrations(
    out: AnyPath,
    data: Any = None,
    *,
    env: str | Callable[..., Any] | Mapping[str, Any] | None = None,
    observation_space: spaces.Space[Any] | None = None,
    action_space: spaces.Space[Any] | None = None,
    **fields: Any,
) -> Demonstrations:
    """Checks logged steps, in the environment's own units, and adds them to the folder `out` as episodes.

    The `fields` are `observations` and `actions`, and optionally `rewards`, `terminated`, `truncated`, `episodes`,
    `next_observations` and `masks`. Each is an array with a row for each step, or for a Dict or Tuple space a dict or
    tuple of such arrays. With `data`, a DataFrame or a dict of arrays, each names a column or a list of columns
    instead, and columns with those names or their singulars are found by themselves. `data` may also be a list with one
    such table for each episode, or what `read_demonstrations` returned.

    An episode is the rows with one value in `episodes`, up to any that is `terminated` or `truncated`. Its last
    observation comes from `next_observations`, or from one more row of observations than there are actions. Without
    either, the last step of an episode that did not terminate is left out.

    The spaces are those of `env`, which is anything that `train` takes. Or give `action_space`, and `observation_space`
    unless each observation is plain numbers. Nothing is written unless every episode is sound.
    """
    folder = as_path(out, "out")
    if unknown := min(fields.keys() - _USUAL_NAMES.keys(), default=None):
        raise TypeError(f"covey.write_demonstrations has no argument {unknown!r}; {suggest(unknown, _USUAL_NAMES)}")
    is_listed = isinstance(data, Iterable) and not isinstance(data, Mapping | pd.DataFrame | str | np.ndarray)
    tables = list(data) if is_listed else [data]
    notes: list[str] = []
    if tables and all(isinstance(each, Episode) for each in tables):
        episodes = tables
    else:
        logs = [_log(table, fields) for table in tables]
        episodes, notes = _episodes(logs, is_listed, env, observation_space, action_space)
    written = Demonstrations(episodes, notes, folder)
    writer = FolderWriter(folder, written.spec)
    for episode in episodes:
        writer.add(episode)
    writer.flush()
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return written


def _episodes(
    logs: list[Log], is_listed: bool, env: Any, observation: Any, action: Any
) -> tuple[list[Episode], list[str]]:
    if not logs:
        raise InputError("there are no episodes to write")
    declared = None
    if env is not None:
        with hosting_an_environment(), closing(open_environment(config_of(env).training_task().env, 1)) as environment:
            spec = environment.spec
    elif action is None:
        raise InputError("give env or action_space, since actions are learned within their bounds")
    else:
        observation = _space_of(logs[0]["observations"]) if observation is None else observation
        declared = Spaces(observation, action, "masks" in logs[0], {})
        spec = declared.unread
    episodes = []
    shortened = 0
    for position, log in enumerate(logs):
        for label, rows, ending in _split(log, position if is_listed else None):
            episode, lacks_its_last = _episode(f"episode {label}", spec, log, rows, ending)
            episodes += [episode] if episode else []
            shortened += lacks_its_last
    if not episodes:
        raise InputError("no episode has a whole step; give next_observations, or say which steps terminated")
    note = f"the last step of {shortened:,} episodes is left out, as nothing says where it led; give next_observations"
    return declared.settled(episodes) if declared else episodes, [note] if shortened else []


def _log(table: Any, fields: Mapping[str, Any]) -> Log:
    """Gives the fields as arrays, out of the table if there is one."""
    if not isinstance(table, Mapping | pd.DataFrame | None):
        raise InputError(f"data must be a DataFrame, a dict of arrays or a list of those, not {reprlib.repr(table)}")
    given = {name: value for name, value in fields.items() if value is not None}
    if table is None:
        log = {name: _as_arrays(value) for name, value in given.items()}
    else:
        found = {field: name for field, names in _USUAL_NAMES.items() for name in reversed(names) if name in table}
        log = {name: _columns(table, selection, name) for name, selection in (found | given).items()}
        if (done := next((name for name in ("done", "dones") if name in table), None)) and not log.keys() & {
            "terminated",
            "truncated",
        }:
            raise InputError(f"{done} could mean terminated or truncated; say which, as in terminated={done!r}")
    for name in ("observations", "actions"):
        if name not in log:
            raise InputError(f"give {name}" + ("" if table is None else ", as the name of a column or a list of names"))
    steps = _rows(log["actions"], "actions")
    for name, values in log.items():
        rows = _rows(values, name)
        if rows != steps and not (name in _OF_OBSERVATIONS and rows > steps):
            raise InputError(f"there are {steps:,} rows of actions, but {rows:,} of {name}")
    return log


def _columns(table: Any, selection: Any, field: str) -> Any:
    if isinstance(selection, Mapping):
        return {key: _columns(table, part, field) for key, part in selection.items()}
    if isinstance(selection, tuple):
        return tuple(_columns(table, part, field) for part in selection)
    if isinstance(selection, list | pd.Index):
        return np.stack([_columns(table, name, field) for name in selection], axis=1)
    if not isinstance(selection, str | int):
        return _as_arrays(selection)
    if selection not in table:
        raise InputError(f"{field}: there is no column {selection!r}; {suggest(str(selection), map(str, table))}")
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


def _rows(values: Any, name: str) -> int:
    parts = list(values.values()) if isinstance(values, dict) else values if isinstance(values, tuple) else None
    counts = {_rows(part, name) for part in parts} if parts else {len(values) if np.ndim(values) else 0}
    if len(counts) > 1 or not any(counts):
        raise InputError(f"{name} must have one row for each step, but has {' or '.join(map(str, sorted(counts)))}")
    return counts.pop()


def _split(log: Log, position: int | None) -> Iterator[tuple[object, Array, int]]:
    """Yields each episode's label, its rows of the steps, and its ending."""
    steps = _rows(log["actions"], "actions")
    terminated, truncated = (_flags(log.get(name, np.zeros(steps)), name) for name in ("terminated", "truncated"))
    codes, labels = pd.factorize(log["episodes"].ravel()) if "episodes" in log else (np.zeros(steps, int), None)
    if codes.min() < 0:
        raise InputError(f"episodes: row {codes.argmin()} has no value")
    order = np.argsort(codes, kind="stable")
    is_last = (terminated | truncated)[order] | (np.diff(codes[order], append=-1) != 0)
    groups = np.split(order, np.flatnonzero(is_last)[:-1] + 1)
    if len(groups) > 1 and _rows(log["observations"], "observations") != steps:
        raise InputError(
            f"there are more observations than actions, which is allowed only for a single episode, but the log has "
            f"{len(groups):,}; give a list of episodes, or next_observations"
        )
    for number, rows in enumerate(groups):
        label = number if labels is None else labels[codes[rows[0]]]
        if position is not None:
            label = position if len(groups) == 1 else f"{label} of table {position}"
        yield label, rows, TERMINATED if terminated[rows[-1]] else TRUNCATED


def _flags(values: Any, name: str) -> Array:
    flags = np.ravel(values)
    if (odd := ~np.isin(flags, (0, 1))).any() or flags.dtype.kind in "SU":
        raise InputError(f"{name}: row {odd.argmax()} is {flags.tolist()[odd.argmax()]!r}, but must be true or false")
    return flags.astype(bool)


def _episode(name: str, spec: EnvSpec, log: Log, rows: Array, ending: int) -> tuple[Episode | None, bool]:
    """Also says whether its last step had to be left out. It gives None if that was its only one."""
    extra = _rows(log["observations"], "observations") - _rows(log["actions"], "actions")
    with naming(name):
        if extra > 1:
            raise InputError(f"it has {len(rows):,} actions, but {len(rows) + extra:,} observations")
        seen = np.append(rows, rows[-1] + 1) if extra else rows
        observed = _observed(spec, _take(log["observations"], seen))
        if spec.masked:
            given = _take(log["masks"], seen[seen < _rows(log["masks"], "masks")]) if "masks" in log else None
            count = len(seen) if given is None else _rows(given, "masks")
            masks = read_masks(spec, _take(log["observations"], seen), given, count)
            observed["mask"] = np.concatenate([masks, np.ones_like(masks[: len(seen) - count])])
        steps = read_values(spec.action, "action", _shaped(spec.action, _take(log["actions"], rows)))
        if "rewards" in log:
            steps |= read_values(Space(kind="box", dtype="float64"), "reward", log["rewards"][rows])
        lacks_its_last = not (extra or "next_observations" in log or ending == TERMINATED)
        if not extra:
            # Nothing is learned from the observation after a termination, so the one before can stand in for it.
            last = _observed(spec, _take(log.get("next_observations", log["observations"]), rows[-1:]))
            last["mask"] = np.ones((1, sum(spec.branches)), bool)
            observed = {key: np.concatenate([column, last[key]]) for key, column in observed.items()}
    episode = checked_episode(name, spec, observed | steps, ending)
    if not lacks_its_last:
        return episode, False
    shorter = {key: column[:-1] for key, column in episode.columns.items()}
    return Episode(name, spec, shorter, ending) if len(rows) > 1 else None, True


def _observed(spec: EnvSpec, values: Any) -> Columns:
    return read_values(spec.observation, "observation", _shaped(spec.observation, values))


def _shaped(space: Space, values: Any) -> Any:
    """Gives a table's flat columns the shape of their space."""
    if isinstance(values, np.ndarray) and not space.parts:
        is_flat = values.ndim == 2 and values.shape[1] == space.size
        return values.reshape(len(values), *space.shape) if is_flat else values
    parts = dict(zip(space.keys, space.parts, strict=True))
    if isinstance(values, dict):
        return {key: _shaped(parts[key], part) if key in parts else part for key, part in values.items()}
    if isinstance(values, tuple):
        return tuple(_shaped(parts[key], part) if key in parts else part for key, part in enumerate(values))
    return values


def _take(values: Any, rows: Array) -> Any:
    if isinstance(values, dict):
        return {key: _take(part, rows) for key, part in values.items()}
    return tuple(_take(part, rows) for part in values) if isinstance(values, tuple) else values[rows]


def _space_of(observations: Any, leading: int = 1) -> spaces.Space[Any]:
    """Takes each array to be a Box. Only bytes stay as they are, since they may be pixels."""
    if leading and isinstance(observations, np.ndarray) and observations.dtype == object:
        return _space_of(observations[0], leading=0)
    if isinstance(observations, Mapping):
        return spaces.Dict({key: _space_of(part, leading) for key, part in observations.items()})
    if isinstance(observations, tuple):
        return spaces.Tuple([_space_of(part, leading) for part in observations])
    array = np.asarray(observations)
    return widest_box(array.shape[leading:] or (1,), np.dtype("uint8" if array.dtype == np.uint8 else "float32"))

"""Implements `covey.write_demonstrations`, which turns a user's own logs into episodes."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from typing import Any

import numpy as np
import pandas as pd
from gymnasium import spaces

from actor.environments import open_environment
from common.data.chunks import RUNNING, TERMINATED
from common.data.codec import Array, Columns
from common.data.observing import MisfitError
from common.data.spaces import Space
from common.data.spec import EnvSpec
from common.errors import InputError, suggest
from common.policy.batches import RowError, is_listed, read_masks, read_values
from covey.demonstrations.episodes import Demonstrations, Episode, check_spaces, checked_episode, naming
from covey.demonstrations.folders import FolderWriter
from covey.demonstrations.spaces import Spaces, widest_box
from covey.demonstrations.tables import USUAL_NAMES, Log, count_rows, read_log, split_episodes, take_rows
from covey.demonstrations.tasks import config_of
from covey.local.inspection import hosting_an_environment
from covey.origins import AnyPath, as_path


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
    if unknown := min(fields.keys() - USUAL_NAMES.keys(), default=None):
        raise TypeError(f"covey.write_demonstrations has no argument {unknown!r}; {suggest(unknown, USUAL_NAMES)}")
    is_a_list = isinstance(data, Iterable) and not isinstance(data, Mapping | pd.DataFrame | str | np.ndarray)
    tables = list(data) if is_a_list else [data]
    notes: list[str] = []
    if tables and all(isinstance(each, Episode) for each in tables):
        episodes = tables
        check_spaces(episodes, Demonstrations(episodes).spec, "another episode")
    else:
        logs = [read_log(table, fields) for table in tables]
        episodes, notes = _episodes(logs, is_a_list, env, observation_space, action_space)
    written = Demonstrations(episodes, notes, folder)
    writer = FolderWriter(folder, written.spec)
    for episode in episodes:
        writer.add(episode)
    writer.flush()
    if writer.earlier:
        notes.append(f"{folder} had {writer.earlier:,} episodes already, and keeps them")
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return written


def _episodes(
    logs: list[Log], is_a_list: bool, env: Any, observation: Any, action: Any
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
    shortened = jumps = 0
    for position, log in enumerate(logs):
        for label, rows, ending in split_episodes(log, position if is_a_list else None):
            with naming(f"episode {label}"):
                *earlier, last = _unbroken(spec, log, rows)
            jumps += len(earlier)
            for stretch in (*earlier, last):
                name = f"episode {label}" + (f" from row {stretch[0]}" if earlier else "")
                episode, lacks_its_last = _episode(name, spec, log, stretch, ending if stretch is last else RUNNING)
                episodes += [episode] if episode else []
                shortened += lacks_its_last
    if not episodes:
        raise InputError("no episode has a whole step; give next_observations, or say which steps terminated")
    has_ends = is_a_list or "next_observations" in logs[0] or logs[0].keys() & {"episodes", "terminated", "truncated"}
    notes = {
        "nothing marks where episodes end, so the log is taken as one; give episodes, terminated or truncated": (
            shortened and not has_ends
        ),
        f"{shortened:,} of the episodes lose their last step, for want of next_observations": shortened,
        f"{jumps:,} of the steps did not lead to the next row's observation, so their episodes are split there": jumps,
        "the masks are left out, since the environment has none": "masks" in logs[0] and not spec.masked,
    }
    return declared.settled(episodes) if declared else episodes, [note for note, holds in notes.items() if holds]


def _unbroken(spec: EnvSpec, log: Log, rows: Array) -> list[Array]:
    """Splits an episode's rows wherever a step did not lead to the next row, as in a shuffled or filtered log."""
    if "next_observations" not in log or len(rows) == 1:
        return [rows]
    seen = _read(spec.observation, "observation", take_rows(log["observations"], rows))
    reached = _read(spec.observation, "next observation", take_rows(log["next_observations"], rows[:-1]))
    follows = np.ones(len(rows) - 1, bool)
    for now, then in zip(seen.values(), reached.values(), strict=True):
        is_same = (now[1:] == then) | ~np.isfinite(now[1:])  # such a value is reported later
        follows &= is_same.reshape(len(then), -1).all(axis=1)
    return np.split(rows, np.flatnonzero(~follows) + 1)


def _episode(name: str, spec: EnvSpec, log: Log, rows: Array, ending: int) -> tuple[Episode | None, bool]:
    """Also says whether its last step had to be left out. It gives None if that was its only one."""
    extra = count_rows(log["observations"], "observations") - count_rows(log["actions"], "actions")
    with naming(name):
        if extra > 1:
            raise InputError(f"it has {len(rows):,} actions, but {len(rows) + extra:,} observations")
        seen = np.append(rows, rows[-1] + 1) if extra else rows
        observed = _read(spec.observation, "observation", take_rows(log["observations"], seen))
        if spec.masked:
            given = take_rows(log["masks"], seen[seen < count_rows(log["masks"], "masks")]) if "masks" in log else None
            count = len(seen) if given is None else count_rows(given, "masks")
            masks = read_masks(spec, take_rows(log["observations"], seen), given, count)
            observed["mask"] = np.concatenate([masks, np.ones_like(masks[: len(seen) - count])])
        steps = _read(spec.action, "action", take_rows(log["actions"], rows))
        if "rewards" in log:
            steps |= read_values(Space(kind="box", dtype="float64"), "reward", log["rewards"][rows])
        lacks_its_last = not (extra or "next_observations" in log or ending == TERMINATED)
        if not extra:
            final = take_rows(log.get("next_observations", log["observations"]), rows[-1:])
            # No value is estimated after a termination, so the observation before can stand in for a missing one.
            if ending == TERMINATED and _has_gaps(final):
                final = take_rows(log["observations"], rows[-1:])
            last = _read(spec.observation, "observation", final)
            last["mask"] = np.ones((1, sum(spec.branches)), bool)
            observed = {key: np.concatenate([column, last[key]]) for key, column in observed.items()}
    episode = checked_episode(name, spec, observed | steps, ending)
    if not lacks_its_last:
        return episode, False
    shorter = {key: column[:-1] for key, column in episode.columns.items()}
    return Episode(name, spec, shorter, ending) if len(rows) > 1 else None, True


def _read(space: Space, root: str, values: Any) -> Columns:
    shaped = _shaped(space, values)
    try:
        return read_values(space, root, shaped)
    except MisfitError as error:
        if isinstance(shaped, np.ndarray) and not (isinstance(error, RowError) or is_listed(space, shaped)):
            read_values(space, root, list(shaped))  # row by row, which names the step
        raise


def _has_gaps(values: Any) -> bool:
    if isinstance(values, dict | tuple):
        return any(map(_has_gaps, values.values() if isinstance(values, dict) else values))
    return bool(pd.isna(values).any())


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

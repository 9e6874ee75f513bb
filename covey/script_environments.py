"""Finds the environment of a run that was trained on a class or function from this script or notebook.

Such an object is never stored, so the run's config holds only its name, and a hash of its code as `env.version`.
"""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from actor.environments.gymnasium import handover, lookup
from common.config import Config
from common.config.environments import PythonEnvConfig
from common.errors import InputError
from covey.local.objects import HASHED, Namer, pack_for_actors

_MOST_REMEMBERED = 1000

_trained_on: dict[str, dict[str, Any]] = {}


def remember_objects(config: Config) -> None:
    """Notes the objects that a run is about to train on, since a later run may give others the same names."""
    if version := _version(config):
        _trained_on[version] = dict(handover.handed)
        if len(_trained_on) > _MOST_REMEMBERED:
            del _trained_on[next(iter(_trained_on))]


@contextmanager
def objects_of(trained: Config, overrides: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Within this block, a run's names stand for its objects. It yields `overrides`, with a name for each object."""
    before = dict(handover.handed)
    try:
        namer = Namer()
        known = _trained_on.get(_version(trained), before)
        names = {*_names(trained), *trained.player_sources.values()}
        handover.handed.update({name: known[name] for name in names if name in known})
        yield namer.in_mapping(overrides)
    finally:
        handover.handed.clear()
        handover.handed.update(before)


def check_unchanged(trained: Config, played: Config) -> None:
    """Warns if the script's objects have changed since training, and raises InputError if they are gone."""
    if not _version(trained).startswith(HASHED) or not _names(played) <= _names(trained):
        return
    name = played.env.id
    missing = InputError(
        f"{name} was defined in the script or notebook that trained on it, and is not saved with the run; give it to "
        "covey.evaluate as env=, or put it in a file and add --set env.id=FILE.py:NAME"
    )
    if name.startswith("__main__:"):
        try:
            lookup.find(name)
        except InputError:
            raise missing from None
    now = trained.model_copy(deep=True)
    with suppress(InputError):  # only its hash matters here, and playing reports anything that is missing
        pack_for_actors(now)
    if _version(now) == _version(trained):
        return
    if "<lambda>" in name and _version(trained) not in _trained_on:
        raise missing  # the one at hand is another run's
    warnings.warn(
        f"{name} is not as it was when this run trained: its code, its arguments or a variable that it reads has "
        "changed. It is played as it is now; to choose the environment yourself, pass it as env=",
        stacklevel=3,
    )


def pack_for_a_new_run(config: Config) -> bytes | None:
    """Packs the script's objects, and warns if the config was written for others, as a sweep's best.yaml may be."""
    written_for = _version(config)
    packed = pack_for_actors(config)
    if written_for.startswith(HASHED) and _version(config) != written_for:
        warnings.warn(
            f"{config.env.id} is not as it was when this config was written: its code or its arguments differ. If it "
            "was given as a partial or a lambda, give that again as the override env.id",
            stacklevel=4,
        )
    return packed


def _version(config: Config) -> str:
    return (config.env.version or "") if isinstance(config.env, PythonEnvConfig) else ""


def _names(config: Config) -> set[str]:
    tasks = [*map(config.training_task, range(config.last_lesson + 1)), config.evaluation_task()]
    envs = [task.env for task in tasks if isinstance(task.env, PythonEnvConfig)]
    return {env.id for env in envs} | {wrapper.name for env in envs for wrapper in env.wrappers}

"""Lets `covey.train` take an environment as a Python object: it gets a name for the config, and goes to the actors."""

import functools
import os
import sys
import sysconfig
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec as Registration

from actor.environments.gymnasium import factory, handover, lookup
from common.config import Config
from common.config.environments import PythonEnvConfig
from common.errors import InputError
from common.runs.summary import Summary
from covey.local.fingerprint import fingerprint

HASHED = "script-"
"""Begins an `env.version` that is a hash of what a script defines."""


class Namer:
    """Replaces the classes and factories in `covey.train`'s arguments with names such as `shop:Shop`."""

    def __init__(self) -> None:
        handover.handed.clear()
        self.folders: list[str] = []
        """The folders from which later commands can import them."""
        self.has_pettingzoo = False
        """Whether an environment was given as a class of PettingZoo's."""

    def in_source(self, source: Any) -> Any:
        """Gives a CONFIG without objects. A class or a factory alone stands for `env.id`."""
        if isinstance(source, Mapping):
            return self.in_mapping(source)
        return source if source is None or isinstance(source, Path) else self._environment(source)

    def in_mapping(self, values: Mapping[Any, Any], path: str = "") -> dict[Any, Any]:
        """Gives a config or overrides with each object under `env.id`, `env.wrappers` or a player's key replaced."""
        return {key: self._replaced(value, f"{path}.{key}") for key, value in values.items()}

    def _replaced(self, value: Any, path: str) -> Any:
        if path.endswith((".env.id", ".env.env_id")) and value is not None:
            return self._environment(value)
        is_player = path.endswith((".player", ".anchors")) or path.rpartition(".")[0].endswith(".anchors")
        if (is_player or path.endswith((".env.wrappers", ".env.wrappers.name"))) and callable(value):
            return self._name(value)
        if isinstance(value, Mapping):
            return self.in_mapping(value, path)
        if is_player and isinstance(value, os.PathLike | Summary):
            return str(value.run_dir if isinstance(value, Summary) else value)
        is_searched = isinstance(value, list | tuple) and path.endswith((".wrappers", ".curriculum", ".anchors"))
        return [self._replaced(each, path) for each in value] if is_searched else value

    def _environment(self, value: Any) -> Any:
        maker = value.func if isinstance(value, functools.partial) else value
        self.has_pettingzoo |= isinstance(maker, type) and factory.is_pettingzoo(maker)
        if isinstance(value, gymnasium.Env | gymnasium.vector.VectorEnv) or factory.is_pettingzoo(type(value)):
            raise InputError(
                f"each actor makes its own copies, so give the class {type(value.unwrapped).__name__}, or a function "
                "that makes the environment, and not an instance"
            )
        if isinstance(value, str) and value in gymnasium.registry and not lookup.is_well_known(value):
            return self._registered(gymnasium.registry[value])
        return self._name(value) if callable(value) else value

    def _registered(self, registration: Registration) -> str:
        """An id that the caller's imports have registered gets its module put first, for `covey eval` to find it."""
        module = lookup.entry_module(registration)
        if module.partition(".")[0] in ("gymnasium", "__main__", "functools", ""):
            return registration.id
        self._remember_folder(module)
        name = f"{module}:{registration.id}"
        handover.handed[name] = registration
        return name

    def _name(self, maker: Any) -> str:
        function = maker.func if isinstance(maker, functools.partial) else maker
        module = getattr(function, "__module__", "__main__")
        qualified = getattr(function, "__qualname__", type(function).__name__)
        if module != "__main__" and lookup.attribute(sys.modules.get(module), qualified) is maker:
            self._remember_folder(module)
            name = f"{module}:{qualified}"
        else:
            name = f"__main__:{qualified.rpartition('.')[2]}"
        while handover.handed.setdefault(name, maker) is not maker:  # as two lambdas would have one name
            name += "_"
        return name

    def _remember_folder(self, module: str) -> None:
        top = sys.modules.get(module.partition(".")[0])
        places = [*getattr(top, "__path__", ()), getattr(top, "__file__", None)]
        if places[0] and not places[0].startswith(sysconfig.get_path("purelib")):
            self.folders.append(str(Path(places[0]).resolve().parent))


def pack_for_actors(config: Config) -> bytes | None:
    """Packs what actors could not import by themselves, or gives None if there is nothing.

    Unless the user has set `env.version`, it becomes a hash of what the script defines.
    """
    tasks = [*map(config.training_task, range(config.last_lesson + 1)), config.evaluation_task()]
    objects = dict(handover.handed)
    for env in (task.env for task in tasks if isinstance(task.env, PythonEnvConfig)):
        if env.id.startswith("__main__:") or env.id in gymnasium.registry:
            objects[env.id] = lookup.find(env.id)
        for wrapper in (each for each in env.wrappers if each.name.startswith("__main__") and each.name not in objects):
            objects[wrapper.name] = factory.find_wrapper(wrapper.name, env)
    objects |= {name: _with_objects(each) for name, each in objects.items() if isinstance(each, Registration)}
    own = {name: each for name, each in sorted(objects.items()) if _is_from_the_script(name, each)}
    own = {name: each for name, each in own.items() if name not in config.player_sources.values()}
    if own and isinstance(config.env, PythonEnvConfig) and (config.env.version or HASHED).startswith(HASHED):
        config.env.version = HASHED + fingerprint(own)
    return handover.pack(objects) if objects else None


def _with_objects(registration: Registration) -> Registration:
    """Replaces each entry point that names something in the script with the thing itself."""
    entries = {name: str(getattr(registration, name)) for name in ("entry_point", "vector_entry_point")}
    found = {name: lookup.find(entry) for name, entry in entries.items() if entry.startswith("__main__:")}
    return replace(registration, **found) if found else registration


def _is_from_the_script(name: str, value: Any) -> bool:
    return name.startswith("__main__") or (isinstance(value, Registration) and lookup.entry_module(value) == "__main__")

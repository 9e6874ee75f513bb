"""Makes one PettingZoo environment from the config, or says in one line why it cannot."""

import re
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from actor.environments.gymnasium import callables, handover
from actor.environments.gymnasium.factory import apply_wrapper, call_maker, explaining_failure, find_wrapper
from actor.environments.gymnasium.lookup import attribute
from actor.environments.gymnasium.process_state import without_arguments
from common.config.environments import PettingZooConfig
from common.errors import InputError, shorten, suggest
from common.process.user_modules import import_user_module

try:
    import pettingzoo
except ModuleNotFoundError as error:
    raise InputError("env.kind: pettingzoo needs that package; run: pip install 'covey[pettingzoo]'") from error

_FORMS = (pettingzoo.ParallelEnv, pettingzoo.AECEnv)
_FACTORIES = ("parallel_env", "env", "raw_env")  # what each of PettingZoo's modules has, with the fastest form first
_OWN_MODULE = re.compile(r"(pettingzoo|mpe2)(\.\w+)+")


def make(config: PettingZooConfig, render_mode: str | None = None) -> Any:
    """Makes the environment with its wrappers."""
    with without_arguments():
        maker = _find(config)
        kwargs: dict[str, Any] = deepcopy(config.kwargs) | ({"render_mode": render_mode} if render_mode else {})
        callables.check_arguments(maker, kwargs, "env.kwargs")
        with explaining_failure(config):
            env = call_maker(maker, kwargs)
        if not isinstance(env, _FORMS):
            raise InputError(
                f"{config.id} gives a {type(env).__name__}, which is no ParallelEnv or AECEnv of PettingZoo; "
                "for an environment with one agent, leave out env.kind"
            )
        for wrapper in config.wrappers:
            kind = handover.handed.get(wrapper.name) or find_wrapper(wrapper.name, config)
            env = apply_wrapper(env, kind, wrapper, _FORMS)
    return env


def is_parallel(env: Any) -> bool:
    """Says whether all of an environment's agents act at once."""
    return isinstance(env, pettingzoo.ParallelEnv)


def _find(config: PettingZooConfig) -> Callable[..., Any]:
    if config.id in handover.handed:
        return handover.handed[config.id]
    source, _, name = config.id.rpartition(":")
    if _OWN_MODULE.fullmatch(config.id):
        source, _, name = config.id.rpartition(".")
    if not source:
        return _registered(name)
    module = import_user_module(source, "env.id", config.import_path)
    found = attribute(module, name)
    if found is None and _OWN_MODULE.fullmatch(f"{source}.{name}"):
        found = import_user_module(f"{source}.{name}", "env.id")
    if isinstance(found, ModuleType):
        name = next((each for each in _FACTORIES if hasattr(found, each)), name)
        found = getattr(found, name, found)
    if found is None:
        return _registered(name, [key for key, value in vars(module).items() if _is_env_class(value)])
    if not callable(found):
        raise InputError(f"env.id: {config.id} is a {type(found).__name__}; name a class, or a function that makes one")
    is_pettingzoos = name in _FACTORIES and _OWN_MODULE.fullmatch(getattr(found, "__module__", ""))
    if not (is_pettingzoos or _is_env_class(found)):
        callables.require_environment_maker(found, config.id)
    return found


def _is_env_class(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, _FORMS) and value not in _FORMS


def _registered(name: str, classes: list[str] | None = None) -> Callable[..., Any]:
    """An id may lack its namespace or its version, and may be written as its module is, as in `tictactoe_v3`."""
    if find_spec("mpe2"):
        import_module("mpe2")  # which registers the particle environments
    wanted = re.sub(r"_(v\d+)$", r"-\1", name)
    registries = {"parallel": pettingzoo.parallel_registry, "aec": pettingzoo.aec_registry}
    for form, registry in registries.items():
        found = [
            each
            for each in registry.values()
            if wanted in (each.id, each.id.rpartition("/")[2], each.name, f"{each.namespace}/{each.name}")
        ]
        if found:
            return partial(pettingzoo.make, form, max(found, key=lambda each: each.version or 0).id)
    known = classes or [each.rpartition("/")[2] for registry in registries.values() for each in registry]
    advice = suggest(wanted.rpartition("/")[2], known)
    if not (classes or advice.startswith("did")):
        advice = "if it is your own, put its file first, as in my_game.py:Game"
    raise InputError(f"unknown PettingZoo environment {shorten(name)!r}; {advice}")

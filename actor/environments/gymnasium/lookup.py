"""Finds what an `env.id` stands for: a registered environment, or a class or factory in a module."""

import difflib
import importlib
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium
from gymnasium.envs.registration import EnvSpec as Registration

from actor.environments.gymnasium import handover
from actor.environments.gymnasium.callables import is_env_class, require_environment_maker
from common.errors import InputError, shorten, suggest
from common.process.user_modules import describe_error, import_user_module


class _Suite(NamedTuple):
    ids: str
    """A pattern for the start of its ids."""
    modules: tuple[str, ...]
    """Importing these registers the ids, unless the last has a function `register_envs` for that."""
    requirement: str


_SUITES = (
    _Suite(r"ALE/|\w+NoFrameskip-v", ("ale_py",), "'covey[atari]'"),
    _Suite("MiniGrid-|BabyAI-", ("minigrid",), "minigrid"),
    _Suite("MinAtar/", ("minatar.gym",), "'covey[minatar]'"),
    _Suite(
        "Fetch|Hand(Reach|Manipulate)|(Point|Ant)Maze|AdroitHand|FrankaKitchen",
        ("gymnasium_robotics",),
        "gymnasium-robotics",
    ),
    _Suite("dm_control/", ("dm_control", "shimmy"), "'covey[dm-control]'"),
)


def find(full_id: str, folders: Sequence[str] = ()) -> Any:
    """Gives the registration, class or factory of this id. `folders` may hold its module."""
    if full_id in handover.handed:
        return handover.handed[full_id]
    source, _, name = full_id.rpartition(":")
    if not source:
        return _registered(name) or _in_suite(name)
    module = import_user_module(source, "env.id", folders)
    defined = attribute(module, name)
    registration = _registered(name)
    # A class of the user's may have the name of one of Gymnasium's ids, such as Pendulum.
    if registration and (defined is None or _package(entry_module(registration)) == _package(module.__name__)):
        return registration
    if callable(defined):
        require_environment_maker(defined, full_id)
        return defined
    if defined is not None:
        raise InputError(f"env.id: {full_id} is a {type(defined).__name__}; name a class, or a function that makes one")
    if source == "__main__":
        raise InputError(
            f"{full_id} was defined in the script or notebook that trained on it, and is not saved with the run; "
            "put it in a file, and add --set env.id=FILE.py:NAME"
        )
    own = [each.id for each in gymnasium.registry.values() if _package(entry_module(each)) == _package(module.__name__)]
    own += [key for key, value in vars(module).items() if is_env_class(value)]
    advice = shorten(suggest(name, own), 400) if own else f"{source} does not define or register it; does a submodule?"
    raise InputError(f"unknown environment id {shorten(name)!r}; {advice}")


def attribute(owner: Any, dotted: str) -> Any:
    """Gives the attribute at a path such as `Outer.Inner`, or None."""
    for name in dotted.split("."):
        owner = getattr(owner, name, None)
    return owner


def entry_module(registration: Registration) -> str:
    """Gives the name of the module that holds a registration's class or factory."""
    entry = registration.entry_point or registration.vector_entry_point
    return entry.partition(":")[0] if isinstance(entry, str) else getattr(entry, "__module__", "")


def is_well_known(env_id: str) -> bool:
    """Says whether an id belongs to one of the suites that need no module before it."""
    return any(re.match(suite.ids, env_id) for suite in _SUITES)


def _package(module: str) -> str:
    return module.partition(".")[0]


def _registered(env_id: str) -> Registration | None:
    """An id without a version stands for the latest."""
    if exact := gymnasium.registry.get(env_id):
        return exact
    versions = [each for each in gymnasium.registry.values() if each.id.rpartition("-v")[0] == env_id]
    return max(versions, key=lambda each: each.version or 0, default=None)


def _in_suite(env_id: str) -> Registration:
    for suite in _SUITES:
        if re.match(suite.ids, env_id, re.IGNORECASE):
            _register(suite, env_id)
    if registration := _registered(env_id):
        return registration
    if env_id.startswith(("butterfly/", "classic/", "mpe/", "sisl/")):
        raise InputError(f"{shorten(env_id)} seems to be a PettingZoo environment; set env.kind: pettingzoo")
    by_lower_case = {known.lower(): known for known in gymnasium.registry}
    if nearest := difflib.get_close_matches(env_id.lower(), by_lower_case, n=1, cutoff=0.7):
        advice = f"did you mean {by_lower_case[nearest[0]]!r}? If it is your own, or a package's,"
    else:
        advice = "if it is your own, or a package's,"
    raise InputError(f"unknown environment id {shorten(env_id)!r}; {advice} put its module first, as in shop:Shop-v0")


def _register(suite: _Suite, env_id: str) -> None:
    for name in suite.modules:
        try:
            module = importlib.import_module(name)
        except ModuleNotFoundError as error:
            raise InputError(f"{env_id} needs {error.name}; run: pip install {suite.requirement}") from error
        except Exception as error:
            raise InputError(f"{env_id} needs {name}, but importing it failed: {describe_error(error)}") from error
    if not any(re.match(suite.ids, known) for known in gymnasium.registry) and hasattr(module, "register_envs"):
        module.register_envs()
    if not any(re.match(suite.ids, known) for known in gymnasium.registry):  # as ale-py under Gymnasium 1.0
        raise InputError(
            f"{env_id} is unknown, since {name} registered nothing with Gymnasium {gymnasium.__version__}; "
            f"run: pip install --upgrade {suite.requirement}"
        )

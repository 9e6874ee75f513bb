"""Decides what `env.id` and `env.wrappers` may call, since a config or a checkpoint can come from anyone.

An object is judged by where it is defined, and not by the name that reached it. So `shop:os.system` is `os.system`.
"""

import functools
import importlib.metadata
import inspect
import json
import re
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import gymnasium

from common.errors import InputError, shorten
from common.process.user_modules import home_of, names_in_arguments

_WAY_OUT = "to use it, call it from a function in a file of your own"


def require_environment_maker(named: Any, name: str) -> None:
    """Raises InputError unless it is an Env class, the user's own, or an RL library's factory."""
    maker = _behind_partials(named)
    is_gymnasiums = maker is gymnasium.make or maker is gymnasium.make_vec
    if _is_always_allowed(maker) or is_gymnasiums or (_is_of_rl_library(maker) and _makes_env(maker)):
        return
    if not _is_installed_from_source(_module_of(maker)):
        raise InputError(
            f"env.id: {_describe(maker, name)}, and neither its name, its return annotation nor its code shows that "
            f"it makes an Env; {_WAY_OUT}"
        )


def require_wrapper(named: Any, name: str) -> None:
    """Raises InputError unless it is a Wrapper class, the user's own, or an RL library's function of an `env`."""
    wrapper = _behind_partials(named)
    if _is_always_allowed(wrapper) or (_is_of_rl_library(wrapper) and _takes_env(wrapper)):
        return
    if not _is_installed_from_source(_module_of(wrapper)):
        raise InputError(
            f"env.wrappers: {_describe(wrapper, name)}, and is neither a Wrapper nor an RL library's function whose "
            f"first parameter is `env`; {_WAY_OUT}"
        )


def require_own(named: Any, name: str, key: str) -> None:
    """Raises InputError unless it is defined in the user's own code."""
    module = _module_of(_behind_partials(named))
    if home_of(module) != "own" and not _is_installed_from_source(module):
        raise InputError(f"{key}: {_describe(_behind_partials(named), name)}; {_WAY_OUT}")


def check_arguments(taker: Any, kwargs: Mapping[str, Any], key: str) -> None:
    """Raises InputError if a library would be given a name such as `os:system`, which some import and call.

    `taker` is the class or function that gets the arguments, or the name of its module.
    """
    for name in names_in_arguments(kwargs):
        module = taker if isinstance(taker, str) else _module_of(_behind_partials(taker))
        if not any(home_of(each) == "own" or _is_installed_from_source(each) for each in (module, name.split(":")[0])):
            raise InputError(f"{key}: the argument {shorten(name)!r} names code for {module} to load; {_WAY_OUT}")


def _behind_partials(named: Any) -> Any:
    while isinstance(named, functools.partial):
        named = named.func
    return named


def _module_of(named: Any) -> str:
    """Methods of built-in types have no module."""
    module = getattr(named, "__module__", None)
    return module if isinstance(module, str) and module else "builtins"


def _describe(named: Any, name: str) -> str:
    module = _module_of(named)
    where = "Python's standard library" if home_of(module) == "standard library" else module.partition(".")[0]
    return f"{shorten(name)} is defined in {where}"


def is_env_class(value: Any) -> bool:
    """Wrappers and VectorEnvs count too. `isinstance` is avoided, since it would wake a library's lazy proxies."""
    return issubclass(type(value), type) and not {gymnasium.Env, gymnasium.vector.VectorEnv}.isdisjoint(value.__mro__)


def _is_always_allowed(named: Any) -> bool:
    return is_env_class(named) or home_of(_module_of(named)) == "own"


def _is_installed_from_source(module: str) -> bool:
    """A project that pip installed from a folder or a repository is the user's own too. This takes a moment."""
    if home_of(module) != "installed":
        return False
    for name in importlib.metadata.packages_distributions().get(module.partition(".")[0], ()):
        distribution = importlib.metadata.distribution(name)
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        is_from_conda = "conda" in (distribution.read_text("INSTALLER") or "")  # it keeps the record of its own build
        if origin.keys() & {"dir_info", "vcs_info"} and not is_from_conda:
            return True
    return False


def _is_of_rl_library(named: Any) -> bool:
    """Gymnasium itself does not count, since its functions register and load whatever they are told to."""
    package = _module_of(named).partition(".")[0]
    return home_of(package) == "installed" and package != "gymnasium" and _builds_on_gymnasium(package)


def _builds_on_gymnasium(package: str) -> bool:
    """Says whether a package has imported Gymnasium or an Env class, or else declares that it needs Gymnasium."""
    for name, module in list(sys.modules.items()):
        is_within = name.partition(".")[0] == package and isinstance(module, ModuleType)
        if is_within and any(value is gymnasium or is_env_class(value) for value in list(vars(module).values())):
            return True
    return any(
        re.match(r"gymnasium(?![\w-])", requirement, re.IGNORECASE) and "extra" not in requirement.partition(";")[2]
        for distribution in importlib.metadata.packages_distributions().get(package, ())
        for requirement in importlib.metadata.requires(distribution) or ()
    )


def _takes_env(function: Any) -> bool:
    try:
        first = next(iter(inspect.signature(function).parameters.values()))
    except (StopIteration, TypeError, ValueError):
        return False
    return bool(re.search(r"(^|_)env(ironment)?$", first.name) or re.search(r"Env\b", str(first.annotation)))


def _makes_env(function: Any) -> bool:
    """Goes by its name, its return type, and whether its own code uses an Env class or calls `make`."""
    function = inspect.unwrap(function)
    is_named_so = re.search(
        r"^(make|env|build|create)$|^make_|_env(ironment)?$|Env$", getattr(function, "__name__", "")
    )
    if not inspect.isfunction(function):
        return bool(is_named_so)
    used = function.__code__.co_names
    modules = [value for name in used if isinstance(value := function.__globals__.get(name), ModuleType)]
    scopes = [function.__globals__, *map(vars, modules)]
    uses_env = "make" in used or any(is_env_class(scope.get(name)) for name in used for scope in scopes)
    return bool(is_named_so or uses_env or re.search(r"Env\b", str(function.__annotations__.get("return"))))

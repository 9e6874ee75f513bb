"""Makes one Gymnasium environment from the config, or says in one line why it cannot."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec as Registration
from gymnasium.vector import VectorEnv

from actor.environments.gymnasium import callables, handover, lookup
from actor.environments.gymnasium.process_state import without_arguments
from actor.environments.gymnasium.wrappers import Env, KeepObservations, layers
from common.config.environments import GymnasiumConfig, PythonEnvConfig, WrapperConfig
from common.errors import InputError, shorten, suggest
from common.process.user_modules import describe_error, import_user_module

_EXTRAS = {
    "box2d": "box2d",
    "mujoco": "mujoco",
    "pygame": "video",
    "opencv": "atari",
    "ale_py": "atari",
    "mpe2": "pettingzoo",
}


class GaveVectorError(InputError):
    """A factory gave a vector environment where one copy was asked for. Whoever can use that takes it over."""

    def __init__(self, made: Any) -> None:
        name = type(layers(made)[-1]).__name__
        super().__init__(f"{name} is a vector environment, which cannot follow a task of ordinary copies in one run")
        self.made = made


def is_vector(env: Any) -> bool:
    """Says whether it steps many copies at once. Those of Isaac Lab are Envs that have a VectorEnv's attributes."""
    inner = layers(env)[-1]
    has_attributes = hasattr(inner, "num_envs") and hasattr(inner, "single_action_space")
    return isinstance(env, VectorEnv) or has_attributes


def is_pettingzoo(kind: Any) -> bool:
    """Says whether this is a class of PettingZoo's environments, without importing that package."""
    return any(base.__module__ == "pettingzoo.utils.env" for base in getattr(kind, "__mro__", ()))


def make(config: GymnasiumConfig, fallback_limit: int | None = None, render_mode: str | None = None) -> Env:
    """Makes the environment with its wrappers. `fallback_limit` is its step limit if it has none of its own."""
    with without_arguments():
        env = _construct(config, render_mode)
        try:
            accept_reset_arguments(env.unwrapped, config)
            if fallback_limit and not any(isinstance(layer, gymnasium.wrappers.TimeLimit) for layer in layers(env)):
                env = gymnasium.wrappers.TimeLimit(env, fallback_limit)
            for wrapper in config.wrappers:
                kind = handover.handed.get(wrapper.name) or find_wrapper(wrapper.name, config)
                env = apply_wrapper(env, kind, wrapper)
        except InputError:
            env.close()
            raise
    return env


def _construct(config: GymnasiumConfig, render_mode: str | None) -> Env:
    found = lookup.find(config.id, config.import_path)
    kwargs: dict[str, Any] = deepcopy(config.kwargs) | ({"render_mode": render_mode} if render_mode else {})
    is_registered = isinstance(found, Registration)
    callables.check_arguments(lookup.entry_module(found) if is_registered else found, kwargs, "env.kwargs")
    if not is_registered:
        found = Registration("Own-v0", _entry_point(found), kwargs=kwargs)
        kwargs = {}
    # Covey checks every step itself, and the checker's warnings would repeat for each copy.
    kwargs = {"disable_env_checker": True, "max_episode_steps": config.max_steps} | kwargs
    with explaining_failure(config):
        env = gymnasium.make(replace(found, order_enforce=False), **kwargs)  # Covey always resets first
    if is_vector(env):
        raise GaveVectorError(env.unwrapped)
    if config.max_steps and not is_registered:
        for layer in layers(env):
            if isinstance(layer, gymnasium.wrappers.TimeLimit):  # a factory's own limit would otherwise come first
                layer._max_episode_steps = config.max_steps
    return env


@contextmanager
def explaining_failure(config: PythonEnvConfig) -> Iterator[None]:
    """Turns a failure to make the environment into an InputError of one line."""
    try:
        yield
    except GaveVectorError:
        raise
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        advice = _install_advice(error) or describe_error(error)
        raise InputError(f"{config.id} needs a package that is not installed; {advice}") from error
    except (Exception, SystemExit) as error:
        is_reworded = isinstance(error, TypeError) and "raised from the environment creator" in str(error)
        cause = error.__cause__ if is_reworded and error.__cause__ else error
        given = f" with {shorten(str(config.kwargs))}" if config.kwargs else ""
        raise InputError(f"cannot make {config.id}{given}: {describe_error(cause)}") from error


def _install_advice(error: BaseException) -> str | None:
    extra = next((extra for word, extra in _EXTRAS.items() if word in str(error).lower()), None)
    return extra and f"run: pip install 'covey[{extra}]'"


def call_maker(maker: Callable[..., Any], kwargs: dict[str, Any]) -> Any:
    """Calls a class or factory in the way that it was written for."""
    names = list(inspect.signature(maker).parameters)
    takes_one_mapping = names in (["config"], ["env_config"]) and names[0] not in kwargs  # as in RLlib
    made = maker(kwargs) if takes_one_mapping and _needs_arguments(maker, kwargs) else maker(**kwargs)
    return made() if inspect.isfunction(made) else made  # as make_env does in CleanRL


def _entry_point(maker: Callable[..., Any]) -> Callable[..., Any]:
    def entry_point(**kwargs: Any) -> Any:
        made = call_maker(maker, kwargs)
        if is_vector(made):
            raise GaveVectorError(made)
        if is_pettingzoo(type(made)):
            raise TypeError("it is a PettingZoo environment; set env.kind: pettingzoo")
        return made

    if isinstance(metadata := getattr(maker, "metadata", None), dict):
        entry_point.metadata = metadata  # type: ignore[attr-defined]
    return entry_point


def _needs_arguments(maker: Callable[..., Any], kwargs: Mapping[str, Any]) -> bool:
    (parameter,) = inspect.signature(maker).parameters.values()
    return parameter.kind is not parameter.VAR_KEYWORD and (bool(kwargs) or parameter.default is parameter.empty)


def accept_reset_arguments(env: Any, config: GymnasiumConfig) -> None:
    """Gymnasium's wrappers always pass `seed` and `options`, which many environments' `reset` does not take."""
    reset = env.reset
    parameters = inspect.signature(reset).parameters
    missing = {"seed", "options"} - parameters.keys()
    if not missing or any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return
    if "options" in missing and config.reset_options:
        raise InputError(f"env.reset_options is set, but the reset() of {config.id} takes no options")

    def lenient_reset(**given: Any) -> Any:
        if "seed" in missing:
            gymnasium.Env.reset(env, seed=given.get("seed"))  # seeds its np_random
        return reset(**{name: value for name, value in given.items() if name not in missing})

    env.reset = lenient_reset


def apply_wrapper(env: Any, kind: Any, wrapper: WrapperConfig, forms: tuple[type, ...] = ()) -> Any:
    """Wraps the environment in `kind`, with the arguments of this entry of `env.wrappers`.

    `forms` are the classes that the result may have, if those are not Gymnasium's.
    """
    callables.check_arguments(kind, wrapper.kwargs, "env.wrappers")
    try:
        parameters = inspect.signature(kind).parameters
        kwargs = {
            key: _as_annotated(key, value, parameters.get(key)) for key, value in deepcopy(wrapper.kwargs).items()
        }
        wrapped = kind(env, **kwargs)
    except (Exception, SystemExit) as error:
        is_missing = isinstance(error, gymnasium.error.DependencyNotInstalled)
        cause = (_install_advice(error) if is_missing else None) or describe_error(error)
        raise InputError(f"env.wrappers: cannot apply {wrapper.name}: {cause}") from error
    if not isinstance(wrapped, forms or (VectorEnv if isinstance(env, VectorEnv) else gymnasium.Env)):
        raise InputError(f"env.wrappers: {wrapper.name} must give an environment, but gives {type(wrapped).__name__}")
    return wrapped


def find_wrapper(full_name: str, config: PythonEnvConfig) -> Any:
    """Gives the class or function that an entry of `env.wrappers` names."""
    source, _, name = full_name.rpartition(":" if ":" in full_name else ".")
    module = import_user_module(source, "env.wrappers", config.import_path) if source else gymnasium.wrappers
    kind = KeepObservations if full_name == KeepObservations.__name__ else getattr(module, name, None)
    if kind is None:
        classes = [known for known in dir(module) if known[0].isupper()]
        raise InputError(f"env.wrappers: {module.__name__} has no {name!r}; {suggest(name, classes)}")
    if not callable(kind):
        raise InputError(f"env.wrappers: {full_name} is a {type(kind).__name__}; name a wrapper's class or function")
    callables.require_wrapper(kind, full_name)
    return kind


def _as_annotated(key: str, value: Any, parameter: inspect.Parameter | None) -> Any:
    """YAML has only lists, where a wrapper may insist on a tuple or an array."""
    annotation = str(parameter.annotation).lower() if parameter else ""
    if not isinstance(value, list) or "list" in annotation:
        return value
    if key == "shape" or "tuple" in annotation:
        return tuple(value)
    return np.array(value, np.float32) if "ndarray" in annotation else value

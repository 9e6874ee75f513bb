"""Finds the vector form of an `env.id`, and makes it."""

import inspect
from collections.abc import Callable
from copy import deepcopy
from typing import Any, NamedTuple

import gymnasium
from gymnasium.envs.registration import EnvSpec as Registration
from gymnasium.envs.registration import load_env_creator
from gymnasium.vector import VectorEnv, VectorWrapper

from actor.environments.gymnasium import callables, factory, handover, lookup
from actor.environments.gymnasium.process_state import without_arguments
from actor.environments.vector import suites
from common.config.environments import GymnasiumConfig, WrapperConfig
from common.errors import InputError

_COUNT_NAMES = ("num_envs", "n_envs")


class Form(NamedTuple):
    """The class or factory of a vector environment."""

    maker: Callable[..., Any]
    registration: Registration | None = None
    single: Callable[..., Any] | None = None
    """The class or factory of one ordinary copy, if there is one too."""

    @property
    def name(self) -> str:
        """What it is called in messages."""
        return getattr(self.maker, "__name__", "its vector form")

    @property
    def parameters(self) -> dict[str, inspect.Parameter]:
        """The maker's named parameters."""
        return named_parameters(self.maker)

    @property
    def may_give_one_copy(self) -> bool:
        """Whether it passes for a vector form only by a `num_envs` that can be left out."""
        counts = [each for name, each in self.parameters.items() if name in _COUNT_NAMES]
        is_optional = bool(counts) and all(each.default is not each.empty for each in counts)
        is_declared = bool(self.registration and self.registration.vector_entry_point)
        return is_optional and not (is_declared or _is_known_as_vector(self.maker))

    def takes(self, name: str) -> bool:
        """Says whether the maker can be given this argument."""
        return takes(self.maker, name)

    def kwargs(self, config: GymnasiumConfig) -> dict[str, Any]:
        """Gives the registered arguments with `env.kwargs` laid over them."""
        return deepcopy((self.registration.kwargs if self.registration else {}) | config.kwargs)

    def step_limit(self, config: GymnasiumConfig) -> int | None:
        """Gives the configured or registered step limit, in the same order as for an ordinary copy."""
        registered = self.registration.max_episode_steps if self.registration else None
        limit: Any = config.kwargs.get("max_episode_steps") or config.max_steps or registered
        return limit if isinstance(limit, int) and limit > 0 else None


def _parameters(maker: Any) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(maker).parameters)
    except (TypeError, ValueError):  # it is compiled
        return {}


def takes(function: Any, name: str) -> bool:
    """Says whether a class or function can be given this argument."""
    parameters = _parameters(function)
    return name in parameters or any(each.kind is each.VAR_KEYWORD for each in parameters.values())


def named_parameters(maker: Any) -> dict[str, inspect.Parameter]:
    """Gives the parameters of a class or function, without `*args` and `**kwargs`."""
    parameters = _parameters(maker).items()
    return {name: each for name, each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)}


def find_form(config: GymnasiumConfig) -> Form | None:
    """Gives the vector form, if one shows without making anything. A factory may yet turn out to give either kind."""
    if maker := suites.envpool_maker(config.id):
        return Form(maker)
    found = lookup.find(config.id, config.import_path)
    if not isinstance(found, Registration):
        return Form(found) if _looks_like_vector(found) else None
    try:
        single = _loaded(found.entry_point)
    except (Exception, SystemExit):  # noqa: BLE001 (making a copy meets it again, and says what is missing)
        return None
    if single and _looks_like_vector(single) and not found.vector_entry_point:
        return Form(single, found)
    if not found.vector_entry_point:
        return None
    entry = found.vector_entry_point
    try:
        return Form(_loaded(entry), found, single)
    except (Exception, SystemExit) as error:  # noqa: BLE001 (it is raised if the vector form is made)
        failure = error

        def fail(**_: Any) -> None:
            raise failure

        return Form(fail, found, single)


def form_of_factory(config: GymnasiumConfig) -> Form:
    """Gives the form of an id that was seen to make a vector environment, although nothing showed that before."""
    found = lookup.find(config.id, config.import_path)
    return Form(_loaded(found.entry_point), found) if isinstance(found, Registration) else Form(found)


def _loaded(entry: Any) -> Any:
    with without_arguments():
        return load_env_creator(entry) if isinstance(entry, str) else entry


def _looks_like_vector(maker: Any) -> bool:
    return _is_known_as_vector(maker) or any(name in named_parameters(maker) for name in _COUNT_NAMES)


def _is_known_as_vector(maker: Any) -> bool:
    return (
        (inspect.isclass(maker) and issubclass(maker, VectorEnv))
        or getattr(maker, "is_vector_env", None) is True
        or suites.package_of(maker) == suites.ENVPOOL
    )


def construct(form: Form, config: GymnasiumConfig, copies: int, seed: int, render_mode: str | None) -> Any:
    """Calls the maker, and tells it whichever of these things it asks for. It may give an ordinary environment."""
    callables.check_arguments(form.maker, config.kwargs, "env.kwargs")
    named = form.parameters.keys()
    is_envpool = suites.package_of(form.maker) == suites.ENVPOOL
    is_told_all = is_envpool or bool(form.registration and form.registration.vector_entry_point)
    is_class = inspect.isclass(form.maker) and issubclass(form.maker, VectorEnv)
    kwargs = suites.defaults(form.maker, copies) | form.kwargs(config)
    count_name = next((name for name in _COUNT_NAMES if name in named), "num_envs")
    is_counted = count_name in named or ((is_told_all or is_class) and form.takes(count_name))
    if is_counted and count_name not in config.kwargs and count_name not in getattr(form.maker, "keywords", ()):
        kwargs[count_name] = copies
    limit = form.step_limit(config)
    if limit and ("max_episode_steps" in named or (is_told_all and form.takes("max_episode_steps"))):
        kwargs["max_episode_steps"] = limit
    if is_envpool or "seed" in named:
        kwargs.setdefault("seed", seed)
    if render_mode and form.takes("render_mode"):
        kwargs["render_mode"] = render_mode
    with without_arguments(), factory.explaining_failure(config):
        return factory.call_maker(form.maker, kwargs)


def wrap(env: Any, form: Form, config: GymnasiumConfig) -> Any:
    """Applies `env.wrappers`."""
    for wrapper in config.wrappers:
        with without_arguments():
            env = factory.apply_wrapper(env, find_wrapper(wrapper, form, config), wrapper)
    return env


def find_wrapper(wrapper: WrapperConfig, form: Form, config: GymnasiumConfig) -> Any:
    """Gives a wrapper for the vector form. Where there is no other form, a bare name is in `wrappers.vector`."""
    if not form.single and (twin := getattr(gymnasium.wrappers.vector, wrapper.name, None)):
        return twin
    kind = handover.handed.get(wrapper.name) or factory.find_wrapper(wrapper.name, config)
    is_for_one = not issubclass(kind, VectorWrapper) if inspect.isclass(kind) else form.single is not None
    if is_for_one:
        raise InputError(
            f"env.wrappers: {wrapper.name} wraps one copy, and not a vector environment; name a VectorWrapper, such as "
            "those in gymnasium.wrappers.vector"
        )
    return kind

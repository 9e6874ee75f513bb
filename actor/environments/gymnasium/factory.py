"""Makes one Gymnasium environment from the config, or says in one line why it cannot."""

import difflib
from typing import Any

import gymnasium

from actor.environments.gymnasium.wrappers import Env, KeepObservations, RepeatAction
from common.config.environments import GymnasiumConfig, WrapperConfig
from common.errors import InputError, suggest
from common.process.user_modules import describe_error, import_user_module

_EXTRAS = {"box2d": "box2d", "mujoco": "mujoco", "pygame": "video"}


def make(config: GymnasiumConfig, fallback_limit: int | None = None, render_mode: str | None = None) -> Env:
    """Makes the environment with its wrappers. `fallback_limit` is its step limit if it has none of its own."""
    spec = _find(config.id)
    kwargs: dict[str, Any] = {"max_episode_steps": config.max_steps or spec.max_episode_steps or fallback_limit}
    kwargs |= config.kwargs
    if render_mode:
        kwargs["render_mode"] = render_mode
    try:
        # Covey checks every step itself, and the checker's warnings would repeat for each copy.
        env = gymnasium.make(spec.id, **{"disable_env_checker": True} | kwargs)
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        extra = next((extra for word, extra in _EXTRAS.items() if word in str(error).lower()), None)
        advice = f"run: pip install 'covey[{extra}]'" if extra else describe_error(error)
        raise InputError(f"{config.id} needs a package that is not installed; {advice}") from error
    except Exception as error:
        raise InputError(f"cannot make {config.id}: {describe_error(error)}") from error
    for wrapper in config.wrappers:
        env = _wrap(env, wrapper)
    return RepeatAction(env, config.action_repeat) if config.action_repeat > 1 else env


def _find(full_id: str) -> gymnasium.envs.registration.EnvSpec:
    module, _, env_id = full_id.rpartition(":")
    if module:
        import_user_module(module, "env.id")
    elif env_id.startswith("dm_control/"):
        _register_dm_control()
    versions = [spec for spec in gymnasium.registry.values() if spec.id.rpartition("-v")[0] == env_id]
    if spec := gymnasium.registry.get(env_id) or max(versions, key=lambda spec: spec.version or 0, default=None):
        return spec
    by_lower_case = {known.lower(): known for known in gymnasium.registry}
    if nearest := difflib.get_close_matches(env_id.lower(), by_lower_case, n=1, cutoff=0.7):
        advice = f"did you mean {by_lower_case[nearest[0]]!r}?"
    elif module:
        advice = f"{module} does not register it"
    else:
        advice = "name your own as my_module:MyEnv-v0"
    raise InputError(f"unknown environment id {env_id!r}; {advice}")


def _register_dm_control() -> None:
    try:
        import dm_control  # noqa: F401
        import shimmy  # noqa: F401
    except ImportError as error:
        raise InputError(f"dm_control tasks need {error.name}; run: pip install 'covey[dm-control]'") from error


def _wrap(env: Env, wrapper: WrapperConfig) -> Env:
    module_name, _, name = wrapper.name.replace(":", ".").rpartition(".")
    module = import_user_module(module_name, "env.wrappers") if module_name else gymnasium.wrappers
    kind: Any = KeepObservations if wrapper.name == KeepObservations.__name__ else getattr(module, name, None)
    if kind is None:
        classes = [known for known in dir(module) if known[0].isupper()]
        raise InputError(f"env.wrappers: {module.__name__} has no {name!r}; {suggest(name, classes)}")
    # YAML has no tuples, and Gymnasium's wrappers insist on them for shapes.
    kwargs = {
        key: tuple(value) if key == "shape" and isinstance(value, list) else value
        for key, value in wrapper.kwargs.items()
    }
    try:
        wrapped: Env = kind(env, **kwargs)
    except Exception as error:
        raise InputError(f"env.wrappers: cannot apply {wrapper.name}: {describe_error(error)}") from error
    return wrapped

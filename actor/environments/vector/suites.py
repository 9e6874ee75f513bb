"""What Covey knows about the vector environments of ALE and EnvPool."""

import importlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from actor.environments.gymnasium.instances import CLIPPED_REWARDS, SINGLE_LIVES
from common.errors import InputError, shorten, suggest
from common.process.resources import available_cores
from common.process.user_modules import describe_error

ALE = "ale_py"
ENVPOOL = "envpool"


def package_of(value: Any) -> str:
    """Gives the package that defines a class or a function. That of an EnvPool shows only in its base classes."""
    while isinstance(value, partial):
        value = value.func
    packages = [str(getattr(each, "__module__", "")).partition(".")[0] for each in getattr(value, "__mro__", [value])]
    return next((package for package in packages if package in (ALE, ENVPOOL)), packages[0])


def envpool_maker(env_id: str) -> Callable[..., Any] | None:
    """Gives the factory for an id such as `envpool:Pong-v5`, or None if the id has another form."""
    source, _, task = env_id.rpartition(":")
    if source != ENVPOOL or task.startswith("make"):
        return None
    try:
        envpool = importlib.import_module(ENVPOOL)
    except ModuleNotFoundError as error:
        raise InputError(f"{env_id} needs {error.name}; run: pip install envpool") from error
    except Exception as error:
        raise InputError(f"{env_id} needs envpool, but importing it failed: {describe_error(error)}") from error
    if task not in (known := envpool.list_all_envs()):
        raise InputError(f"EnvPool has no task {shorten(task)!r}; {shorten(suggest(task, known), 200)}")
    return partial(envpool.make_gymnasium, task)


def defaults(maker: Any, copies: int) -> dict[str, Any]:
    """Gives Covey's own default arguments. ALE would clip rewards, and neither counts a container's cores rightly."""
    threads = {"num_threads": min(copies, available_cores())}
    return {ALE: threads | {"reward_clipping": False}, ENVPOOL: threads}.get(package_of(maker), {})


def doubts(settings: Mapping[str, Any]) -> list[str]:
    """Says which of an ALE's or an EnvPool's settings make its returns something other than the game's score."""
    found = [CLIPPED_REWARDS] if settings.get("reward_clipping") or settings.get("reward_clip") else []
    return [*found, SINGLE_LIVES] if settings.get("episodic_life") or settings.get("life_loss_info") else found

"""The `env` section, whose keys depend on its `kind`."""

from collections.abc import Mapping
from pathlib import PurePath
from typing import Annotated, Any

from pydantic import Discriminator, Tag

from common.config.environments.base import NO_ENVIRONMENT, Abilities, EnvConfig
from common.config.environments.python import (
    MAX_METRIC_NAME,
    MAX_METRICS,
    Aggregation,
    Autoreset,
    GymnasiumConfig,
    PettingZooConfig,
    PythonEnvConfig,
    Reading,
    WrapperConfig,
)
from common.config.environments.unity import UnityConfig
from common.config.keys import keys_of
from common.errors import InputError

__all__ = [
    "ENVIRONMENTS",
    "MAX_METRICS",
    "MAX_METRIC_NAME",
    "NO_ENVIRONMENT",
    "Abilities",
    "Aggregation",
    "AnyEnvironment",
    "Autoreset",
    "EnvConfig",
    "GymnasiumConfig",
    "PettingZooConfig",
    "PythonEnvConfig",
    "Reading",
    "UnityConfig",
    "WrapperConfig",
    "as_first_release_meant",
    "environment_kind",
    "for_this_machine",
    "unity_settings",
]

ENVIRONMENTS: dict[str, type[EnvConfig]] = {
    "gymnasium": GymnasiumConfig,
    "pettingzoo": PettingZooConfig,
    "unity": UnityConfig,
}


def environment_kind(section: Any) -> str:
    """Gives the kind that an `env` section names, whether or not it has been validated."""
    kind = section.get("kind", "gymnasium") if isinstance(section, dict) else getattr(section, "kind", "gymnasium")
    return str(kind).strip().lower()


def as_first_release_meant(section: Mapping[str, Any]) -> dict[str, Any]:
    """Completes a stored `env` section, which lists every key of its release, so that its run behaves as it did."""
    facts = keys_of(ENVIRONMENTS.get(environment_kind(section), EnvConfig))
    earlier = {name: key.in_first_release for name, key in facts.items() if key.in_first_release is not None}
    return earlier | dict(section)


AnyEnvironment = Annotated[
    Annotated[GymnasiumConfig, Tag("gymnasium")]
    | Annotated[PettingZooConfig, Tag("pettingzoo")]
    | Annotated[UnityConfig, Tag("unity")],
    Discriminator(environment_kind),
]


def unity_settings(unity_path: PurePath | None, editor: bool) -> dict[str, Any]:
    """Gives the keys of `env` that --unity-path and --editor stand for."""
    if unity_path and editor:
        raise InputError("give --unity-path or --editor, not both")
    if unity_path:
        return {"path": str(unity_path), "editor": False}
    return {"editor": True} if editor else {}


def for_this_machine(config: AnyEnvironment, unity_path: PurePath | None, editor: bool) -> AnyEnvironment:
    """Gives the `env` section with this process's own flags in place of the run's values."""
    settings = unity_settings(unity_path, editor)
    if settings and not isinstance(config, UnityConfig):
        kind = "Gymnasium" if isinstance(config, GymnasiumConfig) else "PettingZoo"
        raise InputError(f"--unity-path and --editor are for env.kind: unity, but {config.id} is a {kind} id")
    return config.model_copy(update=settings)

"""The `algorithm` section, whose keys depend on its `name` or its `file`."""

from collections.abc import Mapping
from typing import Any

from common.config.algorithms.base import AlgorithmConfig, Setup
from common.config.algorithms.cloning import BcConfig
from common.config.algorithms.declared import DeclaredConfig
from common.config.algorithms.off_policy import ApexSacConfig, D4pgConfig, DdpgConfig, DqnConfig, SacConfig, TqcConfig
from common.config.algorithms.on_policy import A2cConfig, ImpalaConfig, PpoConfig
from common.config.algorithms.pqn import PqnConfig

__all__ = ["ALGORITHMS", "AlgorithmConfig", "DeclaredConfig", "SacConfig", "Setup", "algorithm_class", "algorithm_name"]

_OFF_POLICY = (SacConfig, TqcConfig, ApexSacConfig, DqnConfig, DdpgConfig, D4pgConfig)
_BUILT_IN = (*_OFF_POLICY, A2cConfig, ImpalaConfig, PpoConfig, PqnConfig, BcConfig)
ALGORITHMS: dict[str, type[AlgorithmConfig]] = {each.model_fields["name"].default: each for each in _BUILT_IN}


def algorithm_name(section: Mapping[str, Any]) -> str:
    """Gives the name in an `algorithm` section that has not been validated yet."""
    return str(section.get("name", "sac")).strip().lower()


def algorithm_class(section: Mapping[str, Any]) -> type[AlgorithmConfig]:
    """Gives the built-in class that validates this section."""
    name = algorithm_name(section)
    if name not in ALGORITHMS:
        raise ValueError(f"there is no algorithm {name!r}")
    return ALGORITHMS[name]

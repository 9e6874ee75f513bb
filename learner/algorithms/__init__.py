"""Algorithms are maths only: a batch goes in, and losses, metrics and priorities come out."""

from pathlib import Path

from common.config import Config
from common.spec import EnvSpec
from learner.algorithms.base import Algorithm
from learner.algorithms.dqn import Dqn
from learner.algorithms.sac import Sac
from learner.networks.parts import Parts

_ALGORITHMS: dict[str, type[Algorithm]] = {"sac": Sac, "dqn": Dqn}


def build_algorithm(config: Config, spec: EnvSpec, network_file: Path | None = None) -> Algorithm:
    return _ALGORITHMS[config.algorithm.name](config, spec, Parts(config.network, network_file))

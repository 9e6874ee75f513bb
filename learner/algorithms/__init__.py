"""Algorithms are maths only: a batch goes in, and losses, metrics and priorities come out."""

from pathlib import Path

from common.config import Config
from common.data.spec import EnvSpec
from learner.algorithms.a2c import A2c
from learner.algorithms.apex_sac import ApexSac
from learner.algorithms.base import Algorithm
from learner.algorithms.d4pg import D4pg
from learner.algorithms.ddpg import Ddpg
from learner.algorithms.dqn import Dqn
from learner.algorithms.impala import Impala
from learner.algorithms.ppo import Ppo
from learner.algorithms.sac import Sac
from learner.networks.parts import Parts

_ALGORITHMS: dict[str, type[Algorithm]] = {
    "sac": Sac,
    "apex_sac": ApexSac,
    "dqn": Dqn,
    "ddpg": Ddpg,
    "d4pg": D4pg,
    "a2c": A2c,
    "impala": Impala,
    "ppo": Ppo,
}


def build_algorithm(config: Config, spec: EnvSpec, network_file: Path | None = None) -> Algorithm:
    return _ALGORITHMS[config.algorithm.name](config, spec, Parts(config.network, network_file))

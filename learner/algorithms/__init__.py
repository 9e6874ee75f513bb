"""The built-in algorithms. Each is maths only: a batch goes in, and losses, metrics and priorities come out."""

from learner.algorithms.a2c import A2c
from learner.algorithms.apex_sac import ApexSac
from learner.algorithms.base import Algorithm
from learner.algorithms.bc import Bc
from learner.algorithms.ddpg import D4pg, Ddpg
from learner.algorithms.dqn import Dqn
from learner.algorithms.impala import Impala
from learner.algorithms.ppo import Ppo
from learner.algorithms.pqn import Pqn
from learner.algorithms.sac import Sac, Tqc

BUILT_IN: dict[str, type[Algorithm]] = {
    "sac": Sac,
    "tqc": Tqc,
    "apex_sac": ApexSac,
    "dqn": Dqn,
    "ddpg": Ddpg,
    "d4pg": D4pg,
    "a2c": A2c,
    "impala": Impala,
    "ppo": Ppo,
    "pqn": Pqn,
    "bc": Bc,
}

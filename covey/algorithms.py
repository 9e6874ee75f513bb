"""All that an `algorithm.file` needs. docs/your-algorithm.md is the guide, and examples/td3.py a whole algorithm.

Importing this module imports torch.
"""

from common.config import Config
from common.config.algorithms import AlgorithmConfig
from common.config.algorithms.off_policy import (
    ApexSacConfig,
    D4pgConfig,
    DdpgConfig,
    DeterministicConfig,
    DqnConfig,
    OffPolicyConfig,
    PolicyConfig,
    QLearningConfig,
    SacConfig,
    TqcConfig,
)
from common.config.algorithms.on_policy import A2cConfig, ImpalaConfig, OnPolicyConfig, PpoConfig, RoundsConfig
from common.config.algorithms.pqn import PqnConfig
from common.config.keys import Key
from common.config.values import Count, Fraction, NonNegative, Number, Positive
from common.data.needs import DataNeeds
from common.data.spec import EnvSpec
from common.data.window import Window
from learner.algorithms.a2c import A2c
from learner.algorithms.actor_critic import ActorCritic, Evaluated
from learner.algorithms.apex_sac import ApexSac
from learner.algorithms.base import Algorithm
from learner.algorithms.ddpg import D4pg, Ddpg
from learner.algorithms.dqn import Dqn
from learner.algorithms.impala import Impala
from learner.algorithms.ppo import Ppo
from learner.algorithms.pqn import Pqn
from learner.algorithms.q_learning import Bootstrap, QLearning
from learner.algorithms.sac import Sac, Sample, Tqc
from learner.auxiliaries.demonstrated import Demonstrated
from learner.data.batch import Batch, Tensors
from learner.data.minibatches import shuffled_epochs
from learner.losses.critic import huber, quantile_huber_loss, td_loss
from learner.losses.distribution import ReturnDistribution
from learner.losses.policy import (
    approximate_kl,
    clipped_surrogate_loss,
    policy_gradient_loss,
    saturation_penalty,
    soft_policy_loss,
)
from learner.losses.returns import gae, n_step, q_lambda, step_discounts, vtrace
from learner.networks.distributions import Categoricals, with_action_noise
from learner.networks.heads import Action, Distribution, StochasticPolicy, Values
from learner.networks.layers import frozen_copy
from learner.networks.parts import Parts
from learner.networks.trunk import Features
from learner.optimization.groups import Group, Losses
from learner.optimization.optimizers import Adam, AdamW, RmsProp

__all__ = [
    "A2c",
    "A2cConfig",
    "Action",
    "ActorCritic",
    "Adam",
    "AdamW",
    "Algorithm",
    "AlgorithmConfig",
    "ApexSac",
    "ApexSacConfig",
    "Batch",
    "Bootstrap",
    "Categoricals",
    "Config",
    "Count",
    "D4pg",
    "D4pgConfig",
    "DataNeeds",
    "Ddpg",
    "DdpgConfig",
    "Demonstrated",
    "DeterministicConfig",
    "Distribution",
    "Dqn",
    "DqnConfig",
    "EnvSpec",
    "Evaluated",
    "Features",
    "Fraction",
    "Group",
    "Impala",
    "ImpalaConfig",
    "Key",
    "Losses",
    "NonNegative",
    "Number",
    "OffPolicyConfig",
    "OnPolicyConfig",
    "Parts",
    "PolicyConfig",
    "Positive",
    "Ppo",
    "PpoConfig",
    "Pqn",
    "PqnConfig",
    "QLearning",
    "QLearningConfig",
    "ReturnDistribution",
    "RmsProp",
    "RoundsConfig",
    "Sac",
    "SacConfig",
    "Sample",
    "StochasticPolicy",
    "Tensors",
    "Tqc",
    "TqcConfig",
    "Values",
    "Window",
    "approximate_kl",
    "clipped_surrogate_loss",
    "frozen_copy",
    "gae",
    "huber",
    "n_step",
    "policy_gradient_loss",
    "q_lambda",
    "quantile_huber_loss",
    "saturation_penalty",
    "shuffled_epochs",
    "soft_policy_loss",
    "step_discounts",
    "td_loss",
    "vtrace",
    "with_action_noise",
]

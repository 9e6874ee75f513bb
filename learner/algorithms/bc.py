"""Behaviour cloning (Pomerleau 1988): supervised learning of the demonstrated actions."""

from collections.abc import Mapping

import torch
from torch import Tensor

from common.config import Config
from common.config.algorithms.cloning import BcConfig
from common.data.spec import EnvSpec
from learner.algorithms.base import Algorithm
from learner.algorithms.imitating import policy_error
from learner.auxiliaries.demonstrated import Demonstrated
from learner.data.batch import Batch, Tensors
from learner.losses.imitation import gaussian_cloning_loss
from learner.networks.heads import Distribution, StochasticPolicy
from learner.networks.parts import Parts
from learner.networks.trunk import Features
from learner.optimization.groups import Group, Losses

_STD_WEIGHT = 0.01  # the std shares its hidden layers with the mean, which matters more


class Bc(Algorithm):
    """Has the same policy network as SAC and PPO, so that they can start from it."""

    options: BcConfig

    def __init__(self, config: Config, spec: EnvSpec, parts: Parts) -> None:
        super().__init__(config, spec, parts)
        self.policy = StochasticPolicy(spec, parts, self.trunk.size)

    def groups(self) -> dict[str, Group]:
        """Gives the one group, `policy`, of the trunk and the policy network."""
        return {"policy": Group([self.trunk, self.policy])}

    def losses(self, batch: Batch, features: Features) -> Losses:
        """Gives the squared error of continuous actions, plus the cross-entropy of discrete ones.

        The std is fitted to the error that is left. Maximum likelihood for both together would give up on the mean
        wherever that is hard to learn (Seitzer et al. 2022).
        """
        policy: Distribution = self.policy(features.trained, batch.action_mask)
        taken = self.taken_actions(batch)
        error = batch.mean(policy_error(policy, taken))
        losses = Losses({"policy": error}, {"cloning_loss": error})
        if (gaussian := policy.continuous) and taken.continuous is not None:
            min_std = self.hyperparameters["min_std"]
            spread = gaussian_cloning_loss(gaussian.mean.detach(), gaussian.log_std, taken.continuous, min_std)
            losses.by_group["policy"] = error + _STD_WEIGHT * batch.mean(spread) / self.spec.continuous
        if policy.discrete:
            is_right = policy.discrete.greedy() == batch.trained(batch.steps("discrete"))
            losses.metrics["accuracy"] = batch.mean(torch.mean(is_right.float(), dim=1))
        return losses

    def decide(self, features: Tensor, inputs: Mapping[str, Tensor]) -> Tensors:
        """Samples the policy."""
        policy: Distribution = self.policy(features, inputs.get("mask"))
        return policy.act(inputs)

    def inspect_policy(self, features: Tensor, mask: Tensor | None) -> Distribution | None:
        """Gives the policy's distribution."""
        return self.policy(features, mask)

    def cloning_term(self, shown: Demonstrated) -> Losses:
        """Adds nothing, since its own loss is one. It gives that loss as the metric, for the held-out steps."""
        metrics = self.losses(shown.batch, shown.features).metrics
        return Losses({}, metrics)

"""What the on-policy algorithms share: a policy and a value network on one trunk, trained by one loss."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from common.config import Config
from common.config.algorithms.on_policy import OnPolicyConfig
from common.data.spec import EnvSpec
from learner.algorithms.base import Algorithm
from learner.data.batch import Batch, Tensors
from learner.losses import returns
from learner.losses.policy import approximate_kl
from learner.networks.heads import Distribution, StochasticPolicy, Values
from learner.networks.parts import Parts
from learner.networks.trunk import Features
from learner.optimization.groups import Group, Losses

_LARGEST_LOG_RATIO = 20  # so that the ratio stays finite


class Evaluated(NamedTuple):
    """What the current networks make of the stored steps. All carry gradients."""

    policy: Distribution
    log_prob: Tensor
    """[N]: of the action that was taken."""
    log_ratio: Tensor
    """[N]: how much higher that is now than when the actor took the action."""
    ratio: Tensor
    """[N]: its exponential."""
    values: Tensor
    """[B, T + 1]: V of every observation in each window."""


class ActorCritic(Algorithm):
    """Has a stochastic `policy` and a value network, `values`. The group `total` holds them and the trunk."""

    options: OnPolicyConfig

    def __init__(self, config: Config, spec: EnvSpec, parts: Parts) -> None:
        super().__init__(config, spec, parts)
        self.policy = StochasticPolicy(spec, parts, self.trunk.size)
        self.critic_encoder: nn.Module | None = None
        privileged_size = 0
        if self.inputs.privileged_shapes:
            self.critic_encoder, privileged_size = parts.critic_encoder(self.inputs.privileged_shapes)
        self.values = Values(parts, self.trunk.size + privileged_size)

    def evaluate(self, batch: Batch, features: Features) -> Evaluated:
        """Runs the policy and the value network on a batch. Padding gets a ratio of 1."""
        valid = batch.valid.flatten()
        policy: Distribution = self.policy(features.trained, batch.action_mask)
        pre_squash = batch.trained(batch.steps("pre_squash")) if self.spec.continuous else None
        log_prob = torch.where(valid, policy.log_prob(pre_squash, self.taken_actions(batch).choices), 0)
        log_ratio = torch.where(valid, log_prob - batch.trained(batch.steps("log_prob")), 0)
        log_ratio = log_ratio.clamp(max=_LARGEST_LOG_RATIO)
        values = self.values(self.critic_features(batch, features)).view(len(batch.valid), -1)
        return Evaluated(policy, log_prob, log_ratio, log_ratio.exp(), values)

    def critic_features(self, batch: Batch, features: Features) -> Tensor:
        """Gives the value network's input for all T + 1 observations of each window, as [B * (T + 1), size].

        A central or privileged critic (Yu et al. 2022; Pinto et al. 2017) also gets what the policy may not see.
        """
        if self.critic_encoder is None:
            return features.everywhere()
        observed = {name: batch.observations(name).flatten(0, 1) for name in self.inputs.privileged_shapes}
        return torch.cat([features.everywhere(), self.critic_encoder(self.inputs.privileged(observed))], dim=1)

    def gae(self, batch: Batch, values: Tensor) -> returns.Estimate:
        """Gives value targets and advantages by generalised advantage estimation, without gradients."""
        discounts = returns.step_discounts(batch.valid, batch.terminal, self.hyperparameters["gamma"])
        decay = self.hyperparameters["trace_lambda"]
        return returns.gae(batch.steps("reward"), values.detach(), discounts, batch.valid, decay)

    def normalized(self, batch: Batch, advantage: Tensor) -> Tensor:
        """Gives [B, T] advantages as [N], standardised or, without `normalize_advantages`, in the values' unit."""
        advantage = advantage.flatten()
        if not self.options.normalize_advantages:
            return advantage / self.values.scale
        return (advantage - batch.mean(advantage)) / (batch.variance(advantage).sqrt() + 1e-6)

    def value_loss(self, batch: Batch, value: Tensor, target: Tensor) -> Tensor:
        """Gives (V(s) - target)^2 in the values' unit. All are [N]."""
        return ((value - target) / self.values.scale).square()

    def total_loss(self, batch: Batch, current: Evaluated, policy_loss: Tensor, value_target: Tensor) -> Losses:
        """Gives policy_loss + value_weight * value_loss - entropy_weight * entropy, with the usual metrics.

        policy_loss: [N]. value_target: [B, T].
        """
        value, target = batch.trained(current.values), value_target.flatten()
        policy_loss = batch.mean(policy_loss)
        value_loss = batch.mean(self.value_loss(batch, value, target))
        entropy = batch.mean(current.policy.entropy())
        weights = self.hyperparameters
        total = policy_loss + weights["value_weight"] * value_loss - weights["entropy_weight"] * entropy

        metrics = {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}
        with torch.no_grad():
            metrics["value"] = batch.mean(target)
            metrics["kl"] = batch.mean(approximate_kl(current.log_ratio))
            # Targets that hardly differ within a minibatch would give it a figure that swamps the mean.
            unexplained = batch.variance(target - value) / (batch.variance(target) + 1e-12)
            metrics["explained_variance"] = (1 - unexplained).clamp(min=-1)
        return Losses({"total": total}, metrics)

    def groups(self) -> dict[str, Group]:
        """Gives the one group, `total`."""
        for_critic = [] if self.critic_encoder is None else [self.critic_encoder]
        return {"total": Group([self.trunk, self.policy, self.values, *for_critic])}

    def decide(self, features: Tensor, inputs: Mapping[str, Tensor]) -> Tensors:
        """Samples the policy."""
        policy: Distribution = self.policy(features, inputs.get("mask"))
        return policy.act(inputs)

    def inspect_policy(self, features: Tensor, mask: Tensor | None) -> Distribution | None:
        """Gives the policy's distribution."""
        return self.policy(features, mask)

    def inspect_value(self, features: Tensor, mask: Tensor | None) -> Tensor | None:
        """Gives the value network's V, unless that needs more than the policy's observation."""
        return self.values(features) if self.critic_encoder is None else None

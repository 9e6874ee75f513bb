"""What the on-policy algorithms share: a policy and a value network on one trunk, trained by one loss."""

from abc import abstractmethod
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from common.config import Config
from common.config.algorithms import OnPolicyConfig
from common.data.spec import EnvSpec
from learner.algorithms.base import Algorithm, Losses
from learner.data.batch import Batch, Tensors
from learner.losses import returns
from learner.networks.heads import Distribution, StochasticPolicy, Values
from learner.networks.parts import Parts


class ActorCritic(Algorithm):
    def __init__(self, config: Config, spec: EnvSpec, parts: Parts) -> None:
        super().__init__(config, spec, parts)
        assert isinstance(config.algorithm, OnPolicyConfig)
        self._normalized = config.algorithm.normalize_advantages
        self.policy, self.values = StochasticPolicy(spec, parts, self.trunk.size), Values(parts, self.trunk.size)

    @abstractmethod
    def objective(self, log_prob: Tensor, ratio: Tensor, advantage: Tensor) -> Tensor:
        """[N], to be raised. `ratio` is how much likelier each action is now than when it was taken."""

    def estimate(self, batch: Batch, values: Tensor, discounts: Tensor, ratio: Tensor) -> returns.Estimate:
        return returns.gae(batch.steps("reward"), values, discounts, batch.valid, self.settings["trace_lambda"])

    def groups(self) -> dict[str, list[nn.Module]]:
        return {"total": [self.trunk, self.policy, self.values]}

    def forward(self, batch: Batch) -> Losses:
        valid, features = batch.valid.flatten(), self.features(batch).everywhere()
        values = self.values(features).view(len(batch.valid), -1)
        mask = batch.trained(batch.observations("mask")) if self.spec.masked else None
        policy: Distribution = self.policy(batch.trained(features.unflatten(0, values.shape)), mask)
        pre_squash = batch.trained(batch.steps("pre_squash")) if self.spec.continuous else None
        log_prob = torch.where(valid, policy.log_prob(pre_squash, self.taken(batch, batch.trained).choices), 0)
        log_ratio = torch.where(valid, log_prob - batch.trained(batch.steps("log_prob")), 0).clamp(max=20)
        ratio = log_ratio.exp()
        with torch.no_grad():
            discounts = returns.step_discounts(batch.valid, batch.terminal, self.settings["gamma"])
            target, advantage = map(torch.flatten, self.estimate(batch, values, discounts, ratio.view_as(discounts)))
            if self._normalized:
                advantage = advantage - batch.mean(advantage)
                advantage = advantage / (batch.mean(advantage.square()).sqrt() + 1e-6)
            else:
                advantage = advantage / self.values.scale

        policy_loss, entropy = -batch.mean(self.objective(log_prob, ratio, advantage)), batch.mean(policy.entropy())
        value_loss = batch.mean(((batch.trained(values) - target) / self.values.scale).square())
        total = policy_loss + self.settings["value_weight"] * value_loss - self.settings["entropy_weight"] * entropy
        metrics = {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "value": batch.mean(target),
            "kl": batch.mean(ratio - 1 - log_ratio),
        }
        return Losses({"total": total}, {name: metric.detach() for name, metric in metrics.items()}, {})

    def decide(self, features: Tensor, inputs: Mapping[str, Tensor]) -> Tensors:
        policy: Distribution = self.policy(features, inputs.get("mask"))
        return policy.act(inputs)

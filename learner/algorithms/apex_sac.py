"""SAC with a state-value network (Haarnoja et al. 2018), which lets actors set priorities (Horgan et al. 2018)."""

from collections.abc import Mapping

from torch import Tensor, nn

from common.config import Config
from common.config.algorithms.off_policy import ApexSacConfig
from common.data.spec import EnvSpec
from learner.algorithms.sac import Sample, SoftActorCritic
from learner.data.batch import Batch, Tensors
from learner.losses.critic import td_loss
from learner.losses.distribution import ReturnDistribution
from learner.networks.heads import Values
from learner.networks.layers import frozen_copy
from learner.networks.parts import Parts
from learner.networks.trunk import Features
from learner.optimization.groups import Group


class ApexSac(SoftActorCritic):
    """Q bootstraps from a target copy of V, and V regresses on Q plus the entropy bonus."""

    options: ApexSacConfig

    def __init__(self, config: Config, spec: EnvSpec, parts: Parts) -> None:
        super().__init__(config, spec, parts)
        self.values = Values(parts, self.trunk.size)
        self.target_values = frozen_copy(self.values)

    def soft_target(self, batch: Batch, features: Features) -> ReturnDistribution:
        """Gives R + gamma^k V'(s'), where V' is the target value network."""
        ahead = self.bootstrap(batch, features)
        return ahead.target(self.target_values(ahead.target_features))

    def policy_losses(self, batch: Batch, state: Tensor, q: Tensor, sample: Sample) -> Tensors:
        """Adds the loss of the group `value`, which uses the same sampled actions."""
        value_loss = td_loss(self.values(state), (q + sample.entropy_bonus).detach())
        return super().policy_losses(batch, state, q, sample) | {"value": batch.mean(value_loss, weighted=True)}

    def groups(self) -> dict[str, Group]:
        """Adds the group `value`."""
        return super().groups() | {"value": Group([self.values])}

    def targets(self) -> list[tuple[nn.Module, nn.Module]]:
        """Adds the target value network."""
        return [*super().targets(), (self.target_values, self.values)]

    def decide(self, features: Tensor, inputs: Mapping[str, Tensor]) -> Tensors:
        """Also gives V, from which actors work out first priorities."""
        return super().decide(features, inputs) | {"value": self.values(features)}

    def inspect_value(self, features: Tensor, mask: Tensor | None) -> Tensor | None:
        """Gives the value network's V."""
        return self.values(features)

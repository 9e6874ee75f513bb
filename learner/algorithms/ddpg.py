"""The deterministic policy gradient (Lillicrap et al. 2016), with n-step targets."""

from collections.abc import Mapping

from torch import Tensor, nn

from common.config import Config
from common.data.spec import EnvSpec
from learner.algorithms.base import Losses
from learner.algorithms.q_learning import QLearning
from learner.data.batch import Batch, Tensors
from learner.networks.heads import Action
from learner.networks.layers import frozen_copy
from learner.networks.parts import Parts
from learner.networks.trunk import Features

# Past this the tanh is so flat that no gradient could bring the policy back.
_SATURATED = 2.5


class Ddpg(QLearning):
    def __init__(self, config: Config, spec: EnvSpec, parts: Parts) -> None:
        super().__init__(config, spec, parts)
        self.policy = parts.policy(self.trunk.size, spec.continuous)
        self.target_policy = frozen_copy(self.policy)

    def groups(self) -> dict[str, list[nn.Module]]:
        return super().groups() | {"policy": [self.policy]}

    def targets(self) -> list[tuple[nn.Module, nn.Module]]:
        return [*super().targets(), (self.target_policy, self.policy)]

    def losses(self, batch: Batch, online: Features) -> Losses:
        losses = self.critic_losses(batch, online)
        features = online.trained.detach()  # only the critics shape the trunk
        pre_squash = self.policy(features).float()
        q = self.critics(features, Action(pre_squash.tanh(), None)).mean(0)
        saturation = (pre_squash.abs() - _SATURATED).relu().square().sum(1)
        losses.by_group["policy"] = batch.mean(0.01 * self.critics.scale * saturation - q)
        return losses

    def value(self, features: Tensor, target_features: Tensor, mask: Tensor | None) -> Tensor:
        return self.pessimistic(self.target_critics(target_features, self.next_action(target_features)))

    def next_action(self, target_features: Tensor) -> Action:
        return Action(self.target_policy(target_features).float().tanh(), None)

    def decide(self, features: Tensor, inputs: Mapping[str, Tensor]) -> Tensors:
        noise = inputs["normal"] * inputs["noise_scale"] * ~inputs["deterministic"]
        return {"continuous": (self.policy(features).float().tanh() + noise).clamp(-1, 1)}

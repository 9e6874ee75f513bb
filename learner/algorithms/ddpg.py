"""The deterministic policy gradient (Lillicrap et al. 2016), with n-step targets."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from common.config import Config
from common.config.algorithms.off_policy import D4pgConfig, DdpgConfig, DeterministicConfig
from common.data.spec import EnvSpec
from learner.algorithms.q_learning import QLearning
from learner.data.batch import Batch, Tensors
from learner.losses.policy import saturation_penalty
from learner.networks.distributions import with_action_noise
from learner.networks.heads import Action
from learner.networks.layers import frozen_copy
from learner.networks.parts import Parts
from learner.networks.trunk import Features
from learner.optimization.groups import Group, Losses

# Past this the tanh is so flat that no gradient could bring the policy back.
_SATURATED = 2.5
_SATURATION_WEIGHT = 0.01


class DeterministicPolicyGradient(QLearning):
    """The update that `ddpg` and `d4pg` share. The action is the tanh of the policy network's output."""

    options: DeterministicConfig

    def __init__(self, config: Config, spec: EnvSpec, parts: Parts) -> None:
        super().__init__(config, spec, parts)
        self.policy = parts.policy(self.trunk.size, spec.continuous)
        self.target_policy = frozen_copy(self.policy)

    def losses(self, batch: Batch, features: Features) -> Losses:
        """Gives the critics' loss and the policy's."""
        with torch.no_grad(), self.evaluation_mode():
            ahead = self.bootstrap(batch, features)
            next_action = Action(self.next_action(ahead.target_features))
            target = ahead.target(self.target_critics.pessimistic(ahead.target_features, next_action))
        losses = self.critic_losses(batch, features, target)
        losses.by_group["policy"] = batch.mean(self.policy_loss(batch, features.trained.detach()))
        return losses

    def next_action(self, target_features: Tensor) -> Tensor:
        """Gives the [N, continuous] actions that a target bootstraps with."""
        return self.target_policy(target_features).float().tanh()

    def policy_loss(self, batch: Batch, state: Tensor) -> Tensor:
        """Gives -Q(s, pi(s)) as [N], with a small penalty on a saturated tanh."""
        pre_squash = self.policy(state).float()
        with self.evaluation_mode():
            q = self.critics(state, Action(pre_squash.tanh())).mean(0)
        return _SATURATION_WEIGHT * self.critics.scale * saturation_penalty(pre_squash, _SATURATED) - q

    def groups(self) -> dict[str, Group]:
        """Adds the group `policy` to the critics'."""
        return super().groups() | {"policy": Group([self.policy], period=self.hyperparameters.get("policy_delay"))}

    def targets(self) -> list[tuple[nn.Module, nn.Module]]:
        """Adds the target policy."""
        return [*super().targets(), (self.target_policy, self.policy)]

    def decide(self, features: Tensor, inputs: Mapping[str, Tensor]) -> Tensors:
        """Adds the actor's noise to the policy's action."""
        return {"continuous": with_action_noise(self.policy(features).float().tanh(), inputs)}


class Ddpg(DeterministicPolicyGradient):
    """DDPG, which with `n_step` above 1 is D3PG."""

    options: DdpgConfig


class D4pg(DeterministicPolicyGradient):
    """D4PG (Barth-Maron et al. 2018), which is DDPG with a categorical critic."""

    options: D4pgConfig

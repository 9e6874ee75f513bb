"""TD3 (Fujimoto et al. 2018), as an algorithm of your own: covey train examples/td3.yaml

docs/your-algorithm.md explains each part.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from covey import algorithms as rl


class Td3Config(rl.QLearningConfig):
    """These become keys of the `algorithm` section, beside gamma, tau, critics and the rest."""

    actions = "continuous"
    deterministic = True
    default_noise = 0.1

    policy_delay: rl.Count = 2
    """The policy and its target step once in this many updates."""
    target_noise: rl.NonNegative = 0.2
    """The std of the noise that smooths the target action."""
    target_noise_clip: rl.NonNegative = 0.5
    """The largest size of that noise."""


class Td3(rl.QLearning):
    """QLearning brings the twin critics and their targets. This adds the policy."""

    options: Td3Config

    def __init__(self, config: rl.Config, spec: rl.EnvSpec, parts: rl.Parts) -> None:
        super().__init__(config, spec, parts)
        self.policy = nn.Sequential(parts.policy(self.trunk.size, spec.continuous), nn.Tanh())
        self.target_policy = rl.frozen_copy(self.policy)

    def groups(self) -> dict[str, rl.Group]:
        """Gives the policy an optimiser of its own, which steps less often than the critics'."""
        return super().groups() | {"policy": rl.Group([self.policy], period=self.hyperparameters["policy_delay"])}

    def targets(self) -> list[tuple[nn.Module, nn.Module]]:
        """Has the target policy follow the policy."""
        return [*super().targets(), (self.target_policy, self.policy)]

    def losses(self, batch: rl.Batch, features: rl.Features) -> rl.Losses:
        """Gives the critics' loss and the policy's."""
        # The critics regress on the lower of the two target critics, at a noisy target action.
        with torch.no_grad(), self.evaluation_mode():
            ahead = self.bootstrap(batch, features)
            action = self.target_policy(ahead.target_features)
            limit = self.hyperparameters["target_noise_clip"]
            noise = (self.hyperparameters["target_noise"] * torch.randn_like(action)).clamp(-limit, limit)
            next_action = rl.Action((action + noise).clamp(-1, 1))
            target = ahead.target(self.target_critics.pessimistic(ahead.target_features, next_action))
        losses = self.critic_losses(batch, features, target)

        # The policy maximises the first critic.
        state = features.trained.detach()
        network, tanh = self.policy
        pre_squash = network(state)
        with self.evaluation_mode():
            q = self.critics(state, rl.Action(tanh(pre_squash)))[0]
        # The paper has no such penalty. Without it, a policy can drift to where the tanh is flat, and stay stuck there.
        penalty = 0.01 * self.critics.scale * rl.saturation_penalty(pre_squash, 2.5)
        losses.by_group["policy"] = batch.mean(penalty - q)
        return losses

    def decide(self, features: Tensor, inputs: Mapping[str, Tensor]) -> rl.Tensors:
        """Acts with the actor's exploration noise, which evaluation switches off."""
        return {"continuous": rl.with_action_noise(self.policy(features), inputs)}

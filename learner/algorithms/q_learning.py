"""What the algorithms that learn Q from replay share: an ensemble of critics, trained on bootstrapped targets."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from common.config import Config
from common.config.algorithms.off_policy import QLearningConfig
from common.data.spec import EnvSpec
from learner.algorithms.base import Algorithm
from learner.algorithms.imitating import critic_cross_entropy, decision_error, policy_error
from learner.auxiliaries.demonstrated import Demonstrated
from learner.data.batch import Batch, pick
from learner.losses import returns
from learner.losses.distribution import ReturnDistribution
from learner.networks.critics import CategoricalCritics, make_critics
from learner.networks.heads import Action
from learner.networks.layers import frozen_copy
from learner.networks.parts import Parts
from learner.networks.trunk import Features
from learner.optimization.groups import Group, Losses

_WORRYING_EDGE_MASS = 0.2


class Bootstrap(NamedTuple):
    """The state that each trained step's target bootstraps from, k <= `n_step` steps later. All have N rows."""

    reward: Tensor
    """The discounted sum of the k rewards on the way."""
    discount: Tensor
    """gamma^k, or 0 if the episode terminated."""
    features: Tensor
    """Its features, for online networks."""
    target_features: Tensor
    """Its features, for target networks."""
    mask: Tensor | None
    """Its legal choices."""

    def target(self, next_return: ReturnDistribution | Tensor) -> ReturnDistribution:
        """Gives the Bellman target, reward + discount * next_return. A plain `next_return` is [N]."""
        if isinstance(next_return, Tensor):
            next_return = ReturnDistribution.certain(next_return)
        return next_return * self.discount + self.reward


class QLearning(Algorithm):
    """Has `critics` of the kind that `algorithm.critic` names, and `target_critics`. Their loss trains the trunk."""

    options: QLearningConfig
    has_target_trunk = True

    def __init__(self, config: Config, spec: EnvSpec, parts: Parts) -> None:
        super().__init__(config, spec, parts)
        self.critics = make_critics(spec, parts, self.trunk.size, self.options)
        self.target_critics = frozen_copy(self.critics)

    def groups(self) -> dict[str, Group]:
        """Gives the group `critic`, of the trunk and the critics."""
        return {"critic": Group([self.trunk, self.critics])}

    def targets(self) -> list[tuple[nn.Module, nn.Module]]:
        """Pairs the target critics with the critics."""
        return [(self.target_critics, self.critics)]

    def bootstrap(self, batch: Batch, features: Features) -> Bootstrap:
        """Looks up to `n_step` steps ahead of each trained step. Call it without gradients."""
        gamma, n = self.hyperparameters["gamma"], self.hyperparameters["n_step"]
        ahead = returns.n_step(batch.steps("reward"), batch.valid, batch.terminal, gamma, n, batch.window.trained)
        online = features.at(ahead.position)
        for_targets = self.target_features(batch, features)
        return Bootstrap(
            reward=ahead.reward.flatten(),
            discount=ahead.discount.flatten(),
            features=online,
            target_features=online if for_targets is features else for_targets.at(ahead.position),
            mask=pick(batch.observations("mask"), ahead.position) if self.spec.masked else None,
        )

    def critic_losses(self, batch: Batch, features: Features, target: ReturnDistribution | Tensor) -> Losses:
        """Gives the loss of the group `critic` for a target, with the metric `q` and what replay should be told."""
        if isinstance(target, Tensor):
            target = ReturnDistribution.certain(target)
        taken = self.taken_actions(batch)
        old_q = None
        if self.options.clip_q is not None:
            with torch.no_grad():
                old_q = self.target_critics(self.target_features(batch, features).trained, taken)
        loss, error, metrics = self.critics.loss(features.trained, taken, target, self.hyperparameters, old_q)

        losses = Losses({"critic": batch.mean(loss.mean(0), weighted=True)})
        losses.metrics = {name: batch.mean(values) for name, values in metrics.items()}
        if self.config.replay.sampler != "uniform":
            losses.replay_updates["priority"] = batch.priorities(error.abs().mean(0))
        return losses

    def cloning_term(self, shown: Demonstrated) -> Losses:
        """Gives the policy's error times the mean of |Q|, so that its weight suits any size of reward (TD3+BC).

        Without a group `policy`, it is a cross-entropy of the critics, in the unit of their own loss.
        """
        state, mask, taken = shown.features.trained, shown.batch.action_mask, self.taken_actions(shown.batch)
        if "policy" not in self.groups() and not self.spec.continuous:
            loss = shown.mean(critic_cross_entropy(self.critics, self.spec, state, taken, mask))
            is_squared = self.options.critic == "scalar" and self.options.critic_loss == "mse"
            power = 2 if is_squared else int(self.options.critic != "categorical")
            return Losses({"critic": self.critics.scale**power * loss}, {"cloning_loss": loss})
        state = state.detach()
        policy = self.inspect_policy(state, mask)
        if "policy" not in self.groups() or (policy is None and self.spec.branches):
            return super().cloning_term(shown)
        if policy:
            loss = shown.mean(policy_error(policy, taken))
        else:
            loss = shown.mean(decision_error(self.decide, state, shown.batch.trained(shown.batch.steps("continuous"))))
        with torch.no_grad(), self.evaluation_mode():
            # Until a rare reward has spread, Q is near 0, and the demonstrations are all that there is to go by.
            size = shown.mean(self.critics(state, taken).abs().mean(0)).maximum(self.critics.scale)
        return Losses({"policy": size * loss}, {"cloning_loss": loss})

    def target_features(self, batch: Batch, features: Features) -> Features:
        """Gives the features that target networks read. A trunk without weights gives the same ones to both."""
        if self.target_trunk is None or not self.trunk.learns:
            return features
        return Features(self.target_trunk, self.inputs, batch, self.hyperparameters["burn_in"])

    def q_values(self, features: Tensor, action: Action) -> Tensor:
        """Gives each critic's Q, as [critics, N]."""
        return self.critics(features, action)

    def inspect_q(self, features: Tensor, action: Action) -> Tensor | None:
        """Gives the critics' mean Q."""
        if self.spec.branches:
            return self.critics.expected_returns_by_choice(features, action).mean(0)
        return self.critics.expected_returns(features, action).mean(0)

    def warning(self, metrics: Mapping[str, float]) -> str | None:
        """Warns if a categorical critic's atoms do not reach far enough."""
        if not (isinstance(self.critics, CategoricalCritics) and metrics.get("edge_mass", 0) > _WORRYING_EDGE_MASS):
            return None
        low, *_, high = self.critics.atoms().tolist()
        return f"the critic's targets pile up at an edge of {low:g} to {high:g}; widen algorithm.v_min and v_max"

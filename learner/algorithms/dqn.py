"""Double Q-learning (van Hasselt et al. 2016) with n-step targets. With memory it is R2D2 (Kapturowski et al. 2019)."""

from collections.abc import Mapping

from torch import Tensor

from learner.algorithms.base import Losses
from learner.algorithms.q_learning import QLearning
from learner.data.batch import Batch, Tensors
from learner.networks.distributions import Categoricals
from learner.networks.heads import Action
from learner.networks.trunk import Features


class Dqn(QLearning):
    def losses(self, batch: Batch, online: Features) -> Losses:
        return self.critic_losses(batch, online)

    def value(self, features: Tensor, target_features: Tensor, mask: Tensor | None) -> Tensor:
        best = self.trunk.one_hot(self._choices(features, mask).greedy())
        return self.pessimistic(self.target_critics(target_features, Action(None, best)))

    def decide(self, features: Tensor, inputs: Mapping[str, Tensor]) -> Tensors:
        choices = self._choices(features, inputs.get("mask"))
        return choices.act(inputs, probs=self.trunk.one_hot(choices.greedy()))

    def _choices(self, features: Tensor, mask: Tensor | None) -> Categoricals:
        return Categoricals(self.critics.advantages(features), self.spec.branches, mask)

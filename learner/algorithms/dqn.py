"""Double Q-learning (van Hasselt et al. 2016) with n-step targets. With memory it is R2D2 (Kapturowski et al. 2019)."""

from collections.abc import Mapping

import torch
from torch import Tensor

from common.config.algorithms.off_policy import DqnConfig
from learner.algorithms.q_learning import QLearning
from learner.data.batch import Batch, Tensors
from learner.losses.distribution import ReturnDistribution
from learner.networks.distributions import Categoricals
from learner.networks.heads import Action
from learner.networks.trunk import Features
from learner.optimization.groups import Losses


class Dqn(QLearning):
    """Has no policy network: it acts greedily by its critics."""

    options: DqnConfig

    def losses(self, batch: Batch, features: Features) -> Losses:
        """Gives the critics' loss."""
        with torch.no_grad(), self.evaluation_mode():
            target = self.td_target(batch, features)
        return self.critic_losses(batch, features, target)

    def td_target(self, batch: Batch, features: Features) -> ReturnDistribution:
        """Gives the critics' target. The online critics choose the next action, and the target critics value it."""
        ahead = self.bootstrap(batch, features)
        best = Action(choices=self.trunk.one_hot(self.choices(ahead.features, ahead.mask).greedy()))
        return ahead.target(self.target_critics.pessimistic(ahead.target_features, best))

    def decide(self, features: Tensor, inputs: Mapping[str, Tensor]) -> Tensors:
        """Acts epsilon-greedily, with the actor's noise as epsilon."""
        choices = self.choices(features, inputs.get("mask"))
        return choices.act(inputs, probs=self.trunk.one_hot(choices.greedy()))

    def choices(self, features: Tensor, mask: Tensor | None) -> Categoricals:
        """Scores each legal choice by the critics."""
        return Categoricals(self.critics.choice_scores(features, mask), self.spec.branches, mask)

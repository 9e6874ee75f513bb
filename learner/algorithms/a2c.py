"""Advantage actor-critic (Mnih et al. 2016), in its synchronous form."""

from torch import Tensor

from learner.algorithms.actor_critic import ActorCritic


class A2c(ActorCritic):
    def objective(self, log_prob: Tensor, ratio: Tensor, advantage: Tensor) -> Tensor:
        return log_prob * advantage

"""Advantage actor-critic (Mnih et al. 2016), in its synchronous form."""

from common.config.algorithms.on_policy import A2cConfig
from learner.algorithms.actor_critic import ActorCritic
from learner.data.batch import Batch
from learner.losses.policy import policy_gradient_loss
from learner.networks.trunk import Features
from learner.optimization.groups import Losses


class A2c(ActorCritic):
    """Makes one update on each round of rollouts."""

    options: A2cConfig

    def losses(self, batch: Batch, features: Features) -> Losses:
        """Gives the policy gradient's loss, with the value loss and the entropy bonus."""
        current = self.evaluate(batch, features)
        value_target, advantage = self.gae(batch, current.values)
        policy_loss = policy_gradient_loss(current.log_prob, self.normalized(batch, advantage))
        return self.total_loss(batch, current, policy_loss, value_target)

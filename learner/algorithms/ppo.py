"""Proximal policy optimisation with the clipped objective (Schulman et al. 2017)."""

from torch import Tensor

from common.config.algorithms.on_policy import PpoConfig
from learner.algorithms.actor_critic import ActorCritic, Evaluated
from learner.data.batch import Batch, Tensors
from learner.data.minibatches import shuffled_epochs
from learner.losses.policy import clipped_surrogate_loss
from learner.networks.trunk import Features
from learner.optimization.groups import Losses

_KL_TOLERANCE = 1.5  # as in Spinning Up and Stable-Baselines3, so that a `target_kl` from there means the same


class Ppo(ActorCritic):
    """Makes `epochs` passes over each round of rollouts, in shuffled minibatches."""

    options: PpoConfig

    def minibatches(self, windows: int) -> Tensor:
        """Orders a round's windows for all its epochs."""
        return shuffled_epochs(windows, self.needs.batch_size, self.options.epochs)

    def losses(self, batch: Batch, features: Features) -> Losses:
        """Gives the loss of one minibatch."""
        # 1. The current policy's probability of each stored action, over the probability that the actor had.
        current = self.evaluate(batch, features)

        # 2. Advantages and value targets, from the current value network.
        value_target, advantage = self.gae(batch, current.values)
        advantage = self.normalized(batch, advantage)

        # 3. The clipped objective, to which the value loss and the entropy bonus are added.
        policy_loss = self.policy_loss(batch, current, advantage)
        losses = self.total_loss(batch, current, policy_loss, value_target)

        is_clipped = (current.ratio.detach() - 1).abs() > self.hyperparameters["clip"]
        losses.metrics["clip_fraction"] = batch.mean(is_clipped.float())
        return losses

    def policy_loss(self, batch: Batch, current: Evaluated, advantage: Tensor) -> Tensor:
        """Gives -min(r A, clip(r, 1 - clip, 1 + clip) A), as [N]."""
        return clipped_surrogate_loss(current.ratio, advantage, self.hyperparameters["clip"])

    def round_limits(self) -> Tensors:
        """Ends the round early once the policy has moved further than `target_kl` allows."""
        target_kl = self.hyperparameters.get("target_kl")
        return {} if target_kl is None else {"kl": _KL_TOLERANCE * target_kl}

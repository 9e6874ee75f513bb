"""PPO with a KL penalty in place of its clip (Schulman et al. 2017, section 4): covey train examples/ppo_penalty.yaml

It changes one loss of a built-in algorithm, and inherits the rest.
"""

from torch import Tensor

from covey import algorithms as rl


class PpoPenaltyConfig(rl.PpoConfig):
    """All of PPO's keys, and one more."""

    kl_weight: rl.NonNegative = 1.0
    """The weight of the KL divergence from the policy that collected the round."""


class PpoPenalty(rl.Ppo):
    """PPO whose policy is held near the old one by a penalty."""

    options: PpoPenaltyConfig

    def policy_loss(self, batch: rl.Batch, current: rl.Evaluated, advantage: Tensor) -> Tensor:
        """Gives -r A + kl_weight KL for each step."""
        return -current.ratio * advantage + self.hyperparameters["kl_weight"] * rl.approximate_kl(current.log_ratio)

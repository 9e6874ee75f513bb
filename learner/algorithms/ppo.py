"""Proximal policy optimisation with the clipped objective (Schulman et al. 2017)."""

import torch
from torch import Tensor

from learner.algorithms.actor_critic import ActorCritic


class Ppo(ActorCritic):
    def objective(self, log_prob: Tensor, ratio: Tensor, advantage: Tensor) -> Tensor:
        clip = self.settings["clip"]
        return torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)

"""Actor-critic on rollouts from policies that lag, corrected by V-trace (Espeholt et al. 2018)."""

import torch
from torch import Tensor

from learner.algorithms.actor_critic import ActorCritic
from learner.data.batch import Batch
from learner.losses import returns


class Impala(ActorCritic):
    def objective(self, log_prob: Tensor, ratio: Tensor, advantage: Tensor) -> Tensor:
        # Weighted only after it was standardised, or actions that the policy would never take would count again.
        return torch.minimum(ratio.detach(), self.settings["rho_bar"]) * log_prob * advantage

    def estimate(self, batch: Batch, values: Tensor, discounts: Tensor, ratio: Tensor) -> returns.Estimate:
        rho, c = (torch.minimum(ratio, self.settings[cap]) for cap in ("rho_bar", "c_bar"))
        c = self.settings["trace_lambda"] * c
        return returns.vtrace(batch.steps("reward"), values, discounts, batch.valid, rho, c)

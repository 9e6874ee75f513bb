"""Actor-critic on rollouts from policies that lag, corrected by V-trace (Espeholt et al. 2018)."""

import torch
from torch import Tensor

from learner import returns
from learner.algorithms.a2c import A2c
from learner.batch import Batch


class Impala(A2c):
    def estimate(self, batch: Batch, values: Tensor, discounts: Tensor, ratio: Tensor) -> returns.Estimate:
        rho, c = (torch.minimum(ratio, self.settings[cap]) for cap in ("rho_bar", "c_bar"))
        c = self.settings["trace_lambda"] * c
        return returns.vtrace(batch.steps("reward"), values, discounts, batch.valid, rho, c)

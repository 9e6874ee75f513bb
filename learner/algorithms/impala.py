"""Actor-critic on rollouts from policies that lag, corrected by V-trace (Espeholt et al. 2018)."""

import torch

from common.config.algorithms.on_policy import ImpalaConfig
from learner.algorithms.actor_critic import ActorCritic
from learner.data.batch import Batch
from learner.losses import returns
from learner.losses.policy import vtrace_policy_loss
from learner.networks.trunk import Features
from learner.optimization.groups import Losses


class Impala(ActorCritic):
    """Makes an update whenever the queue holds a batch, whichever recent policy collected it."""

    options: ImpalaConfig

    def losses(self, batch: Batch, features: Features) -> Losses:
        """Gives the importance-weighted policy gradient's loss, with the value loss and the entropy bonus."""
        hyperparameters = self.hyperparameters
        current = self.evaluate(batch, features)
        with torch.no_grad():
            ratio = current.ratio.view_as(batch.valid)
            rho = torch.minimum(ratio, hyperparameters["rho_bar"])
            c = hyperparameters["trace_lambda"] * torch.minimum(ratio, hyperparameters["c_bar"])
            discounts = returns.step_discounts(batch.valid, batch.terminal, hyperparameters["gamma"])
            estimate = returns.vtrace(batch.steps("reward"), current.values, discounts, batch.valid, rho, c)
        # It is standardised before it is weighted, or actions that the policy would never take would count again.
        advantage = self.normalized(batch, estimate.advantage)
        policy_loss = vtrace_policy_loss(current.log_prob, current.ratio, advantage, hyperparameters["rho_bar"])
        return self.total_loss(batch, current, policy_loss, estimate.value_target)

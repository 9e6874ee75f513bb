"""The parallelised Q-network (Gallici et al. 2024): Q(lambda) on fresh rollouts, kept stable by layer norm."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from common.config import Config
from common.config.algorithms.off_policy import DqnConfig
from common.config.algorithms.pqn import PqnConfig
from common.data.spec import EnvSpec
from learner.algorithms.base import Algorithm
from learner.algorithms.imitating import critic_cross_entropy
from learner.algorithms.single_steps import shuffled_steps, values_of_observations
from learner.auxiliaries.demonstrated import Demonstrated
from learner.data.batch import Batch, Tensors
from learner.data.minibatches import shuffled_epochs
from learner.losses import returns
from learner.networks.critics import ScalarCritics
from learner.networks.heads import Action
from learner.networks.parts import Parts
from learner.networks.trunk import Features
from learner.optimization.groups import Group, Losses


class Pqn(Algorithm):
    """Has one Q network, `critics`, and no target network.

    A round's targets are computed once, before its updates, and its steps are then shuffled one by one. A memory or
    an auxiliary needs the steps in order, so then windows stay whole, and each update computes its own targets.
    """

    options: PqnConfig

    def __init__(self, config: Config, spec: EnvSpec, parts: Parts) -> None:
        super().__init__(config, spec, parts)
        self.critics = ScalarCritics(spec, parts, self.trunk.size, DqnConfig(critics=1, dueling=self.options.dueling))

    def groups(self) -> dict[str, Group]:
        """Gives the group `critic`, of the trunk and the Q network."""
        return {"critic": Group([self.trunk, self.critics])}

    @torch.no_grad()
    def prepare_round(self, round_: Tensors) -> Tensors:
        """Gives the round's steps in a random order, each with its `target`."""
        if self.trunk.memory or self.config.auxiliaries():
            return round_
        batch = Batch({name: column[0] for name, column in round_.items()}, self.needs.window)
        return shuffled_steps(batch, self.spec, {"target": self.td_target(batch, self._max_q_of_round(batch))})

    def minibatches(self, windows: int) -> Tensor:
        """Orders a round's windows for all its epochs."""
        return shuffled_epochs(windows, self.needs.batch_size, self.options.epochs)

    def reads_last_observation(self, batch: Batch) -> bool:
        """Steps that come with their targets need no value after them."""
        return "target" not in batch.columns

    def losses(self, batch: Batch, features: Features) -> Losses:
        """Gives (Q(s, a) - target)^2 / 2, in the Q network's unit."""
        target = batch.trained(self._targets(batch, features))
        error = self.critics(features.trained, self.taken_actions(batch))[0] - target
        loss = batch.mean((error / self.critics.scale).square()) / 2
        return Losses({"critic": loss}, {"q": batch.mean(target)})

    def cloning_term(self, shown: Demonstrated) -> Losses:
        """Gives the cross-entropy of a softmax over Q."""
        state, taken = shown.features.trained, self.taken_actions(shown.batch)
        loss = shown.mean(critic_cross_entropy(self.critics, self.spec, state, taken, shown.batch.action_mask))
        return Losses({"critic": loss}, {"cloning_loss": loss})

    def td_target(self, batch: Batch, max_q: Tensor) -> Tensor:
        """Gives the Q(lambda) targets of whole windows as [B, T], from each observation's highest Q, [B, T + 1]."""
        discounts = returns.step_discounts(batch.valid, batch.terminal, self.hyperparameters["gamma"])
        decay = self.hyperparameters["trace_lambda"]
        return returns.q_lambda(batch.steps("reward"), max_q, discounts, batch.valid, decay)

    def decide(self, features: Tensor, inputs: Mapping[str, Tensor]) -> Tensors:
        """Acts epsilon-greedily, with the actor's noise as epsilon, and gives the highest Q for the targets."""
        base, choices = self.critics.bases_and_choices(features, inputs.get("mask"))[0]
        max_q = base + choices.highest()
        stored = {"max_q": max_q, "reward_factor": torch.ones_like(max_q) * self._reward_factor()}
        return choices.act(inputs, probs=self.trunk.one_hot(choices.greedy())) | stored

    def inspect_q(self, features: Tensor, action: Action) -> Tensor | None:
        """Gives the Q of every choice."""
        return self.critics.expected_returns_by_choice(features, action)[0]

    def _max_q_of_round(self, batch: Batch) -> Tensor:
        """Gives each observation's highest Q, as [B, T + 1].

        Actors have computed it wherever they acted, which leaves only each window's last observation. Their values are
        of no use once rewards are scaled by another factor.
        """

        def max_q(observed: Tensors) -> Tensor:
            return self.critics.highest(self.trunk.encode(self.inputs(observed)), observed.get("mask"))[0]

        is_stored = functional.pad(batch.valid & (batch.steps("reward_factor") == self._reward_factor()), (0, 1))
        stored = functional.pad(batch.steps("max_q") * self.critics.scale, (0, 1))
        computed = values_of_observations(batch, self.spec, max_q, batch.observations("valid") & ~is_stored)
        return torch.where(is_stored, stored, computed)

    def _reward_factor(self) -> Tensor | float:
        return self.reward_scaler.factor if self.reward_scaler else 1.0

    @torch.no_grad()
    def _targets(self, batch: Batch, features: Features) -> Tensor:
        if "target" in batch.columns:
            return batch.steps("target")
        mask = batch.observations("mask").flatten(0, 1) if self.spec.masked else None
        max_q = self.critics.highest(features.everywhere(), mask)[0]
        return self.td_target(batch, max_q.view(len(batch.valid), -1))

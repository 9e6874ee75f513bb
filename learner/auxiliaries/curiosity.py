"""Curiosity (Pathak et al. 2017): a step is rewarded for how badly a model of the dynamics explains it."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from learner.auxiliaries.base import Addition, Auxiliary, as_bonus, every_step
from learner.data.batch import Batch
from learner.networks.distributions import Categoricals
from learner.networks.heads import Action
from learner.networks.parts import Parts
from learner.networks.trunk import Features

if TYPE_CHECKING:
    from learner.algorithms.q_learning import QLearning


class Curiosity(Auxiliary):
    """The model reads the trunk's features, but does not train them."""

    def __init__(self, algorithm: "QLearning", parts: Parts) -> None:
        super().__init__()
        self._spec, self._is_forward = algorithm.spec, algorithm.config.curiosity.model == "forward"
        features, actions = algorithm.trunk.size, algorithm.spec.action_size
        # Only the encoder's change counts, since a memory has been told the action.
        self._encoded = encoded = algorithm.trunk.encoded_size
        sizes = (features + actions, encoded) if self._is_forward else (features + encoded, actions)
        self.model = parts.model("curiosity", *sizes)

    def groups(self) -> dict[str, list[nn.Module]]:
        return {"curiosity": [self.model]}

    def forward(self, algorithm: "QLearning", batch: Batch, online: Features) -> Addition:
        with torch.no_grad():
            features = online.everywhere().unflatten(0, (len(batch.valid), -1)).detach()
        before, change = every_step(features[:, :-1]), every_step(features[..., : self._encoded].diff(dim=1))
        error = self._error(before, change, algorithm.taken(batch, every_step)).view_as(batch.valid)
        bonus = as_bonus(error, batch, algorithm.settings["curiosity_strength"])
        return Addition({"curiosity": batch.mean(batch.trained(error))}, {}, bonus)

    def _error(self, before: Tensor, change: Tensor, action: Action) -> Tensor:
        if self._is_forward:
            return (self.model(action.beside(before)).float() - change).square().mean(1)
        guess, size = self.model(torch.cat([before, change], dim=1)).float(), self._spec.continuous
        errors = [] if action.continuous is None else [(guess[:, :size] - action.continuous).square().mean(1)]
        if action.choices is not None:
            errors.append(-(Categoricals(guess[:, size:], self._spec.branches, None).log_probs * action.choices).sum(1))
        return sum(errors[1:], errors[0])

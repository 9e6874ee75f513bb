"""Curiosity (Pathak et al. 2017): a step is rewarded for how badly a model of the dynamics explains it."""

import torch
from torch import Tensor, nn

from learner.auxiliaries.base import Auxiliary, AuxiliaryOutput, Host, as_bonus
from learner.data.batch import Batch, every_step
from learner.networks.distributions import Categoricals
from learner.networks.heads import Action, total
from learner.networks.parts import Parts
from learner.networks.trunk import Features


class Curiosity(Auxiliary):
    """A forward or inverse model. It reads the trunk's features, but does not train them."""

    def __init__(self, host: Host, parts: Parts) -> None:
        super().__init__()
        self._spec = host.spec
        self._is_forward = host.config.curiosity.model == "forward"
        features, actions = host.trunk.size, host.spec.action_size
        # Only the encoder's change counts, since a memory has been told the action.
        self._encoded = encoded = host.trunk.encoded_size
        sizes = (features + actions, encoded) if self._is_forward else (features + encoded, actions)
        self.model = parts.model("curiosity", *sizes)

    def networks(self) -> dict[str, list[nn.Module]]:
        """Gives the model."""
        return {"curiosity": [self.model]}

    def forward(self, host: Host, batch: Batch, features: Features) -> AuxiliaryOutput:
        """Gives the model's loss, and its error as a bonus."""
        with torch.no_grad():
            by_window = features.everywhere().unflatten(0, (len(batch.valid), -1)).detach()
        before = every_step(by_window[:, :-1])
        change = every_step(by_window[..., : self._encoded].diff(dim=1))
        error = self._error(before, change, host.taken_actions(batch, every_step)).view_as(batch.valid)
        bonus = as_bonus(error, batch, host.hyperparameters["curiosity_strength"])
        return AuxiliaryOutput({"curiosity": batch.mean(batch.trained(error))}, {}, bonus)

    def _error(self, before: Tensor, change: Tensor, action: Action) -> Tensor:
        if self._is_forward:
            return (self.model(action.beside(before)).float() - change).square().mean(1)
        guess = self.model(torch.cat([before, change], dim=1)).float()
        size, errors = self._spec.continuous, []
        if action.continuous is not None:
            errors.append((guess[:, :size] - action.continuous).square().mean(1))
        if action.choices is not None:
            errors.append(-(Categoricals(guess[:, size:], self._spec.branches, None).log_probs * action.choices).sum(1))
        return total(errors)

"""Exploration bonuses, representation losses and GAIL, which plug into any algorithm."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from torch import Tensor, nn
from torch.nn import functional

from learner.auxiliaries.base import Auxiliary, Host
from learner.auxiliaries.curiosity import Curiosity
from learner.auxiliaries.gail import Gail
from learner.auxiliaries.prediction import Prediction
from learner.auxiliaries.rnd import Rnd
from learner.auxiliaries.views import Views
from learner.data.batch import Batch, Tensors
from learner.networks.parts import Parts
from learner.networks.trunk import Features
from learner.optimization.groups import Group, Losses

_KINDS: dict[str, Callable[[Host, Parts], Auxiliary]] = {
    "rnd": Rnd,
    "curiosity": Curiosity,
    "prediction": Prediction,
    "views": Views,
    "gail": Gail,
}


class Auxiliaries(nn.Module):
    """Holds those that the config switches on. With none, nothing is added to an update or to the policy graph."""

    def __init__(self, host: Host, parts: Parts) -> None:
        super().__init__()
        self._by_section = {name: _KINDS[name](host, parts) for name in host.config.auxiliaries()}
        self.parts = nn.ModuleDict(self._by_section)

    def groups(self, host: Host) -> dict[str, Group]:
        """Gives their groups, each with its own section's learning rate."""
        return {
            name: Group(networks, learning_rate=host.hyperparameters[f"{section}_learning_rate"])
            for section, auxiliary in self._by_section.items()
            for name, networks in auxiliary.networks().items()
        }

    def targets(self) -> list[tuple[nn.Module, nn.Module]]:
        """Gives their target networks."""
        return [pair for auxiliary in self._by_section.values() for pair in auxiliary.targets()]

    def losses(self, host: Host, batch: Batch, features: Features) -> Losses:
        """Gives the host's losses and theirs. Bonuses go into a copy of the rewards, which only the host sees."""
        outputs = [auxiliary(host, batch, features) for auxiliary in self._by_section.values()]
        for output in outputs:
            if output.bonus is not None:
                reward = batch.columns["reward"] + functional.pad(output.bonus, (batch.window.burn_in + 1, 0))
                batch = replace(batch, columns=batch.columns | {"reward": reward})
        losses = host.losses(batch, features)
        if not isinstance(losses, Losses):
            raise TypeError(f"`losses` must return a Losses, not {type(losses).__name__}")
        for output in outputs:
            for name, loss in output.losses.items():
                losses.by_group[name] = losses.by_group[name] + loss if name in losses.by_group else loss
            losses.metrics |= output.metrics
            losses.auxiliary_weights |= output.weights
        return losses

    def decide(self, host: Host, observation: Tensors, features: Tensor, inputs: Mapping[str, Tensor]) -> Tensors:
        """Gives the actions of the first auxiliary that chooses any, or else the host's."""
        for auxiliary in self._by_section.values():
            decided = auxiliary.decide(host, observation, features, inputs)
            if decided is not None:
                return decided
        return host.decide(features, inputs)

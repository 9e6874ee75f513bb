"""Exploration bonuses and representation losses, which plug into any algorithm that uses replay."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from torch import Tensor, nn
from torch.nn import functional

from learner.algorithms.base import Losses
from learner.auxiliaries.base import Auxiliary
from learner.auxiliaries.curiosity import Curiosity
from learner.auxiliaries.prediction import Prediction
from learner.auxiliaries.rnd import Rnd
from learner.auxiliaries.views import Views
from learner.data.batch import Batch, Tensors
from learner.networks.parts import Parts
from learner.networks.trunk import Features

if TYPE_CHECKING:
    from learner.algorithms.q_learning import QLearning

_KINDS: dict[str, Callable[["QLearning", Parts], Auxiliary]] = {
    "rnd": Rnd,
    "curiosity": Curiosity,
    "prediction": Prediction,
    "views": Views,
}


class Auxiliaries(nn.Module):
    """Those that the config switches on. With none, nothing is added to an update or to the policy graph."""

    def __init__(self, algorithm: "QLearning", parts: Parts) -> None:
        super().__init__()
        on = {name: kind(algorithm, parts) for name, kind in _KINDS.items() if getattr(algorithm.config, name).is_on}
        self.parts = nn.ModuleDict(on)
        self._each: list[Auxiliary] = list(on.values())

    def groups(self) -> dict[str, list[nn.Module]]:
        return {name: modules for each in self._each for name, modules in each.groups().items()}

    def targets(self) -> list[tuple[nn.Module, nn.Module]]:
        return [pair for each in self._each for pair in each.targets()]

    def losses(self, algorithm: "QLearning", batch: Batch, online: Features) -> Losses:
        """Bonuses go into a copy of the rewards, which only the algorithm's own losses see."""
        additions = [each(algorithm, batch, online) for each in self._each]
        for bonus in (addition.bonus for addition in additions if addition.bonus is not None):
            reward = batch.columns["reward"] + functional.pad(bonus, (batch.window.burn_in + 1, 0))
            batch = replace(batch, columns=batch.columns | {"reward": reward})
        losses = algorithm.losses(batch, online)
        for addition in additions:
            for name, loss in addition.losses.items():
                losses.by_group[name] = losses.by_group[name] + loss if name in losses.by_group else loss
            losses.metrics.update({name: metric.detach() for name, metric in addition.metrics.items()})
        return losses._replace(shaping={name: how for addition in additions for name, how in addition.shaping.items()})

    def explore(
        self, algorithm: "QLearning", observation: Tensors, features: Tensor, inputs: Mapping[str, Tensor]
    ) -> Tensors:
        for each in self._each:
            if (decided := each.choose(algorithm, observation, features, inputs)) is not None:
                return decided
        return algorithm.decide(features, inputs)

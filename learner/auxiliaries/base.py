"""What an auxiliary gives the update."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from torch import Tensor, nn

from learner.algorithms.base import Shaping
from learner.data.batch import Batch, Tensors
from learner.networks.trunk import Features

if TYPE_CHECKING:
    from learner.algorithms.q_learning import QLearning

_LARGEST_BONUS = 20  # as a multiple of the mean


class Addition(NamedTuple):
    losses: Tensors
    """By group. One for a group of the algorithm's is added to that group's own."""
    metrics: Tensors
    bonus: Tensor | None = None
    """[B, T], added to the rewards."""
    shaping: Mapping[str, Shaping] = {}


class Auxiliary(nn.Module, ABC):
    """It is handed its algorithm at each call, since a module must not hold its own parent."""

    @abstractmethod
    def forward(self, algorithm: "QLearning", batch: Batch, online: Features) -> Addition: ...

    @abstractmethod
    def groups(self) -> dict[str, list[nn.Module]]:
        """Each name starts with the auxiliary's section, whose learning rate it then takes."""

    def targets(self) -> list[tuple[nn.Module, nn.Module]]:
        return []

    def choose(
        self, algorithm: "QLearning", observation: Tensors, features: Tensor, inputs: Mapping[str, Tensor]
    ) -> Tensors | None:
        """An acting step to take in place of the algorithm's."""
        return None


def as_bonus(error: Tensor, batch: Batch, strength: Tensor) -> Tensor:
    """[B, T] errors as rewards, relative to their mean, so that `strength` needs no tuning as a model improves.

    They average zero. Otherwise they would pay for staying alive, and the agent would learn to avoid its goal.
    """

    def mean(values: Tensor) -> Tensor:
        return (values * batch.valid).sum() / batch.valid.sum()

    relative = (error.detach() / (mean(error.detach()) + 1e-12)).clamp(max=_LARGEST_BONUS)
    return strength * (relative - mean(relative))


def every_step(steps: Tensor) -> Tensor:
    return steps.flatten(0, 1)

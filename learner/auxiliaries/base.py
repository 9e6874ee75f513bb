"""What an auxiliary sees of its algorithm, and what it gives the update."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from torch import Tensor, nn

from common.config import Config
from common.data.spec import EnvSpec
from learner.data.batch import Batch, Tensors
from learner.networks.heads import Action
from learner.networks.inputs import Inputs
from learner.networks.trunk import Features, Trunk
from learner.optimization.groups import AuxiliaryWeight, Losses
from learner.optimization.hyperparameters import Hyperparameters

_LARGEST_BONUS = 20  # as a multiple of the mean


class Host(Protocol):
    """The part of an algorithm that auxiliaries use. Every algorithm has it, on-policy or off."""

    config: Config
    spec: EnvSpec
    hyperparameters: Hyperparameters
    inputs: Inputs
    trunk: Trunk
    target_trunk: Trunk | None

    def losses(self, batch: Batch, features: Features) -> Losses:
        """Gives the algorithm's own losses."""

    def decide(self, features: Tensor, inputs: Mapping[str, Tensor]) -> Tensors:
        """Chooses the algorithm's own actions."""

    def taken_actions(self, batch: Batch, rows: Callable[[Tensor], Tensor] | None = None) -> Action:
        """Gives the stored actions."""

    def evaluation_mode(self) -> AbstractContextManager[None]:
        """Runs the networks as actors run them, within a block."""

    def q_values(self, features: Tensor, action: Action) -> Tensor:
        """Gives each critic's Q, if the algorithm has critics."""


class AuxiliaryOutput(NamedTuple):
    """What one auxiliary makes of a batch."""

    losses: Tensors
    """By group. A loss for one of the algorithm's groups is added to that group's own."""
    metrics: Tensors
    bonus: Tensor | None = None
    """[B, T], to be added to the rewards."""
    weights: Mapping[str, AuxiliaryWeight] = {}
    """The groups whose losses also train the trunk."""


class Auxiliary(nn.Module, ABC):
    """An exploration bonus or a representation loss. Each call gets the host, as a module cannot hold its parent."""

    @abstractmethod
    def forward(self, host: Host, batch: Batch, features: Features) -> AuxiliaryOutput:
        """Gives its losses, and any bonus, for one batch."""

    @abstractmethod
    def networks(self) -> dict[str, list[nn.Module]]:
        """Gives the networks that each of its losses trains."""

    def targets(self) -> list[tuple[nn.Module, nn.Module]]:
        """Pairs each of its target networks with the online network that it follows."""
        return []

    def decide(
        self, host: Host, observation: Tensors, features: Tensor, inputs: Mapping[str, Tensor]
    ) -> Tensors | None:
        """Chooses actions in place of the algorithm, or gives None to leave that to it."""
        return None


def as_bonus(error: Tensor, batch: Batch, strength: Tensor) -> Tensor:
    """Turns [B, T] errors into rewards, relative to their mean, so `strength` needs no tuning as a model improves.

    They average zero. Otherwise they would pay for staying alive, and the agent would learn to avoid its goal.
    """

    def mean(values: Tensor) -> Tensor:
        return (values * batch.valid).sum() / batch.valid.sum().clamp(min=1)

    error = error.detach()
    relative = (error / (mean(error) + 1e-12)).clamp(max=_LARGEST_BONUS)
    return strength * (relative - mean(relative))

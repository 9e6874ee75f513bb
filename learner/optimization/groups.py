"""What an algorithm tells the update engine: which parameters each loss trains, and the losses of one batch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor, nn

from learner.data.batch import Tensors
from learner.optimization.optimizers import Optimizer


@dataclass(frozen=True)
class Group:
    """Parameters that one loss trains, with one optimiser."""

    networks: Sequence[nn.Module | nn.Parameter]
    optimizer: Optimizer | None = None
    """By default, the one that `algorithm.optimizer` names."""
    learning_rate: Tensor | float | None = None
    """By default, the hyperparameter `<group>_learning_rate` if there is one, and otherwise `learning_rate`."""
    period: Tensor | int | None = None
    """The optimiser steps once in this many updates, and so do the targets of its networks. By default, in each."""


class AuxiliaryWeight(NamedTuple):
    """How much an auxiliary loss trains the trunk, besides its own group."""

    weight: Tensor
    """The norm of its gradient there, as a multiple of the main loss's."""
    gated: bool
    """Whether its gradient is left out when it points away from the main loss's."""


@dataclass
class Losses:
    """What an algorithm makes of one batch."""

    by_group: Tensors
    """A scalar loss for each group. It moves only that group's parameters, whatever else it depends on."""
    metrics: Tensors = field(default_factory=dict)
    """Scalars to report as `learner/NAME`. Each loss is reported too, as `<group>_loss`."""
    replay_updates: Tensors = field(default_factory=dict)
    """For replay, with a row for each window: a new `priority`, a refreshed recurrent `state`, or both."""
    auxiliary_weights: dict[str, AuxiliaryWeight] = field(default_factory=dict)
    """The groups whose losses also train the trunk."""

"""Finds the demonstrated steps of an update, for the cloning term and for GAIL."""

from typing import NamedTuple

from torch import Tensor

from learner.auxiliaries.base import Host
from learner.data.batch import Batch
from learner.data.demonstrations import carried_by
from learner.networks.trunk import Features


class Demonstrated(NamedTuple):
    """A batch that holds an update's demonstrations. Off-policy it is the update's own batch, with other steps too."""

    batch: Batch
    features: Features
    counts: Tensor
    """[N]: whether each of its trained steps is a valid step of a demonstration."""

    @classmethod
    def of(cls, host: Host, batch: Batch, features: Features) -> "Demonstrated":
        """Gives those of a run that has demonstrations."""
        if "demonstrated" in batch.columns:
            return cls(batch, features, batch.trained(batch.valid & batch.columns["demonstrated"][:, None]))
        carried = carried_by(batch, host.config)
        own = Features(host.trunk, host.inputs, carried, host.hyperparameters["burn_in"])
        return cls(carried, own, carried.trained(carried.valid))

    def mean(self, values: Tensor) -> Tensor:
        """Averages [N] over the demonstrated steps."""
        return (values * self.counts).sum() / self.counts.sum().clamp(min=1)

"""A distribution over returns, with which one Bellman target serves every kind of critic."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class ReturnDistribution:
    """K possible returns for each of N steps. A scalar critic's has K = 1.

    Adding or multiplying by [N] acts on every possible return, so a target is `reward + discount * distribution`.
    """

    values: Tensor
    """[N, K]"""
    probs: Tensor | None = None
    """[N, K], or None if the values are equally likely."""

    @classmethod
    def certain(cls, value: Tensor) -> "ReturnDistribution":
        """Makes the distribution that is sure of [N] values."""
        return cls(value[:, None])

    def probabilities(self) -> Tensor:
        """Gives the probability of each value, as [N, K]."""
        return torch.full_like(self.values, 1 / self.values.shape[1]) if self.probs is None else self.probs

    def mean(self) -> Tensor:
        """Gives the expected return, as [N]."""
        if self.probs is not None:
            return (self.values * self.probs).sum(1)
        return self.values[:, 0] if self.values.shape[1] == 1 else self.values.mean(1)

    def __add__(self, shift: Tensor | float) -> "ReturnDistribution":
        return ReturnDistribution(self.values + _by_step(shift), self.probs)

    def __sub__(self, shift: Tensor | float) -> "ReturnDistribution":
        return self + -shift

    def __mul__(self, factor: Tensor | float) -> "ReturnDistribution":
        return ReturnDistribution(self.values * _by_step(factor), self.probs)

    __radd__ = __add__
    __rmul__ = __mul__


def _by_step(value: Tensor | float) -> Tensor | float:
    return value.reshape(-1, 1) if isinstance(value, Tensor) else value

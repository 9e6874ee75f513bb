"""Brings rewards of any size to the size that the algorithms' defaults are made for."""

import math

import torch
from torch import Tensor, nn

_LARGEST_WANTED = 100
# Rewards within this factor of the wanted size are left as they are, since the defaults learn them well.
_TOLERANCE = 50
_WIDEST_EXPONENT = 15


class RewardScaler(nn.Module):
    """Chooses the power of ten by which the learner multiplies rewards.

    It aims for the nonzero rewards to have a mean size of 1, with the largest at most 100. The first nonzero rewards
    choose the factor, so zeros before them do no harm. It changes again only if far larger rewards turn up.
    """

    factor: Tensor
    total: Tensor
    count: Tensor
    largest: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("factor", torch.ones(()))
        for name in ("total", "count", "largest"):
            self.register_buffer(name, torch.zeros((), dtype=torch.float64))

    def observe(self, rewards: Tensor) -> float:
        """Takes in more rewards. Gives the ratio of the new factor to the old, which is nearly always 1."""
        sizes = rewards.abs()
        is_first = not self.count
        self.total += sizes.sum()
        self.count += sizes.count_nonzero()
        self.largest.copy_(self.largest.maximum(sizes.max()))
        if not self.count:
            return 1.0
        factor = float(self.factor)
        wanted = min(float(self.count / self.total), _LARGEST_WANTED / float(self.largest))
        are_too_large = wanted * _TOLERANCE < factor
        are_too_small = is_first and wanted > factor * _TOLERANCE
        if not (are_too_large or are_too_small):
            return 1.0
        exponent = max(-_WIDEST_EXPONENT, min(round(math.log10(wanted)), _WIDEST_EXPONENT))
        self.factor.fill_(10.0**exponent)
        return float(self.factor) / factor

    def take_as_chosen(self) -> None:
        """Keeps the factor at 1 for networks that have already been trained on the rewards as they are."""
        self.factor.fill_(1)
        self.count.fill_(1)
        self.total.fill_(1)

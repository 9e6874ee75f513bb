"""The dueling architecture (Wang et al. 2016), for critics of any kind."""

import torch
from torch import Tensor, nn


class Dueling(nn.Module):
    """Makes Q(s, a) = V(s) + the sum over branches of A(s, a's choice) - the mean of A over that branch's choices.

    Its outputs are those of any critic's network: a base, which here is V less the means, and then each choice's A.
    Each is `width` numbers, so a distributional critic centres each atom's logit, or each quantile, by itself.
    The means are over all choices, legal or not, so that Q does not depend on a mask.
    """

    shares: Tensor
    """[choices, 1]: each choice's weight in the mean of its branch."""

    def __init__(self, value: nn.Module, advantage: nn.Module, branches: tuple[int, ...], width: int) -> None:
        """The two ensembles give [E, N, width] and [E, N, choices * width]."""
        super().__init__()
        self.value = value
        self.advantage = advantage
        self._width = width
        shares = torch.tensor([[1 / size] for size in branches for _ in range(size)])
        self.register_buffer("shares", shares, persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        """Gives [E, N, (1 + choices) * width]."""
        advantages = self.advantage(features).float()
        by_choice = advantages.reshape(advantages.shape[0], -1, self.shares.shape[0], self._width)
        base = self.value(features).float() - (by_choice * self.shares).sum(2)
        return torch.cat([base, advantages], dim=2)

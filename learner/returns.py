"""Return maths, as pure functions of masked windows. B windows have T steps, of which the first M are trained on."""

from typing import NamedTuple

import torch
from torch import Tensor


class NStep(NamedTuple):
    """The target for each trained step is `total + discount * value(observation at position)`. All are [B, M]."""

    total: Tensor
    discount: Tensor
    position: Tensor


def n_step(reward: Tensor, valid: Tensor, terminal: Tensor, gamma: Tensor, n: Tensor, trained: int) -> NStep:
    """Sums up to n rewards. A tail of k < n is discounted by gamma^k, and only a termination stops the bootstrap.

    reward, valid: [B, T]. terminal: [B]. gamma, n: scalars.
    """
    steps = torch.arange(reward.shape[1], device=reward.device)
    starts = steps[:trained]
    delay = steps - starts[:, None]
    weights = gamma ** delay.clamp(min=0) * ((delay >= 0) & (delay < n))
    total = ((reward * valid)[:, None] * weights).sum(2)
    length = valid.sum(1, keepdim=True)
    position = torch.minimum(starts + n.long(), length)
    discount = gamma ** (position - starts).clamp(min=0) * ~(terminal[:, None] & (position == length))
    return NStep(total, discount, position)


def step_discounts(valid: Tensor, terminal: Tensor, gamma: Tensor) -> Tensor:
    """[B, T]: gamma, but zero for the step that terminates an episode."""
    numbers = torch.arange(1, valid.shape[1] + 1, device=valid.device)
    return gamma * ~(terminal[:, None] & (numbers == valid.sum(1, keepdim=True)))


def corrected_n_step(
    q: Tensor, error: Tensor, valid: Tensor, rho: Tensor, c: Tensor, gamma: Tensor, n: Tensor, trained: int
) -> Tensor:
    """Q targets from up to n one-step errors, weighted by how likely the current policy is to take the same path.

        y_t = q_t + error_t + sum over 0 < k < n of gamma^k c_(t+1) ... c_(t+k-1) rho_(t+k) error_(t+k)

    Step t's own action is given, so it carries no weight. Munos et al. 2016 (Retrace); Espeholt et al. 2018 (V-trace).
    q, error, valid, rho, c: [B, T]. Returns [B, M].
    """
    error = error * valid
    target, trace = (q + error)[:, :trained], torch.ones_like(q[:, :trained])
    for k in range(1, q.shape[1] - trained + 1):
        trace = trace * gamma * (k < n)
        target = target + trace * (rho * error)[:, k : k + trained]
        trace = trace * c[:, k : k + trained]
    return target

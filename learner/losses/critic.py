"""Critic losses. E is the number of critics in the ensemble, and N the number of steps.

Each function gives a loss for every critic and step, and leaves the averaging to `Batch.mean`.
"""

import torch
from torch import Tensor


def huber(error: Tensor, delta: Tensor | float) -> Tensor:
    """Gives e^2 / 2 where |e| <= delta, and delta (|e| - delta / 2) beyond (Huber 1964). It keeps any shape."""
    size = error.abs()
    quadratic = size.clamp(max=delta)
    return quadratic * (size - quadratic / 2)


def td_loss(q: Tensor, target: Tensor, huber_delta: Tensor | None = None) -> Tensor:
    """Gives (q - target)^2, or the Huber loss of that error if `huber_delta` is set.

    q: [E, N]. target: [N]. Returns [E, N].
    """
    error = q - target
    return error.square() if huber_delta is None else huber(error, huber_delta)


def clipped_td_loss(
    q: Tensor, target: Tensor, old_q: Tensor, clip: Tensor, huber_delta: Tensor | None = None
) -> Tensor:
    """Gives max(L(q), L(old_q + clip(q - old_q, -clip, clip))), where L is `td_loss`.

    So q gains nothing by moving further than `clip` from `old_q`, as in PPO's clipped value loss.
    q, old_q: [E, N]. target: [N]. Returns [E, N].
    """
    clipped = old_q + (q - old_q).clamp(-clip, clip)
    return torch.maximum(td_loss(q, target, huber_delta), td_loss(clipped, target, huber_delta))


def categorical_td_loss(log_probs: Tensor, target_probs: Tensor) -> Tensor:
    """Gives the cross-entropy -sum_a target_probs_a log_probs_a over A atoms (Bellemare et al. 2017).

    log_probs: [E, N, A]. target_probs: [N, A]. Returns [E, N].
    """
    return -(target_probs * log_probs).sum(2)


def quantile_huber_loss(quantiles: Tensor, targets: Tensor, delta: Tensor | float) -> Tensor:
    """Gives the mean over i and j of |tau_i - 1[u_ij < 0]| huber(u_ij) (Dabney et al. 2018).

    Here u_ij = targets_j - quantiles_i, and tau_i = (i + 1/2) / K is the level of quantile i.
    quantiles: [E, N, K]. targets: [N, J], equally likely returns. Returns [E, N].
    """
    count = quantiles.shape[2]
    levels = (torch.arange(count, device=quantiles.device) + 0.5) / count
    error = targets[:, None, :] - quantiles[..., None]
    weight = torch.where(error < 0, 1 - levels[:, None], levels[:, None])
    return (weight * huber(error, delta)).mean((2, 3))


def truncated_quantiles(quantiles: Tensor, dropped: int) -> Tensor:
    """Pools the critics' quantiles, and leaves out the highest `dropped` for each critic (Kuznetsov et al. 2020).

    quantiles: [E, N, K]. Returns [N, E (K - dropped)], rising.
    """
    critics, _, count = quantiles.shape
    pooled = quantiles.transpose(0, 1).flatten(1)
    return pooled.sort(1).values[:, : critics * (count - dropped)]

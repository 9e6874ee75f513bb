"""Policy losses. Every argument is [N], with one entry for each step, unless it is a hyperparameter or says otherwise.

Each function gives a loss for every step, and leaves the averaging to `Batch.mean`.
"""

import torch
from torch import Tensor


def policy_gradient_loss(log_prob: Tensor, advantage: Tensor) -> Tensor:
    """Gives -A log pi(a | s) (Williams 1992). The advantage must carry no gradient."""
    return -log_prob * advantage


def vtrace_policy_loss(log_prob: Tensor, ratio: Tensor, advantage: Tensor, rho_bar: Tensor) -> Tensor:
    """Gives -min(r, rho_bar) A log pi(a | s), with no gradient through the ratio r (Espeholt et al. 2018)."""
    return torch.minimum(ratio.detach(), rho_bar) * policy_gradient_loss(log_prob, advantage)


def clipped_surrogate_loss(ratio: Tensor, advantage: Tensor, clip: Tensor) -> Tensor:
    """Gives -min(r A, clip(r, 1 - clip, 1 + clip) A), where r = pi(a | s) / pi_old(a | s) (Schulman et al. 2017)."""
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)


def approximate_kl(log_ratio: Tensor) -> Tensor:
    """Gives r - 1 - log r, whose mean over the old policy's actions is KL(pi_old, pi). It is never negative."""
    return log_ratio.exp() - 1 - log_ratio


def soft_policy_loss(q: Tensor, entropy_bonus: Tensor) -> Tensor:
    """Gives -(Q(s, a) + alpha H), for an action a that was sampled with gradients (Haarnoja et al. 2018).

    `entropy_bonus` is alpha H. For a continuous action, H is estimated by -log pi(a | s).
    """
    return -(q + entropy_bonus)


def temperature_loss(log_temperature: Tensor, excess_entropy: Tensor) -> Tensor:
    """Gives log(alpha) (H - H_target), which lowers alpha while the entropy is above its target.

    This is the loss of Haarnoja et al. 2018, on the logarithm of alpha. Both arguments are scalars.
    """
    return log_temperature * excess_entropy.detach()


def saturation_penalty(pre_squash: Tensor, limit: float) -> Tensor:
    """Gives sum_c max(0, |u_c| - limit)^2, which keeps a policy tanh(u) out of the flat ends of its tanh.

    pre_squash: [N, C]. Returns [N].
    """
    return (pre_squash.abs() - limit).relu().square().sum(1)

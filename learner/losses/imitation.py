"""Losses that bring a policy, or a reward, nearer to demonstrations. N is the number of steps.

Each function gives a loss for every step, and leaves the averaging to its caller.
"""

import torch
from torch import Tensor
from torch.nn import functional

from common.data.layout import NEAR_A_BOUND


def action_error(action: Tensor, demonstrated: Tensor) -> Tensor:
    """Gives the mean over c of (a_c - d_c)^2, for actions in [-1, 1].

    A tanh never reaches a bound, so d is kept just inside. action, demonstrated: [N, C]. Returns [N].
    """
    return (action - demonstrated.clamp(-NEAR_A_BOUND, NEAR_A_BOUND)).square().mean(1)


def choice_cross_entropy(log_probs: Tensor, demonstrated: Tensor) -> Tensor:
    """Gives -log pi(d | s), summed over the discrete branches.

    log_probs: [N, choices]. demonstrated: [N, choices], one-hot in each branch. Returns [N].
    """
    return -(log_probs * demonstrated).sum(1)


def gaussian_cloning_loss(mean: Tensor, log_std: Tensor, demonstrated: Tensor, min_std: Tensor | float) -> Tensor:
    """Gives sum_c ((u_c - mean_c)^2 + min_std^2) / (2 std_c^2) + log std_c, where u = atanh(d).

    Up to a constant, this is -log pi(d | s) for a demonstrator that adds noise of `min_std` to u. Without that noise,
    the std of a deterministic demonstrator's clone would fall without end. All are [N, C]. Returns [N].
    """
    pre_squash = demonstrated.clamp(-NEAR_A_BOUND, NEAR_A_BOUND).atanh()
    return (((pre_squash - mean).square() + min_std**2) * (-2 * log_std).exp() / 2 + log_std).sum(1)


def discriminator_loss(logit: Tensor, is_demonstrated: Tensor) -> Tensor:
    """Gives -log D for a demonstrated step and -log(1 - D) for another, with D = sigmoid(logit). Both are [N]."""
    return functional.softplus(torch.where(is_demonstrated, -logit, logit))


def imitation_reward(logit: Tensor) -> Tensor:
    """Gives -log(1 - D) (Ho and Ermon 2016), which is log 2 where the discriminator cannot tell. It keeps any shape."""
    return functional.softplus(logit)

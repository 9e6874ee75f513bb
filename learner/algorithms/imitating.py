"""How far a policy of any form is from demonstrated actions. `bc` and each algorithm's cloning term are made of these.

Each function takes N steps, and gives [N].
"""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from common.data.spec import EnvSpec
from learner.data.batch import Tensors
from learner.losses.imitation import action_error, choice_cross_entropy, gaussian_cloning_loss
from learner.networks.critics import Critics
from learner.networks.distributions import Categoricals
from learner.networks.heads import Action, Distribution, total

_MIN_STD = 0.2


def policy_error(policy: Distribution, taken: Action) -> Tensor:
    """Gives the squared error of the likeliest continuous action, plus the cross-entropy of the discrete one."""
    errors = []
    if policy.continuous and taken.continuous is not None:
        errors.append(action_error(policy.continuous.mean.tanh(), taken.continuous))
    if policy.discrete and taken.choices is not None:
        errors.append(choice_cross_entropy(policy.discrete.log_probs, taken.choices))
    return total(errors)


def negative_log_likelihood(policy: Distribution, taken: Action) -> Tensor:
    """Gives -log pi(a | s), up to a constant, in a form that leaves a continuous policy some of its noise."""
    losses = []
    if policy.continuous and taken.continuous is not None:
        gaussian = policy.continuous
        losses.append(gaussian_cloning_loss(gaussian.mean, gaussian.log_std, taken.continuous, _MIN_STD))
    if policy.discrete and taken.choices is not None:
        losses.append(choice_cross_entropy(policy.discrete.log_probs, taken.choices))
    return total(losses)


def decision_error(decide: Callable[[Tensor, Mapping[str, Tensor]], Tensors], state: Tensor, taken: Tensor) -> Tensor:
    """Gives the squared error of the continuous action that `decide` takes without noise."""
    zeros = torch.zeros_like(taken[:, :1])
    noiseless = {"normal": torch.zeros_like(taken), "noise_scale": zeros, "deterministic": zeros == 0}
    return action_error(decide(state, noiseless)["continuous"], taken)


def critic_cross_entropy(critics: Critics, spec: EnvSpec, state: Tensor, taken: Action, mask: Tensor | None) -> Tensor:
    """Gives the cross-entropy of a softmax over Q, in the critics' unit, for an algorithm that acts by its critics.

    It raises the demonstrated choice's Q and lowers the others', as conservative Q-learning does (Kumar et al. 2020).
    """
    assert taken.choices is not None
    by_critic = (critics.expected_returns_by_choice(state, taken) / critics.scale).unbind()
    losses = [choice_cross_entropy(Categoricals(q, spec.branches, mask).log_probs, taken.choices) for q in by_critic]
    return total(losses) / len(losses)

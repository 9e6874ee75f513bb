"""Action distributions: a squashed Gaussian for the continuous part, and a categorical for each discrete branch."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from statistics import NormalDist

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from learner.data.batch import Tensors

_ILLEGAL = -1e9  # finite, so that 0 * log(0) is 0


class SquashedGaussian:
    """The tanh of a Gaussian. Densities take the value before the tanh, which is lost once that saturates."""

    def __init__(self, mean: Tensor, log_std: Tensor) -> None:
        self.mean = mean
        self.log_std = log_std.clamp(-10, 2)

    def sample(self) -> tuple[Tensor, Tensor]:
        """Gives a reparameterised action in (-1, 1), [N, C], and its log-density, [N]."""
        normal = torch.randn_like(self.mean)
        pre_squash = torch.addcmul(self.mean, normal, self.log_std.exp())
        return pre_squash.tanh(), _log_density(normal, self.log_std, pre_squash)

    def log_prob(self, pre_squash: Tensor) -> Tensor:
        """Gives the log-density of tanh(pre_squash), as [N]."""
        return _log_density((pre_squash - self.mean) * (-self.log_std).exp(), self.log_std, pre_squash)

    def evenly_spread(self, points: int) -> Tensor:
        """Gives values before the tanh that stand in for samples, where each state fills `points` rows in a row.

        They are a fixed Latin hypercube: in each dimension, one value from each of that many equally likely slices.
        """
        size = int(self.mean.shape[1])
        slices = np.array([NormalDist().inv_cdf((index + 0.5) / points) for index in range(points)], np.float32)
        normal = np.random.default_rng(0).permuted(np.tile(slices[:, None] / slices.std(), size), axis=0)
        mean, std = (each.reshape(-1, points, size) for each in (self.mean, self.log_std.exp()))
        return (mean + std * torch.tensor(normal, device=mean.device)).reshape(-1, size)

    def act(self, noise: Mapping[str, Tensor]) -> Tensors:
        """Samples with the policy graph's noise. Extra noise widens the Gaussian, and the log-density shows that."""
        std = ((2 * self.log_std).exp() + noise["noise_scale"] * noise["noise_scale"]).sqrt()
        normal = noise["normal"] * ~noise["deterministic"]
        pre_squash = self.mean + normal * std
        log_prob = _log_density(normal, std.log(), pre_squash)
        return {"continuous": pre_squash.tanh(), "pre_squash": pre_squash, "log_prob": log_prob}


def with_action_noise(action: Tensor, inputs: Mapping[str, Tensor]) -> Tensor:
    """Adds the actor's exploration noise to [N, C] actions in [-1, 1], unless the policy is being evaluated."""
    noise = inputs["normal"] * inputs["noise_scale"] * ~inputs["deterministic"]
    return (action + noise).clamp(-1, 1)


def _log_density(normal: Tensor, log_std: Tensor, pre_squash: Tensor) -> Tensor:
    # log(1 - tanh(u)^2) = 2 (log 2 - u - softplus(-2u)), which stays finite for any u.
    varying = 2 * (pre_squash + functional.softplus(-2 * pre_squash)) - 0.5 * normal * normal - log_std
    return (varying - (0.5 * math.log(2 * math.pi) + 2 * math.log(2))).sum(1)


class Categoricals:
    """A softmax for each discrete branch. Scores and masks are [N, choices], with the branches side by side."""

    def __init__(self, scores: Tensor, branches: Sequence[int], mask: Tensor | None) -> None:
        self._branches = list(branches)
        self._mask = mask
        self._scores = scores if mask is None else torch.where(mask, scores, _ILLEGAL)

    @cached_property
    def log_probs(self) -> Tensor:
        """The log-probability of each choice within its branch, as [N, choices]."""
        return self._joined([branch.log_softmax(1) for branch in self._split(self._scores)])

    @cached_property
    def probs(self) -> Tensor:
        """The probability of each choice within its branch, as [N, choices]."""
        return self.log_probs.exp()

    def entropy(self) -> Tensor:
        """Gives the sum of the branches' entropies, as [N]."""
        return -(self.probs * self.log_probs).sum(1)

    def most_entropy(self) -> Tensor | float:
        """Gives the entropy of choosing evenly among the legal choices."""
        if self._mask is None:
            return math.log(math.prod(self._branches))
        return torch.stack([branch.sum(1) for branch in self._split(self._mask)]).log().sum(0)

    def greedy(self) -> Tensor:
        """Gives the index of each branch's highest legal score, as [N, branches]."""
        return self._argmax(self._scores)

    def highest(self) -> Tensor:
        """Gives the sum of each branch's highest legal score, as [N]."""
        return self._joined([branch.amax(1, keepdim=True) for branch in self._split(self._scores)]).sum(1)

    def act(self, noise: Mapping[str, Tensor], probs: Tensor | None = None) -> Tensors:
        """Samples `probs`, the softmax unless given. With chance `noise_scale`, a branch takes any legal choice."""
        legal = torch.ones_like(self._scores) if self._mask is None else self._mask.float()
        uniform = self._joined([branch / branch.sum(1, keepdim=True) for branch in self._split(legal)])
        epsilon = noise["noise_scale"].clamp(max=1)
        mixed = (1 - epsilon) * (self.probs if probs is None else probs) + epsilon * uniform
        log_probs = mixed.log().clamp(min=_ILLEGAL)
        chosen = self._argmax(torch.where(noise["deterministic"], self._scores, log_probs + noise["gumbel"]))
        offsets = torch.tensor(
            [sum(self._branches[:index]) for index in range(len(self._branches))], device=chosen.device
        )
        return {"discrete": chosen.int(), "log_prob": log_probs.gather(1, chosen + offsets).sum(1)}

    def _argmax(self, scores: Tensor) -> Tensor:
        return self._joined([branch.argmax(1, keepdim=True) for branch in self._split(scores)])

    def _split(self, values: Tensor) -> Sequence[Tensor]:
        return values.split(self._branches, dim=1) if len(self._branches) > 1 else [values]

    @staticmethod
    def _joined(branches: list[Tensor]) -> Tensor:
        return torch.cat(branches, dim=1) if len(branches) > 1 else branches[0]

"""The networks that read a trunk's features: the stochastic policy, the critics and the values."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from common.data.spec import EnvSpec
from learner.data.batch import Tensors
from learner.networks.distributions import Categoricals, SquashedGaussian
from learner.networks.parts import Parts


class Action(NamedTuple):
    continuous: Tensor | None
    """[N, C], in [-1, 1]."""
    choices: Tensor | None
    """[N, choices]: one-hot for an action taken, or probabilities for the expectation over a policy."""

    def beside(self, features: Tensor) -> Tensor:
        parts = [part for part in self if part is not None]
        return torch.cat([features, *parts], dim=1) if parts else features


class Distribution(NamedTuple):
    continuous: SquashedGaussian | None
    discrete: Categoricals | None

    def log_prob(self, pre_squash: Tensor | None, choices: Tensor | None) -> Tensor:
        parts = []
        if self.continuous and pre_squash is not None:
            parts.append(self.continuous.log_prob(pre_squash))
        if self.discrete and choices is not None:
            parts.append((self.discrete.log_probs * choices).sum(1))
        return sum(parts[1:], parts[0])

    def entropy(self) -> Tensor:
        """The continuous part's is estimated from one sample."""
        parts = [-self.continuous.sample()[1]] if self.continuous else []
        parts += [self.discrete.entropy()] if self.discrete else []
        return sum(parts[1:], parts[0])

    def act(self, noise: Mapping[str, Tensor]) -> Tensors:
        first, *others = (part.act(noise) for part in self if part)
        for other in others:
            first = first | other | {"log_prob": first["log_prob"] + other["log_prob"]}
        return first


class StochasticPolicy(nn.Module):
    def __init__(self, spec: EnvSpec, parts: Parts, features: int) -> None:
        super().__init__()
        self._spec = spec
        self._sizes = [size for size in (spec.continuous, spec.continuous, sum(spec.branches)) if size]
        self.network = parts.policy(features, sum(self._sizes))

    def forward(self, features: Tensor, mask: Tensor | None) -> Distribution:
        outputs = self.network(features).float().split(self._sizes, dim=1)
        return Distribution(
            SquashedGaussian(*outputs[:2]) if self._spec.continuous else None,
            Categoricals(outputs[-1], self._spec.branches, mask) if self._spec.branches else None,
        )


class Scaled(nn.Module):
    scale: Tensor
    """The unit of its networks' outputs, which is set once, from the first rewards."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("scale", torch.ones(()))


class Values(Scaled):
    """V, as [N]."""

    def __init__(self, parts: Parts, features: int) -> None:
        super().__init__()
        self.network = parts.critics(1, features, 1)

    def forward(self, features: Tensor) -> Tensor:
        return self.scale * self.network(features).float().reshape(-1)


class Critics(Scaled):
    """An ensemble of Q networks. Each gives a base value and one advantage for each discrete choice.

    Q adds the chosen advantages to the base, so its expectation over independent branches is exact and cheap.
    """

    def __init__(self, spec: EnvSpec, parts: Parts, features: int, members: int, outputs: int = 1) -> None:
        super().__init__()
        self.network = parts.critics(members, features + spec.continuous, outputs + sum(spec.branches))

    def outputs(self, features: Tensor, action: Action) -> Tensor:
        return self.network(action._replace(choices=None).beside(features)).float()

    def forward(self, features: Tensor, action: Action) -> Tensor:
        """[members, N]"""
        outputs = self.outputs(features, action)
        if action.choices is None:
            return self.scale * outputs.squeeze(2)
        return self.scale * (outputs[..., 0] + (outputs[..., 1:] * action.choices).sum(2))

    def advantages(self, features: Tensor) -> Tensor:
        """[N, choices], averaged over the ensemble. Only for purely discrete actions."""
        outputs: Tensor = self.network(features).float()
        return outputs.mean(0)[:, 1:]

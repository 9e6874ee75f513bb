"""The networks that read a trunk's features: the stochastic policy and the value network."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from common.data.spec import EnvSpec
from learner.data.batch import Tensors
from learner.networks.distributions import Categoricals, SquashedGaussian
from learner.networks.dueling import Dueling
from learner.networks.layers import Ensemble, StackedMlp
from learner.networks.parts import Parts


def total(terms: Sequence[Tensor]) -> Tensor:
    """Adds up one or more tensors, without the extra operation that starting from zero would cost."""
    return sum(terms[1:], terms[0])


class Action(NamedTuple):
    """N actions, as critics take them. A part that the action space lacks is None."""

    continuous: Tensor | None = None
    """[N, C], in [-1, 1]."""
    choices: Tensor | None = None
    """[N, choices]: one-hot for an action taken, or probabilities for the expectation over a policy."""

    def beside(self, features: Tensor) -> Tensor:
        """Joins [N, size] features and these actions into one vector for each row."""
        parts = [part for part in self if part is not None]
        return torch.cat([features, *parts], dim=1) if parts else features


class Distribution(NamedTuple):
    """A policy's distribution over actions, in N states. A part that the action space lacks is None."""

    continuous: SquashedGaussian | None
    discrete: Categoricals | None

    def log_prob(self, pre_squash: Tensor | None, choices: Tensor | None) -> Tensor:
        """Gives the log-probability of whole actions, as [N], from their values before the tanh and one-hot choices."""
        parts = []
        if self.continuous and pre_squash is not None:
            parts.append(self.continuous.log_prob(pre_squash))
        if self.discrete and choices is not None:
            parts.append((self.discrete.log_probs * choices).sum(1))
        return total(parts)

    def entropy(self) -> Tensor:
        """Gives the entropy, as [N]. The continuous part's is estimated from one sample."""
        parts = [-self.continuous.sample()[1]] if self.continuous else []
        parts += [self.discrete.entropy()] if self.discrete else []
        return total(parts)

    def act(self, noise: Mapping[str, Tensor]) -> Tensors:
        """Samples actions with the policy graph's noise, and gives that graph's outputs."""
        parts = [part.act(noise) for part in self if part]
        outputs = {name: values for part in parts for name, values in part.items()}
        return outputs | {"log_prob": total([part["log_prob"] for part in parts])}


class StochasticPolicy(nn.Module):
    """A policy for any action space: a squashed Gaussian, categorical branches, or both."""

    def __init__(self, spec: EnvSpec, parts: Parts, features: int) -> None:
        super().__init__()
        self._spec = spec
        self._sizes = [size for size in (spec.continuous, spec.continuous, sum(spec.branches)) if size]
        self.network = parts.policy(features, sum(self._sizes))

    def forward(self, features: Tensor, mask: Tensor | None) -> Distribution:
        """Gives the distribution for [N, size] features and an optional [N, choices] mask."""
        outputs = self.network(features).float().split(self._sizes, dim=1)
        return Distribution(
            SquashedGaussian(*outputs[:2]) if self._spec.continuous else None,
            Categoricals(outputs[-1], self._spec.branches, mask) if self._spec.branches else None,
        )


class Scaled(nn.Module):
    """A network that predicts returns, in a unit that is set from the first rewards."""

    scale: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("scale", torch.ones(()))

    def as_learned(self, values: Tensor) -> Tensor:
        """Gives what the network is trained to output for these returns."""
        return values

    @torch.no_grad()
    def shrink(self, ratio: float) -> None:
        """Multiplies the outputs by scaling the last layer, of each network if they are an ensemble."""
        for network in self.children():
            for parameter in _last_layer(network):
                parameter.mul_(ratio)


def _last_layer(network: nn.Module) -> list[Tensor]:
    if isinstance(network, Ensemble | Dueling):
        members = network.members if isinstance(network, Ensemble) else network.children()
        return [parameter for member in members for parameter in _last_layer(member)]
    if isinstance(network, StackedMlp):
        return [network.weights[-1], network.biases[-1]]
    layers = [layer for layer in network.modules() if isinstance(layer, nn.Linear)]
    return list(layers[-1].parameters()) if layers else []


class Values(Scaled):
    """A state-value network."""

    def __init__(self, parts: Parts, features: int) -> None:
        super().__init__()
        self.network = parts.critics(1, features, 1)

    def forward(self, features: Tensor) -> Tensor:
        """Gives V for [N, size] features, as [N]."""
        return self.scale * self.network(features).float().reshape(-1)

"""Optimisers, as functions of explicit state. Torch's own classes would import its compiler, which takes seconds."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim.adam import adam


class OptimizerState(NamedTuple):
    """One group's parameters, with what an optimiser remembers about each."""

    parameters: list[Tensor]
    means: list[Tensor]
    """The moving average of each gradient."""
    squares: list[Tensor]
    """The moving average of its square."""
    counts: Tensor
    """The steps taken. Torch's Adam wants a count for each parameter, though they are all equal."""

    @classmethod
    def of(cls, parameters: list[Tensor]) -> "OptimizerState":
        """Gives the state before the first step."""
        means = [torch.zeros_like(parameter) for parameter in parameters]
        squares = [torch.zeros_like(parameter) for parameter in parameters]
        return cls(parameters, means, squares, parameters[0].new_zeros(len(parameters)))


class Optimizer(ABC):
    """A rule that moves parameters along their gradients."""

    @abstractmethod
    def step(self, state: OptimizerState, gradients: list[Tensor], learning_rate: Tensor, due: Tensor | int) -> None:
        """Takes one step in place, in elementary operations that a compiler can fuse.

        `due` is 1, or 0 for a step that must change nothing. It is a factor, since a compiled update cannot branch.
        """

    def eager_step(self, state: OptimizerState, gradients: list[Tensor], learning_rate: Tensor) -> None:
        """Takes the same step by whatever means is fastest without a compiler."""
        self.step(state, gradients, learning_rate, 1)


@dataclass(frozen=True)
class Adam(Optimizer):
    """Adam (Kingma and Ba 2015)."""

    betas: tuple[float, float] = (0.9, 0.999)
    epsilon: float = 1e-8

    def step(self, state: OptimizerState, gradients: list[Tensor], learning_rate: Tensor, due: Tensor | int) -> None:
        """Moves each parameter by the mean gradient over its root mean square, both corrected for their start at 0."""
        beta1, beta2 = self.betas
        count = state.counts[0] + 1
        size = due * learning_rate / (1 - beta1**count)
        correction = (1 - beta2**count).rsqrt()
        for parameter, gradient, mean, square in zip(
            state.parameters, gradients, state.means, state.squares, strict=True
        ):
            mean.add_(due * (1 - beta1) * (gradient - mean))
            square.add_(due * (1 - beta2) * (gradient * gradient - square))
            parameter.sub_(size * mean / (square.sqrt() * correction + self.epsilon))
        state.counts.add_(due)

    def eager_step(self, state: OptimizerState, gradients: list[Tensor], learning_rate: Tensor) -> None:
        """Uses torch's fused kernel."""
        adam(
            state.parameters,
            [gradient.contiguous() for gradient in gradients],  # the fused kernel ignores strides
            state.means,
            state.squares,
            [],
            list(state.counts.unbind()),
            fused=True,
            amsgrad=False,
            beta1=self.betas[0],
            beta2=self.betas[1],
            lr=learning_rate,
            weight_decay=0,
            eps=self.epsilon,
            maximize=False,
        )


@dataclass(frozen=True)
class AdamW(Adam):
    """Adam with decoupled weight decay (Loshchilov and Hutter 2019)."""

    weight_decay: Tensor | float = 0.01

    def step(self, state: OptimizerState, gradients: list[Tensor], learning_rate: Tensor, due: Tensor | int) -> None:
        """Shrinks each parameter, and then takes Adam's step."""
        self._decay(state, due * learning_rate)
        super().step(state, gradients, learning_rate, due)

    def eager_step(self, state: OptimizerState, gradients: list[Tensor], learning_rate: Tensor) -> None:
        """Shrinks each parameter, and then uses torch's fused kernel."""
        self._decay(state, learning_rate)
        super().eager_step(state, gradients, learning_rate)

    def _decay(self, state: OptimizerState, learning_rate: Tensor) -> None:
        kept = 1 - learning_rate * self.weight_decay
        for parameter in state.parameters:
            parameter.mul_(kept)


@dataclass(frozen=True)
class RmsProp(Optimizer):
    """RMSProp, with Adam's correction for the start, without which the first steps are ten times too long."""

    decay: float = 0.99
    epsilon: float = 1e-5

    def step(self, state: OptimizerState, gradients: list[Tensor], learning_rate: Tensor, due: Tensor | int) -> None:
        """Moves each parameter by its gradient over that gradient's root mean square."""
        correction = 1 - self.decay ** (state.counts[0] + 1)
        for parameter, gradient, square in zip(state.parameters, gradients, state.squares, strict=True):
            square.add_(due * (1 - self.decay) * (gradient * gradient - square))
            parameter.sub_(due * learning_rate * gradient / ((square / correction).sqrt() + self.epsilon))
        state.counts.add_(due)

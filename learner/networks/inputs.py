"""Turns raw observations into floats for a network. This is part of the exported policy, so actors do the same."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from common.data.spaces import Space
from common.data.spec import EnvSpec
from learner.data.batch import Tensors
from learner.networks.layers import OneHot


class Normalizer(nn.Module):
    """Standardises vectors by the mean and variance of all that it has observed."""

    mean: Tensor
    variance: Tensor
    count: Tensor
    shift: Tensor
    scale: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("variance", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("shift", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))

    def observe(self, values: Tensor) -> None:
        """Merges in [N, size] more values (Chan et al. 1979)."""
        values = values.double()
        self.count += len(values)
        share = len(values) / self.count
        mean = values.mean(0)
        gap = mean - self.mean
        self.mean += share * gap
        self.variance.lerp_((values - mean).square().mean(0) + (1 - share) * gap.square(), share)
        self.shift.copy_(self.mean)
        # The floor keeps float32's rounding of a constant input from being blown up into a signal.
        self.scale.copy_((self.variance + 1e-12 * (1 + self.mean.square())).rsqrt())

    def forward(self, values: Tensor) -> Tensor:
        """Standardises [N, size] values, and clips them to [-5, 5]."""
        return ((values - self.shift) * self.scale).clamp(-5, 5)


class _Part(nn.Module):
    def __init__(self, space: Space, normalize: bool) -> None:
        super().__init__()
        self._space = space
        self.one_hot = OneHot(space.sizes, space.starts) if space.kind == "categories" else None
        self.normalizer = Normalizer(space.size) if normalize and not (self.one_hot or space.is_image) else None
        self.shape: tuple[int, ...] = (sum(space.sizes) or space.size,)
        if space.is_image:
            height, width = space.shape[-3:-1] if space.layout == "channels_last" else space.shape[-2:]
            self.shape = (space.size // (height * width), height, width)
        elif space.layout == "rays":
            self.shape = (space.shape[-1], math.prod(space.shape[:-1]))

    def forward(self, raw: Tensor) -> Tensor:
        space = self._space
        if self.one_hot:
            encoded: Tensor = self.one_hot(raw.long().reshape(-1, space.size))
            return encoded
        values = raw.float()
        if space.is_image:
            if space.layout == "channels_last":
                values = values.transpose(-1, -2).transpose(-2, -3)
            (low,), (high,) = space.low, space.high
            return (values.reshape(-1, *self.shape) - low) * (1 / ((high - low) or 1))
        if len(space.shape) != 1:
            values = values.reshape(-1, space.size)
        if self.normalizer:
            values = self.normalizer(values)
        return values.reshape(-1, *self.shape[::-1]).transpose(1, 2) if space.layout == "rays" else values


class Inputs(nn.Module):
    """Prepares each part of an observation.

    Vectors and one-hot categories become [N, size], images [N, channels, height, width] in 0..1, and rays
    [N, channels, length].
    """

    def __init__(self, spec: EnvSpec, normalize: bool) -> None:
        super().__init__()
        self._parts = {name: _Part(leaf.space, normalize) for name, leaf in spec.observations.items()}
        self.parts = nn.ModuleList(self._parts.values())
        self.shapes = {name: part.shape for name, part in self._parts.items()}
        self.normalized = [name for name, part in self._parts.items() if part.normalizer]

    def observe(self, observed: Mapping[str, Tensor]) -> None:
        """Adds observations to the normalisers' statistics."""
        for name, part in self._parts.items():
            if part.normalizer:
                part.normalizer.observe(observed[name].reshape(-1, len(part.normalizer.mean)))

    def forward(self, observed: Mapping[str, Tensor]) -> Tensors:
        """Prepares N raw observations."""
        return {name: part(observed[name]) for name, part in self._parts.items()}

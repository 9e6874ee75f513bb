"""Turns prepared observations into one vector of features."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn


class _Plan(NamedTuple):
    """The layers of a CNN."""

    convolutions: list[tuple[int, int, int, int]]
    """The filters, kernel, stride and padding of each."""
    features: int
    least_side: int = 1
    is_bounded: bool = True
    """A tanh after the last layer norm keeps critics stable while the encoder is still moving (Yarats et al. 2021).
    Without it there is a ReLU, and the features can stand in for the heads' hidden layers."""
    has_he_weights: bool = False
    """Whether it starts from He's initialisation. Boards were learned faster from torch's smaller weights."""


# The first three are from Mnih et al. 2015, Mnih et al. 2013, and Young and Tian 2019.
_PLANS = {
    "nature": _Plan([(32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0)], 256, least_side=36),
    "light": _Plan([(16, 8, 4, 0), (32, 4, 2, 0)], 256, least_side=20, is_bounded=False, has_he_weights=True),
    "minatar": _Plan([(16, 3, 1, 0)], 128, least_side=3, is_bounded=False, has_he_weights=True),
    "board": _Plan([(32, 3, 1, 1), (32, 3, 1, 1)], 128, is_bounded=False),
}


class ImageEncoder(nn.Sequential):
    """A CNN from [N, channels, height, width] to [N, features]. `cnn` is a value of `network.cnn`."""

    def __init__(self, shape: tuple[int, ...], cnn: str = "auto", features: int | None = None) -> None:
        channels, *sides = shape
        plan = _plan_for(sides, cnn)
        if min(sides) < plan.least_side:
            raise ValueError(f"the {cnn} CNN needs images of at least {plan.least_side} pixels a side, not {sides}")
        features = features or plan.features
        layers: list[nn.Module] = []
        for width, kernel, stride, padding in plan.convolutions:
            layers += [nn.Conv2d(channels, width, kernel, stride, padding), nn.ReLU(inplace=True)]
            channels = width
            sides = [(side + 2 * padding - kernel) // stride + 1 for side in sides]
        dense = [nn.Linear(channels * sides[0] * sides[1], features), nn.LayerNorm(features)]
        if plan.is_bounded:
            super().__init__(*layers, nn.Flatten(), *dense, nn.Tanh())
        else:
            super().__init__(*layers, _FlattenByPixel(), *dense, nn.ReLU())
        if plan.has_he_weights:
            _initialize_for_relu(self)

    def forward(self, input: Tensor) -> Tensor:
        """Encodes N images. With a pixel's channels side by side in memory, a CPU trains on them much faster."""
        values = input.contiguous(memory_format=torch.channels_last)
        for layer in self:
            values = layer(values)
        return values


class _FlattenByPixel(nn.Module):
    """Flattens [N, channels, height, width] in the order in which the convolutions store it, which copies nothing."""

    def forward(self, images: Tensor) -> Tensor:
        return images.permute(0, 2, 3, 1).flatten(1)


def _initialize_for_relu(layers: nn.Sequential) -> None:
    """Torch's default biases would drown a small object in an empty image. He et al. 2015."""
    for layer in layers:
        if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
            nn.init.zeros_(layer.bias)


def _plan_for(sides: list[int], cnn: str) -> _Plan:
    if cnn in _PLANS:
        return _PLANS[cnn]
    if cnn == "auto" and min(sides) >= 64:
        return _PLANS["nature"]
    halvings = max(1, (max(sides) // 6).bit_length())  # until at most 6 pixels a side are left
    stride = 2 if max(sides) > 8 else 1
    return _Plan([(16, 3, stride, 1)] + [(32, 3, stride, 1)] * (halvings - 1), 64)


class RayEncoder(nn.Sequential):
    """A convolution from [N, channels, length] to [N, features], for sensors whose neighbours are related."""

    def __init__(self, shape: tuple[int, ...], features: int = 64) -> None:
        channels, length = shape
        convolution = [nn.Conv1d(channels, 16, 3, stride=2, padding=1), nn.ReLU()]
        super().__init__(*convolution, nn.Flatten(), nn.Linear(16 * ((length + 1) // 2), features), nn.ReLU())


class Encoder(nn.Module):
    """Joins the vectors as they are with the features of each image and ray sensor."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]], cnn: str = "auto") -> None:
        super().__init__()
        self._names = list(shapes)
        self.parts = nn.ModuleList(_encoder_for(shape, cnn) for shape in shapes.values())

    def forward(self, observation: Mapping[str, Tensor]) -> Tensor:
        """Gives [N, features] for the parts of N observations."""
        features: list[Tensor] = [part(observation[name]) for name, part in zip(self._names, self.parts, strict=True)]
        return torch.cat(features, dim=1) if len(features) > 1 else features[0]


def _encoder_for(shape: tuple[int, ...], cnn: str) -> nn.Module:
    if len(shape) == 3:
        return ImageEncoder(shape, cnn)
    return RayEncoder(shape) if len(shape) == 2 else nn.Identity()

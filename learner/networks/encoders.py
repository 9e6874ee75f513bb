"""Turns prepared observations into one vector of features."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn


class ImageEncoder(nn.Sequential):
    """A CNN from [N, channels, height, width] to [N, features]. `nature` is the CNN of Mnih et al. 2015."""

    def __init__(self, shape: tuple[int, ...], cnn: str = "auto", features: int | None = None) -> None:
        channels, *sides = shape
        if cnn == "nature" and min(sides) < 36:
            raise ValueError(f"the nature CNN needs images of at least 36 pixels a side, not {sides}")
        layers: list[nn.Module] = []
        if cnn == "nature" or (cnn == "auto" and min(sides) >= 64):
            plan = [(32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0)]
            features = features or 256
        else:
            halvings = max(1, (max(sides) // 6).bit_length())  # until at most 6 pixels a side are left
            stride = 2 if max(sides) > 8 else 1
            plan = [(16, 3, stride, 1)] + [(32, 3, stride, 1)] * (halvings - 1)
            features = features or 64
        for width, kernel, stride, padding in plan:
            layers += [nn.Conv2d(channels, width, kernel, stride, padding), nn.ReLU()]
            channels = width
            sides = [(side + 2 * padding - kernel) // stride + 1 for side in sides]
        # Bounded features keep the critics stable while the encoder is still moving (Yarats et al. 2021).
        squeeze = [nn.Flatten(), nn.Linear(channels * sides[0] * sides[1], features), nn.LayerNorm(features), nn.Tanh()]
        super().__init__(*layers, *squeeze)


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

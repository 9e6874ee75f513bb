"""Turns features back into an image."""

import math

from torch import Tensor, nn

_WIDTH = 16


class ImageDecoder(nn.Module):
    """Makes a coarse grid from the features, and doubles it until it is large enough."""

    def __init__(self, features: int, shape: tuple[int, ...]) -> None:
        super().__init__()
        channels, self._height, self._width = shape
        doublings = max(1, ((max(self._height, self._width) - 1) // 12).bit_length())
        rows, columns = (math.ceil(side / 2**doublings) for side in shape[1:])
        layers = [nn.Linear(features, _WIDTH * rows * columns), nn.Unflatten(1, (_WIDTH, rows, columns))]
        for left in range(doublings, 0, -1):
            layers += [nn.ReLU(), nn.ConvTranspose2d(_WIDTH, channels if left == 1 else _WIDTH, 4, 2, 1)]
        self.layers = nn.Sequential(*layers)

    def forward(self, features: Tensor) -> Tensor:
        """Turns [N, features] into [N, channels, height, width]."""
        return self.layers(features)[:, :, : self._height, : self._width]

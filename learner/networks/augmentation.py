"""Changes to an image that should not change what it means."""

import torch
from torch import Tensor, nn


class Augmentation(nn.Module):
    """Moves each of [N, channels, height, width] images by its own amount, repeating the edge (Yarats et al. 2021)."""

    def __init__(self, shift: int, noisy: bool) -> None:
        super().__init__()
        self._shift = shift
        self._noisy = noisy

    def forward(self, images: Tensor, noise: Tensor) -> Tensor:
        """Shifts the images, and adds Gaussian noise with the std `noise`."""
        axes = (2, 3) if self._shift else ()
        for axis in axes:
            side = images.shape[axis]
            moves = (torch.rand(len(images), 1, device=images.device) * (2 * self._shift + 1)).long() - self._shift
            sources = (torch.arange(side, device=images.device) + moves).clamp(0, side - 1)
            images = images.gather(axis, sources[:, None].unsqueeze(5 - axis).expand_as(images))
        return images + noise * torch.randn_like(images) if self._noisy else images

"""Turns raw observations into floats for a network. This is part of the exported policy, so actors do the same."""

import math
from collections.abc import Collection, Mapping

import torch
from torch import Tensor, nn

from common.data.spaces import Space
from common.data.spec import EnvSpec
from learner.data.batch import Tensors
from learner.networks.layers import OneHot

_NOTHING_SEEN = 1e18  # no observation is this large
_LEAST_SPAN = 1e-15
_LEAST_SHARE = 1e-15
_IMAGES_FOR_THE_MEAN = 128  # of each batch or round; reading them all would cost a share of the update
_MOST_INTERLEAVED_CHANNELS = 16  # each takes a pass of its own
_WIDE_DTYPES = ("float64", "int32", "int64", "uint32", "uint64")


class Normalizer(nn.Module):
    """Standardises vectors by the mean and variance of all that it has observed.

    An input that is nearly always zero has a small variance, so standardising turns it into spikes. Many such inputs,
    as a robot's contact forces are, drown out the others. With `damps_sparse`, each variance is divided by the share of
    the values that are not zero. Such an input then has a size of about 1 when it is on, and the others are unchanged.
    """

    mean: Tensor
    variance: Tensor
    count: Tensor
    shift: Tensor
    scale: Tensor
    nonzero_share: Tensor | None

    def __init__(self, size: int, is_wide: bool = False, damps_sparse: bool = False) -> None:
        """`is_wide` says that values come with more digits than float32 has, as a timestamp may need."""
        super().__init__()
        self.is_wide = is_wide
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("variance", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("shift", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))
        self.register_buffer("nonzero_share", torch.ones(size, dtype=torch.float64) if damps_sparse else None)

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
        variance = self.variance
        if self.nonzero_share is not None:
            self.nonzero_share.lerp_(values.count_nonzero(0) / values.new_tensor(len(values)), share)
            variance = variance / self.nonzero_share.clamp(min=_LEAST_SHARE)
        # The floor keeps the rounding of a constant input from being blown up into a signal.
        floor = 1e-12 + (1e-24 if self.is_wide else 1e-12) * self.mean.square()
        self.scale.copy_((variance + floor).rsqrt())

    def forward(self, values: Tensor) -> Tensor:
        """Standardises [N, size] values, and clips them to [-5, 5]."""
        centred = (values.double() - self.mean).float() if self.is_wide else values.float() - self.shift
        return (centred * self.scale).clamp(-5, 5)


class RangeScaler(nn.Module):
    """Brings each channel into 0..1, by the lowest and the highest value that it has observed there."""

    low: Tensor
    high: Tensor
    shift: Tensor
    scale: Tensor

    def __init__(self, channels: int, low: float, high: float) -> None:
        """Until it has observed anything, it takes every channel to lie between `low` and `high`."""
        super().__init__()
        self.register_buffer("low", torch.full((channels,), _NOTHING_SEEN))
        self.register_buffer("high", torch.full((channels,), -_NOTHING_SEEN))
        self.register_buffer("shift", torch.full((channels, 1, 1), low))
        self.register_buffer("scale", torch.full((channels, 1, 1), 1 / ((high - low) or 1)))

    def observe(self, images: Tensor) -> None:
        """Widens the ranges to hold [N, channels, height, width] more values."""
        self.low.copy_(self.low.minimum(images.amin((0, 2, 3))))
        self.high.copy_(self.high.maximum(images.amax((0, 2, 3))))
        span = (self.high - self.low)[:, None, None]
        self.shift.copy_(self.low[:, None, None])
        self.scale.copy_(torch.where(span > _LEAST_SPAN, 1 / span, 1))

    def forward(self, images: Tensor) -> Tensor:
        """Scales [N, channels, height, width]. A value far outside the ranges is clipped."""
        return ((images - self.shift) * self.scale).clamp(-5, 5)


class MeanImage(nn.Module):
    """Subtracts the mean of the images that it has observed, so that a background that never moves becomes zero."""

    mean: Tensor
    count: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))

    def observe(self, images: Tensor) -> None:
        """Merges in [N, channels, height, width] more images."""
        self.count += len(images)
        self.mean.lerp_(images.mean(0), (len(images) / self.count).float())

    def forward(self, images: Tensor) -> Tensor:
        """Centres [N, channels, height, width] in place."""
        if images.is_contiguous() or torch.onnx.is_in_onnx_export():
            return images.sub_(self.mean)
        return images.sub_(self.mean[None].contiguous(memory_format=torch.channels_last))  # like layouts vectorise


class _Codes(nn.Module):
    """Encodes [N, channels, height, width] whole numbers one-hot, along the channels.

    A code beyond the last place shares a place with a lower one. So the values themselves are added as channels too.
    """

    places: Tensor

    def __init__(self, space: Space) -> None:
        super().__init__()
        self._lowest = space.low[0]
        self._count = space.codes
        self.register_buffer("places", torch.arange(space.codes).view(-1, 1, 1), persistent=False)

    def forward(self, codes: Tensor, scaled: Tensor) -> Tensor:
        offsets = codes - self._lowest
        places = (offsets - (offsets / self._count).floor() * self._count).long()
        one_hot = (places[:, :, None] == self.places).float()
        return torch.cat([one_hot.reshape(-1, codes.shape[1] * self._count, *codes.shape[2:]), scaled], dim=1)


class _Part(nn.Module):
    def __init__(
        self, space: Space, normalize: bool, center_images: bool, channels_last: bool, damps_sparse: bool
    ) -> None:
        super().__init__()
        self._interleaves = channels_last and space.layout != "channels_last" and space.dtype == "uint8"
        self._space = space
        self._grid = space.grid if space.is_image else (space.size, 1, 1)
        self.one_hot = OneHot(space.sizes, space.starts) if space.kind == "categories" else None
        self.codes = _Codes(space) if space.codes else None
        self.normalizer: Normalizer | RangeScaler | None = None
        if space.codes or space.scaled_by == "contents":
            self.normalizer = RangeScaler(self._grid[0], space.low[0], space.high[0])
        elif normalize and not (self.one_hot or space.is_image):
            self.normalizer = Normalizer(space.size, space.dtype in _WIDE_DTYPES, damps_sparse)
        self.shape: tuple[int, ...] = ((sum(space.sizes) or space.size) * (1 + space.codes),)
        if space.is_image:
            channels, height, width = self._grid
            self.shape = (channels * (1 + space.codes), height, width)
        elif space.layout == "rays":
            self.shape = (space.shape[-1], math.prod(space.shape[:-1]))
        self.mean_image = MeanImage(self.shape) if center_images and space.is_image else None

    def observe(self, raw: Tensor) -> None:
        if isinstance(self.normalizer, RangeScaler):
            self.normalizer.observe(self._as_grid(raw).float())
        elif self.normalizer:
            self.normalizer.observe(raw.reshape(-1, self._space.size))
        if self.mean_image:
            self.mean_image.observe(self._scaled(raw[:: math.ceil(len(raw) / _IMAGES_FOR_THE_MEAN)]))

    def forward(self, raw: Tensor) -> Tensor:
        values = self._scaled(raw)
        return self.mean_image(values) if self.mean_image else values

    def _scaled(self, raw: Tensor) -> Tensor:
        space = self._space
        if self.one_hot:
            encoded: Tensor = self.one_hot(raw.long().reshape(-1, space.size))
            return encoded
        if isinstance(self.normalizer, RangeScaler):
            values = self._as_grid(raw.float())
            scaled = self.normalizer(values)
            return self.codes(values, scaled).reshape(-1, *self.shape) if self.codes else scaled
        if space.is_image:
            return self._in_unit_range(raw)
        flat = raw if len(space.shape) == 1 else raw.reshape(-1, space.size)
        values = self.normalizer(flat) if self.normalizer else flat.float()
        return values.reshape(-1, *self.shape[::-1]).transpose(1, 2) if space.layout == "rays" else values

    def _in_unit_range(self, raw: Tensor) -> Tensor:
        """Images are large, so this makes one copy, and no pass over it that would change nothing."""
        (low,), (high,) = self._space.low, self._space.high
        if self._interleaves and self._grid[0] <= _MOST_INTERLEAVED_CHANNELS and not torch.onnx.is_in_onnx_export():
            # Bytes are moved in half the time that floats take, and one large buffer is spared.
            images = torch.stack(self._as_grid(raw).unbind(1), dim=3).permute(0, 3, 1, 2).float()
        else:
            images = self._as_grid(raw.to(torch.float32, copy=True))
        if low:
            images = images.sub_(low)
        return images if high - low in (0, 1) else images.mul_(1 / (high - low))

    def _as_grid(self, values: Tensor) -> Tensor:
        if self._space.layout == "channels_last":
            values = values.transpose(-1, -2).transpose(-2, -3)
        return values.reshape(-1, *self._grid)


class Inputs(nn.Module):
    """Prepares each part of an observation.

    Vectors and one-hot categories become [N, size], images [N, channels, height, width] in 0..1, and rays
    [N, channels, length]. Codes become one-hot, as a vector or as the channels of an image. With `center_images`, each
    pixel's mean is then subtracted.
    """

    def __init__(
        self,
        spec: EnvSpec,
        normalize: bool,
        center_images: bool = False,
        channels_last: bool = False,
        visible: Collection[str] | None = None,
        damps_sparse: bool = False,
    ) -> None:
        """`channels_last` allows images in that memory format of torch's, which a user's `view` may refuse.

        `visible` names the parts that the policy sees, if only the critic may see the others.
        """
        super().__init__()
        self._parts = {
            name: _Part(leaf.space, normalize, center_images, channels_last, damps_sparse)
            for name, leaf in spec.observations.items()
        }
        self.parts = nn.ModuleList(self._parts.values())
        self.shapes = {name: part.shape for name, part in self._parts.items() if visible is None or name in visible}
        self.privileged_shapes = {name: part.shape for name, part in self._parts.items() if name not in self.shapes}
        self.normalized = [name for name, part in self._parts.items() if part.normalizer or part.mean_image]
        self.sample_sizes = {name: _IMAGES_FOR_THE_MEAN for name in self.normalized if not self._parts[name].normalizer}
        """For the parts of which a sample of each message is enough, how many observations that is."""

    def observe(self, observed: Mapping[str, Tensor]) -> None:
        """Adds observations, of any of the parts, to the normalisers' statistics."""
        for name in self.normalized:
            if name in observed:
                self._parts[name].observe(observed[name])

    def forward(self, observed: Mapping[str, Tensor]) -> Tensors:
        """Prepares N raw observations."""
        return {name: self._parts[name](observed[name]) for name in self.shapes}

    def privileged(self, observed: Mapping[str, Tensor]) -> Tensors:
        """Prepares the parts of N raw observations that only the critic sees."""
        return {name: self._parts[name](observed[name]) for name in self.privileged_shapes}

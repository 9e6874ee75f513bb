"""Decides how the network reads a Box: as a vector, an image or codes. It goes by what a few observations hold."""

from typing import Any, Literal

import numpy as np

from common.config.environments import Reading
from common.data.codec import Array
from common.data.spaces import Space
from common.data.spec import MAX_CODES
from common.errors import InputError

Layout = Literal["channels_last", "channels_first", "grey"]

_SMALLEST_GRID = 3
_SMALLEST_IMAGE = 5
_LARGE_IMAGE = 32
_MOST_CODES = 32
_CODES_IF_UNKNOWN = 16
_MOST_CODE_CHANNELS = 16
_LARGEST_CODE_GRID = 64 * 64 - 1
_PICTURE_CHANNELS = 4
_LARGEST_PIXEL = 65_535
_ENOUGH_SAMPLES = 4  # to say that floats are whole numbers


def read_box(name: str, box: Any, samples: Array, choice: Reading | None) -> Space:
    """Describes an observed Box with its reading. `samples` is [N, *shape], and `choice` is from `env.observations`."""
    plain = Space(kind="box", shape=box.shape, dtype=box.dtype.name)
    samples = np.nan_to_num(samples.astype(np.float64), posinf=0, neginf=0)
    grid = None
    if 2 <= len(box.shape) <= 4 and plain.size:
        grid = plain.model_copy(update={"layout": _layout(box.shape, choice)})
    reading = choice or (_guess(grid, box, samples) if grid else "vector")
    if reading == "vector":
        return plain
    if reading == "codes":
        if not _are_whole(samples):
            raise InputError(f"env.observations: {name} cannot be read as codes, since it holds fractions")
        return _as_codes(grid if grid and min(grid.grid[1:]) > 1 else plain, box, samples)
    if grid is None:
        raise InputError(
            f"env.observations: {name} has the shape {list(box.shape)}, but an image has 2 to 4 dimensions"
        )
    return _as_image(grid, box, samples)


def _layout(shape: tuple[int, ...], choice: Reading | None) -> Layout:
    """Channels are on an end that is as short as a picture's, or else on that which leaves the squarer grid."""
    if len(shape) == 2:
        return "grey"
    if choice in ("channels_first", "channels_last"):
        return choice
    first, middle, last = shape[-3:]
    if (first <= _PICTURE_CHANNELS) != (last <= _PICTURE_CHANNELS) and middle > _PICTURE_CHANNELS:
        return "channels_first" if first < last else "channels_last"
    is_squarer = abs(np.log(first / middle)) <= abs(np.log(last / middle))
    return "channels_last" if is_squarer else "channels_first"


def _guess(grid: Space, box: Any, samples: Array) -> Reading:
    channels, *sides = grid.grid
    side = min(sides)
    is_integer = box.dtype.kind != "f"
    is_whole = is_integer or (len(samples) >= _ENOUGH_SAMPLES and _are_whole(samples) and samples.any())
    if is_whole and side >= _SMALLEST_GRID and _may_be_codes(grid, box, samples):
        return "codes"
    if grid.layout == "grey":
        is_plane = is_whole and box.high.max() <= 255 and side > 2 * _SMALLEST_IMAGE
        return "image" if is_plane or (side >= _LARGE_IMAGE and _has_picture_bounds(box)) else "vector"
    if side < _SMALLEST_IMAGE or (side < _LARGE_IMAGE and _mixes_scales(grid, samples)):
        return "vector"
    is_board = is_whole and channels > _PICTURE_CHANNELS and np.abs(samples).max() <= 255
    return "image" if side >= _LARGE_IMAGE or is_board or _has_picture_bounds(box) else "vector"


def _are_whole(samples: Array) -> bool:
    return bool((samples == samples.round()).all())


def _has_picture_bounds(box: Any) -> bool:
    """Says whether all values have the same bounds, and those are no wider than a picture's."""
    low, high = box.low.astype(float), box.high.astype(float)
    return bool(low.min() == low.max() >= -_LARGEST_PIXEL and high.min() == high.max() <= _LARGEST_PIXEL)


def _may_be_codes(grid: Space, box: Any, samples: Array) -> bool:
    """Codes are a few small numbers. Planes of only 0 and 1 are one-hot already."""
    channels, height, width = grid.grid
    is_binary = box.low.min() >= 0 and box.high.max() <= 1
    is_small = channels <= _MOST_CODE_CHANNELS and height * width <= _LARGEST_CODE_GRID
    return is_small and not is_binary and np.abs(samples).max() < _MOST_CODES


def _mixes_scales(grid: Space, samples: Array) -> bool:
    """Says whether some row or column is far smaller than the rest of its channel, as in a table and no picture."""
    sizes = np.abs(_by_channel(grid, samples)).max(0)
    largest = sizes.max((1, 2))[:, None]
    return any(((lines > 0) & (lines < largest / 300)).any() for lines in (sizes.max(1), sizes.max(2)))


def _by_channel(grid: Space, samples: Array) -> Array:
    if grid.layout == "channels_last":
        samples = np.moveaxis(samples, -1, -3)
    return samples.reshape(len(samples), *grid.grid)


def _as_codes(space: Space, box: Any, samples: Array) -> Space:
    """Tight bounds say how many codes there are. Otherwise there is room for more than have been seen."""
    low, high = float(box.low.min()), float(box.high.max())
    if not 0 <= high - low < _MOST_CODES or low != round(low):
        low = min(0.0, float(samples.min()))
        high = low + min(max(_CODES_IF_UNKNOWN, float(samples.max()) - low + 1), MAX_CODES) - 1
    return space.model_copy(update={"codes": int(high - low) + 1, "low": (low,), "high": (high,)})


def _as_image(grid: Space, box: Any, samples: Array) -> Space:
    """The bounds scale it only if every channel is seen to fill a good part of them."""
    low, high = float(box.low.min()), float(box.high.max())
    by_channel = _by_channel(grid, samples)
    lowest, highest = by_channel.min((0, 2, 3)), by_channel.max((0, 2, 3))
    is_binary = box.dtype.kind != "f" and (low, high) == (0, 1)
    fills_bounds = (highest - lowest >= (high - low) / 5).all() and low <= lowest.min() and highest.max() <= high
    if is_binary or (_has_picture_bounds(box) and fills_bounds):
        return grid.model_copy(update={"low": (low,), "high": (high,)})
    seen = {"low": (float(lowest.min()),), "high": (float(highest.max()),)}
    return grid.model_copy(update=seen | {"scaled_by": "contents"})

"""Writes an environment's frames, or its image observations, to a video file."""

from pathlib import Path
from typing import Any

import numpy as np

from common.data.codec import Array
from common.data.spaces import Space
from common.errors import InputError


class Recording:
    """A .gif or .mp4 file that is written one frame at a time."""

    def __init__(self, path: Path, frame_rate: float = 30) -> None:
        try:
            import imageio.v2 as imageio
        except ImportError as error:
            raise InputError("recording needs imageio; run: pip install 'covey[video]'") from error
        writer_options: dict[str, dict[str, Any]] = {
            ".gif": {"duration": 1000 / frame_rate, "loop": 0},
            ".mp4": {"fps": frame_rate, "macro_block_size": 2, "ffmpeg_log_level": "error"},
        }
        if path.suffix.lower() not in writer_options:
            raise InputError(f"cannot record to {path}: the name must end in .mp4 or .gif")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._writer = imageio.get_writer(path.absolute(), **writer_options[path.suffix.lower()])
        except OSError as error:
            raise InputError(f"cannot record to {path}: {error.strerror or error}") from error

    def add(self, frame: Array) -> None:
        """Appends a frame of [height, width, 3] bytes."""
        self._writer.append_data(frame)

    def close(self) -> None:
        """Finishes the file."""
        self._writer.close()


def as_picture(image: Array, space: Space) -> Array:
    """Converts an image observation to [height, width, 3] bytes. Of stacked frames, it keeps the last."""
    if space.layout != "channels_last":
        image = np.moveaxis(image, -3, -1) if image.ndim > 2 else image[..., None]
    image = image.reshape(-1, *image.shape[-3:])[-1]
    image = image[..., -3:] if image.shape[-1] % 3 == 0 else image[..., -1:].repeat(3, axis=-1)
    (low,) = space.low
    (high,) = space.high
    scale = 255 / ((high - low) or 1)
    return np.clip((image - low) * scale, 0, 255).round().astype(np.uint8)

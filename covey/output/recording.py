"""Shows an environment in a window, or writes its frames to a file."""

from pathlib import Path
from typing import Any

import numpy as np

from actor.environments import open_environment
from actor.environments.gymnasium.copies import GymnasiumCopies
from actor.environments.interface import Environment
from common.config.environments import AnyEnvironment
from common.data.codec import Array
from common.data.spaces import Space
from common.errors import InputError


def open_in_window(config: AnyEnvironment, fallback_limit: int | None) -> Environment:
    if config.kind == "gymnasium":
        return open_rendered(config, fallback_limit, "human")
    watched = {"graphics": True, "time_scale": 1, "resolution": max(config.resolution, (1280, 720))}
    return open_environment(config.model_copy(update=watched), 1, fallback_limit)


def open_rendered(config: AnyEnvironment, fallback_limit: int | None, mode: str) -> GymnasiumCopies:
    """One copy, in this process. `mode` is Gymnasium's: human or rgb_array."""
    if config.kind == "unity":
        raise InputError("a Unity player cannot be recorded; watch it with --render")
    environment = GymnasiumCopies(config, 1, fallback_limit, mode)
    if mode not in environment.metadata.get("render_modes", ()):
        environment.close()
        raise InputError(f"{config.id} cannot be rendered: {mode!r} is not among its render_modes")
    return environment


class Recording:
    def __init__(self, path: Path, frames_a_second: float = 30) -> None:
        try:
            import imageio.v2 as imageio
        except ImportError as error:
            raise InputError("recording needs imageio; run: pip install 'covey[video]'") from error
        settings: dict[str, dict[str, Any]] = {
            ".gif": {"duration": 1000 / frames_a_second, "loop": 0},
            ".mp4": {"fps": frames_a_second, "macro_block_size": 2, "ffmpeg_log_level": "error"},
        }
        if path.suffix.lower() not in settings:
            raise InputError(f"cannot record to {path}: the name must end in .mp4 or .gif")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._writer = imageio.get_writer(path.absolute(), **settings[path.suffix.lower()])
        except OSError as error:
            raise InputError(f"cannot record to {path}: {error.strerror or error}") from error

    def add(self, frame: Array) -> None:
        self._writer.append_data(frame)

    def close(self) -> None:
        self._writer.close()


def as_picture(image: Array, space: Space) -> Array:
    """An observed image as [height, width, 3] bytes. Of stacked frames, the last is shown."""
    if space.layout != "channels_last":
        image = np.moveaxis(image, -3, -1) if image.ndim > 2 else image[..., None]
    image = image.reshape(-1, *image.shape[-3:])[-1]
    image = image[..., -3:] if image.shape[-1] % 3 == 0 else image[..., -1:].repeat(3, axis=-1)
    (low,), (high,) = space.low, space.high
    return np.clip((image - low) * (255 / ((high - low) or 1)), 0, 255).round().astype(np.uint8)

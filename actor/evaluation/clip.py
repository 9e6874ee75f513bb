"""Collects the frames at the start of an episode, and encodes them as a small animated WebP."""

import io
import math
import time
from collections.abc import Callable
from numbers import Real
from typing import Any

from PIL import Image

from actor.environments.gymnasium.frames import as_frame

MAX_BYTES = 2 << 20
MAX_FRAMES = 150
LONGER_SIDE = 320

_MAX_FRAME_RATE = 15
_USUAL_STEP_RATE = 30
_RECORDING_SECONDS = 10


class Clip:
    """The first frames of an episode, at its natural speed. It skips steps if they come faster than 15 a second."""

    def __init__(self, render_fps: object, action_repeat: int = 1) -> None:
        """`render_fps` is that entry of the environment's metadata, which may be missing or make no sense."""
        given = float(render_fps) if isinstance(render_fps, Real) else 0
        steps_per_second = (given if 0 < given < math.inf else _USUAL_STEP_RATE) / action_repeat
        steps_per_second = min(max(steps_per_second, 1), 1000)
        self._stride = math.ceil(steps_per_second / _MAX_FRAME_RATE)
        self._milliseconds = round(1000 * self._stride / steps_per_second)
        self._frames: list[Image.Image] = []
        self._steps = 0
        self._deadline = math.inf

    @property
    def is_full(self) -> bool:
        """Says whether it has all its frames, or as many as a slow environment gave in the time allowed."""
        return len(self._frames) >= MAX_FRAMES or time.monotonic() > self._deadline

    def add_step(self, render: Callable[[], Any], is_last: bool = False) -> None:
        """Counts one step, and calls `render` if its frame is wanted."""
        if not self.is_full and (is_last or self._steps % self._stride == 0):
            self._frames.append(self._resized(Image.fromarray(as_frame(render()))))
            # The clock starts after the first frame, for which a renderer may have to load a lot.
            self._deadline = min(self._deadline, time.monotonic() + _RECORDING_SECONDS)
        self._steps += 1

    def encode(self) -> bytes:
        """Returns the file, cut short if it would exceed `MAX_BYTES`. Without frames, it is empty."""
        frames = self._frames
        while frames:
            file = io.BytesIO()
            first, *rest = frames
            first.save(file, "WEBP", save_all=True, append_images=rest, duration=self._milliseconds, quality=70)
            if file.tell() <= MAX_BYTES:
                return file.getvalue()
            frames = frames[: int(0.9 * len(frames) * MAX_BYTES / file.tell())]
        return b""

    def _resized(self, picture: Image.Image) -> Image.Image:
        scale = LONGER_SIDE / max(picture.size)
        size = (max(1, round(scale * picture.width)), max(1, round(scale * picture.height)))
        resampling = Image.Resampling.NEAREST if scale >= 2 else Image.Resampling.BILINEAR  # cells stay sharp
        return picture.resize(self._frames[0].size if self._frames else size, resampling)

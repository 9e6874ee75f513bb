"""Takes pictures of a Gymnasium environment."""

import random
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from actor.environments.gymnasium.process_state import keeping_global_generators
from actor.environments.gymnasium.wrappers import Env
from actor.environments.watchdog import watchdog
from common.data.codec import Array
from common.errors import InputError


def require_render_mode(metadata: Mapping[str, Any], render_mode: str, env_id: str) -> None:
    """Raises InputError unless the environment's metadata lists this mode."""
    if render_mode not in metadata.get("render_modes", ()):
        raise InputError(f"{env_id} cannot be rendered: {render_mode!r} is not among its render_modes")


def as_frame(rendered: Any) -> Array:
    """Converts what `render()` gave to [height, width, 3] bytes. It may be grey, have alpha, or run from 0 to 1."""
    frame = np.asarray(rendered)
    if frame.ndim == 2:
        frame = frame[..., None]
    if frame.ndim != 3 or frame.shape[2] not in (1, 3, 4) or not frame.size or frame.dtype.kind not in "buif":
        found = f"an array of shape {frame.shape}" if frame.ndim else type(rendered).__name__
        raise InputError(f"render() must give an array of [height, width, 3], but gives {found}")
    if frame.dtype != np.uint8:
        scale = 255 if frame.dtype.kind in "bf" and frame.max() <= 1 else 1
        frame = np.nan_to_num(frame * float(scale)).clip(0, 255).astype(np.uint8)
    return frame.repeat(3, axis=2) if frame.shape[2] == 1 else frame[..., :3]


def render_unnoticed(env: Env) -> Any:
    """Renders an instance that is being scored, and puts back the random streams that rendering may draw from.

    It is in the mode `rgb_array` only during the call, since some environments step differently in that mode.
    """
    inner: Any = env.unwrapped
    mode = inner.render_mode
    try:
        if mode != "rgb_array":
            inner.render_mode = "rgb_array"
        with keeping_global_generators(), _keeping_generators(vars(inner).values()), watchdog.watching():
            return env.render()
    finally:
        if inner.render_mode != mode:
            inner.render_mode = mode


@contextmanager
def _keeping_generators(attributes: Iterable[object]) -> Iterator[None]:
    with ExitStack() as afterwards:
        for each in attributes:
            if isinstance(each, np.random.Generator):
                afterwards.callback(setattr, each.bit_generator, "state", each.bit_generator.state)
            elif isinstance(each, np.random.RandomState):
                afterwards.callback(each.set_state, each.get_state())
            elif type(each) is random.Random:
                afterwards.callback(each.setstate, each.getstate())
        yield

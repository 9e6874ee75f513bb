"""Takes pictures of the first copy of a vector environment."""

from typing import Any

import numpy as np

from actor.environments.interface import Rows
from actor.environments.vector import suites
from actor.environments.vector.arrays import on_host
from actor.environments.vector.simulator import Simulator

_ATARI_STEP_RATE = 15


def metadata(simulator: Simulator, render_mode: str | None) -> dict[str, Any]:
    """Gives its metadata, with the modes that it really has. Where it cannot render, an observed image stands in."""
    declared = dict(getattr(simulator.env, "metadata", None) or {})
    modes = [render_mode] if render_mode and _renders(simulator, render_mode) else []
    if _camera(simulator):
        modes.append("rgb_array")
    rate = {"render_fps": _ATARI_STEP_RATE} if simulator.package == suites.ALE else {}
    return rate | declared | {"render_modes": modes}


def first_frame(simulator: Simulator, shown: Rows) -> Any:
    """Gives what the first copy renders, or else the newest frame of its image in `shown`."""
    if _renders(simulator, "rgb_array"):
        rendered = on_host(simulator.env.render())
        is_batch = isinstance(rendered, list | tuple) or np.ndim(rendered) == 4
        return on_host(rendered[0]) if is_batch else rendered
    name = _camera(simulator)
    if not (name and len(shown.episodes)):
        return None
    image = shown.observed[name][0]
    layout = simulator.spec.observations[name].space.layout
    if image.ndim == 4:
        image = image[-1]
    if layout == "channels_first":
        image = np.moveaxis(image, 0, -1)
    return image if image.ndim == 2 or image.shape[-1] == 3 else image[..., -1]


def _renders(simulator: Simulator, render_mode: str) -> bool:
    return getattr(simulator.env, "render_mode", None) == render_mode


def _camera(simulator: Simulator) -> str | None:
    parts = simulator.spec.observations.items()
    return next((name for name, (_, space) in parts if space.is_image and not space.codes), None)

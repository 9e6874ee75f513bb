"""Opens an environment for a person to watch. Each kind of environment has its own way to show itself."""

from typing import Any, Protocol

from actor.environments import open_environment
from actor.environments.gymnasium.copies import GymnasiumCopies
from actor.environments.interface import Environment, Launch
from common.config.environments import AnyEnvironment, GymnasiumConfig, UnityConfig
from common.errors import InputError


class RenderedEnvironment(Environment, Protocol):
    """An environment that can also give pictures of itself, for a video."""

    metadata: dict[str, Any]
    """Gymnasium's metadata, which may hold `render_fps`."""

    def render(self) -> Any:
        """Returns the current frame, or None if there is none."""


def open_in_window(config: AnyEnvironment, fallback_limit: int | None, seed: int = 0) -> Environment:
    """Opens one copy that shows itself in a window, at its natural speed."""
    if isinstance(config, UnityConfig):
        watched = {"graphics": True, "time_scale": 1, "resolution": max(config.resolution, (1280, 720))}
        return open_environment(config.model_copy(update=watched), 1, fallback_limit, Launch(seed))
    return _open_gymnasium(config, fallback_limit, "human", seed)


def open_for_video(config: AnyEnvironment, fallback_limit: int | None, seed: int = 0) -> RenderedEnvironment:
    """Opens one copy that renders frames. The environment must have the ability `gives_frames`."""
    assert isinstance(config, GymnasiumConfig)
    return _open_gymnasium(config, fallback_limit, "rgb_array", seed)


def _open_gymnasium(
    config: GymnasiumConfig, fallback_limit: int | None, render_mode: str, seed: int
) -> GymnasiumCopies:
    environment = GymnasiumCopies(config, 1, fallback_limit, render_mode, seed)
    if render_mode not in environment.metadata.get("render_modes", ()):
        environment.close()
        raise InputError(f"{config.id} cannot be rendered: {render_mode!r} is not among its render_modes")
    return environment

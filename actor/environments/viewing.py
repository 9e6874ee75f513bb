"""Opens an environment for a person to watch. Each kind of environment has its own way to show itself."""

from functools import partial
from typing import Any, Protocol

from actor.environments import open_environment
from actor.environments.group import Group, Restarting
from actor.environments.gymnasium.frames import require_render_mode
from actor.environments.interface import Environment, Launch
from actor.environments.vector.choice import open_copies
from common.config.environments import AnyEnvironment, GymnasiumConfig, UnityConfig
from common.errors import InputError


class RenderedEnvironment(Environment, Protocol):
    """An environment that can also give pictures of itself, for a video."""

    metadata: dict[str, Any]
    """Gymnasium's metadata, which may hold `render_fps`."""
    copies: int
    is_vector: bool

    def render(self) -> Any:
        """Returns the current frame, or None if there is none."""


class Camera:
    """One copy that renders frames in a process of its own, where a renderer that crashes or hangs harms nothing.

    Given the same seed, its `environment` starts as the first of `open_environment`'s copies does.
    """

    def __init__(self, config: AnyEnvironment, fallback_limit: int | None) -> None:
        from actor.environments.gymnasium.subprocess_copies import SubprocessCopies

        assert isinstance(config, GymnasiumConfig)
        copy = SubprocessCopies(config, 1, fallback_limit, renders=True)
        # These two each derive the copy's seed from the one that they are given.
        self.environment: Environment = Group([partial(Restarting, lambda: copy)]) if config.subprocess else copy
        self.render = copy.render
        self.render_fps = copy.render_fps

    def close(self) -> None:
        """Ends its process."""
        self.environment.close()


def open_in_window(config: AnyEnvironment, fallback_limit: int | None, seed: int = 0) -> Environment:
    """Opens one copy that shows itself in a window, at its natural speed."""
    if isinstance(config, UnityConfig):
        return open_environment(config.for_watching(), 1, fallback_limit, Launch(seed))
    assert isinstance(config, GymnasiumConfig)
    return _open_gymnasium(config, fallback_limit, "human", seed)


def open_for_video(config: AnyEnvironment, fallback_limit: int | None, seed: int = 0) -> RenderedEnvironment:
    """Opens one copy that renders frames. The environment must have the ability `gives_frames`."""
    assert isinstance(config, GymnasiumConfig)
    return _open_gymnasium(config, fallback_limit, "rgb_array", seed)


def _open_gymnasium(
    config: GymnasiumConfig, fallback_limit: int | None, render_mode: str, seed: int
) -> RenderedEnvironment:
    try:
        environment = open_copies(config, 1, fallback_limit, render_mode, seed)
    except InputError as error:
        if "unexpected keyword argument 'render_mode'" in str(error):
            raise InputError(f"{config.id} cannot be rendered: it takes no render_mode argument") from error
        raise
    try:
        require_render_mode(environment.metadata, render_mode, config.id)
    except InputError:
        environment.close()
        raise
    return environment

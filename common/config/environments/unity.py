"""The `env` section for a Unity scene."""

from pathlib import PurePath
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from common.config.environments.base import CHANGES_SCORES, COPIES, VARIES, Abilities, EnvConfig, as_word
from common.config.keys import NEW, Key
from common.config.values import Copies, Count, Name, Number, OneOrMany, Positive

_PLATFORMS = {"linux": "linux", "windows": "windows", "win32": "windows", "macos": "macos", "darwin": "macos"}


class UnityConfig(EnvConfig):
    """The `env` section for a Unity scene."""

    kind: Literal["unity"] = "unity"
    """A Unity ML-Agents scene."""
    id: Annotated[str, Key(fixed_on_resume=True, derived=True)] = ""
    """A name to show. Default: the build's."""
    path: Annotated[Any, Key(path=True)] = None
    """The build, or one for each of `linux`, `windows` and `macos`. Relative to the config that names it."""
    editor: bool = False
    """Wait for the editor's Play button, instead of starting a build."""
    editor_port: Annotated[Count, Field(le=65_535)] = 5004
    """The port that the editor dials."""
    copies: Annotated[Copies, COPIES] = 1
    """Players that each actor steps together."""
    args: Annotated[list[Annotated[str, BeforeValidator(as_word)]], OneOrMany, CHANGES_SCORES] = Field(
        default_factory=list
    )
    """Further arguments for the player."""
    scene: Annotated[Name | None, CHANGES_SCORES] = None
    """Passed as `--mlagents-scene-name`, which a script in the build must read, as the examples' Startup does."""
    graphics: bool = False
    """Let the player render, which cameras need. It then needs a display."""
    time_scale: Annotated[Positive, Field(le=100)] = 20
    """Unity's time scale. Each frame advances the scene by this many sixtieths of a second."""
    wall_clock: Annotated[bool, NEW] = False
    """Run at `time_scale` times real time, and not as fast as frames can be made. `--render` sets it."""
    resolution: tuple[Annotated[Count, Field(le=16_384)], Annotated[Count, Field(le=16_384)]] = (84, 84)
    """The width and height of the player's window."""
    areas: Copies = 1
    """How many training areas a Training Area Replicator makes."""
    parameters: Annotated[dict[str, Annotated[Number, Field(ge=-1e38, le=1e38)]], VARIES] = Field(default_factory=dict)
    """Environment parameters, sent before each reset."""
    behavior: Annotated[Name | None, CHANGES_SCORES] = None
    """The behaviour to train, if there are several. All its teams share the policy, unless it ends in `?team=N`."""
    others: Annotated[dict[str, Name], Key(path=True, changes_scores=True)] = Field(default_factory=dict)
    """How each other behaviour acts: `zero` (the default), `random`, or a run directory or checkpoint."""
    group_reward: Annotated[Number, CHANGES_SCORES] = 1.0
    """The weight with which a group's reward is added to each of its agents' own."""
    rays: Annotated[dict[str, Count], Key(fixed_on_resume=True)] = Field(default_factory=dict)
    """Ray sensors to read with a 1-D convolution, each with its values for one ray: its tags + 2."""
    plain_sensors: Annotated[list[Name], OneOrMany, Key(fixed_on_resume=True)] = Field(default_factory=list)
    """Sensors of three dimensions that hold plain numbers, and not an image."""
    grid_sensors: Annotated[
        Literal["auto", "none"] | list[Name], Key(after_first_release=True, in_first_release="none")
    ] = "auto"
    """The compressed sensors that are grid sensors, and not cameras. `auto` goes by their names and their pictures."""
    raw_order: Annotated[
        Literal["auto", "channels_last", "as_declared"], Key(after_first_release=True, in_first_release="channels_last")
    ] = "auto"
    """The order of an uncompressed image's values. `auto` goes by the version of the player's ML-Agents package."""
    start_timeout: Positive = 120
    """Seconds that a player may take to connect, or to reset."""

    @property
    def abilities(self) -> Abilities:
        """What this environment can do."""
        return Abilities(
            agents_per_copy=8,
            evaluates_apart=False,
            one_instance=self.editor,
            starts_on_demand=False,
            steps_in_process=False,
            gives_frames=False,
            loads_unity_models=True,
            has_named_agents=True,
        )

    def for_watching(self) -> Self:
        """Gives the section for a person to watch: in a window, in real time, or slower if `time_scale` is under 1."""
        resolution = max(self.resolution, (1280, 720))
        watched = {"graphics": True, "wall_clock": True, "time_scale": min(self.time_scale, 1)}
        return self.model_copy(update=watched | {"resolution": resolution})

    @field_validator("grid_sensors", mode="before")
    @classmethod
    def _a_word_or_names(cls, value: Any) -> Any:
        if value is None or isinstance(value, bool):
            return "auto" if value else "none"
        if isinstance(value, str) and value.strip().lower() in ("auto", "none"):
            return value.strip().lower()
        names = [value] if isinstance(value, str) else value
        if not isinstance(names, list | tuple) or not all(isinstance(name, str) and name.strip() for name in names):
            raise ValueError("must be auto, none, or the names of sensors")
        return names

    @field_validator("path")
    @classmethod
    def _one_or_by_platform(cls, path: Any) -> str | dict[str, str] | None:
        if path is None or (isinstance(path, str) and path.strip()):
            return path
        if not isinstance(path, dict) or not all(isinstance(each, str) for each in path.values()):
            raise ValueError("must be a path, or a path for each platform")
        unknown = [name for name in path if str(name).lower() not in _PLATFORMS]
        if unknown:
            raise ValueError(f"the platforms are linux, windows and macos, not {unknown[0]!r}")
        return {_PLATFORMS[name.lower()]: each for name, each in path.items()}

    @model_validator(mode="after")
    def _name_it(self) -> Self:
        path = next(iter(self.path.values()), None) if isinstance(self.path, dict) else self.path
        self.id = self.id or (PurePath(path).stem if path else "Unity")
        return self

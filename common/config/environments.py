"""The `env` section, whose keys depend on its `kind`."""

from dataclasses import dataclass
from pathlib import PurePath
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Discriminator, Field, JsonValue, Tag, field_validator, model_validator

from common.config.keys import Key
from common.config.values import Copies, Count, Name, Number, OneOrMany, Positive, Section
from common.errors import InputError

BUILT_IN_PLAYERS = ("zero", "random")
_COPIES = Key(aliases=("num_envs", "n_envs"), derived=True)
_PLATFORMS = {"linux": "linux", "windows": "windows", "win32": "windows", "macos": "macos", "darwin": "macos"}


class WrapperConfig(Section):
    """One entry of `env.wrappers`."""

    name: Name
    """A class in `gymnasium.wrappers`, `KeepObservations`, or `my_module:MyWrapper`."""
    kwargs: dict[str, JsonValue] = Field(default_factory=dict)
    """Its keyword arguments."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value


@dataclass(frozen=True)
class Abilities:
    """What an environment can do. Code outside its own package reads this, and never tests `env.kind`."""

    agents_per_copy: int = 1
    """About how many agents act in one copy. The default sizes of rollouts and batches follow from it."""
    evaluates_apart: bool = True
    """Whether further copies can be started for evaluations. If not, an evaluation borrows the training copies."""
    one_instance: bool = False
    """Whether there is only one, which a person starts. It then serves one actor, and is never opened to check it."""
    steps_in_process: bool = True
    """Whether its steps run the user's Python, which needs a watchdog to notice a hang."""
    gives_frames: bool = True
    """Whether it can render frames for a video."""
    action_repeat: int = 1
    """How many of its own steps it takes for each action."""
    loads_unity_models: bool = False
    """Whether it can run the file that `covey export --unity` writes."""


class EnvConfig(Section):
    """The keys that every kind of environment has."""

    kind: Annotated[str, Key(fixed_on_resume=True)]
    reward_scale: Positive = 1.0
    """The learner multiplies rewards by this. Reported returns stay unscaled."""
    max_steps: Annotated[Count | None, Key(aliases=("max_episode_steps",))] = None
    """Truncate episodes after this many of the environment's own steps, in place of its registered limit."""
    step_timeout: Positive = 60
    """Seconds after which a step or reset counts as hung, and its environment is rebuilt."""


class GymnasiumConfig(EnvConfig):
    """The `env` section for a Gymnasium environment."""

    kind: Literal["gymnasium"] = "gymnasium"
    """A Gymnasium environment. This is the default."""
    id: Annotated[Name, Key(aliases=("env_id",), fixed_on_resume=True)]
    """Its id. `my_module:MyEnv-v0` first imports the module that registers it."""
    kwargs: dict[str, JsonValue] = Field(default_factory=dict)
    """Keyword arguments for `gymnasium.make`."""
    copies: Annotated[Copies, _COPIES] = 8
    """Copies that each actor steps together."""
    wrappers: Annotated[list[WrapperConfig], OneOrMany] = Field(default_factory=list)
    """Wrappers to apply, innermost first: each a name, or `{name: ..., kwargs: ...}`."""
    reset_options: dict[str, JsonValue] | None = None
    """The `options` passed to every reset."""
    action_repeat: Annotated[Count, Field(le=1000)] = 1
    """Take each action this many times and sum the rewards. That counts as one step."""
    subprocess: bool = False
    """Step each copy in a process of its own, for slow simulators or those with global state."""

    @property
    def abilities(self) -> Abilities:
        """What this environment can do."""
        return Abilities(action_repeat=self.action_repeat)


def _as_word(value: Any) -> Any:
    return str(value) if isinstance(value, int | float) else value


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
    copies: Annotated[Copies, _COPIES] = 1
    """Players that each actor steps together."""
    args: Annotated[list[Annotated[str, BeforeValidator(_as_word)]], OneOrMany] = Field(default_factory=list)
    """Further arguments for the player."""
    scene: Name | None = None
    """Passed as `--mlagents-scene-name`, which a script in the build must read, as the examples' Startup does."""
    graphics: bool = False
    """Let the player render, which cameras need."""
    time_scale: Annotated[Positive, Field(le=100)] = 20
    """How much faster than real time the scene runs."""
    resolution: tuple[Annotated[Count, Field(le=16_384)], Annotated[Count, Field(le=16_384)]] = (84, 84)
    """The width and height of the player's window."""
    areas: Copies = 1
    """How many training areas a Training Area Replicator makes."""
    parameters: dict[str, Annotated[Number, Field(ge=-1e38, le=1e38)]] = Field(default_factory=dict)
    """Environment parameters, sent before each reset."""
    behavior: Name | None = None
    """The behaviour to train, if there are several. All its teams share the policy, unless it ends in `?team=N`."""
    others: Annotated[dict[str, Name], Key(path=True)] = Field(default_factory=dict)
    """How each other behaviour acts: `zero` (the default), `random`, or a run directory or checkpoint."""
    group_reward: Number = 1.0
    """The weight with which a group's reward is added to each of its agents' own."""
    rays: dict[str, Count] = Field(default_factory=dict)
    """Ray sensors to read with a 1-D convolution, each with its values for one ray: its tags + 2."""
    plain_sensors: Annotated[list[Name], OneOrMany] = Field(default_factory=list)
    """Sensors of three dimensions that hold plain numbers, and not an image."""
    raw_order: Literal["channels_last", "as_declared"] = "channels_last"
    """The order of an uncompressed image's values. Unity writes them channels-last, whatever shape it declares."""
    start_timeout: Positive = 120
    """Seconds that a player may take to connect, or to reset."""

    @property
    def abilities(self) -> Abilities:
        """What this environment can do."""
        return Abilities(
            agents_per_copy=8,
            evaluates_apart=False,
            one_instance=self.editor,
            steps_in_process=False,
            gives_frames=False,
            loads_unity_models=True,
        )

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


ENVIRONMENTS: dict[str, type[EnvConfig]] = {"gymnasium": GymnasiumConfig, "unity": UnityConfig}


def environment_kind(section: Any) -> str:
    """Gives the kind that an `env` section names, whether or not it has been validated."""
    kind = section.get("kind", "gymnasium") if isinstance(section, dict) else getattr(section, "kind", "gymnasium")
    return str(kind).strip().lower()


AnyEnvironment = Annotated[
    Annotated[GymnasiumConfig, Tag("gymnasium")] | Annotated[UnityConfig, Tag("unity")], Discriminator(environment_kind)
]


def unity_settings(unity_path: PurePath | None, editor: bool) -> dict[str, Any]:
    """Gives the keys of `env` that --unity-path and --editor stand for."""
    if unity_path and editor:
        raise InputError("give --unity-path or --editor, not both")
    if unity_path:
        return {"path": str(unity_path), "editor": False}
    return {"editor": True} if editor else {}


def for_this_machine(config: AnyEnvironment, unity_path: PurePath | None, editor: bool) -> AnyEnvironment:
    """Gives the `env` section with this process's own flags in place of the run's values."""
    settings = unity_settings(unity_path, editor)
    if settings and not isinstance(config, UnityConfig):
        raise InputError(f"--unity-path and --editor are for env.kind: unity, but {config.id} is a Gymnasium id")
    return config.model_copy(update=settings)

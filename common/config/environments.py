"""The `env` section, whose keys depend on its `kind`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    JsonValue,
    Tag,
    ValidationInfo,
    field_validator,
    model_validator,
)

from common.config.keys import Key, keys_of
from common.config.values import MAX_COPIES, Copies, Count, Name, Number, OneOrMany, Positive, Section
from common.errors import InputError

_COPIES = Key(aliases=("num_envs", "n_envs"), derived=True)
_VARIES = Key(varies=True)
_CHANGES_SCORES = Key(changes_scores=True)
_NEW = Key(after_first_release=True)
_PLATFORMS = {"linux": "linux", "windows": "windows", "win32": "windows", "macos": "macos", "darwin": "macos"}


Reading = Literal["vector", "image", "codes", "ignore", "channels_first", "channels_last"]
Aggregation = Literal["sum", "mean", "last", "min", "max"]
Autoreset = Literal["auto", "next_step", "same_step", "disabled"]
MAX_METRICS = 128
MAX_METRIC_NAME = 128


def _as_word(value: Any) -> Any:
    return str(value) if isinstance(value, int | float) else value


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
    """Whether there is only one. It then serves one actor, and is never opened just to check it."""
    admits_one_actor: bool = False
    """Whether the evolver must hold off a second actor, which would open the same robot or simulator again."""
    admits_one_copy: bool = False
    """Whether that actor may step only one copy. The one instance of a vector environment may hold many."""
    starts_on_demand: bool = True
    """Whether it can start just the episodes that it is asked for. If not, its agents start again by themselves."""
    whole_episodes: bool = False
    """Whether an actor evaluates, and takes up a new lesson, only between training episodes."""
    real_time: bool = False
    """Whether an actor must never wait within an episode."""
    steps_in_process: bool = True
    """Whether its steps run the user's Python, which needs a watchdog to notice a hang."""
    gives_frames: bool = True
    """Whether it can render frames for a video."""
    action_repeat: int = 1
    """How many of its own steps it takes for each action."""
    loads_unity_models: bool = False
    """Whether it can run the file that `covey export --unity` writes."""
    has_named_agents: bool = False
    """Whether its agents can be shared out among policies and teams."""
    is_game: bool = False
    """Whether they always are. A Unity scene is a game only if the config asks for something that needs one."""


class EnvConfig(Section):
    """The keys that every kind of environment has."""

    kind: Annotated[str, Key(fixed_on_resume=True)]
    reward_scale: Positive = 1.0
    """The learner multiplies rewards by this. Reported returns stay unscaled."""
    clip_rewards: Annotated[Positive | None, _NEW] = None
    """The learner first clips rewards to within this of zero, as is usual for Atari. Reported returns stay whole."""
    normalize_rewards: Annotated[
        bool,
        Key(("norm_reward",), fixed_on_resume=True, derived=True, after_first_release=True, in_first_release=False),
    ] = True
    """Scale very small or large rewards by a power of ten. Default: on, unless a key in their unit is set."""
    max_steps: Annotated[Count | None, Key(aliases=("max_episode_steps",), varies=True)] = None
    """Truncate episodes after this many of the environment's own steps, in place of its registered limit."""
    step_timeout: Positive = 60
    """Seconds after which a step or reset counts as hung, and its environment is rebuilt."""


class PythonEnvConfig(EnvConfig):
    """The keys of an environment that is a Python object."""

    id: Annotated[Name, Key(aliases=("env_id",), fixed_on_resume=True, varies=True)]
    """A registered id, or a class, a factory or an id in a module or file, as in `shop:Shop` or `shop.py:Shop-v0`."""
    import_path: Annotated[list[Name], OneOrMany, Key(path=True, after_first_release=True)] = Field(
        default_factory=list
    )
    """Folders with the modules of `id` and `wrappers`. The config's folder or the current one is added if needed."""
    version: Annotated[Name | None, BeforeValidator(_as_word), Key(changes_scores=True, after_first_release=True)] = (
        None
    )
    """Any text. Change it when the task changes where Covey cannot see, as in its data, to forget the old best."""
    kwargs: Annotated[dict[str, JsonValue], _VARIES] = Field(default_factory=dict)
    """Keyword arguments for the class or factory."""
    wrappers: Annotated[list[WrapperConfig], OneOrMany, _VARIES] = Field(default_factory=list)
    """Wrappers to apply, innermost first: each a name, or `{name: ..., kwargs: ...}`."""
    reset_options: Annotated[dict[str, JsonValue] | None, _VARIES] = None
    """The `options` passed to every reset."""
    observations: Annotated[dict[str, Reading], Key(fixed_on_resume=True, after_first_release=True)] = Field(
        default_factory=dict
    )
    """How to read a part, in place of Covey's guess: `vector`, `image`, `codes` or `ignore`, as in `{grid: codes}`."""
    mask: Annotated[Name, Key(after_first_release=True, in_first_release="info")] = "auto"
    """Where the action mask comes from: `auto`, `info`, `action_masks`, `none`, or a part of the observation."""

    @field_validator("observations", "metrics", mode="before", check_fields=False)
    @classmethod
    def _by_path(cls, value: Any, info: ValidationInfo) -> Any:
        """A nested name may be written nested or with slashes. One word alone is for the whole observation."""
        if isinstance(value, str) and info.field_name == "observations":
            value = {"observation": value}
        return dict(_words_by_path(value)) if isinstance(value, Mapping) else value

    @field_validator("mask", mode="before")
    @classmethod
    def _from_boolean(cls, value: Any) -> Any:
        if value is None or isinstance(value, bool):
            return "auto" if value else "none"
        return value


class GymnasiumConfig(PythonEnvConfig):
    """The `env` section for a Gymnasium environment."""

    kind: Literal["gymnasium"] = "gymnasium"
    """A Gymnasium environment. This is the default."""
    copies: Annotated[Copies, _COPIES] = 8
    """Copies that each actor steps together. With `one_instance` or `real_time` the default is 1."""
    action_repeat: Annotated[Count, Field(le=1000), _CHANGES_SCORES] = 1
    """Take each action this many times and sum the rewards. That counts as one step."""
    vector: Annotated[Literal["auto", "always", "never"], Key(after_first_release=True, in_first_release="never")] = (
        "auto"
    )
    """Whether to step the environment's native vector form. `auto` does so where that gives the same task."""
    autoreset: Annotated[Autoreset, _NEW] = "auto"
    """When a vector environment resets a copy, in place of what it declares: `next_step`, `same_step` or `disabled`."""
    subprocess: bool = False
    """Step the copies in child processes, for slow simulators or those with global state. `processes` says how many."""
    processes: Annotated[Literal["auto", "each"] | Copies, Key(after_first_release=True, in_first_release="each")] = (
        "auto"
    )
    """How many processes share the copies, or `each` for one a copy. `auto` shares only where that is safe."""
    keep_normalizers: Annotated[bool, Key(fixed_on_resume=True, after_first_release=True, in_first_release=True)] = (
        False
    )
    """Let wrappers such as NormalizeObservation run, though each copy then has statistics of its own."""
    metrics: Annotated[
        dict[Annotated[Name, Field(max_length=MAX_METRIC_NAME)], Aggregation], Field(max_length=MAX_METRICS), _NEW
    ] = Field(default_factory=dict)
    """Numbers in `info` to aggregate over an episode by `sum`, `mean`, `last`, `min` or `max`, as in `{cost: sum}`."""
    one_instance: Annotated[bool, _NEW] = False
    """Make exactly one instance, as for a robot or a licensed simulator. It evaluates between training episodes."""
    real_time: Annotated[bool, _NEW] = False
    """Wait for replay, take a new policy and evaluate only between episodes, so that none is ever stalled."""

    @property
    def abilities(self) -> Abilities:
        """What this environment can do."""
        return Abilities(
            evaluates_apart=not self.one_instance,
            one_instance=self.one_instance,
            admits_one_actor=self.one_instance,
            admits_one_copy=self.one_instance and self.vector != "always",
            whole_episodes=self.one_instance or self.real_time,
            real_time=self.real_time,
            action_repeat=self.action_repeat,
        )

    @field_validator("vector", mode="before")
    @classmethod
    def _always_or_never(cls, value: Any) -> Any:
        if value is None:
            return "auto"
        return ("always" if value else "never") if isinstance(value, bool) else value

    @field_validator("processes", mode="before")
    @classmethod
    def _a_word_or_a_count(cls, value: Any) -> Any:
        word = "auto" if value is None else str(value).strip().lower()
        if word not in ("auto", "each") and not (word.isdecimal() and 1 <= int(word) <= MAX_COPIES):
            raise ValueError(f"must be auto, each, or a whole number from 1 to {MAX_COPIES:,}")
        return word

    @model_validator(mode="after")
    def _processes_need_subprocess(self) -> Self:
        if self.processes != "auto" and "subprocess" not in self.model_fields_set:
            self.subprocess = True
        if isinstance(self.processes, int) and not self.subprocess:
            raise ValueError(f"env.processes is {self.processes}, which needs env.subprocess: true")
        return self

    @model_validator(mode="after")
    def _one_copy_by_default(self) -> Self:
        if self.abilities.whole_episodes and "copies" not in self.model_fields_set:
            self.copies = 1
        return self


class PettingZooConfig(PythonEnvConfig):
    """The `env` section for a PettingZoo environment."""

    kind: Literal["pettingzoo"] = "pettingzoo"
    """A PettingZoo environment, in its parallel or its turn-based (AEC) form."""
    copies: Annotated[Copies, _COPIES] = 32
    """Matches that each actor plays together."""

    @property
    def abilities(self) -> Abilities:
        """What this environment can do."""
        return Abilities(has_named_agents=True, is_game=True)


def _words_by_path(values: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _words_by_path(value, f"{prefix}{key}/")
        elif value is not None:  # a later layer removes an entry with null
            yield f"{prefix}{key}", value.strip().lower() if isinstance(value, str) else value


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
    args: Annotated[list[Annotated[str, BeforeValidator(_as_word)]], OneOrMany, _CHANGES_SCORES] = Field(
        default_factory=list
    )
    """Further arguments for the player."""
    scene: Annotated[Name | None, _CHANGES_SCORES] = None
    """Passed as `--mlagents-scene-name`, which a script in the build must read, as the examples' Startup does."""
    graphics: bool = False
    """Let the player render, which cameras need. It then needs a display."""
    time_scale: Annotated[Positive, Field(le=100)] = 20
    """Unity's time scale. Each frame advances the scene by this many sixtieths of a second."""
    wall_clock: Annotated[bool, _NEW] = False
    """Run at `time_scale` times real time, and not as fast as frames can be made. `--render` sets it."""
    resolution: tuple[Annotated[Count, Field(le=16_384)], Annotated[Count, Field(le=16_384)]] = (84, 84)
    """The width and height of the player's window."""
    areas: Copies = 1
    """How many training areas a Training Area Replicator makes."""
    parameters: Annotated[dict[str, Annotated[Number, Field(ge=-1e38, le=1e38)]], _VARIES] = Field(default_factory=dict)
    """Environment parameters, sent before each reset."""
    behavior: Annotated[Name | None, _CHANGES_SCORES] = None
    """The behaviour to train, if there are several. All its teams share the policy, unless it ends in `?team=N`."""
    others: Annotated[dict[str, Name], Key(path=True, changes_scores=True)] = Field(default_factory=dict)
    """How each other behaviour acts: `zero` (the default), `random`, or a run directory or checkpoint."""
    group_reward: Annotated[Number, _CHANGES_SCORES] = 1.0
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


ENVIRONMENTS: dict[str, type[EnvConfig]] = {
    "gymnasium": GymnasiumConfig,
    "pettingzoo": PettingZooConfig,
    "unity": UnityConfig,
}


def environment_kind(section: Any) -> str:
    """Gives the kind that an `env` section names, whether or not it has been validated."""
    kind = section.get("kind", "gymnasium") if isinstance(section, dict) else getattr(section, "kind", "gymnasium")
    return str(kind).strip().lower()


def as_first_release_meant(section: Mapping[str, Any]) -> dict[str, Any]:
    """Completes a stored `env` section, which lists every key of its release, so that its run behaves as it did."""
    facts = keys_of(ENVIRONMENTS.get(environment_kind(section), EnvConfig))
    earlier = {name: key.in_first_release for name, key in facts.items() if key.in_first_release is not None}
    return earlier | dict(section)


AnyEnvironment = Annotated[
    Annotated[GymnasiumConfig, Tag("gymnasium")]
    | Annotated[PettingZooConfig, Tag("pettingzoo")]
    | Annotated[UnityConfig, Tag("unity")],
    Discriminator(environment_kind),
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
        kind = "Gymnasium" if isinstance(config, GymnasiumConfig) else "PettingZoo"
        raise InputError(f"--unity-path and --editor are for env.kind: unity, but {config.id} is a {kind} id")
    return config.model_copy(update=settings)

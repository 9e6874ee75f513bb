"""The `env` section for an environment that is a Python object: Gymnasium's or PettingZoo's."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, ValidationInfo, field_validator, model_validator

from common.config.environments.base import CHANGES_SCORES, COPIES, VARIES, Abilities, EnvConfig, as_word
from common.config.keys import NEW, Key
from common.config.values import MAX_COPIES, Copies, Count, Name, OneOrMany, Section

Reading = Literal["vector", "image", "codes", "ignore", "channels_first", "channels_last"]
Aggregation = Literal["sum", "mean", "last", "min", "max"]
Autoreset = Literal["auto", "next_step", "same_step", "disabled"]
MAX_METRICS = 128
MAX_METRIC_NAME = 128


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


class PythonEnvConfig(EnvConfig):
    """The keys of an environment that is a Python object."""

    id: Annotated[Name, Key(aliases=("env_id",), fixed_on_resume=True, varies=True)]
    """A registered id, or a class, a factory or an id in a module or file, as in `shop:Shop` or `shop.py:Shop-v0`."""
    import_path: Annotated[list[Name], OneOrMany, Key(path=True, after_first_release=True)] = Field(
        default_factory=list
    )
    """Folders with the modules of `id` and `wrappers`. The config's folder or the current one is added if needed."""
    version: Annotated[Name | None, BeforeValidator(as_word), Key(changes_scores=True, after_first_release=True)] = None
    """Any text. Change it when the task changes where Covey cannot see, as in its data, to forget the old best."""
    kwargs: Annotated[dict[str, JsonValue], VARIES] = Field(default_factory=dict)
    """Keyword arguments for the class or factory."""
    wrappers: Annotated[list[WrapperConfig], OneOrMany, VARIES] = Field(default_factory=list)
    """Wrappers to apply, innermost first: each a name, or `{name: ..., kwargs: ...}`."""
    reset_options: Annotated[dict[str, JsonValue] | None, VARIES] = None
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
    copies: Annotated[Copies, COPIES] = 8
    """Copies that each actor steps together. With `one_instance` or `real_time` the default is 1."""
    action_repeat: Annotated[Count, Field(le=1000), CHANGES_SCORES] = 1
    """Take each action this many times and sum the rewards. That counts as one step."""
    vector: Annotated[Literal["auto", "always", "never"], Key(after_first_release=True, in_first_release="never")] = (
        "auto"
    )
    """Whether to step the environment's native vector form. `auto` does so where that gives the same task."""
    autoreset: Annotated[Autoreset, NEW] = "auto"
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
        dict[Annotated[Name, Field(max_length=MAX_METRIC_NAME)], Aggregation], Field(max_length=MAX_METRICS), NEW
    ] = Field(default_factory=dict)
    """Numbers in `info` to aggregate over an episode by `sum`, `mean`, `last`, `min` or `max`, as in `{cost: sum}`."""
    one_instance: Annotated[bool, NEW] = False
    """Make exactly one instance, as for a robot or a licensed simulator. It evaluates between training episodes."""
    real_time: Annotated[bool, NEW] = False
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
    copies: Annotated[Copies, COPIES] = 32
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

"""Every config key outside `algorithm`, with its default and meaning."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, StringConstraints, ValidationError, field_validator, model_validator

from common.config.algorithms import AnyAlgorithm, SacConfig
from common.config.evolution import EvolutionConfig
from common.config.values import Count, Fraction, NonNegative, Number, OneOrMany, Positive, Section, Whole
from common.errors import suggest
from common.window import Window

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Copies = Annotated[Count, Field(le=4096)]
Width = Annotated[Count, Field(le=16_384)]
Episodes = Annotated[Count, Field(le=100_000)]

_SHAPING = {f"algorithm.{name}" for name in ("batch_size", "sequence_length", "critics", "target_critics")}


class WrapperConfig(Section):
    name: Name
    """A class in `gymnasium.wrappers`, `KeepObservations`, or `my_module:MyWrapper`."""
    kwargs: dict[str, JsonValue] = Field(default_factory=dict)
    """Its keyword arguments."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value


class EnvConfig(Section):
    kind: Literal["gymnasium"] = "gymnasium"
    """What runs the environment."""
    id: Name
    """A Gymnasium id. `my_module:MyEnv-v0` first imports the module that registers it."""
    kwargs: dict[str, JsonValue] = Field(default_factory=dict)
    """Keyword arguments for `gymnasium.make`."""
    copies: Copies = 8
    """Copies that each actor steps together."""
    wrappers: Annotated[list[WrapperConfig], OneOrMany] = Field(default_factory=list)
    """Wrappers to apply, innermost first: each a name, or `{name: ..., kwargs: ...}`."""
    reset_options: dict[str, JsonValue] | None = None
    """The `options` passed to every reset."""
    action_repeat: Annotated[Count, Field(le=1000)] = 1
    """Take each action this many times and sum the rewards. That counts as one step."""
    reward_scale: Positive = 1.0
    """The learner multiplies rewards by this. Reported returns stay unscaled."""
    max_steps: Count | None = None
    """Truncate episodes after this many of the environment's own steps, in place of its registered limit."""
    subprocess: bool = False
    """Step each copy in a process of its own, for slow simulators or those with global state."""
    step_timeout: Positive = 60
    """Seconds after which a step or reset counts as hung, and its environment is rebuilt."""


class NetworkConfig(Section):
    hidden: Annotated[list[Width], Field(max_length=64), OneOrMany] = [128, 128]
    """Layer widths of the policy and of each critic."""
    layer_norm: bool = True
    """Normalise the critics' hidden layers, which steadies high learning rates."""
    normalize: bool = True
    """Standardise vector observations by their running mean and deviation, clipped to 5."""
    cnn: Literal["auto", "small", "nature"] = "auto"
    """The image encoder. `auto` takes `nature` for images of at least 64 pixels a side."""
    memory: Literal["none", "gru", "lstm"] = "none"
    """A recurrent layer over the observation and the previous action."""
    memory_size: Width = 64
    """Its width."""
    file: Name | None = None
    """A Python file that supplies an encoder, memory, policy or critic. Relative to the config that names it."""
    arguments: dict[str, JsonValue] = Field(default_factory=dict)
    """Keyword arguments for the parts in `file`. Each part gets those that it names."""

    @property
    def state_size(self) -> int:
        return self.memory_size * {"none": 0, "gru": 1, "lstm": 2}[self.memory]


class ReplayConfig(Section):
    capacity: Count | None = None
    """Steps that a table holds; each episode takes one more slot. Default: a million, or what fits in 4 GiB."""
    min_size: Count = 1000
    """Steps to collect, with random actions, before learning starts."""
    samples_per_insert: Positive | None = 64
    """Steps trained on for each step collected. Whichever side is ahead waits. Null lets both run freely."""
    slack: NonNegative = 64
    """How many collected steps either side may be ahead by."""
    sampler: Literal["uniform", "proportional", "rank"] = "uniform"
    """How windows are drawn: evenly, in proportion to their error, or by its rank."""
    alpha: Fraction = 0.6
    """How strongly priorities count."""
    beta: Fraction = 0.5
    """The exponent of the importance weights at the start."""
    beta_updates: Count = 100_000
    """Updates over which it rises to 1."""
    snapshot_seconds: Positive | None = 10
    """How often a server with a --state-dir saves its tables, as that of `covey train` does. Null: never."""
    refresh_states: bool = False
    """With memory: write the learner's newer recurrent states back over the stored ones."""


class ActorConfig(Section):
    count: Annotated[Count, Field(le=1024)] = 1
    """Actors that `covey train` starts, and at least one for each table."""
    pull_seconds: Annotated[NonNegative, Field(le=3600)] = 0.2
    """The least time between an actor's pulls of new policy variables."""
    send_steps: Annotated[Count, Field(le=65_536)] = 64
    """Steps that an actor collects before it sends them. It sends more at a time while replay never holds it back."""
    noise: NonNegative | None = None
    """Extra exploration: a deviation before the tanh, or epsilon for discrete actions. Default: 0, or 0.1 for dqn."""
    lowest_noise: Positive | None = None
    """Give each actor its own level, in a geometric ladder from `noise` down to this."""
    noise_correlation: Annotated[NonNegative, Field(lt=1)] | None = None
    """The chance that an agent keeps its noise for another step. Default: 0.75, or 0 with importance correction."""
    inference: Literal["local", "central"] = "local"
    """`central` asks the learner for actions, for policies too large for the workers."""


class LearnerConfig(Section):
    threads: Annotated[Count, Field(le=1024)] | None = None
    """Compute threads. Default: the cores that other Covey processes leave free, if the network can use them."""
    compile: Literal["auto", "always", "never"] = "auto"
    """`auto` compiles the update in the background once a run has trained for a while. `always` does it first."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """`bfloat16` runs the networks' layers in half precision, for GPUs that are faster at it."""

    @field_validator("compile", mode="before")
    @classmethod
    def _from_boolean(cls, value: Any) -> Any:
        return ("always" if value else "never") if isinstance(value, bool) else value


class EvaluationConfig(Section):
    every_steps: Count = 5000
    """Environment steps between evaluations."""
    episodes: Episodes = 10
    """Episodes in each."""
    copies: Copies = 10
    """Copies of the environment that play them."""
    max_steps: Count = 10_000
    """Cuts off evaluation episodes in an environment that has no step limit."""
    confirm_episodes: Episodes = 100
    """Fresh episodes that must confirm a score that meets `stop.return`."""
    confirm_margin: NonNegative = 1.0
    """Standard errors by which their mean must clear it."""


class CheckpointConfig(Section):
    every_seconds: Positive = 60
    """The longest time between checkpoints. Each evaluation saves one too."""
    keep: Count = 3
    """Recent checkpoints to keep, besides the best."""
    start_from: Name | None = None
    """A run directory or checkpoint file whose weights this run starts with."""


class StopConfig(Section):
    env_steps: Count | None = 1_000_000
    """Stop after this many environment steps."""
    updates: Count | None = None
    """Stop after this many gradient steps."""
    seconds: Positive | None = None
    """Stop after this much training time."""
    return_: Number | None = Field(default=None, alias="return")
    """Stop once an evaluation reaches this mean return, and fresh episodes confirm it."""


class Config(Section):
    env: EnvConfig
    """The task."""
    algorithm: AnyAlgorithm = Field(default_factory=SacConfig)
    """What learns it."""
    network: NetworkConfig = Field(default_factory=NetworkConfig)
    """The networks."""
    replay: ReplayConfig = Field(default_factory=ReplayConfig)
    """How experience is kept and drawn."""
    actor: ActorConfig = Field(default_factory=ActorConfig)
    """How experience is collected."""
    learner: LearnerConfig = Field(default_factory=LearnerConfig)
    """How updates are computed."""
    evaluation: EvaluationConfig = Field(default_factory=EvaluationConfig)
    """How policies are scored, without noise."""
    checkpoint: CheckpointConfig = Field(default_factory=CheckpointConfig)
    """What is saved."""
    evolution: EvolutionConfig = Field(default_factory=EvolutionConfig)
    """The population."""
    stop: StopConfig = Field(default_factory=StopConfig)
    """When the run ends: whichever comes first."""
    seed: Whole = 0
    """Seeds every process's random stream."""

    @model_validator(mode="after")
    def _fill_dependent_defaults(self) -> Self:
        algorithm, recurrent = self.algorithm, self.network.memory != "none"
        algorithm.batch_size = algorithm.batch_size or (32 if recurrent else 256)
        algorithm.sequence_length = algorithm.sequence_length or (8 if recurrent else 1)
        if algorithm.burn_in is None:
            algorithm.burn_in = min(4, algorithm.sequence_length) if recurrent else 0
        if self.actor.noise is None:
            self.actor.noise = 0.1 if algorithm.name == "dqn" else 0.0
        if self.actor.noise_correlation is None:
            self.actor.noise_correlation = 0.0 if algorithm.needs_log_probs else 0.75
        return self

    @model_validator(mode="after")
    def _check_search(self) -> Self:
        numbers = [f"algorithm.{name}" for name, value in self.algorithm if not isinstance(value, str | bool)]
        searchable = [key for key in [*numbers, "actor.noise"] if key not in _SHAPING]
        for key, rule in self.evolution.search.items():
            if key in _SHAPING or key.startswith("network."):
                raise ValueError(
                    f"evolution.search: {key} changes shapes, so members could not take each other's state"
                )
            if key not in searchable:
                raise ValueError(f"evolution.search: {key} cannot be searched; {suggest(key, searchable)}")
            section, name = getattr(self, key.partition(".")[0]), key.partition(".")[2]
            for value in rule.choice or rule.bounds:
                try:
                    type(section).model_validate(section.model_dump() | {name: value})
                except ValidationError as error:
                    raise ValueError(
                        f"evolution.search: {key} cannot be {value:g}: {error.errors()[0]['msg']}"
                    ) from None
        if self.evolution.share_replay and (self.replay.sampler != "uniform" or self.network.memory != "none"):
            raise ValueError(
                "evolution.share_replay needs replay.sampler: uniform and network.memory: none, "
                "since priorities and recurrent states belong to one network"
            )
        return self

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        replay, window = self.replay, self.window
        if replay.capacity is not None and replay.min_size > replay.capacity:
            raise ValueError(
                f"replay.min_size ({replay.min_size}) is more than replay.capacity ({replay.capacity}), "
                "so learning could never start"
            )
        if replay.capacity is not None and replay.capacity < self.least_capacity:
            raise ValueError(
                f"replay.capacity ({replay.capacity}) cannot hold a window from each of env.copies "
                f"({self.env.copies}): it needs at least {self.least_capacity}"
            )
        if self.network.memory == "none" and (window.burn_in or replay.refresh_states):
            raise ValueError("algorithm.burn_in and replay.refresh_states need network.memory: gru or lstm")
        if replay.refresh_states and window.burn_in > window.trained:
            raise ValueError("replay.refresh_states needs algorithm.burn_in to be at most algorithm.sequence_length")
        if self.actor.lowest_noise is not None and self.actor.lowest_noise > (self.actor.noise or 0):
            raise ValueError(
                f"actor.lowest_noise ({self.actor.lowest_noise}) is above actor.noise ({self.actor.noise})"
            )
        if self.actor.noise_correlation and self.algorithm.needs_log_probs:
            raise ValueError("importance correction needs independent noise, so set actor.noise_correlation to 0")
        if self.network.arguments and self.network.file is None:
            raise ValueError("network.arguments needs network.file")
        return self

    @property
    def window(self) -> Window:
        """Wide enough for any member's settings. Each masks what it does not use."""
        algorithm, search = self.algorithm, self.evolution.search
        burn_in, n_step = (
            int(search[key].bounds[1]) if key in search else own
            for key, own in (("algorithm.burn_in", algorithm.burn_in or 0), ("algorithm.n_step", algorithm.n_step))
        )
        return Window(burn_in, algorithm.sequence_length or 1, n_step)

    def with_settings(self, settings: Mapping[str, float]) -> "Config":
        """The config of a member that has these values from the search space."""
        changed = self.model_copy(deep=True)
        for key, value in settings.items():
            section, _, name = key.partition(".")
            setattr(getattr(changed, section), name, round(value) if self.is_whole(key) else value)
        if (changed.actor.lowest_noise or 0) > (changed.actor.noise or 0):
            changed.actor.lowest_noise = None
        return changed

    def is_whole(self, key: str) -> bool:
        return key in ("algorithm.n_step", "algorithm.burn_in")

    def allows(self, key: str, value: float | None) -> bool:
        low, high = self.evolution.search[key].bounds
        return value is not None and low <= value <= high

    @property
    def batch_size(self) -> int:
        assert self.algorithm.batch_size is not None
        return self.algorithm.batch_size

    @property
    def least_capacity(self) -> int:
        return 2 * self.env.copies * self.window.rows

"""The sections of a config that have no file of their own: each key with its default and its meaning."""

import difflib
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, TypeAdapter, field_validator, model_validator

from common.config.keys import NEW, PER_MEMBER, REFINEMENT, Key
from common.config.values import (
    Copies,
    Count,
    Fraction,
    Name,
    NonNegative,
    Number,
    OneOrMany,
    Positive,
    Section,
    Whole,
    read_as,
)

Width = Annotated[Count, Field(le=16_384)]
Episodes = Annotated[Count, Field(le=100_000)]
Activation = Literal["relu", "tanh", "elu", "gelu", "silu", "leaky_relu"]


def _auto_or_a_number(value: Any) -> Any:
    """A union would report a wrong value twice, once for each of its types."""
    return "auto" if str(value).strip().lower() == "auto" else _CHANCE.validate_python(value)


def _auto_or_a_switch(value: Any) -> Any:
    if str(value).strip().lower() == "auto":
        return "auto"
    if (switch := read_as(bool, value)) is None:
        raise ValueError("must be true, false or auto")
    return switch


SwitchOrAuto = Annotated[bool | Literal["auto"], BeforeValidator(_auto_or_a_switch)]
_CHANCE: TypeAdapter[float] = TypeAdapter(Annotated[NonNegative, Field(lt=1)])
ChanceOrAuto = Annotated[float | Literal["auto"], BeforeValidator(_auto_or_a_number)]

_ARCHITECTURE = Key(changes_shapes=True, fixed_on_resume=True)
_BUILT_IN_SCORES = ("return", "success")


class NetworkConfig(Section):
    """The `network` section."""

    hidden: Annotated[
        list[Width], Field(max_length=64), OneOrMany, replace(_ARCHITECTURE, aliases=("net_arch",), derived=True)
    ] = [128, 128]
    """Layer widths of the policy and of each critic. `effort` chooses the default."""
    activation: Annotated[Activation, replace(_ARCHITECTURE, aliases=("activation_fn",), after_first_release=True)] = (
        "relu"
    )
    """The activation after each of those layers."""
    layer_norm: Annotated[SwitchOrAuto, replace(_ARCHITECTURE, derived=True)] = True
    """Normalise the hidden layers of critics and value networks. `auto`, the default in `sac`, goes by the spaces."""
    leaky_critics: Annotated[bool, replace(REFINEMENT, fixed_on_resume=True)] = False
    """Without `layer_norm`: critics use `leaky_relu` in place of `relu`, so that no unit dies. On in `sac`."""
    normalize: Annotated[bool, _ARCHITECTURE] = True
    """Standardise vector observations by their running mean and standard deviation, clipped to 5."""
    damp_sparse_inputs: Annotated[bool, replace(REFINEMENT, fixed_on_resume=True)] = False
    """With `normalize`: do not magnify inputs that are mostly zero, like contact forces. On in `sac` and `ppo`."""
    center_images: Annotated[bool, replace(_ARCHITECTURE, after_first_release=True)] = False
    """Subtract each pixel's running mean, so that small objects stand out from a fixed background."""
    cnn: Annotated[Literal["auto", "small", "nature", "light", "minatar", "board"], _ARCHITECTURE] = "auto"
    """The image encoder. `auto` takes `nature` from 64 pixels a side. On a CPU, `light` trains far faster."""
    memory: Annotated[Literal["none", "gru", "lstm"], _ARCHITECTURE] = "none"
    """A recurrent layer over the observation and the previous action."""
    memory_size: Annotated[Width, _ARCHITECTURE] = 64
    """Its width."""
    file: Annotated[Name | None, Key(changes_shapes=True, fixed_on_resume="presence", path=True)] = None
    """A Python file that supplies an encoder, memory, policy or critic. Relative to the config that names it."""
    arguments: Annotated[dict[str, JsonValue], _ARCHITECTURE] = Field(default_factory=dict)
    """Keyword arguments for the parts in `file`. Each part gets those that it names."""

    @field_validator("activation", mode="before")
    @classmethod
    def _from_class_name(cls, value: Any) -> Any:
        """Other libraries name the class, as in `nn.LeakyReLU`."""
        if not isinstance(value, str):
            return value
        return value.rpartition(".")[2].lower().replace("leakyrelu", "leaky_relu")

    @property
    def state_size(self) -> int:
        """The size of the recurrent state, which is 0 without memory. An LSTM's holds two vectors."""
        return self.memory_size * {"none": 0, "gru": 1, "lstm": 2}[self.memory]


class ReplayConfig(Section):
    """The `replay` section."""

    capacity: Annotated[Count | None, Key(aliases=("buffer_size",))] = None
    """Steps that a table holds; each episode takes one more slot. Default: a million, or what fits in 4 GiB."""
    min_size: Annotated[Count, Key(aliases=("learning_starts",), derived=True)] = 1000
    """Steps to collect, with random actions, before learning starts."""
    samples_per_insert: Annotated[Positive | None, replace(PER_MEMBER, derived=True)] = 64
    """Steps trained on for each step collected. Whichever side is ahead waits. Null lets both run freely."""
    slack: NonNegative = 64
    """How many collected steps either side may be ahead by."""
    sampler: Annotated[Literal["uniform", "proportional", "rank"], Key(derived=True)] = "uniform"
    """How windows are drawn: evenly, in proportion to their error, or by its rank (the default for `apex_sac`)."""
    recency: Annotated[NonNegative, Field(le=8), REFINEMENT] = 0
    """How strongly the `uniform` sampler favours newer steps. With 0 it does not."""
    alpha: Fraction = 0.6
    """How strongly priorities count."""
    beta: Fraction = 0.5
    """The exponent of the importance weights at the start."""
    beta_updates: Count = 100_000
    """Updates over which it rises to 1."""
    snapshot_seconds: Annotated[Positive | None, Key(derived=True)] = 10
    """How often a server with a --state-dir saves its tables. Unless given, it grows if saving is slow. Null: never."""
    compress: Annotated[Literal["auto", "always", "never"], NEW] = "auto"
    """Whether images are compressed, without loss. `auto` does so where it saves enough to pay for its time."""
    refresh_states: bool = False
    """With memory: write the learner's newer recurrent states back over the stored ones."""
    start_from: Annotated[Name | None, Key(path=True)] = None
    """A file from `covey replay --dump`, whose steps fill each new table."""
    hindsight: Annotated[bool, replace(NEW, aliases=("her",), fixed_on_resume=True)] = False
    """Also replay each step with goals that its episode reached later. It needs the environment's `compute_reward`."""
    hindsight_goals: Annotated[Count, Field(le=64), replace(NEW, aliases=("n_sampled_goal",), fixed_on_resume=True)] = 4
    """How many such goals each step has. It is drawn with any of them, or with its own, equally often."""


class ActorConfig(Section):
    """The `actor` section."""

    count: Annotated[Whole, Field(le=1024), Key(derived=True)] = 1
    """Actors that `covey train` starts: by default one for each member. Only an offline run may have none."""
    pull_seconds: Annotated[NonNegative, Field(le=3600)] = 0.2
    """The least time between an actor's pulls of new policy variables. On-policy actors pull at once."""
    pull_precision: Annotated[Literal["auto", "full", "half"], NEW] = "auto"
    """`half` pulls large weights as float16. `auto` does so over a slow link. On-policy actors always pull in full."""
    send_steps: Annotated[Count, Field(le=65_536)] = 64
    """Steps that an actor collects before it sends them. It sends more at a time while replay never holds it back."""
    noise: Annotated[NonNegative | None, Key(searchable=True, derived=True)] = None
    """Extra exploration: a std, or epsilon. Default: 0.1 in dqn, 0.3 in ddpg and d4pg, 1 to 0.05 in pqn, or 0."""
    noise_kind: Literal["gaussian", "ou"] = "gaussian"
    """`ou` is Ornstein-Uhlenbeck noise, for deterministic policies. It starts each episode at zero."""
    ou_theta: Annotated[Positive, Field(le=1)] = 0.15
    """How strongly it is pulled back to zero at each step."""
    noise_half_life: Count | None = None
    """Halve `noise` every this many environment steps."""
    lowest_noise: Positive | None = None
    """Give each actor its own level, in a geometric ladder from `noise` down to this."""
    noise_correlation: Annotated[ChanceOrAuto | None, replace(PER_MEMBER, derived=True)] = None
    """The chance of keeping noise for another step. Default: `auto`, by the actions, in `sac`; else 0.75, or 0."""
    inference: Literal["local", "central"] = "local"
    """`central` asks the learner for actions, for policies too large for the workers."""
    pipeline: Annotated[Literal["auto", "always", "never"], NEW] = "auto"
    """With central inference, whether one half of the copies steps while the other waits for its actions."""
    threads: Annotated[Count, Field(le=1024), NEW] = 1
    """Threads with which each actor runs its policy. More help only with large networks and cores to spare."""
    device: Annotated[Literal["cpu", "cuda"], NEW] = "cpu"
    """Where each actor runs its policy. `cuda` needs the package onnxruntime-gpu in place of onnxruntime."""


class LearnerConfig(Section):
    """The `learner` section."""

    threads: Annotated[Count, Field(le=1024)] | None = None
    """Compute threads. Default: the cores that other Covey processes leave free, if the network can use them."""
    compile: Literal["auto", "always", "never"] = "auto"
    """`auto` compiles the update after a while, and keeps it if faster. `always` does so first. A GPU gets a graph."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """`bfloat16` runs the networks' layers in half precision, for GPUs that are faster at it."""

    @field_validator("compile", mode="before")
    @classmethod
    def _from_boolean(cls, value: Any) -> Any:
        if isinstance(value, bool):
            return "always" if value else "never"
        return value


class EvaluationConfig(Section):
    """The `evaluation` section."""

    every_steps: Annotated[Count, Key(derived=True)] = 5000
    """Environment steps between evaluations. Unless given: 5,000, or 50,000 in Unity, or more to keep `time_share`."""
    time_share: Annotated[Positive, Field(le=1), NEW] = 0.1
    """The most of the time that evaluations take, unless `every_steps` is given or the run is `deterministic`."""
    episodes: Annotated[Whole, Field(le=100_000), Key(aliases=("n_eval_episodes",))] = 10
    """Episodes in each. With 0 there are no evaluations, and the latest checkpoint stands for the best."""
    copies: Annotated[Copies, Key(derived=True)] = 10
    """Copies of the environment that play them. With `env.real_time` the default is 1."""
    env: Annotated[dict[str, JsonValue], NEW] = Field(default_factory=dict)
    """Changes that are laid over `env` for evaluations, such as `{kwargs: {level: hard}}`. A value may be a range."""
    lesson: Annotated[Literal["last", "current"], NEW] = "last"
    """The lesson of the `curriculum` that evaluations play."""
    max_steps: Count = 10_000
    """Cuts off evaluation episodes in an environment that has no step limit."""
    final_seconds: Annotated[Positive | None, NEW] = None
    """How long the last evaluation may take. Default: a tenth of `stop.seconds`, or else as long as training took."""
    confirm_episodes: Episodes = 100
    """Fresh episodes that must confirm a score that meets `stop.return`."""
    confirm_margin: NonNegative = 1.0
    """Standard errors by which their mean must clear it."""
    success_return: Number | None = None
    """An episode with at least this return is a success. Default: one that ends with `info["is_success"]`."""
    sample: Annotated[bool | None, NEW] = None
    """Whether trained policies sample actions. Default: only after self-play with hidden or simultaneous moves."""
    best_by: Name = "return"
    """What chooses the best checkpoint: `return`, `success`, or a metric such as `env/profit`. Return breaks ties."""
    best_is: Annotated[Literal["highest", "lowest"], NEW] = "highest"
    """Which end of that metric is the best."""
    video: Annotated[bool, NEW] = False
    """Record the start of each evaluation's first episode, for the dashboard. The environment must render frames."""

    @field_validator("best_by")
    @classmethod
    def _as_a_metric(cls, name: str) -> str:
        """A name without `env/` is a metric too, unless it looks like a misspelling of the other two."""
        if name.lower() in _BUILT_IN_SCORES:
            return name.lower()
        if "/" not in name and (near := difflib.get_close_matches(name.lower(), _BUILT_IN_SCORES, n=1, cutoff=0.7)):
            raise ValueError(f"must be return, success or env/NAME; did you mean {near[0]!r}?")
        return "env/" + name.removeprefix("eval/").removeprefix("env/")


class CheckpointConfig(Section):
    """The `checkpoint` section."""

    every_seconds: Annotated[Positive, Key(derived=True)] = 60
    """The longest time between checkpoints. Unless given, it grows if saving is slow. Each evaluation saves one too."""
    keep: Count = 3
    """Recent checkpoints to keep, besides the best."""
    start_from: Annotated[Name | None, Key(path=True)] = None
    """A run directory or checkpoint file whose weights this run starts with. Those of `bc` suit any algorithm."""


class StopConfig(Section):
    """The `stop` section."""

    env_steps: Annotated[Count | None, Key(aliases=("total_timesteps", "n_timesteps"), derived=True)] = 1_000_000
    """Stop after this many environment steps. The default applies only if no other condition is given."""
    updates: Count | None = None
    """Stop after this many updates. An offline run with no other condition makes 100,000, or 20,000 in `bc`."""
    seconds: Positive | None = None
    """Stop after this much training time."""
    return_: Number | None = Field(default=None, alias="return")
    """Stop once an evaluation reaches this mean return, and fresh episodes confirm it."""
    rating: Annotated[Number | None, NEW] = None
    """With `self_play`: stop once each policy's best is rated a standard error above this. Random play is rated 0."""

    @property
    def has_limit(self) -> bool:
        """Whether the run's length is limited, so that a share of it means something."""
        return bool(self.env_steps or self.updates or self.seconds)

    @model_validator(mode="after")
    def _only_the_given_conditions(self) -> Self:
        has_another = self.updates or self.seconds or self.return_ is not None or self.rating is not None
        if has_another and "env_steps" not in self.model_fields_set:
            self.env_steps = None
        return self

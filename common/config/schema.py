"""The config, and those of its sections that have no file of their own: each key with its default and meaning."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from common.config.algorithms import AnyAlgorithm, OnPolicyConfig, SacConfig
from common.config.auxiliaries import CuriosityConfig, PredictionConfig, RndConfig, ViewsConfig
from common.config.consistency import contradictions
from common.config.environments import AnyEnvironment
from common.config.evolution import EvolutionConfig
from common.config.values import Copies, Count, Fraction, Name, NonNegative, Number, OneOrMany, Positive, Section, Whole
from common.data.needs import DataNeeds
from common.data.window import Window

Width = Annotated[Count, Field(le=16_384)]
Episodes = Annotated[Count, Field(le=100_000)]

_LATER_ALGORITHM_KEYS = ("anneal_updates",)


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
    """How windows are drawn: evenly, in proportion to their error, or by its rank (the default for `apex_sac`)."""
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
    start_from: Name | None = None
    """A file from `covey replay --dump`, whose steps fill each new table."""


class ActorConfig(Section):
    count: Annotated[Count, Field(le=1024)] = 1
    """Actors that `covey train` starts, and at least one for each table."""
    pull_seconds: Annotated[NonNegative, Field(le=3600)] = 0.2
    """The least time between an actor's pulls of new policy variables. On-policy actors pull at once."""
    send_steps: Annotated[Count, Field(le=65_536)] = 64
    """Steps that an actor collects before it sends them. It sends more at a time while replay never holds it back."""
    noise: NonNegative | None = None
    """Extra exploration: a deviation, or epsilon for discrete actions. Default: 0.1 in dqn, 0.3 in DPG, or 0."""
    noise_kind: Literal["gaussian", "ou"] = "gaussian"
    """`ou` is Ornstein-Uhlenbeck noise, for `ddpg` and `d4pg`. It starts each episode at zero."""
    ou_theta: Annotated[Positive, Field(le=1)] = 0.15
    """How strongly it is pulled back to zero at each step."""
    noise_half_life: Count | None = None
    """Halve `noise` every this many environment steps."""
    lowest_noise: Positive | None = None
    """Give each actor its own level, in a geometric ladder from `noise` down to this."""
    noise_correlation: Annotated[NonNegative, Field(lt=1)] | None = None
    """The chance that an agent keeps its noise for another step. Default: 0.75, or 0 where it cannot be used."""
    inference: Literal["local", "central"] = "local"
    """`central` asks the learner for actions, for policies too large for the workers."""


class LearnerConfig(Section):
    threads: Annotated[Count, Field(le=1024)] | None = None
    """Compute threads. Default: the cores that other Covey processes leave free, if the network can use them."""
    compile: Literal["auto", "always", "never"] = "auto"
    """On a CPU, `auto` compiles the update once a run has lasted a while, and `always` first. A GPU gets a graph."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """`bfloat16` runs the networks' layers in half precision, for GPUs that are faster at it."""

    @field_validator("compile", mode="before")
    @classmethod
    def _from_boolean(cls, value: Any) -> Any:
        return ("always" if value else "never") if isinstance(value, bool) else value


class EvaluationConfig(Section):
    every_steps: Count = 5000
    """Environment steps between evaluations. In Unity, where each one truncates training's episodes: 50,000."""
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
    success_return: Number | None = None
    """An episode with at least this return is a success. Default: one that ends with `info["is_success"]`."""
    best_by: Literal["return", "success"] = "return"
    """What chooses the best checkpoint. Equal success rates are told apart by return."""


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
    env: AnyEnvironment
    """The task."""
    algorithm: AnyAlgorithm = Field(default_factory=SacConfig)
    """What learns it."""
    network: NetworkConfig = Field(default_factory=NetworkConfig)
    """The networks."""
    rnd: RndConfig = Field(default_factory=RndConfig)
    """Exploration by random network distillation."""
    curiosity: CuriosityConfig = Field(default_factory=CuriosityConfig)
    """Exploration by the error of a model of the dynamics."""
    prediction: PredictionConfig = Field(default_factory=PredictionConfig)
    """Models that train the encoder and memory."""
    views: ViewsConfig = Field(default_factory=ViewsConfig)
    """Losses on augmented images that train the encoder."""
    replay: ReplayConfig = Field(default_factory=ReplayConfig)
    """How experience is kept and drawn. The on-policy algorithms read a queue, which needs none of these."""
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
    def _complete(self) -> Self:
        self._fill_dependent_defaults()
        for problem in contradictions(self):
            raise ValueError(problem)
        return self

    def _fill_dependent_defaults(self) -> None:
        algorithm, actor, in_scene = self.algorithm, self.actor, not self.env.abilities.evaluates_apart
        algorithm.fill_defaults(self.network.memory != "none", self.env.copies * (8 if in_scene else 1), actor.count)
        if in_scene and "every_steps" not in self.evaluation.model_fields_set:
            self.evaluation.every_steps = 50_000
        if algorithm.gives_values and "sampler" not in self.replay.model_fields_set:
            self.replay.sampler = "rank"
        if actor.noise is None:
            actor.noise = algorithm.usual_noise
        if actor.noise_correlation is None:
            actor.noise_correlation = 0.0 if algorithm.needs_log_probs or actor.noise_kind == "ou" else 0.75

    @property
    def needs(self) -> DataNeeds:
        algorithm = self.algorithm
        table = "rounds" if hasattr(algorithm, "round_seconds") else "queue" if self.on_policy else "replay"
        prioritised = algorithm.gives_values and self.replay.sampler != "uniform"
        return DataNeeds(
            table=table,
            window=self.window,
            batch_size=self.batch_size,
            log_probs=algorithm.needs_log_probs,
            priority_discount=algorithm.gamma if prioritised else None,
            **algorithm.model_dump(include={"rollout_steps", "max_lag", "round_seconds"}),
        )

    @property
    def on_policy(self) -> bool:
        return isinstance(self.algorithm, OnPolicyConfig)

    @property
    def window(self) -> Window:
        """Wide enough for any member's settings. Each masks what it does not use."""
        algorithm, search = self.algorithm, self.evolution.search
        if isinstance(algorithm, OnPolicyConfig):
            return Window(0, algorithm.sequence_length, 1)
        burn_in, n_step = (
            int(search[key].bounds[1]) if key in search else own
            for key, own in (("algorithm.burn_in", algorithm.burn_in or 0), ("algorithm.n_step", algorithm.n_step))
        )
        return Window(burn_in, algorithm.sequence_length or 1, n_step)

    def with_hyperparameters(self, settings: Mapping[str, float]) -> "Config":
        """The config of a member that has these values from the search space."""
        changed = self.model_copy(deep=True)
        for key, value in settings.items():
            section, _, name = key.partition(".")
            setattr(getattr(changed, section), name, round(value) if self.is_whole(key) else value)
        if (changed.actor.lowest_noise or 0) > (changed.actor.noise or 0):
            changed.actor.lowest_noise = None
        return changed

    def for_workers(self) -> str:
        """As JSON, without the later releases' keys that are not in use, since an older worker would refuse them."""
        unused = {name for name in _LATER_ALGORITHM_KEYS if getattr(self.algorithm, name) is None}
        return self.model_dump_json(exclude={"algorithm": unused})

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

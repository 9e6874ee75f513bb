"""The `algorithm` section, whose keys depend on its `name`."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Discriminator, Field, Tag, model_validator

from common.config.values import Count, Fraction, NonNegative, Number, Positive, Section, Whole

BatchSize = Annotated[Count, Field(le=65_536)]
Steps = Annotated[Count, Field(le=256)]
Members = Annotated[Count, Field(le=64)]
RolloutWindow = Annotated[Count, Field(ge=2, le=1024)]


class AlgorithmConfig(Section):
    actions: ClassVar[Literal["any", "continuous", "discrete"]] = "any"
    usual_noise: ClassVar[float] = 0.0
    gives_values: ClassVar[bool] = False
    """Whether its policy graph has a `value` output, from which actors work out first priorities."""

    name: str
    gamma: Fraction = 0.99
    """The discount."""
    learning_rate: Positive = 1e-3
    """The optimiser's step size."""
    anneal_updates: Count | None = None
    """Updates over which every step size falls, in a line, to a twentieth. It steadies the final policy."""
    max_gradient_norm: Positive | None = None
    """Scale down each network's gradient when it is longer than this."""

    @property
    def needs_log_probs(self) -> bool:
        """Whether it weighs steps by how likely the actor's policy was to take them."""
        return False


class CriticConfig(AlgorithmConfig):
    """The algorithms that learn Q from replay."""

    n_step: Steps = 3
    """Rewards summed before a target bootstraps."""
    batch_size: BatchSize | None = None
    """Windows in each update. Default: 256, or 32 with memory."""
    sequence_length: Annotated[Count, Field(le=1024)] | None = None
    """Consecutive steps trained on in each window. Default: 1, or 8 with memory."""
    burn_in: Annotated[Whole, Field(le=1024)] | None = None
    """Steps before those, which only warm the memory. Default: 0, or 4 with memory."""
    tau: Annotated[Positive, Field(le=1)] = 0.01
    """How far the target networks move towards the trained ones at each update."""
    target_every: Count | None = None
    """Copy the trained networks into the targets once in this many updates, in place of `tau`."""
    critics: Members = 2
    """Q networks in the ensemble."""
    target_critics: Count | None = None
    """Targets take the minimum over this many critics, drawn at random. Default: 2, or 1 with one critic."""
    clip_q: Positive | None = None
    """Use the clipped Q loss, with this range around the target network's value (0.2 is usual)."""

    @model_validator(mode="after")
    def _subset_fits(self) -> Self:
        self.target_critics = self.target_critics or min(2, self.critics)
        if self.target_critics > self.critics:
            raise ValueError(f"target_critics ({self.target_critics}) is more than critics ({self.critics})")
        return self

    def fill_defaults(self, recurrent: bool, agents: int, actors: int) -> None:
        self.batch_size = self.batch_size or (32 if recurrent else 256)
        self.sequence_length = self.sequence_length or (8 if recurrent else 1)
        if self.burn_in is None:
            self.burn_in = min(4, self.sequence_length) if recurrent else 0


class DqnConfig(CriticConfig):
    actions = "discrete"
    usual_noise = 0.1

    name: Literal["dqn"] = "dqn"
    """Double Q-learning with epsilon-greedy actors, for discrete actions."""
    rescale_values: bool = False
    """Learn h(Q), which grows as the square root of Q."""


class PolicyConfig(CriticConfig):
    policy_learning_rate: Positive | None = None
    """The policy's step size, if not `learning_rate`."""
    critic_learning_rate: Positive | None = None
    """The step size of the critics, the encoder and the memory, if not `learning_rate`."""


class SoftConfig(PolicyConfig):
    temperature_learning_rate: Positive = 5e-3
    """The step size of the temperatures' logarithms."""
    initial_temperature: Positive = 0.1
    """The weight of entropy at the start. It is then tuned to meet the targets below."""
    target_entropy: Number = -1.0
    """The entropy to aim for, for each continuous action."""
    discrete_entropy: Fraction = 0.4
    """The entropy to aim for in each discrete branch, as a fraction of log(legal actions)."""
    lowest_temperature: NonNegative = 0.005
    """The discrete temperature stops falling here. It is in the critics' unit, a tenth of the likely return."""


class SacConfig(SoftConfig):
    name: Literal["sac"] = "sac"
    """Soft actor-critic, for continuous, discrete and hybrid actions."""
    correction: Literal["none", "vtrace"] = "none"
    """`vtrace` corrects n-step targets for the policy having changed, with truncated importance weights."""
    trace_lambda: Fraction = 1.0
    """With `vtrace`: how much of the trace is kept at each step."""
    rho_bar: Positive = 1.0
    """With `vtrace`: the cap on the weight of each step's own error."""
    c_bar: Positive = 1.0
    """With `vtrace`: the cap on the weights that carry later errors back."""

    @property
    def needs_log_probs(self) -> bool:
        return self.correction != "none"


class ApexSacConfig(SoftConfig):
    gives_values = True

    name: Literal["apex_sac"] = "apex_sac"
    """SAC with a state-value network, first priorities from the actors, and by default rank-based replay."""
    n_step: Steps = 5
    """Rewards summed before a target bootstraps."""


class DeterministicConfig(PolicyConfig):
    actions = "continuous"
    usual_noise = 0.3

    critics: Members = 1
    """Q networks in the ensemble."""
    rescale_values: bool | None = None
    """Learn h(Q), which grows as the square root of Q. Default: only with memory."""

    def fill_defaults(self, recurrent: bool, agents: int, actors: int) -> None:
        super().fill_defaults(recurrent, agents, actors)
        self.rescale_values = recurrent if self.rescale_values is None else self.rescale_values


class DdpgConfig(DeterministicConfig):
    name: Literal["ddpg"] = "ddpg"
    """A deterministic policy with a scalar critic, for continuous actions. With `n_step` above 1 it is D3PG."""


class D4pgConfig(DeterministicConfig):
    name: Literal["d4pg"] = "d4pg"
    """A deterministic policy with a categorical critic, for continuous actions."""
    n_step: Steps = 5
    """Rewards summed before a target bootstraps."""
    atoms: Annotated[Count, Field(ge=3, le=1001)] = 51
    """The returns that the critic gives probabilities for."""
    v_min: Number | None = None
    """The lowest of them, after `env.reward_scale`. By default they are dense near zero, and reach very far."""
    v_max: Number | None = None
    """The highest."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.v_min is None) != (self.v_max is None) or (self.v_min or 0) >= (
            1 if self.v_max is None else self.v_max
        ):
            raise ValueError("give both v_min and v_max, with v_min the lower, or give neither")
        if self.clip_q is not None:
            raise ValueError("clip_q is for scalar critics, as in ddpg")
        return self


class OnPolicyConfig(AlgorithmConfig):
    """The algorithms that read each step once, from a queue."""

    rollout_windows: ClassVar[int] = 1

    max_gradient_norm: Positive | None = 0.5
    """Scale down the gradient when it is longer than this."""
    sequence_length: RolloutWindow = 16
    """Steps in each window. Returns bootstrap from the observation after the last."""
    rollout_steps: Annotated[Count, Field(le=262_144)] | None = None
    """Steps that an actor takes with one version of the policy. Default: a window for each copy, or four in `ppo`."""
    batch_size: BatchSize | None = None
    """Windows in each update. Default: twice `env.copies`, or 8 in `ppo`. A round of `a2c` takes what it needs."""
    trace_lambda: Fraction = 0.95
    """The lambda of the advantage estimate."""
    entropy_weight: NonNegative = 0.01
    """The weight of the entropy bonus."""
    value_weight: Positive = 0.5
    """The weight of the value loss."""
    normalize_advantages: bool = True
    """Standardise them within each batch."""
    optimizer: Literal["adam", "rmsprop"] = "adam"
    """What follows the gradient."""

    @property
    def needs_log_probs(self) -> bool:
        return True

    def fill_defaults(self, recurrent: bool, agents: int, actors: int) -> None:
        self.rollout_steps = self.rollout_steps or self.rollout_windows * self.sequence_length * agents
        self.batch_size = self.batch_size or 2 * agents


class RoundsConfig(OnPolicyConfig):
    """Those that wait for one rollout from each actor."""

    round_seconds: Positive = 1.0
    """How long a round waits for the others after its first rollout, or twice what that one took if that is more."""


class A2cConfig(RoundsConfig):
    name: Literal["a2c"] = "a2c"
    """Synchronous advantage actor-critic: one update for each round of rollouts."""

    def fill_defaults(self, recurrent: bool, agents: int, actors: int) -> None:
        self.batch_size = self.batch_size or min(2 * agents * actors, 65_536)
        super().fill_defaults(recurrent, agents, actors)


class PpoConfig(RoundsConfig):
    rollout_windows = 4

    name: Literal["ppo"] = "ppo"
    """Proximal policy optimisation: several clipped passes over each round of rollouts."""
    sequence_length: RolloutWindow = 32
    """Steps in each window. Returns bootstrap from the observation after the last."""
    epochs: Annotated[Count, Field(le=100)] = 4
    """Passes over each round."""
    clip: Positive = 0.2
    """How far an action's probability may move in a round, as a share of what it was."""

    def fill_defaults(self, recurrent: bool, agents: int, actors: int) -> None:
        self.batch_size = self.batch_size or 8
        super().fill_defaults(recurrent, agents, actors)


class ImpalaConfig(OnPolicyConfig):
    name: Literal["impala"] = "impala"
    """Asynchronous actor-critic, corrected by V-trace."""
    rho_bar: Positive = 1.0
    """The cap on the weight of each step's own error."""
    c_bar: Positive = 1.0
    """The cap on the weights that carry later errors back."""
    max_lag: Count | None = None
    """A rollout that is more updates behind is discarded, and counted. Default: the updates in 128 rollouts."""

    def fill_defaults(self, recurrent: bool, agents: int, actors: int) -> None:
        super().fill_defaults(recurrent, agents, actors)
        batch_steps = self.sequence_length * (self.batch_size or 1)
        self.max_lag = self.max_lag or max(16, 128 * (self.rollout_steps or 1) // batch_steps)


ALGORITHMS: dict[str, type[AlgorithmConfig]] = {
    kind.model_fields["name"].default: kind
    for kind in (SacConfig, ApexSacConfig, DqnConfig, DdpgConfig, D4pgConfig, A2cConfig, ImpalaConfig, PpoConfig)
}


def algorithm_name(section: Any) -> str:
    name = section.get("name", "sac") if isinstance(section, dict) else getattr(section, "name", "sac")
    return str(name).strip().lower()


AnyAlgorithm = Annotated[
    Annotated[SacConfig, Tag("sac")]
    | Annotated[ApexSacConfig, Tag("apex_sac")]
    | Annotated[DqnConfig, Tag("dqn")]
    | Annotated[DdpgConfig, Tag("ddpg")]
    | Annotated[D4pgConfig, Tag("d4pg")]
    | Annotated[A2cConfig, Tag("a2c")]
    | Annotated[ImpalaConfig, Tag("impala")]
    | Annotated[PpoConfig, Tag("ppo")],
    Discriminator(algorithm_name),
]

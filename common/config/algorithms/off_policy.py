"""The keys of the algorithms that learn from replay."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from common.config.algorithms.base import AlgorithmConfig, BatchSize, Dueling, Setup
from common.config.keys import NEW, Key
from common.config.values import Count, Fraction, NonNegative, Number, Positive, Whole
from common.data.needs import DataNeeds
from common.data.window import Window

Steps = Annotated[Count, Field(le=256)]
Ensemble = Annotated[Count, Field(le=64)]
CriticKind = Literal["scalar", "categorical", "quantile"]

_BATCH_SHAPE = Key(changes_shapes=True, scope="replay")


def _of_critic(*aliases: str, scope: str = "") -> Key:
    return Key(aliases, changes_shapes=True, fixed_on_resume=True, scope=scope, after_first_release=True)


class OffPolicyConfig(AlgorithmConfig):
    """The keys of an algorithm that samples windows from a replay buffer."""

    n_step: Annotated[Steps, Key(aliases=("n_steps",))] = 3
    """Rewards summed before a target bootstraps."""
    batch_size: Annotated[BatchSize | None, _BATCH_SHAPE] = None
    """Windows in each update. Without memory a window is one transition. Default: 256, or 32 with memory."""
    sequence_length: Annotated[Annotated[Count, Field(le=1024)] | None, _BATCH_SHAPE] = None
    """Consecutive steps trained on in each window. Default: 1, or 8 with memory."""
    burn_in: Annotated[Whole, Field(le=1024)] | None = None
    """Steps before those, which only warm the memory. Default: 0, or 4 with memory."""
    tau: Annotated[Positive, Field(le=1)] = 0.01
    """The Polyak coefficient: how far each target network moves towards its online network at each update."""
    target_every: Annotated[Count | None, Key(changes_shapes=True)] = None
    """Copy the online networks into the target networks once in this many updates, in place of `tau`."""

    @property
    def needs_log_probs(self) -> bool:
        """Whether actors must store each action's log-probability."""
        return False

    def fill_defaults(self, setup: Setup) -> None:
        """Makes windows long enough for a memory, if there is one."""
        self.batch_size = self.batch_size or (32 if setup.recurrent else 256)
        self.sequence_length = self.sequence_length or (8 if setup.recurrent else 1)
        if self.burn_in is None:
            self.burn_in = min(4, self.sequence_length) if setup.recurrent else 0

    def data_needs(self) -> DataNeeds:
        """Asks for windows from replay that look `n_step` ahead."""
        return DataNeeds(
            table="replay",
            window=Window(self.burn_in or 0, self.sequence_length or 1, self.n_step),
            batch_size=self.batch_size or 1,
            actions=self.actions,
            log_probs=self.needs_log_probs,
            extra_columns=self.extra_columns,
        )


class QLearningConfig(OffPolicyConfig):
    """The keys of an algorithm that trains an ensemble of critics on bootstrapped targets."""

    critic: Annotated[CriticKind, _of_critic()] = "scalar"
    """What a critic predicts: the expected return, probabilities over fixed returns, or quantiles of the return."""
    critics: Annotated[Ensemble, Key(("n_critics",), changes_shapes=True, fixed_on_resume=True)] = 2
    """Critics in the ensemble."""
    target_critics: Annotated[Count | None, Key(changes_shapes=True)] = None
    """Critics, drawn at random, that a target is taken over. Default: 2, or 1 with one critic, or all if `quantile`."""
    critic_loss: Annotated[Literal["mse", "huber"], NEW] = "mse"
    """The loss of a `scalar` critic."""
    huber_delta: Annotated[Positive, NEW] = 1.0
    """The error beyond which the Huber loss is linear. It also applies to a `quantile` critic."""
    clip_q: Positive | None = None
    """For a `scalar` critic: use the clipped Q loss, with this range around the target's value (0.2 is usual)."""
    atoms: Annotated[Count, Field(ge=3, le=1001), _of_critic("n_atoms", "num_atoms")] = 51
    """For a `categorical` critic: how many fixed returns it gives probabilities for."""
    v_min: Annotated[Number | None, _of_critic()] = None
    """The lowest of them, after `env.reward_scale`. By default they are dense near zero, and reach very far."""
    v_max: Annotated[Number | None, _of_critic()] = None
    """The highest of them."""
    quantiles: Annotated[Count, Field(le=256), _of_critic("n_quantiles", "num_quantiles")] = 25
    """For a `quantile` critic: how many quantiles it predicts."""
    dropped_quantiles: Annotated[
        Whole, Key(("top_quantiles_to_drop_per_net",), changes_shapes=True, after_first_release=True)
    ] = 2
    """For a `quantile` critic: how many of the highest a target leaves out, for each critic."""

    @property
    def reads_whole_lookahead(self) -> bool:
        """An n-step target reads only the observation at its end."""
        return False

    @model_validator(mode="after")
    def _check_critics(self) -> Self:
        if self.target_critics is None:
            self.target_critics = self.critics if self.critic == "quantile" else min(2, self.critics)
        if self.target_critics > self.critics:
            raise ValueError(f"target_critics ({self.target_critics}) is more than critics ({self.critics})")
        is_a_range = self.v_min is not None and self.v_max is not None and self.v_min < self.v_max
        if not is_a_range and (self.v_min, self.v_max) != (None, None):
            raise ValueError("give both v_min and v_max, with v_min the lower, or give neither")
        if self.critic == "quantile" and self.dropped_quantiles >= self.quantiles:
            raise ValueError(
                f"dropped_quantiles ({self.dropped_quantiles}) leaves none of quantiles ({self.quantiles})"
            )
        return self

    @model_validator(mode="after")
    def _refuse_keys_of_other_critics(self) -> Self:
        owners = {
            "scalar": ("clip_q", "critic_loss"),
            "categorical": ("atoms", "v_min", "v_max"),
            "quantile": ("quantiles", "dropped_quantiles"),
        }
        fields = type(self).model_fields
        for kind, names in owners.items():
            changed = [name for name in names if getattr(self, name) != fields[name].default]
            if changed and kind != self.critic:
                raise ValueError(f"{changed[0]} is for critic: {kind}, but this critic is {self.critic}")
        uses_huber = self.critic_loss == "huber" or self.critic == "quantile"
        if self.huber_delta != fields["huber_delta"].default and not uses_huber:
            raise ValueError("huber_delta needs critic_loss: huber, or critic: quantile")
        return self


class DqnConfig(QLearningConfig):
    """The keys of `dqn`."""

    actions = "discrete"
    default_noise = 0.1

    name: Literal["dqn"] = "dqn"
    """Double Q-learning with epsilon-greedy actors, for discrete actions."""
    rescale_values: Annotated[bool, Key(fixed_on_resume=True)] = False
    """Learn h(Q), which grows as the square root of Q."""
    critic: Annotated[CriticKind, _of_critic("distributional", "head")] = "scalar"
    """What a critic predicts: the expected return, probabilities over fixed returns (C51), or quantiles (QR-DQN)."""
    dueling: Dueling = False
    """Learn a state's value and the choices' advantages in separate networks, with the advantages centred."""

    @field_validator("critic", mode="before")
    @classmethod
    def _from_boolean(cls, value: Any) -> Any:
        """`distributional: true` means what it does in Rainbow."""
        if isinstance(value, bool):
            return "categorical" if value else "scalar"
        return value


class PolicyConfig(QLearningConfig):
    """The keys of an algorithm that trains a policy network against its critics."""

    policy_learning_rate: Annotated[NonNegative | None, Key(aliases=("policy_lr",))] = None
    """The policy's learning rate, if not `learning_rate`."""
    critic_learning_rate: Annotated[NonNegative | None, Key(aliases=("q_lr",))] = None
    """The learning rate of the critics, the encoder and the memory, if not `learning_rate`."""
    policy_delay: Annotated[Count | None, NEW] = None
    """Step the policy only once in this many updates."""


class SoftConfig(PolicyConfig):
    """The keys of an algorithm that adds the policy's entropy to the reward."""

    temperature: Annotated[
        NonNegative | None, Key(("ent_coef", "alpha"), fixed_on_resume="presence", after_first_release=True)
    ] = None
    """A fixed weight of entropy. By default the weight is tuned, by the keys below."""
    temperature_learning_rate: NonNegative = 5e-3
    """The learning rate of the temperatures' logarithms."""
    initial_temperature: Positive = 0.1
    """The weight of entropy at the start. It is then tuned to meet the targets below."""
    target_entropy: Number = -1.0
    """The entropy to aim for, for each continuous dimension of the action."""
    discrete_entropy: Annotated[Fraction, Key(aliases=("target_entropy_scale",))] = 0.4
    """The entropy to aim for in each discrete branch, as a fraction of log(legal actions)."""
    lowest_temperature: NonNegative = 0.005
    """The discrete temperature stops falling here. It is in the critics' unit, a tenth of the likely return."""

    @field_validator("temperature", mode="before")
    @classmethod
    def _from_auto(cls, value: Any) -> Any:
        """Stable-Baselines3 writes a tuned temperature as `auto`, or as `auto_0.1` with its first value."""
        word = value.strip().lower() if isinstance(value, str) else ""
        if word.startswith("auto_"):
            raise ValueError(f"is tuned by default; for its first value, set initial_temperature: {word[5:]}")
        return None if word == "auto" else value


class SacConfig(SoftConfig):
    """The keys of `sac`."""

    name: Literal["sac"] = "sac"
    """Soft actor-critic, for continuous, discrete and hybrid actions."""
    correction: Literal["none", "vtrace"] = "none"
    """`vtrace` corrects n-step targets for the policy having changed, with truncated importance weights."""
    trace_lambda: Annotated[Fraction, Key(scope="correction")] = 1.0
    """With `vtrace`: how much of the trace is kept at each step."""
    rho_bar: Positive = 1.0
    """With `vtrace`: the cap on the weight of each step's own error."""
    c_bar: Positive = 1.0
    """With `vtrace`: the cap on the weights that carry later errors back."""

    @model_validator(mode="after")
    def _correction_needs_a_scalar_critic(self) -> Self:
        if self.correction != "none" and self.critic != "scalar":
            raise ValueError(f"correction: vtrace needs critic: scalar, but this critic is {self.critic}")
        return self

    @property
    def needs_log_probs(self) -> bool:
        """Importance weights need them."""
        return self.correction != "none"

    @property
    def reads_whole_lookahead(self) -> bool:
        """A corrected target has an error for each step on the way."""
        return self.correction != "none"


class TqcConfig(SoftConfig):
    """The keys of `tqc`."""

    name: Literal["tqc"] = "tqc"
    """Truncated quantile critics: SAC whose targets leave out the highest quantiles of the return."""
    critic: CriticKind = "quantile"
    """What a critic predicts: the expected return, probabilities over fixed returns, or quantiles of the return."""


class ApexSacConfig(SoftConfig):
    """The keys of `apex_sac`."""

    name: Literal["apex_sac"] = "apex_sac"
    """SAC with a state-value network, first priorities from the actors, and by default rank-based replay."""
    n_step: Steps = 5
    """Rewards summed before a target bootstraps."""

    def data_needs(self) -> DataNeeds:
        """Also asks actors for each step's first priority."""
        return super().data_needs().model_copy(update={"priority_discount": self.gamma})


class DeterministicConfig(PolicyConfig):
    """The keys of an algorithm whose policy gives one continuous action, to which actors add noise."""

    actions = "continuous"
    default_noise = 0.3
    deterministic = True

    critics: Ensemble = 1
    """Critics in the ensemble."""
    rescale_values: Annotated[bool | None, Key(fixed_on_resume=True)] = None
    """Learn h(Q), which grows as the square root of Q. Default: only with memory."""

    def fill_defaults(self, setup: Setup) -> None:
        """Also rescales values if there is a memory."""
        super().fill_defaults(setup)
        if self.rescale_values is None:
            self.rescale_values = setup.recurrent


class DdpgConfig(DeterministicConfig):
    """The keys of `ddpg`."""

    name: Literal["ddpg"] = "ddpg"
    """A deterministic policy with a scalar critic, for continuous actions. With `n_step` above 1 it is D3PG."""


class D4pgConfig(DeterministicConfig):
    """The keys of `d4pg`."""

    name: Literal["d4pg"] = "d4pg"
    """A deterministic policy with a categorical critic, for continuous actions."""
    n_step: Steps = 5
    """Rewards summed before a target bootstraps."""
    critic: CriticKind = "categorical"
    """What a critic predicts: the expected return, probabilities over fixed returns, or quantiles of the return."""
    atoms: Annotated[Count, Field(ge=3, le=1001), _of_critic("n_atoms", "num_atoms", scope="d4pg")] = 51
    """For a `categorical` critic: how many fixed returns it gives probabilities for."""
    v_min: Annotated[Number | None, _of_critic(scope="d4pg")] = None
    """The lowest of them, after `env.reward_scale`. By default they are dense near zero, and reach very far."""
    v_max: Annotated[Number | None, _of_critic(scope="d4pg")] = None
    """The highest of them."""

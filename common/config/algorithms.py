"""The `algorithm` section, whose keys depend on its `name`."""

from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, Tag, model_validator

from common.config.values import Count, Fraction, NonNegative, Number, Positive, Section, Whole


class AlgorithmConfig(Section):
    name: str
    gamma: Fraction = 0.99
    """The discount."""
    n_step: Annotated[Count, Field(le=256)] = 3
    """Rewards summed before a target bootstraps."""
    learning_rate: Positive = 1e-3
    """Adam's step size."""
    batch_size: Annotated[Count, Field(le=65_536)] | None = None
    """Windows in each update. Default: 256, or 32 with memory."""
    sequence_length: Annotated[Count, Field(le=1024)] | None = None
    """Consecutive steps trained on in each window. Default: 1, or 8 with memory."""
    burn_in: Annotated[Whole, Field(le=1024)] | None = None
    """Steps before those, which only warm the memory. Default: 0, or 4 with memory."""
    max_gradient_norm: Positive | None = None
    """Scale down each network's gradient when it is longer than this."""

    @property
    def needs_log_probs(self) -> bool:
        """Whether it weighs steps by how likely the actor's policy was to take them."""
        return False


class CriticConfig(AlgorithmConfig):
    tau: Annotated[Positive, Field(le=1)] = 0.01
    """How far the target networks move towards the trained ones at each update."""
    critics: Annotated[Count, Field(le=64)] = 2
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


class SacConfig(CriticConfig):
    name: Literal["sac"] = "sac"
    """Soft actor-critic, for continuous, discrete and hybrid actions."""
    policy_learning_rate: Positive | None = None
    """The policy's step size, if not `learning_rate`."""
    critic_learning_rate: Positive | None = None
    """The step size of the critics, the encoder and the memory, if not `learning_rate`."""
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


class DqnConfig(CriticConfig):
    name: Literal["dqn"] = "dqn"
    """Double Q-learning with epsilon-greedy actors, for discrete actions."""


ALGORITHMS: dict[str, type[AlgorithmConfig]] = {"sac": SacConfig, "dqn": DqnConfig}


def algorithm_name(section: Any) -> str:
    name = section.get("name", "sac") if isinstance(section, dict) else getattr(section, "name", "sac")
    return str(name).strip().lower()


AnyAlgorithm = Annotated[
    Annotated[SacConfig, Tag("sac")] | Annotated[DqnConfig, Tag("dqn")], Discriminator(algorithm_name)
]

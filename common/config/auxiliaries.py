"""The sections that switch on exploration bonuses and representation losses. All are off by default."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from common.config.values import Count, Name, NonNegative, OneOrMany, Positive, Section, Whole

AUXILIARIES = ("rnd", "curiosity", "prediction", "views")


class AuxiliaryConfig(Section):
    learning_rate: Positive | None = None
    """The step size of its own networks, if not `algorithm.learning_rate`."""


class RndConfig(AuxiliaryConfig):
    candidates: Annotated[Count, Field(le=256)] = 1
    """Actors draw this many actions, and take the most novel."""
    bonus: NonNegative = 0.0
    """The reward, in training only, for a step that is twice as novel as the mean."""

    @property
    def is_on(self) -> bool:
        return self.candidates > 1 or self.bonus > 0


class CuriosityConfig(AuxiliaryConfig):
    model: Literal["none", "forward", "inverse"] = "none"
    """Predict the next features from an action, or the action from them."""
    strength: NonNegative = 0.1
    """The reward, in training only, for a step with twice the mean error."""

    @property
    def is_on(self) -> bool:
        return self.model != "none"


class RepresentationConfig(AuxiliaryConfig):
    weight: NonNegative = 1.0
    """The length of each loss's gradient in the encoder and memory, as a multiple of the critics'."""
    gate: bool = True
    """Use that gradient only when its cosine with the critics' is positive."""


class PredictionConfig(RepresentationConfig):
    transition: bool = False
    """Predict the next features, as a Gaussian."""
    reward: bool = False
    """Predict the reward."""
    observation: bool = False
    """Reconstruct the observation."""
    kl_weight: NonNegative = 0.1
    """How strongly the transition model is drawn towards a standard normal."""
    hidden_parts: Annotated[list[Name], OneOrMany] = Field(default_factory=list)
    """Parts of the observation, such as `observation/state`, that are reconstructed but that no policy sees."""

    @property
    def is_on(self) -> bool:
        return self.transition or self.reward or self.observation

    @model_validator(mode="after")
    def _name_in_full(self) -> Self:
        self.hidden_parts = [f"observation/{name.removeprefix('observation/')}" for name in self.hidden_parts]
        return self


class ViewsConfig(RepresentationConfig):
    method: Literal["none", "atc", "byol"] = "none"
    """Match an augmented image with the next one among a batch, or bring two views of one image together."""
    shift: Annotated[Whole, Field(le=64)] = 2
    """The most pixels by which an image is moved."""
    noise: NonNegative = 0.0
    """The deviation of the noise added to its pixels, which run from 0 to 1."""
    q_agreement: NonNegative = 0.0
    """The weight, in the critics' loss, of the squared difference in Q between two views."""

    @property
    def is_on(self) -> bool:
        return self.method != "none"

"""The sections that switch on exploration bonuses, representation losses and GAIL. All are off by default."""

from abc import abstractmethod
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from common.config.keys import Key
from common.config.values import Count, Name, NonNegative, OneOrMany, Section, Whole

AUXILIARIES = ("rnd", "curiosity", "prediction", "views", "gail")


class AuxiliaryConfig(Section):
    """The keys that every auxiliary has."""

    numbers_are_searchable = True

    learning_rate: NonNegative | None = None
    """The learning rate of its own networks, if not `algorithm.learning_rate`."""

    @property
    @abstractmethod
    def is_on(self) -> bool:
        """Whether its keys switch it on."""


class RndConfig(AuxiliaryConfig):
    """The `rnd` section."""

    candidates: Annotated[Count, Field(le=256), Key(changes_shapes=True)] = 1
    """Actors draw this many actions, and take the most novel."""
    bonus: Annotated[NonNegative, Key(zero_is_off=True)] = 0.0
    """The reward, in training only, for a step that is twice as novel as the mean."""

    @property
    def is_on(self) -> bool:
        """Whether it gives a bonus or chooses among actions."""
        return self.candidates > 1 or self.bonus > 0


class CuriosityConfig(AuxiliaryConfig):
    """The `curiosity` section."""

    model: Annotated[Literal["none", "forward", "inverse"], Key(fixed_on_resume=True)] = "none"
    """Predict the next features from an action, or the action from them."""
    strength: NonNegative = 0.1
    """The reward, in training only, for a step with twice the mean error."""

    @property
    def is_on(self) -> bool:
        """Whether a model is chosen."""
        return self.model != "none"


class GailConfig(AuxiliaryConfig):
    """The `gail` section."""

    strength: Annotated[NonNegative, Key(zero_is_off=True)] = 0.0
    """Multiplies the reward, in training only, for a step that looks like the demonstrations. `gail: true` sets 1."""
    reward_weight: Annotated[NonNegative, Key(searchable=False)] = 0.0
    """Multiplies the environment's own reward, which is added to that. With 0, training never sees it."""
    use_actions: Annotated[bool, Key(fixed_on_resume=True)] = True
    """Show the discriminator the action, and not only the observation."""
    input_noise: Annotated[NonNegative, Key(searchable=False)] = 0.2
    """The std of the noise on what the discriminator trains on. It keeps the reward from rising in narrow peaks."""

    @property
    def is_on(self) -> bool:
        """Whether it gives a reward."""
        return self.strength > 0


class RepresentationConfig(AuxiliaryConfig):
    """The keys of the auxiliaries that train the encoder and memory."""

    weight: NonNegative = 1.0
    """The length of each loss's gradient in the encoder and memory, as a multiple of the main loss's."""
    gate: bool = True
    """Use that gradient only when its cosine with the main loss's is positive."""


class PredictionConfig(RepresentationConfig):
    """The `prediction` section."""

    transition: Annotated[bool, Key(fixed_on_resume=True)] = False
    """Predict the next features, as a Gaussian."""
    reward: Annotated[bool, Key(fixed_on_resume=True)] = False
    """Predict the reward."""
    observation: Annotated[bool, Key(fixed_on_resume=True)] = False
    """Reconstruct the observation."""
    kl_weight: NonNegative = 0.1
    """How strongly the transition model is drawn towards a standard normal."""
    hidden_parts: Annotated[list[Name], OneOrMany, Key(fixed_on_resume=True)] = Field(default_factory=list)
    """Parts of the observation, such as `observation/state`, that are reconstructed but that no policy sees."""

    @property
    def is_on(self) -> bool:
        """Whether anything is predicted."""
        return self.transition or self.reward or self.observation

    @model_validator(mode="after")
    def _name_in_full(self) -> Self:
        self.hidden_parts = [f"observation/{name.removeprefix('observation/')}" for name in self.hidden_parts]
        return self


class ViewsConfig(RepresentationConfig):
    """The `views` section."""

    method: Annotated[Literal["none", "atc", "byol"], Key(fixed_on_resume=True)] = "none"
    """Match an augmented image with the next one among a batch, or bring two views of one image together."""
    shift: Annotated[Whole, Field(le=64), Key(changes_shapes=True)] = 2
    """The most pixels by which an image is moved."""
    noise: Annotated[NonNegative, Key(zero_is_off=True)] = 0.0
    """The standard deviation of the noise added to its pixels, which run from 0 to 1."""
    q_agreement: Annotated[NonNegative, Key(zero_is_off=True)] = 0.0
    """The weight, in the critics' loss, of the squared difference in Q between two views."""

    @property
    def is_on(self) -> bool:
        """Whether a method is chosen."""
        return self.method != "none"

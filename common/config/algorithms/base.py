"""The keys that every algorithm has, and what each must declare."""

from abc import abstractmethod
from typing import Annotated, ClassVar, Literal, NamedTuple, Self

from pydantic import ConfigDict, Field, model_validator

from common.config.keys import NEW, REFINEMENT, Key
from common.config.values import Count, Fraction, Name, NonNegative, Positive, Section
from common.data.needs import Actions, DataNeeds
from common.process import start_up

ANNEALED_RATES = ("learning_rate", "policy_learning_rate", "critic_learning_rate")
"""The keys that `anneal_share` lowers."""
ANNEALED_TO = 0.05
"""The share of a learning rate that annealing leaves."""

BatchSize = Annotated[Count, Field(le=65_536)]
Dueling = Annotated[bool, Key(("duelling",), changes_shapes=True, fixed_on_resume=True, after_first_release=True)]


class Setup(NamedTuple):
    """What an algorithm's defaults may depend on, outside its own section."""

    recurrent: bool
    agents: int
    """About how many agents each actor steps."""
    actors: int


class AlgorithmConfig(Section):
    """An algorithm's hyperparameters, and its declaration of the data that it needs."""

    model_config = ConfigDict(defer_build=start_up.is_command)  # a command validates few of the algorithms

    numbers_are_searchable = True

    actions: ClassVar[Actions] = "any"
    """The kind of action space that it can learn."""
    default_noise: ClassVar[float] = 0.0
    """The default of `actor.noise`."""
    first_noise: ClassVar[float | None] = None
    """If set, the noise by default starts here, and falls to `default_noise` over the first tenth of the run."""
    deterministic: ClassVar[bool] = False
    """Whether its policy explores only by the noise that actors add."""
    only_imitates: ClassVar[bool] = False
    """Whether it reads no rewards, and learns from demonstrations alone."""
    extra_columns: ClassVar[dict[str, tuple[int, ...]]] = {}
    """Further outputs of its acting step that actors store with each step, by name, with their shapes."""

    name: Annotated[str, Key(fixed_on_resume=True)] = ""
    """The algorithm."""
    file: Annotated[Name | None, Key(path=True, fixed_on_resume="presence", after_first_release=True)] = None
    """A Python file with an algorithm of your own, in place of `name`. Relative to the config that names it."""
    gamma: Annotated[Fraction, Key(aliases=("discount",), horizon=True)] = 0.99
    """The discount."""
    horizon_growth: Annotated[Annotated[Positive, Field(ge=1, le=100)] | None, REFINEMENT] = None
    """The factor by which the horizon, 1 / (1 - `gamma`), grows between 55% and 80% of the run."""
    learning_rate: Annotated[Positive, Key(aliases=("lr",))] = 1e-3
    """The optimiser's learning rate."""
    anneal_updates: Annotated[Count | None, Key(searchable=False, after_first_release=True)] = None
    """Updates over which every learning rate falls linearly to a twentieth. It steadies the final policy."""
    anneal_share: Annotated[Fraction, REFINEMENT] = 0
    """The last share of the run, over which the networks' learning rates fall linearly to a twentieth."""
    max_gradient_norm: Annotated[Positive | None, Key(aliases=("max_grad_norm",))] = None
    """Scale down each optimiser's gradient when its norm is more than this."""
    optimizer: Annotated[Literal["adam", "adamw", "rmsprop"], Key(fixed_on_resume=True, after_first_release=True)] = (
        "adam"
    )
    """The optimiser of the networks."""
    weight_decay: Annotated[NonNegative | None, NEW] = None
    """The weight decay of `adamw`. Default: 0.01."""

    @model_validator(mode="after")
    def _decay_needs_adamw(self) -> Self:
        if self.optimizer != "adamw" and self.weight_decay:
            raise ValueError("weight_decay needs optimizer: adamw")
        if self.optimizer == "adamw" and self.weight_decay is None:
            self.weight_decay = 0.01
        return self

    @property
    def reads_whole_lookahead(self) -> bool:
        """Whether an update may read the observations between its trained steps and those that they bootstrap from."""
        return True

    def fill_defaults(self, setup: Setup) -> None:
        """Sets the keys whose defaults depend on the rest of the config."""

    @abstractmethod
    def data_needs(self) -> DataNeeds:
        """Declares the data that the algorithm needs. Actors, replay and the evolver read only this."""

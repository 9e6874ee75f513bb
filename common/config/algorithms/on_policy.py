"""The keys of the actor-critics that read each step once."""

from typing import Annotated, Literal

from pydantic import Field

from common.config.algorithms.base import Setup
from common.config.algorithms.rollouts import InEpochsConfig, InRoundsConfig, RolloutsConfig
from common.config.keys import NEW, Key
from common.config.values import Count, Name, NonNegative, OneOrMany, Positive
from common.data.needs import DataNeeds

_CRITIC_INPUT = Key(changes_shapes=True, fixed_on_resume=True, after_first_release=True)


class OnPolicyConfig(RolloutsConfig):
    """The keys of an actor-critic that trains on rollouts from a queue."""

    entropy_weight: Annotated[NonNegative, Key(aliases=("ent_coef", "entropy_coef"))] = 0.01
    """The weight of the entropy bonus."""
    value_weight: Annotated[Positive, Key(aliases=("vf_coef",))] = 0.5
    """The weight of the value loss."""
    normalize_advantages: Annotated[bool, Key(aliases=("normalize_advantage", "norm_adv"))] = True
    """Standardise the advantages within each batch."""
    central_critic: Annotated[bool, _CRITIC_INPUT] = False
    """Show the value network the game's `state()`, or else the teammates' observations. With `ppo` this is MAPPO."""
    privileged: Annotated[list[Name], OneOrMany, _CRITIC_INPUT] = Field(default_factory=list)
    """Parts of the observation that only the value network sees. The trained policy does not need them."""

    def data_needs(self) -> DataNeeds:
        """Also says what only the critic sees."""
        for_critic = {"central_critic": self.central_critic, "privileged": tuple(self.privileged)}
        return super().data_needs().model_copy(update=for_critic)


class RoundsConfig(InRoundsConfig, OnPolicyConfig):
    """The keys of an actor-critic that waits for one rollout from each actor."""


class A2cConfig(RoundsConfig):
    """The keys of `a2c`."""

    name: Literal["a2c"] = "a2c"
    """Synchronous advantage actor-critic: one update for each round of rollouts."""

    def fill_defaults(self, setup: Setup) -> None:
        """Makes a batch large enough for a whole round."""
        self.batch_size = self.batch_size or min(2 * setup.agents * setup.actors, 65_536)
        super().fill_defaults(setup)


class PpoConfig(InEpochsConfig, RoundsConfig):
    """The keys of `ppo`."""

    rollout_windows = 4

    name: Literal["ppo"] = "ppo"
    """Proximal policy optimisation: several clipped passes over each round of rollouts."""
    clip: Annotated[Positive, Key(aliases=("clip_range", "clip_coef"))] = 0.2
    """The probability ratio is clipped to within this of 1."""
    target_kl: Annotated[Positive | None, NEW] = None
    """End a round's updates after a minibatch whose KL divergence from the round's policy is over 1.5 times this."""


class ImpalaConfig(OnPolicyConfig):
    """The keys of `impala`."""

    name: Literal["impala"] = "impala"
    """Asynchronous actor-critic, corrected by V-trace."""
    rho_bar: Positive = 1.0
    """The cap on the weight of each step's own error."""
    c_bar: Positive = 1.0
    """The cap on the weights that carry later errors back."""
    max_lag: Annotated[Count | None, Key(searchable=False)] = None
    """A rollout that is more updates behind is discarded, and counted. Default: the updates in 128 rollouts."""

    def fill_defaults(self, setup: Setup) -> None:
        """Also sizes the lag by how many updates a rollout is worth."""
        super().fill_defaults(setup)
        batch_steps = self.sequence_length * (self.batch_size or 1)
        self.max_lag = self.max_lag or max(16, 128 * (self.rollout_steps or 1) // batch_steps)

    def data_needs(self) -> DataNeeds:
        """Accepts rollouts of older policies, up to `max_lag`."""
        return super().data_needs().model_copy(update={"max_lag": self.max_lag or 1})

"""The `demonstrations` section, which names recorded episodes to learn from."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from common.config.algorithms import AlgorithmConfig
from common.config.keys import Key
from common.config.schedules import as_a_moment
from common.config.values import Name, NonNegative, Number, OneOrMany, Section

MINARI_ID = r"([\w-]+/)*[\w-]+-v\d+"
CLONING_WEIGHT = "demonstrations.cloning_weight"
_MOST_SHARE = 0.9

UnityActions = Literal["auto", "same_record", "next_record"]


class DemonstrationsConfig(Section):
    """The `demonstrations` section."""

    path: Annotated[list[Name], OneOrMany, Key(aliases=("paths",), path=True, unless_like=MINARI_ID)] = Field(
        default_factory=list
    )
    """One or more of: a folder from `covey record`, a Minari dataset or its id, Unity's .demo files, a replay dump."""
    offline: Annotated[bool | None, Key(fixed_on_resume=True, derived=True)] = None
    """Train on these alone. Actors only evaluate, and steps count updates. Default: with `bc`, or without `env.id`."""
    share: Annotated[Number, Field(gt=0), Key(changes_shapes=True)] = 0.5
    """The share of each batch that comes from them, unless the run is offline."""
    cloning_weight: Annotated[NonNegative | None, Key(searchable=True, derived=True, zero_is_off=True)] = None
    """The weight of the loss that imitates them. Default: 0.1, or 8 on-policy, 0.4 offline and 0 with `gail`."""
    cloning_until: Annotated[int | str | None, Key(derived=True)] = None
    """The step, or share of the run, by which it fades to 0. Default: 30,000, or 100,000 on-policy; offline `never`."""
    held_out: Annotated[Annotated[NonNegative, Field(le=0.5)] | None, Key(derived=True)] = None
    """The share of them that is never trained on, and gives `learner/held_out_loss`. Default: 0.1 in `bc`, or 0."""
    keep_best: Annotated[bool | None, Key(derived=True)] = None
    """End with the weights that had the lowest held-out loss. Default: in `bc`, unless actors evaluate."""
    unity_actions: Annotated[UnityActions, Key(fixed_on_resume=True)] = "auto"
    """Where a .demo file has the action for each observation. `auto` tells Unity's own recordings from other files."""

    def fill_defaults(self, algorithm: AlgorithmConfig, has_gail: bool, is_evaluated: bool) -> None:
        """Sets the keys whose defaults depend on how the run learns."""
        is_on_policy = algorithm.data_needs().on_policy
        if self.held_out is None:
            self.held_out = 0.1 if algorithm.only_imitates else 0.0
        if self.keep_best is None:
            self.keep_best = bool(algorithm.only_imitates and self.held_out and not is_evaluated)
        if self.cloning_weight is None:
            if algorithm.only_imitates or has_gail:
                self.cloning_weight = 0.0
            elif self.offline:
                self.cloning_weight = 0.4
            else:
                self.cloning_weight = 8.0 if is_on_policy else 0.1
        if self.cloning_until is None:
            # It takes no longer to clone in a longer run, and a mediocre teacher holds the policy back until then.
            self.cloning_until = "never" if self.offline else 100_000 if is_on_policy else 30_000

    @field_validator("share")
    @classmethod
    def _leaves_room(cls, share: float) -> float:
        if share > _MOST_SHARE:
            raise ValueError(f"must be at most {_MOST_SHARE}; to train on nothing else, set offline: true")
        return share

    @field_validator("cloning_until", mode="before")
    @classmethod
    def _a_moment_or_never(cls, value: Any) -> Any:
        if value is False or str(value).strip().lower() == "never":
            return "never"
        return None if value is None else as_a_moment(value)

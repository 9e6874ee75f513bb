"""What the rest of a run knows about its environment."""

from functools import cached_property
from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from common.config import Config
from common.errors import InputError, MessageError
from common.spaces import Leaf, Space

MAX_SPEC_BYTES = 1 << 20
MAX_OBSERVATION_VALUES = 1 << 24
MAX_ACTION_VALUES = 1 << 16


class EnvSpec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    observation: Space
    action: Space
    masked: bool = False
    """Whether each observation comes with a mask of the legal discrete actions."""

    @cached_property
    def observations(self) -> dict[str, Leaf]:
        """The arrays of an observation, by their column's name."""
        return {leaf.name("observation"): leaf for leaf in self.observation.leaves()}

    @cached_property
    def continuous(self) -> int:
        return sum(leaf.space.size for leaf in self.action.leaves() if leaf.space.kind == "box")

    @cached_property
    def branches(self) -> tuple[int, ...]:
        """How many choices each discrete branch has."""
        return tuple(size for leaf in self.action.leaves() for size in leaf.space.sizes)

    @model_validator(mode="after")
    def _check(self) -> Self:
        observed, acted = list(self.observation.leaves()), list(self.action.leaves())
        if len(self.observations) != len(observed):
            raise ValueError("two parts of the observation have the same path")
        for _, space in observed + acted:
            if space.kind == "categories" and not len(space.sizes) == len(space.starts) == space.size:
                raise ValueError(f"a block of shape {space.shape} has {len(space.sizes)} categories")
        if any(space.kind == "box" and not len(space.low) == len(space.high) == space.size for _, space in acted):
            raise ValueError("a Box of actions lacks its bounds")
        if not 0 < sum(sum(space.sizes) or space.size for _, space in observed) <= MAX_OBSERVATION_VALUES:
            raise ValueError(f"an observation must hold 1 to {MAX_OBSERVATION_VALUES:,} values")
        if not 0 < self.continuous + sum(self.branches) <= MAX_ACTION_VALUES:
            raise ValueError(f"an action must have 1 to {MAX_ACTION_VALUES:,} dimensions and choices")
        if self.masked and not self.branches:
            raise ValueError("masks need discrete actions")
        return self

    @classmethod
    def from_json(cls, text: str) -> "EnvSpec":
        if len(text) > MAX_SPEC_BYTES:
            raise MessageError(f"a spec may be at most {MAX_SPEC_BYTES:,} bytes")
        try:
            return cls.model_validate_json(text)
        except ValidationError as error:
            raise MessageError(f"not a valid spec: {error.errors()[0]['msg']}") from None

    def to_json(self) -> str:
        return self.model_dump_json(exclude_defaults=True)

    def differences(self, other: "EnvSpec") -> list[str]:
        """Each way in which `other` differs from this spec."""
        return [
            f"{name} is {getattr(other, name)}, but the run's is {getattr(self, name)}"
            for name in type(self).model_fields
            if getattr(other, name) != getattr(self, name)
        ]

    def check_trainable(self, config: Config) -> None:
        if config.algorithm.name == "dqn" and self.continuous:
            raise InputError(f"dqn takes only discrete actions, but the action space is {self.action}; use sac")
        if self.masked and config.env.action_repeat > 1:
            raise InputError("env.action_repeat cannot be used with action masks: a repeat may be an illegal action")

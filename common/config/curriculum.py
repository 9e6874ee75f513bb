"""The lessons of a `curriculum`."""

from typing import Annotated, Self

from pydantic import AliasChoices, Field, JsonValue, model_validator

from common.config.values import Count, Fraction, Name, Number, Section

MAX_LESSONS = 256


class Until(Section):
    """When a lesson ends: whichever of its conditions is met first."""

    steps: Count | None = Field(default=None, validation_alias=AliasChoices("steps", "env_steps"))
    """After this many environment steps in the lesson."""
    return_: Number | None = Field(default=None, alias="return")
    """Once the lesson's latest training episodes reach this mean return."""
    success_rate: Fraction | None = Field(default=None, validation_alias=AliasChoices("success_rate", "success"))
    """Once this share of them are successes."""
    episodes: Annotated[Count, Field(le=100_000)] = 30
    """How many of the latest episodes those two are measured on."""

    @model_validator(mode="after")
    def _has_a_condition(self) -> Self:
        if self.steps is None and self.return_ is None and self.success_rate is None:
            raise ValueError("give steps, return or success_rate")
        return self


class Lesson(Section):
    """One entry of `curriculum`."""

    name: Annotated[Name, Field(max_length=100)] | None = None
    """A name to show."""
    env: dict[str, JsonValue] = Field(default_factory=dict)
    """Changes that are laid over `env`. A value may be a range, such as `{uniform: [0.5, 2]}`."""
    until: Until | None = None
    """When the next lesson begins. The last lesson has none."""

"""The `schedules` section, which moves hyperparameters as the run goes on."""

import math
from collections.abc import Mapping
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError, model_validator

from common.config.evolution import dotted_rules
from common.config.values import Number, Section, Whole

# A stretch between two points moves in this many steps, so that orders do not change with every heartbeat.
_RESOLUTION = 1000
_WHOLE = TypeAdapter(Whole)


def as_a_moment(given: Any) -> int | str:
    """Gives a number of environment steps, or a share of the run as text such as `10%`."""
    if isinstance(given, float) and 0 < given <= 1:
        return f"{100 * given:g}%"
    advice = "must be a number of environment steps, or a share of the run from 0% to 100%"
    if isinstance(given, str) and given.strip().endswith("%"):
        try:
            percent = float(given.strip()[:-1])
        except ValueError:
            raise ValueError(advice) from None
        if not 0 <= percent <= 100:
            raise ValueError(advice)
        return f"{percent:g}%"
    try:
        steps: int = _WHOLE.validate_python(given)
    except ValidationError:
        raise ValueError(advice) from None
    if steps == 1:
        raise ValueError("could be one step or the whole run; for the whole run, write 100%")
    return steps


Moment = Annotated[int | str, BeforeValidator(as_a_moment)]


class Schedule(Section):
    """How one hyperparameter moves. A moment is a number of environment steps, or a share of the run such as `10%`."""

    from_: Number | None = Field(default=None, alias="from")
    """The first value. Default: the key's own value."""
    to: Number | None = None
    """The last value."""
    after: Moment = 0
    """The moment at which it starts to move."""
    until: Moment = "100%"
    """The moment at which it reaches `to`."""
    points: Annotated[list[tuple[Moment, Number]], Field(min_length=1, max_length=256)] | None = None
    """In place of the four keys above, pairs of a moment and a value, such as `[[0, 0], [5%, 0.001], [100%, 0]]`."""
    shape: Literal["linear", "exponential", "cosine", "step"] = "linear"
    """How it gets from one value to the next. `step` holds each value until the next one's moment."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        has_ends = (self.from_, self.to, self.after, self.until) != (None, None, 0, "100%")
        if self.points and has_ends:
            raise ValueError("give points, or else from, to, after and until, but not both")
        if not self.points and self.to is None:
            raise ValueError("give `to`, the last value, or else `points`")
        return self

    @property
    def moments(self) -> list[int | str]:
        """The moments at which it has its given values."""
        return [moment for moment, _ in self.points] if self.points else [self.after, self.until]

    @property
    def values(self) -> list[float]:
        """The values that it gives itself, in order."""
        given = [value for _, value in self.points] if self.points else [self.from_, self.to]
        return [value for value in given if value is not None]

    @property
    def starts_from_the_key(self) -> bool:
        """Whether its first value is the key's own."""
        return self.from_ is None and (not self.points or self.points[0][0] not in (0, "0%"))

    @property
    def in_shares(self) -> bool:
        """Whether some moment is a share of the run."""
        return any(isinstance(moment, str) for moment in self.moments)

    @property
    def in_steps(self) -> bool:
        """Whether some moment after the start is a number of steps."""
        return any(isinstance(moment, int) and moment for moment in self.moments)

    def positions(self, run_steps: int | None) -> list[float]:
        """Gives the moments in one unit: shares from 0 to 1 if there are any, and otherwise steps."""
        unit = (run_steps or 1) if self.in_shares else 1
        return [float(each[:-1]) / 100 if isinstance(each, str) else each / unit for each in self.moments]

    def value_at(self, own_value: float, env_steps: int, share: float, run_steps: int | None) -> float:
        """Gives the value after `env_steps`, which are `share` of a run that is limited to `run_steps`."""
        now: float = env_steps
        if self.in_shares:  # with moments in steps too, the shares must be of steps, whichever limit is nearer
            now = env_steps / run_steps if self.in_steps and run_steps else share
        positions = self.positions(run_steps)
        values = [own_value, *self.values] if self.starts_from_the_key else self.values
        if len(values) > len(positions):
            positions.insert(0, 0)
        for (begin, first), (end, last) in pairwise(zip(positions, values, strict=True)):
            if now <= begin:
                return first
            if now < end:
                done = math.floor(_RESOLUTION * (now - begin) / (end - begin)) / _RESOLUTION
                return self._between(first, last, done)
        return values[-1]

    def _between(self, first: float, last: float, done: float) -> float:
        if self.shape == "exponential":
            return first * (last / first) ** done
        weight = {"linear": done, "cosine": (1 - math.cos(math.pi * done)) / 2, "step": 0}[self.shape]
        return first + weight * (last - first)


def _by_dotted_key(given: Any) -> Any:
    """`gamma` and `algorithm.gamma` name one key, as in `evolution.search`, and a null schedule removes it."""
    if not isinstance(given, Mapping):
        return {} if given is None else given
    return {key: schedule for key, schedule in dict(dotted_rules(given)).items() if schedule is not None}


Schedules = Annotated[dict[str, Schedule], BeforeValidator(_by_dotted_key)]

"""A task is the `env` section with the changes of a lesson or an evaluation laid over it, ranges included."""

import copy
import math
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, Field, JsonValue, ValidationError, model_validator

from common.config.environments import AnyEnvironment
from common.config.keys import canonical_name
from common.config.values import Number, Positive, Section
from common.errors import shorten, suggest

Changes = Mapping[str, Any]
Path = tuple[str, ...]
Integer = Annotated[int, Field(ge=-(2**62), le=2**62)]


class Range(Section):
    """How a value is drawn afresh for each episode, for domain randomisation."""

    uniform: tuple[Number, Number] | None = None
    log_uniform: tuple[Positive, Positive] | None = None
    integer: tuple[Integer, Integer] | None = None
    """Both ends are included."""
    choice: Annotated[list[JsonValue], Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(value is not None for _, value in self) != 1:
            raise ValueError("give exactly one of uniform, log_uniform, integer and choice")
        low, high = self.uniform or self.log_uniform or self.integer or (0, 0)
        if not 0 <= high - low < math.inf:
            raise ValueError("the bounds must be the lower and then the higher")
        return self

    @property
    def extremes(self) -> list[Any]:
        """Its two bounds, or all its choices."""
        return list(self.uniform or self.log_uniform or self.integer or self.choice or ())

    def draw(self, random: np.random.Generator) -> Any:
        """Draws one value."""
        if self.uniform:
            return random.uniform(*self.uniform)
        if self.log_uniform:
            return math.exp(random.uniform(*np.log(self.log_uniform)))
        if self.integer:
            return int(random.integers(*self.integer, endpoint=True))
        return self.extremes[random.integers(len(self.extremes))]


class Task(BaseModel):
    """An environment as it is to be played. In `env`, each of the `ranges` has its first value."""

    env: AnyEnvironment
    ranges: list[tuple[Path, Range]] = []

    @classmethod
    def of(cls, env: AnyEnvironment, *changes: Changes) -> "Task":
        """Lays each mapping of changes over the section. Raises ValueError, naming the key, if one is not valid."""
        if not any(changes):
            return cls(env=env)
        values = env.model_dump()
        for each in changes:
            _lay_over(values, _with_ranges(_canonical(each, env)))
        ranges = list(_find_ranges(values))
        for path, bounds in ranges:
            _put(values, path, bounds.extremes[0])
        task = cls(env=_validated(type(env), values), ranges=ranges)
        for path, bounds in ranges:
            for value in bounds.extremes[1:]:
                _put(values, path, value)
                _validated(type(env), values)
        return task

    def draw(self, random: np.random.Generator) -> AnyEnvironment:
        """Gives the section for one episode, with a value drawn from each range."""
        if not self.ranges:
            return self.env
        values = {path[0]: copy.deepcopy(getattr(self.env, path[0])) for path, _ in self.ranges}
        for path, bounds in self.ranges:
            _put(values, path, bounds.draw(random))
        return self.env.model_copy(update=values)

    def identity(self) -> dict[str, Any]:
        """Gives all that decides what a score on this task means, in the form of the `env` section."""
        facts = self.env.key_facts()
        values = self.env.model_dump(include={key for key in facts if facts[key].varies or facts[key].changes_scores})
        for path, bounds in self.ranges:
            _put(values, path, bounds.model_dump_json(exclude_none=True))
        return values


def _canonical(changes: Changes, env: AnyEnvironment) -> dict[str, Any]:
    """Replaces aliases, and refuses the keys that must be the same throughout a run."""
    facts = env.key_facts()
    allowed = [key for key in facts if facts[key].varies]
    named = {canonical_name(key, facts): value for key, value in changes.items()}
    for key, value in named.items():
        if key in allowed:
            continue
        if key not in facts:
            raise ValueError(f"unknown key env.{shorten(key)}; {suggest(key, allowed)}")
        if value != getattr(env, key):
            raise ValueError(f"env.{key} is the same throughout a run; only {', '.join(allowed)} can differ")
    return named


def _with_ranges(values: Changes, path: Path = ()) -> dict[str, Any]:
    """Turns each mapping such as `{uniform: [0, 1]}` within kwargs, reset options or parameters into a Range."""
    found = dict(values)
    for key, value in values.items():
        if not isinstance(value, Mapping):
            continue
        if path and value and value.keys() <= Range.model_fields.keys():
            found[key] = _validated(Range, value, (*path, key))
        else:
            found[key] = _with_ranges(value, (*path, key))
    return found


def _find_ranges(values: Changes, path: Path = ()) -> Iterator[tuple[Path, Range]]:
    for key, value in values.items():
        if isinstance(value, Range):
            yield (*path, key), value
        elif isinstance(value, Mapping):
            yield from _find_ranges(value, (*path, key))


def _lay_over(values: dict[str, Any], changes: Changes) -> None:
    for key, value in changes.items():
        if isinstance(value, Mapping) and isinstance(values.get(key), dict):
            _lay_over(values[key], value)
        else:
            values[key] = value


def _put(values: Any, path: Path, value: Any) -> None:
    for key in path[:-1]:
        values = values[key]
    values[path[-1]] = value


def _validated(kind: type[Section], values: Changes, path: Path = ()) -> Any:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(("env", *path, *map(str, first["loc"])))
        raise ValueError(f"{shorten(key)}: {first['msg'].removeprefix('Value error, ')}") from None

"""Describes Gymnasium's spaces as plain data, and refuses by its path what cannot be trained."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from pydantic import ValidationError

from actor.environments.gymnasium.readings import read_box
from common.config.environments import Reading
from common.data.codec import Columns
from common.data.observing import fitted, pick
from common.data.spaces import Path, Space
from common.data.spec import EnvSpec
from common.errors import InputError, shorten, suggest

_SUPPORTED = "Box, Discrete, MultiDiscrete, MultiBinary, and Dict or Tuple of them"
_MOST_INTEGER_CHOICES = 1024


class Declared:
    """An environment's spaces as it declares them, without the parts of the observation that are left out."""

    def __init__(
        self, observation_space: spaces.Space[Any], action_space: spaces.Space[Any], choices: Mapping[str, Reading]
    ) -> None:
        """`choices` is `env.observations`. Raises InputError if Covey cannot train on the spaces."""
        self._space = observation_space
        keys = observation_space.keys() if isinstance(observation_space, spaces.Dict) else ()
        self._choices = {_full_name(name, keys): choice for name, choice in choices.items()}
        self._names: list[str] = []
        self._texts: list[str] = []
        self.boxes: dict[str, Any] = {}
        observation = self._observed(observation_space, ())
        if name := min(self._choices.keys() - self._names, default=None):
            raise InputError(f"env.observations: there is no {shorten(name)}; {suggest(name, self._names)}")
        if observation is None:
            raise InputError("unsupported space: the observation has only text and parts that are ignored")
        self.unread = _spec(observation, _acted(action_space, "action"))
        """The spec in which each Box is a plain vector."""

    @property
    def needs_samples(self) -> bool:
        """Whether the reading of some part depends on what it holds."""
        return any(len(box.shape) > 1 or name in self._choices for name, box in self.boxes.items())

    def sample(self, observation: Any) -> Columns:
        """Copies each part of an observation. Raises MisfitError if one does not fit its space."""
        leaves = self.unread.observations.items()
        return {name: fitted(name, leaf.space, pick(name, leaf, observation)).copy() for name, leaf in leaves}

    def describe(self, samples: Sequence[Columns]) -> EnvSpec:
        """Gives the spec, with a reading for each Box that suits these samples."""
        return _spec(self._read(self.unread.observation, (), samples), self.unread.action)

    def notes(self, observation: Any) -> list[str]:
        """Says which parts of this observation the policy does not see, unless the user asked for that."""
        notes = [f"{name} is text, so it is left out" for name in self._texts]
        if isinstance(observation, Mapping) and isinstance(self._space, spaces.Dict):
            undeclared = [key for key in observation if key not in self._space.spaces]
            notes += [f"observation/{key} is not in the observation space, so it is left out" for key in undeclared[:8]]
        return notes

    def _observed(self, space: spaces.Space[Any], path: Path) -> Space | None:
        name = _name(path)
        self._names.append(name)
        choice = self._choices.get(name)
        if choice == "ignore":
            return None
        if isinstance(space, spaces.Box):
            self.boxes[name] = space
            return Space(kind="box", shape=space.shape, dtype=space.dtype.name)
        if choice and not (choice == "codes" and _as_categories(space)):
            raise InputError(f"env.observations: {name} is a {type(space).__name__}, but only a Box can be {choice}")
        if isinstance(space, spaces.Dict | spaces.Tuple):
            parts = {key: self._observed(part, (*path, key)) for key, part in _parts(space).items()}
            kept = {key: part for key, part in parts.items() if part}
            return _nested(space, kept) if kept else None
        if isinstance(space, spaces.Text) or (space.dtype is not None and space.dtype.kind in "SU"):
            self._texts.append(name)
            return None
        if categories := _as_categories(space):
            return categories
        advice = f"; to leave it out, set env.observations: {{{name.partition('/')[2]}: ignore}}" if path else ""
        where = "observation" + "".join(f"[{key!r}]" for key in path)
        raise InputError(f"unsupported space: {where} is {type(space).__name__}, but Covey takes {_SUPPORTED}{advice}")

    def _read(self, space: Space, path: Path, samples: Sequence[Columns]) -> Space:
        name = _name(path)
        if space.kind == "box":
            values = np.stack([sample[name] for sample in samples])
            return read_box(name, self.boxes[name], values, self._choices.get(name))
        parts = (self._read(part, (*path, key), samples) for key, part in zip(space.keys, space.parts, strict=True))
        return space.model_copy(update={"parts": tuple(parts)})


def describe(observation_space: spaces.Space[Any], action_space: spaces.Space[Any], masked: bool = False) -> EnvSpec:
    """Gives the spec of spaces alone, without an environment. Each Box is taken to hold all that its bounds allow."""
    declared = Declared(observation_space, action_space, {})
    bounds = [{name: getattr(box, side) for name, box in declared.boxes.items()} for side in ("low", "high")]
    return declared.describe(bounds).model_copy(update={"masked": masked})


def count_choices(action_space: spaces.Space[Any]) -> int:
    """Gives the number of entries in a mask of these actions, which is 0 if none of them is discrete."""
    return sum(sum(leaf.space.sizes) for leaf in _acted(action_space, "action").leaves())


def _name(path: Path) -> str:
    return "/".join(["observation", *map(str, path)])


def _full_name(name: str, keys: Collection[Any]) -> str:
    """A part is named with or without `observation/`, and a Dict may itself have a key `observation`."""
    is_full = name.startswith("observation/") or (name == "observation" and name not in keys)
    return name if is_full else f"observation/{name}"


def _spec(observation: Space, action: Space) -> EnvSpec:
    try:
        return EnvSpec(observation=observation, action=action)
    except ValidationError as error:
        raise InputError(f"unsupported space: {error.errors()[0]['msg'].removeprefix('Value error, ')}") from None


def _parts(space: Any) -> dict[Any, spaces.Space[Any]]:
    keys = sorted(space.spaces, key=str) if isinstance(space, spaces.Dict) else range(len(space))
    return {key: space.spaces[key] for key in keys}


def _nested(space: Any, parts: Mapping[Any, Space]) -> Space:
    kind = "dict" if isinstance(space, spaces.Dict) else "tuple"
    return Space.model_validate({"kind": kind, "keys": tuple(parts), "parts": tuple(parts.values())})


def _acted(space: spaces.Space[Any], path: str) -> Space:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        if not len(space):
            raise InputError(f"unsupported space: {path} is empty")
        return _nested(space, {key: _acted(part, f"{path}[{key!r}]") for key, part in _parts(space).items()})
    if isinstance(space, spaces.Box):
        return _action_box(space, path) if space.dtype.kind == "f" else _integer_box(space, path)
    if categories := _as_categories(space):
        return categories
    raise InputError(f"unsupported space: {path} is {type(space).__name__}, but Covey takes {_SUPPORTED}")


def _as_categories(space: spaces.Space[Any]) -> Space | None:
    if isinstance(space, spaces.Discrete):
        return _categories(space, space.n, space.start)
    if isinstance(space, spaces.MultiDiscrete):
        return _categories(space, space.nvec, space.start)
    if isinstance(space, spaces.MultiBinary):
        return _categories(space, np.full(space.shape, 2), np.zeros(space.shape, int))
    return None


def _integer_box(space: Any, path: str) -> Space:
    sizes = space.high.astype(float) - space.low.astype(float) + 1
    if sizes.max(initial=0) > _MOST_INTEGER_CHOICES:
        raise InputError(
            f"unsupported space: {path} is a Box of {space.dtype} with {sizes.max():,.0f} values, and each would be a "
            f"choice of its own; declare it as floats and round in step(), or keep to {_MOST_INTEGER_CHOICES:,}"
        )
    return _categories(space, sizes.astype(int), space.low.astype(int))


def _categories(space: Any, sizes: Any, starts: Any) -> Space:
    sizes = np.ravel(sizes).tolist()
    starts = np.ravel(starts).tolist()
    return Space(kind="categories", shape=space.shape, dtype=space.dtype.name, sizes=sizes, starts=starts)


def _action_box(space: Any, path: str) -> Space:
    for side in ("low", "high"):
        # Some environments write "no bound" as the largest float.
        if not (finite := np.abs(getattr(space, side).ravel().astype(float)) < 1e30).all():
            raise InputError(
                f"unsupported space: {path} has an infinite {side} bound at index {finite.argmin()}; "
                "actions are scaled to their bounds, so declare finite ones"
            )
    low = space.low.ravel().tolist()
    high = space.high.ravel().tolist()
    return Space(kind="box", shape=space.shape, dtype=space.dtype.name, low=low, high=high)

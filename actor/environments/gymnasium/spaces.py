"""Describes Gymnasium's spaces as plain data, and refuses by its path what cannot be trained."""

from typing import Any, Literal

import numpy as np
from gymnasium import spaces
from pydantic import ValidationError

from common.data.spaces import Space
from common.data.spec import EnvSpec
from common.errors import InputError

_SMALLEST_IMAGE = 5
_SUPPORTED = "Box, Discrete, MultiDiscrete, MultiBinary, and Dict or Tuple of them"


def describe(observation_space: spaces.Space[Any], action_space: spaces.Space[Any], masked: bool = False) -> EnvSpec:
    """Returns the spec of an environment with these spaces. Raises InputError if Covey cannot train on them."""
    try:
        observation = _describe(observation_space, "observation")
        action = _describe(action_space, "action")
        return EnvSpec(observation=observation, action=action, masked=masked)
    except ValidationError as error:
        raise InputError(f"unsupported space: {error.errors()[0]['msg'].removeprefix('Value error, ')}") from None


def _describe(space: spaces.Space[Any], path: str) -> Space:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        keys = sorted(space.spaces, key=str) if isinstance(space, spaces.Dict) else range(len(space))
        parts = tuple(_describe(space.spaces[key], f"{path}[{key!r}]") for key in keys)  # type: ignore[index]
        if not parts:
            raise InputError(f"unsupported space: {path} is empty")
        return Space(kind="dict" if isinstance(space, spaces.Dict) else "tuple", keys=tuple(keys), parts=parts)
    if isinstance(space, spaces.Box):
        return _action_box(space, path) if path.startswith("action") else _observation_box(space)
    if isinstance(space, spaces.Discrete):
        return _categories(space, space.n, space.start)
    if isinstance(space, spaces.MultiDiscrete):
        return _categories(space, space.nvec, space.start)
    if isinstance(space, spaces.MultiBinary):
        return _categories(space, np.full(space.shape, 2), np.zeros(space.shape, int))
    raise InputError(f"unsupported space: {path} is {type(space).__name__}, but Covey takes {_SUPPORTED}")


def _categories(space: Any, sizes: Any, starts: Any) -> Space:
    sizes = np.ravel(sizes).tolist()
    starts = np.ravel(starts).tolist()
    return Space(kind="categories", shape=space.shape, dtype=space.dtype.name, sizes=sizes, starts=starts)


def _action_box(space: Any, path: str) -> Space:
    if space.dtype.kind != "f":
        raise InputError(f"unsupported space: {path} is a Box of {space.dtype}; declare it as MultiDiscrete")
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


def _observation_box(space: Any) -> Space:
    box = Space(kind="box", shape=space.shape, dtype=space.dtype.name, layout=_layout(space))
    if not box.is_image:
        return box
    return box.model_copy(update={"low": (float(space.low.min()),), "high": (float(space.high.max()),)})


def _layout(space: Any) -> Literal["vector", "channels_last", "channels_first", "grey"]:
    """Guesses whether a Box is an image: a bounded grid, with channels on its shorter end after any stacked frames."""
    shape = space.shape
    if len(shape) not in (2, 3, 4) or not (space.is_bounded() and float(np.abs(space.high).max()) <= 65_535):
        return "vector"
    if len(shape) == 2:
        return "grey" if space.dtype == np.uint8 and min(shape) > 2 * _SMALLEST_IMAGE else "vector"
    if shape[-1] < shape[-3] or shape[-1] == shape[-3] == shape[-2]:
        return "channels_last" if min(shape[-3:-1]) >= _SMALLEST_IMAGE else "vector"
    return "channels_first" if min(shape[-2:]) >= _SMALLEST_IMAGE else "vector"

"""An environment's spaces as plain data, and the translation between them and Covey's flat arrays."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, NonNegativeInt, PositiveInt

from common.data.codec import Array, Dtype

Path = tuple[str | int, ...]


class Space(BaseModel):
    """A Box, a block of categories (Discrete, MultiDiscrete, MultiBinary), or a Dict or Tuple of spaces."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    kind: Literal["box", "categories", "dict", "tuple"]
    shape: tuple[NonNegativeInt, ...] = ()
    dtype: Dtype = "float32"
    layout: Literal["vector", "channels_last", "channels_first", "grey", "rays"] = "vector"
    """Where an observed Box has its channels, if a convolution is to read it."""
    scaled_by: Literal["bounds", "contents"] = "bounds"
    """Whether an image is brought into 0..1 by `low` and `high`, or by the range that each channel is seen to have."""
    codes: NonNegativeInt = 0
    """If an observed Box holds codes: how many places each value's one-hot encoding has, counted from `low`."""
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    """The flattened bounds of a Box of actions. An observed image or grid of codes has one of each."""
    sizes: tuple[PositiveInt, ...] = ()
    starts: tuple[int, ...] = ()
    """For each flattened category: how many values it has, and the first of them."""
    keys: tuple[str | int, ...] = ()
    parts: tuple["Space", ...] = ()
    """A Dict's parts are sorted by key, so that the order of declaration never matters."""

    @property
    def size(self) -> int:
        """Returns the number of values in a Box or a block of categories."""
        return math.prod(self.shape)

    @property
    def is_image(self) -> bool:
        """Says whether an encoder should read this Box as an image."""
        return self.layout in ("channels_last", "channels_first", "grey")

    @property
    def grid(self) -> tuple[int, int, int]:
        """Returns an image's channels, height and width. Stacked frames count as further channels."""
        height, width = self.shape[-3:-1] if self.layout == "channels_last" else self.shape[-2:]
        return self.size // (height * width), height, width

    def fits(self, other: "Space") -> bool:
        """Says whether both hold the same data. How that is read is a guess, in which two processes may differ."""
        unread: dict[str, Any] = {"layout": "vector", "scaled_by": "bounds", "codes": 0, "parts": ()}
        if not (self._has_declared_bounds and other._has_declared_bounds):
            unread |= {"low": (), "high": ()}
        if self.model_copy(update=unread) != other.model_copy(update=unread):
            return False
        return all(part.fits(others) for part, others in zip(self.parts, other.parts, strict=True))

    def with_floats_of(self, other: "Space") -> "Space":
        """Gives this space with each float as wide as the other's, wherever the two have the same form."""
        if self.parts and len(self.parts) == len(other.parts):
            return self.model_copy(update={"parts": tuple(map(Space.with_floats_of, self.parts, other.parts))})
        are_floats = all(each.kind == "box" and each.dtype.startswith("float") for each in (self, other))
        return self.model_copy(update={"dtype": other.dtype}) if are_floats else self

    @property
    def _has_declared_bounds(self) -> bool:
        return bool(self.low) and self.scaled_by == "bounds" and not self.codes

    def leaves(self, path: Path = ()) -> Iterator["Leaf"]:
        """Yields each Box and block of categories in this space, in order, with its path."""
        if self.kind in ("box", "categories"):
            yield Leaf(path, self)
        for key, part in zip(self.keys, self.parts, strict=True):
            yield from part.leaves((*path, key))

    def without(self, paths: Sequence[Path]) -> "Space | None":
        """Returns the space without the parts at these paths, or None if nothing is left."""
        if () in paths:
            return None
        parts = {
            key: kept
            for key, part in zip(self.keys, self.parts, strict=True)
            if (kept := part.without([path[1:] for path in paths if path[0] == key]))
        }
        if self.parts and not parts:
            return None
        return self.model_copy(update={"keys": tuple(parts), "parts": tuple(parts.values())})

    def __str__(self) -> str:
        if self.kind == "box":
            bounds = f", {_brief(self.low)} to {_brief(self.high)}" if self._has_declared_bounds else ""
            return f"{'Image' if self.is_image and not self.codes else 'Box'}({list(self.shape)}, {self.dtype}{bounds})"
        if self.kind == "categories":
            start = f", start {_brief(self.starts)}" if any(self.starts) else ""
            return f"Discrete({list(self.sizes) if self.shape else self.sizes[0]}{start})"
        parts = (f"{key}: {part}" for key, part in zip(self.keys, self.parts, strict=True))
        return f"{self.kind.title()}({', '.join(parts)})"


def _brief(values: tuple[float, ...]) -> str:
    return f"{values[0]:g}" if len(set(values)) == 1 else f"[{', '.join(f'{value:g}' for value in values)}]"


class Leaf(NamedTuple):
    """One array within a nested space, and the keys that lead to it."""

    path: Path
    space: Space

    def name(self, root: str) -> str:
        """Returns its column's name, such as `observation/camera`."""
        return "/".join([root, *map(str, self.path)])

    def pick(self, value: Any) -> Any:
        """Returns this leaf's part of a nested observation or action."""
        for key in self.path:
            value = value[key]
        return value


class ActionTranslator:
    """Turns `continuous` [N, C] in [-1, 1] and `discrete` [N, branches] indices into the environment's actions."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self._boxes = [leaf.space for leaf in space.leaves() if leaf.space.kind == "box"]
        self._starts = np.array([start for leaf in space.leaves() for start in leaf.space.starts], np.int64)
        # In the boxes' own precision, so that the clipped actions are within the bounds as those were declared.
        dtype = np.result_type("float16", *(box.dtype for box in self._boxes))
        self._low = np.array([low for box in self._boxes for low in box.low], dtype)
        self._high = np.array([high for box in self._boxes for high in box.high], dtype)
        self._centre = self._high / 2 + self._low / 2
        self._radius = self._high / 2 - self._low / 2
        self._tiled: list[Array] = [np.zeros(0)] * 4
        self._is_flat = space.kind == "box" and len(space.shape) == 1 and space.dtype != "float16"

    def __call__(self, actions: Mapping[str, Array]) -> Sequence[Any] | Array:
        """Returns one action for each row, in the form that the environment takes."""
        columns = {}
        if self._boxes:
            continuous = actions["continuous"]
            tiled = self._tiled  # another thread may replace it
            if tiled[0].shape != continuous.shape:  # on a few rows, broadcasting costs more than the arithmetic
                bounds = (self._radius, self._centre, self._low, self._high)
                tiled = [np.tile(each, (len(continuous), 1)) for each in bounds]
                self._tiled = tiled
            radius, centre, low, high = tiled
            # Rounding can carry an edge just past its bound.
            columns["box"] = np.minimum(np.maximum(continuous * radius + centre, low), high)
            if self._is_flat:
                return columns["box"]
        if len(self._starts):
            columns["categories"] = actions["discrete"] + self._starts
        return self._assemble(self._space, columns)

    def _assemble(self, space: Space, unused: dict[str, Array]) -> list[Any]:
        if space.parts:
            rows = zip(*(self._assemble(part, unused) for part in space.parts), strict=True)
            return [dict(zip(space.keys, row, strict=True)) if space.kind == "dict" else row for row in rows]
        # Each leaf takes its values from the front, and leaves the rest for the leaves after it.
        block = unused[space.kind][:, : space.size]
        unused[space.kind] = unused[space.kind][:, space.size :]
        block = block.astype(space.dtype).reshape(len(block), *space.shape)
        if space.shape:
            return list(block)
        return [np.asarray(value) for value in block] if space.kind == "box" else list(block.tolist())

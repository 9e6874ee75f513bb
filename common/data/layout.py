"""The columns that a run's experience has. Every role derives the same ones from the config and the spec."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from common.config import Config
from common.data.codec import Array, Columns
from common.data.frames import Cut, Stacks
from common.data.goals import GOALS, HINDSIGHT_COLUMNS, LENGTHS, REWARDS, goal_space
from common.data.needs import DataNeeds
from common.data.spec import EnvSpec
from common.errors import InputError, MessageError

# Past this, squares overflow float32, and one such value would wreck the normaliser for good.
LARGEST_VALUE = 1e18
# Continuous actions are stored in [-1, 1]. An approximate tanh may pass that by a rounding error.
_LARGEST_ACTION = 1.001
NEAR_A_BOUND = 0.995
"""A demonstrated action is clipped to this before its atanh is taken, which at a bound would be infinite."""

# Extra columns share a namespace with all of these, whether or not this run uses them.
_RESERVED_NAMES = frozenset().union(
    ("observation", "mask", "state", "reward", "continuous", "discrete", "log_prob", "pre_squash", "priority"),
    ("episode", "first_step", "length", "ending"),  # in chunks and dumps
    ("valid", "terminal", "key", "odds", "demonstrated"),  # in batches
    HINDSIGHT_COLUMNS,
    ("previous_id", "step", "first_id", "__metadata__"),  # in snapshots
    ("normal", "gumbel", "more_normal", "more_gumbel", "noise_scale", "deterministic"),  # in the policy graph
    ("previous_continuous", "previous_discrete", "next_state"),
)


class Column(NamedTuple):
    """A column's type: the shape and dtype of each of its rows."""

    shape: tuple[int, ...]
    dtype: str

    @property
    def nbytes(self) -> int:
        """Returns the size of one row in bytes."""
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def zeros(self, rows: int) -> Array:
        """Returns a new array of that many rows, all zero."""
        return np.zeros((rows, *self.shape), self.dtype)


@dataclass(frozen=True)
class Layout:
    """The names and types of a run's columns. An episode of n steps has n + 1 observations, so they form two sets."""

    spec: EnvSpec
    per_observation: dict[str, Column]
    """These hold what an agent knew before it acted: its observation, mask and recurrent state."""
    per_step: dict[str, Column]
    """These hold its action, the reward that followed, and whatever else the algorithm stores with a step."""

    @classmethod
    def plain(cls, spec: EnvSpec) -> "Layout":
        """Gives the columns that every algorithm has: what the environment gave, and the action."""
        per_step = {"reward": Column((), "float32")}
        if spec.continuous:
            per_step["continuous"] = Column((spec.continuous,), "float32")
        if spec.branches:
            per_step["discrete"] = Column((len(spec.branches),), "int32")
        return cls(spec, observed_columns(spec), per_step)

    @classmethod
    def of(cls, config: Config, spec: EnvSpec) -> "Layout":
        """Derives the columns from the environment's spec and the data that the algorithm needs."""
        needs = config.needs
        plain = cls.plain(spec)
        per_observation, per_step = plain.per_observation, plain.per_step
        if config.network.state_size:
            per_observation["state"] = Column((config.network.state_size,), "float32")
        if config.replay.hindsight:
            goal, count = goal_space(spec), config.replay.hindsight_goals
            per_observation[GOALS] = Column((count, *goal.shape), goal.dtype)
            per_observation[REWARDS] = Column((count, needs.window.steps), "float32")
            per_observation[LENGTHS] = Column((count,), "int32")
        if needs.log_probs:
            per_step["log_prob"] = Column((), "float32")
            if spec.continuous:
                per_step["pre_squash"] = per_step["continuous"]
        if needs.priority_discount is not None:
            per_step["priority"] = Column((), "float32")
        return cls(spec, per_observation, per_step | extra_columns(needs))

    @property
    def decided(self) -> dict[str, Column]:
        """Returns the outputs that the policy graph must have, for a step's columns to be made from them."""
        outputs = {}
        for name, column in self.per_step.items():
            if name == "priority":
                outputs["value"] = column  # the actor computes priorities from it
            elif name != "reward":
                outputs[name] = column
        return outputs

    @property
    def columns(self) -> dict[str, Column]:
        """Returns the observation columns and the step columns together."""
        return self.per_observation | self.per_step

    @cached_property
    def without_hindsight(self) -> "Layout":
        """The columns as they are played, and as they are read in windows. Only chunks and tables have the others."""
        kept = {name: column for name, column in self.per_observation.items() if name not in HINDSIGHT_COLUMNS}
        return replace(self, per_observation=kept)

    @cached_property
    def cuts(self) -> dict[str, Cut]:
        """How each observation column that could be a stack of frames divides into them."""
        spaces = {name: leaf.space for name, leaf in self.spec.observations.items() if leaf.space.kind == "box"}
        return {name: cut for name, space in spaces.items() if (cut := Cut.of(space.shape, space.dtype))}

    @property
    def step_bytes(self) -> int:
        """Returns the bytes that one step takes with its observation."""
        return sum(column.nbytes for column in self.columns.values())


def extra_columns(needs: DataNeeds) -> dict[str, Column]:
    """Returns the step columns that an algorithm adds of its own. Raises InputError if one cannot be stored.

    Each is the policy graph's output of the same name. During the random warm-up the graph's action is replaced,
    but these outputs are stored as the graph gave them.
    """
    for name, shape in needs.extra_columns.items():
        if not name or name in _RESERVED_NAMES or name.startswith("observation/"):
            raise InputError(f"an extra column cannot be named {name!r}, which Covey keeps for itself; rename it")
        if min(shape, default=1) < 1:
            raise InputError(f"the extra column {name} has the shape {list(shape)}, but each size must be 1 or more")
        if name == "value" and shape and needs.priority_discount is not None:
            raise InputError(
                f"the extra column value has the shape {list(shape)}, but first priorities need value to be "
                "one number for each step; give it the shape [], or another name"
            )
    return {name: Column(shape, "float32") for name, shape in needs.extra_columns.items()}


def observed_columns(spec: EnvSpec) -> dict[str, Column]:
    """Returns the columns that come from the environment itself: the observation's parts and the mask."""
    columns = {name: Column(leaf.space.shape, leaf.space.dtype) for name, leaf in spec.observations.items()}
    if spec.masked:
        columns["mask"] = Column((sum(spec.branches),), "bool")
    return columns


def check_shapes(arrays: Mapping[str, Array], columns: Mapping[str, Column], *leading: int) -> None:
    """Raises MessageError unless each column has an array of its type, with the `leading` dimensions in front."""
    for name, (shape, dtype) in columns.items():
        array = arrays.get(name)
        if array is None or array.shape != (*leading, *shape) or array.dtype != dtype:
            found = "missing" if array is None else f"{array.dtype}{list(array.shape)}"
            raise MessageError(f"{name} should be {dtype}{[*leading, *shape]}, but is {found}")


def find_bad_value(columns: Columns, spec: EnvSpec) -> str | None:
    """Describes the first value that must not be trained on, if there is one."""
    for name, column in columns.items():
        array = column.frames.view(column.dtype) if isinstance(column, Stacks) else column
        if array.dtype.kind == "f":
            largest = float(np.abs(array).max()) if array.size else 0.0
            if not largest < LARGEST_VALUE:
                with np.errstate(invalid="ignore"):  # widening a signalling NaN warns
                    return f"{name} holds {array.flat[np.argmin(np.abs(array.astype(float)) < LARGEST_VALUE)]}"
            if name == "continuous" and largest > _LARGEST_ACTION:
                return f"continuous holds an action of {array.flat[np.abs(array).argmax()]:g}, outside [-1, 1]"
            if name == "priority" and array.size and array.min() < 0:
                return "priority holds a negative value"
        elif name == "mask":
            if not np.logical_or.reduceat(array, np.cumsum((0, *spec.branches[:-1])), axis=1).all():
                return "the action mask allows no action"
        elif name == "discrete":
            if ((array < 0) | (array >= spec.branches)).any():
                return f"discrete holds an action outside its branches {list(spec.branches)}"
        elif name in spec.observations and (space := spec.observations[name].space).sizes:
            indices = array.reshape(len(array), space.size) - np.array(space.starts)
            if ((indices < 0) | (indices >= space.sizes)).any():
                return f"{name} holds a value outside {space}"
    return None

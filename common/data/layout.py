"""The columns that a run's experience has. Every role derives the same ones from the config and the spec."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from common.config import Config
from common.data.codec import Array, Columns
from common.data.spec import EnvSpec
from common.errors import MessageError

# Past this, squares overflow float32, and one such value would wreck the normaliser for good.
LARGEST_VALUE = 1e18


class Column(NamedTuple):
    shape: tuple[int, ...]
    dtype: str

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def zeros(self, rows: int) -> Array:
        return np.zeros((rows, *self.shape), self.dtype)


@dataclass(frozen=True)
class Layout:
    spec: EnvSpec
    per_observation: dict[str, Column]
    """What an agent knew before it acted: its observation, mask and recurrent state."""
    per_step: dict[str, Column]
    """What it did, and the reward that followed."""

    @classmethod
    def of(cls, config: Config, spec: EnvSpec) -> "Layout":
        per_observation = observed_columns(spec)
        if config.network.state_size:
            per_observation["state"] = Column((config.network.state_size,), "float32")
        per_step = {"reward": Column((), "float32")}
        if spec.continuous:
            per_step["continuous"] = Column((spec.continuous,), "float32")
        if spec.branches:
            per_step["discrete"] = Column((len(spec.branches),), "int32")
        if config.algorithm.needs_log_probs:
            per_step["log_prob"] = Column((), "float32")
            if spec.continuous:
                per_step["pre_squash"] = per_step["continuous"]
        if config.algorithm.gives_values and config.replay.sampler != "uniform":
            per_step["priority"] = Column((), "float32")
        return cls(spec, per_observation, per_step)

    @property
    def decided(self) -> dict[str, Column]:
        """The policy graph's outputs that a step's columns are made from."""
        names = {name: "value" if name == "priority" else name for name in self.per_step if name != "reward"}
        return {output: self.per_step[name] for name, output in names.items()}

    @property
    def columns(self) -> dict[str, Column]:
        return self.per_observation | self.per_step

    @property
    def step_bytes(self) -> int:
        return sum(column.nbytes for column in self.columns.values())


def observed_columns(spec: EnvSpec) -> dict[str, Column]:
    """The columns that come from the environment itself."""
    columns = {name: Column(leaf.space.shape, leaf.space.dtype) for name, leaf in spec.observations.items()}
    if spec.masked:
        columns["mask"] = Column((sum(spec.branches),), "bool")
    return columns


def check_shapes(arrays: Mapping[str, Array], columns: Mapping[str, Column], *leading: int) -> None:
    for name, (shape, dtype) in columns.items():
        array = arrays.get(name)
        if array is None or array.shape != (*leading, *shape) or array.dtype != dtype:
            found = "missing" if array is None else f"{array.dtype}{list(array.shape)}"
            raise MessageError(f"{name} should be {dtype}{[*leading, *shape]}, but is {found}")


def find_bad_value(columns: Columns, spec: EnvSpec) -> str | None:
    """Describes the first value that must not be trained on, if there is one."""
    for name, array in columns.items():
        if array.dtype.kind == "f":
            if array.size and not float(np.abs(array).max()) < LARGEST_VALUE:
                with np.errstate(invalid="ignore"):  # widening a signalling NaN warns
                    return f"{name} holds {array.flat[np.argmin(np.abs(array.astype(float)) < LARGEST_VALUE)]}"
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

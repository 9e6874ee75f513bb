"""One of an agent's observations: its space, and how its values are read."""

import math
import struct
from typing import Any

import numpy as np
from mlagents_envs.rpc_utils import process_pixels

from common.config.environments import UnityConfig
from common.data.codec import Array
from common.data.spaces import Space
from common.errors import InputError

_TRANSLATIONAL = 2  # among a sensor's dimension properties


class Sensor:
    """Reads one of a behaviour's observations into arrays.

    A grid becomes [height, width, channels] whichever way it came, so that builds of any version agree.
    """

    def __init__(self, index: int, example: Any, config: UnityConfig, channels_first: bool) -> None:
        self.name: str = example.name or f"obs_{index}"
        self.aliases = {self.name, f"obs_{index}"}
        shape = tuple(example.shape)
        self._shape = shape
        self._in_planes = False
        if len(shape) == 3 and _is_channels_first(example, channels_first):
            shape = (*shape[1:], shape[0])
            self._in_planes = config.raw_order == "as_declared"
        self.space = Space(kind="box", shape=shape)
        if width := next((config.rays[name] for name in self.aliases & config.rays.keys()), None):
            if len(shape) != 1 or shape[0] % width:
                raise InputError(f"env.rays: {self.name} has the shape {list(shape)}, which is not rays of {width}")
            self.space = Space(kind="box", shape=(shape[0] // width, width), layout="rays")
        elif len(shape) == 3 and not self.aliases.intersection(config.plain_sensors):
            self.space = Space(kind="box", shape=shape, dtype="uint8", layout="channels_last", low=(0,), high=(255,))

    def read(self, observations: list[Any]) -> Array:
        """Returns one row for each ObservationProto. Images become bytes from 0 to 255."""
        rows = np.empty((len(observations), *self.space.shape), np.float32)
        for row, observation in enumerate(observations):
            rows[row] = self._values(observation)
        if not self.space.is_image:
            return rows
        if rows.size and not -0.01 <= rows.min() <= rows.max() <= 1.01:
            raise InputError(
                f"{self.name} gives values outside 0 to 1, so it is no image; list it in env.plain_sensors"
            )
        return (rows.clip(0, 1) * 255).round().astype(np.uint8)

    def _values(self, observation: Any) -> Array:
        if observation.compression_type:
            mapping = list(observation.compressed_channel_mapping)
            values = process_pixels(observation.compressed_data, self.space.shape[-1], mapping)
        else:
            values = np.array(observation.float_data.data, np.float32)
        if values.size != math.prod(self._shape):
            raise InputError(f"{self.name} has the shape {list(self._shape)}, but an agent gave {values.size} values")
        if self._in_planes and not observation.compression_type:
            return values.reshape(self._shape).transpose(1, 2, 0)
        # A player that declares its channels first still writes raw values channels-last (TensorExtensions.Index).
        return values.reshape(self.space.shape)


def _is_channels_first(example: Any, presumed: bool) -> bool:
    """Works out the order of a grid's declared shape, which the protocol's version does not tell.

    It goes by the picture's own size, then by the sensor's dimension properties, and last by `presumed`.
    """
    first = False
    last = False
    if example.compression_type:
        width, height = struct.unpack_from(">II", example.compressed_data, 16)
        first, last = (tuple(sides) == (height, width) for sides in (example.shape[1:], example.shape[:2]))
    if first == last and len(example.dimension_properties) == 3:
        last, _, first = (each == _TRANSLATIONAL for each in example.dimension_properties)
    return presumed if first == last else first

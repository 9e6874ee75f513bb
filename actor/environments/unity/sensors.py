"""One of an agent's observations: its space, and how its values are read."""

import math
import re
import struct
from typing import Any

import numpy as np
from mlagents_envs.rpc_utils import PNG_HEADER, process_pixels

from common.config.environments import UnityConfig
from common.data.codec import Array
from common.data.spaces import Space
from common.data.unity_package import UnityPackage
from common.errors import InputError

_TRANSLATIONAL = 2  # among a sensor's dimension properties
_GRID_NAME = re.compile(r"GridSensor|-OneHot$")  # Unity's default name, and what its component adds to any name


class Sensor:
    """Reads one of a behaviour's observations into arrays.

    An image or a grid becomes [height, width, channels] whichever way it came, so that builds of any version agree.
    """

    def __init__(self, index: int, example: Any, config: UnityConfig, package: UnityPackage) -> None:
        self.name: str = example.name or f"obs_{index}"
        self.aliases = {self.name, f"obs_{index}"}
        self.is_grid = False
        self.corrected = False
        """Whether release 0.1 would misread it, with the same config."""
        self.order_depends_on_version = False
        self.doubts: list[str] = []
        """How the config has it read otherwise than the player means it."""
        self._declared = tuple(example.shape)
        self._in_planes = False
        shape = self._lay_out_picture(example, config, package) if len(self._declared) == 3 else self._declared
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

    def _lay_out_picture(self, example: Any, config: UnityConfig, package: UnityPackage) -> tuple[int, int, int]:
        """Works out how a sensor of three dimensions is read, and returns its height, width and channels."""
        channels_first = _is_channels_first(example, package.declares_channels_first, config.grid_sensors != "none")
        height, width, channels = (*self._declared[1:], self._declared[0]) if channels_first else self._declared
        # A grid sensor declares its x and z cells as height and width, but its picture has z rows of x.
        is_turned = bool(example.compression_type) and height != width and _picture_size(example) == (width, height)
        seems_a_grid = is_turned or bool(_GRID_NAME.search(self.name))
        chosen = config.grid_sensors
        if isinstance(chosen, list):
            self.is_grid = not self.aliases.isdisjoint(chosen)
        else:
            self.is_grid = chosen == "auto" and seems_a_grid

        if example.compression_type:
            is_averaged = _is_grey(example, channels)
            self.corrected = self.is_grid and (is_turned or is_averaged)
            if seems_a_grid and not self.is_grid and (is_turned or is_averaged):
                effect = "its cells are scrambled" if is_turned else "it has a third of its value"
                self.doubts.append(_misread(self.name, "seems to be a grid sensor", effect, "grid_sensors"))
        elif channels_first and channels > 1:
            self.order_depends_on_version = True
            is_auto = config.raw_order == "auto"
            self._in_planes = package.writes_channels_first if is_auto else config.raw_order == "as_declared"
            self.corrected = is_auto and self._in_planes
            if package.writes_channels_first and not self._in_planes:
                fact = f"comes channels-first from ML-Agents {package.version}"
                self.doubts.append(_misread(self.name, fact, "its pixels are scrambled", "raw_order"))
        return (width, height, channels) if is_turned and self.is_grid else (height, width, channels)

    def _values(self, observation: Any) -> Array:
        if observation.compression_type:
            values = self._decode(observation)
        else:
            values = np.array(observation.float_data.data, np.float32)
        if values.size != math.prod(self._declared):
            raise InputError(
                f"{self.name} has the shape {list(self._declared)}, but an agent gave {values.size} values"
            )
        if self._in_planes and not observation.compression_type:
            return values.reshape(self._declared).transpose(1, 2, 0)
        return values.reshape(self.space.shape)

    def _decode(self, observation: Any) -> Array:
        channels = self.space.shape[-1]
        data = observation.compressed_data
        if not self.is_grid:
            return np.asarray(process_pixels(data, channels, list(observation.compressed_channel_mapping)))
        # One at a time, since the blanks that a stack begins with have the declared size, and not the picture's.
        pictures = [process_pixels(PNG_HEADER + part, 3).reshape(-1, 3) for part in data.split(PNG_HEADER)[1:]]
        planes = np.concatenate(pictures, axis=1)
        mapping = list(observation.compressed_channel_mapping)
        return planes[:, [mapping.index(each) for each in range(channels)]] if mapping else planes[:, :channels]


def _misread(name: str, fact: str, effect: str, key: str) -> str:
    return (
        f"{name} {fact}, but env.{key} says otherwise, so {effect} and an exported policy will see it differently. "
        f"A run from release 0.1 keeps that reading; train a new one with env.{key}: auto"
    )


def _is_grey(example: Any, channels: int) -> bool:
    """Says whether a channel is declared as the mean of a PNG's red, green and blue.

    That is so for a grey camera. A grid of one channel is declared in the same way, but it writes only red.
    """
    mapping = list(example.compressed_channel_mapping)
    return mapping.count(0) > 1 if mapping else channels == 1


def _picture_size(example: Any) -> tuple[int, int]:
    """Returns the height and width of the last PNG. Those before it may be the blanks that a stack begins with."""
    data = example.compressed_data
    width, height = struct.unpack_from(">II", data, data.rindex(PNG_HEADER) + 16)
    return height, width


def _is_channels_first(example: Any, presumed: bool, may_be_turned: bool) -> bool:
    """Works out the order of a grid's declared shape, which the protocol's version does not tell.

    It goes by the picture's own size, then by the sensor's dimension properties, and last by `presumed`.
    """
    first = False
    last = False
    if example.compression_type:
        size = _picture_size(example)
        sizes = (size, size[::-1]) if may_be_turned else (size,)
        first, last = (tuple(sides) in sizes for sides in (example.shape[1:], example.shape[:2]))
    if first == last and len(example.dimension_properties) == 3:
        last, _, first = (each == _TRANSLATIONAL for each in example.dimension_properties)
    return presumed if first == last else first

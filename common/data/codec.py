"""Arrays on the wire: raw bytes with a dtype and a shape."""

import math
from collections.abc import Mapping
from typing import Any, Literal, get_args

import numpy as np
import numpy.typing as npt
from google.protobuf.internal.containers import MessageMap

from common.errors import MessageError
from common.v1 import data_pb2

Array = npt.NDArray[Any]
Columns = dict[str, Array]
Dtype = Literal[
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float16", "float32", "float64"
]

MAX_COLUMNS = 4096
MAX_DIMENSIONS = 12

_DTYPES: dict[str, np.dtype[Any]] = {name: np.dtype(name).newbyteorder("<") for name in get_args(Dtype)}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}  # dtype.name costs microseconds


def encode(columns: Mapping[str, Array], into: MessageMap[str, data_pb2.Array]) -> None:
    """Writes each array into a protobuf map under its name, as little-endian bytes."""
    for name, array in columns.items():
        message = into[name]
        dtype = _NAMES.get(array.dtype) or array.dtype.name
        message.dtype = dtype
        message.shape.extend(array.shape)
        message.data = array.astype(_DTYPES[dtype], copy=False).tobytes()


def decode(messages: Mapping[str, data_pb2.Array]) -> Columns:
    """Returns read-only arrays that view the message's bytes. Raises MessageError if one is malformed."""
    if len(messages) > MAX_COLUMNS:
        raise MessageError(f"a message may hold at most {MAX_COLUMNS} arrays, not {len(messages)}")
    return {name: _decode_one(name, message) for name, message in messages.items()}


def _decode_one(name: str, message: data_pb2.Array) -> Array:
    dtype = _DTYPES.get(message.dtype)
    shape = tuple(message.shape[: MAX_DIMENSIONS + 1])
    data = message.data
    if dtype is None:
        raise MessageError(f"{name:.80} has the unknown dtype {message.dtype!r:.40}")
    if len(shape) > MAX_DIMENSIONS or min(shape, default=0) < 0 or math.prod(filter(None, shape)) > 1 << 40:
        raise MessageError(f"{name:.80} has the impossible shape {list(shape)}")
    if math.prod(shape) * dtype.itemsize != len(data):
        raise MessageError(f"{name:.80} is {message.dtype}{list(shape)}, but holds {len(data)} bytes")
    return np.frombuffer(data, dtype).reshape(shape)

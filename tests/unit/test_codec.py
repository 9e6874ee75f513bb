from typing import get_args

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from common.data import codec
from common.errors import MessageError
from common.v1.data_pb2 import Array
from common.v1.replay_pb2 import InsertRequest

any_array = arrays.arrays(st.sampled_from(get_args(codec.Dtype)), arrays.array_shapes(min_dims=0, min_side=0))


@settings(derandomize=True, deadline=None)
@given(any_array, st.sampled_from(["plain", "transposed", "big-endian"]))
def test_arrays_survive_the_wire(array, form):
    sent = {"plain": array, "transposed": array.T, "big-endian": array.astype(array.dtype.newbyteorder(">"))}[form]
    message = InsertRequest()
    codec.encode({"x": sent}, message.columns)
    received = codec.decode(InsertRequest.FromString(message.SerializeToString()).columns)["x"]
    assert (received.dtype, received.shape) == (array.dtype, sent.shape)
    np.testing.assert_array_equal(received, sent)


@pytest.mark.parametrize(
    "array",
    [
        Array(dtype="object", shape=[1], data=bytes(8)),
        Array(dtype="float32", shape=[2], data=bytes(4)),
        Array(dtype="uint8", shape=[-1, -4], data=bytes(4)),
        Array(dtype="uint8", shape=[0, 2**62, 2**62]),
        Array(dtype="uint8", shape=[1] * 100, data=bytes(1)),
    ],
)
def test_a_malformed_array_is_refused_by_name(array):
    with pytest.raises(MessageError, match="reward"):
        codec.decode({"reward": array})

"""Builds onnxruntime sessions, with a policy's variables as constants or open to change."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from common.data.codec import Array, Columns
from common.errors import InputError
from common.policy.binding import Binding
from common.policy.exported import ExportedPolicy

_FLOATS = {"tensor(float16)": np.float16, "tensor(float)": np.float32, "tensor(double)": np.float64}
_CALLS_BEFORE_BINDING = 16  # in a row, so that an odd call with other rows does not replace a binding that serves
_CUDA = "CUDAExecutionProvider"
_CUDA_OPTIONS = {
    "use_tf32": "0",  # with its 10-bit products, an on-policy learner's ratios would not start at 1
    "cudnn_conv_algo_search": "HEURISTIC",  # the default tries every kernel again for each new number of rows
}
# ONNX's numbers for these types, from TensorProto.DataType.
_ELEMENT_TYPES = {
    "float32": 1,
    "uint8": 2,
    "int8": 3,
    "uint16": 4,
    "int16": 5,
    "int32": 6,
    "int64": 7,
    "bool": 9,
    "float16": 10,
    "float64": 11,
    "uint32": 12,
    "uint64": 13,
}


class Hardware(NamedTuple):
    """What a process runs its policies on."""

    threads: int = 1
    device: str = "cpu"

    def check(self) -> None:
        """Raises InputError if this onnxruntime was built without the device."""
        if self.device == "cuda" and _CUDA not in import_onnxruntime().get_available_providers():
            raise _no_cuda("this onnxruntime was built without CUDA; install onnxruntime-gpu in its place")


ONE_THREAD = Hardware()


def import_onnxruntime() -> Any:
    """Imports onnxruntime with its telemetry off. Always import it this way, or it uploads telemetry."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    return onnxruntime


class Session:
    """One policy graph in onnxruntime.

    Variables that are constants get folded, packed and reordered, which makes calls faster, but another version then
    needs another session. A `changeable` session takes one by `load`, for the price of a copy. It is for one thread.
    """

    def __init__(self, policy: ExportedPolicy, hardware: Hardware, changeable: bool) -> None:
        self.graph = policy.graph
        self.variables = policy.variables
        """Those that were loaded last."""
        self._overrides: dict[str, Any] = {}  # variables on the GPU, which are given with each call
        self._binding: Binding | None = None
        self._unbound_calls = 0
        self._device = hardware.device
        self._is_changeable = changeable
        ort = import_onnxruntime()
        options = _options(ort, hardware.threads)
        # The session points into these arrays, so they live as long as it does.
        self._arrays = {name: array.copy() if changeable else array for name, array in policy.variables.items()}
        self._values = [ort.OrtValue.ortvalue_from_numpy(array) for array in self._arrays.values()]
        if self._values:
            options.add_external_initializers(list(self._arrays), self._values)
        graph = policy.graph + _as_inputs(policy.variables) if changeable else policy.graph
        if hardware.device == "cuda":
            hardware.check()
            self._session = _cuda_session(ort, graph, options)
        else:
            if changeable:  # a shared initializer is read where it lies, at each call
                for name, value in zip(self._arrays, self._values, strict=True):
                    options.add_initializer(name, value)
            self._session = ort.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        self.inputs = [node.name for node in self._session.get_inputs()]
        # A policy that was trained on a log may be played in an environment whose floats have another width.
        self._floats = {
            node.name: _FLOATS.get(node.type) if node.name.startswith("observation") else None
            for node in self._session.get_inputs()
        }
        self._outputs = [node.name for node in self._session.get_outputs()]

    def run(self, inputs: Mapping[str, Array]) -> Columns:
        """Returns the graph's outputs by name. Inputs that the graph does not take are ignored."""
        if self._binding and (outputs := self._binding.run(inputs)):
            self._unbound_calls = 0
            return outputs
        given = {name: np.asarray(inputs[name], dtype) for name, dtype in self._floats.items()}
        outputs = dict(zip(self._outputs, self._session.run(self._outputs, given | self._overrides), strict=True))
        self._unbound_calls += 1
        if self._unbound_calls == _CALLS_BEFORE_BINDING and self._is_changeable and self._device == "cpu":
            self._binding = Binding(self._session, given, outputs)
            self._unbound_calls = 0
        return outputs

    def load(self, variables: Columns) -> None:
        """Makes later calls use another version's variables."""
        assert self._is_changeable
        if self._device == "cpu":
            for name, array in self._arrays.items():
                np.copyto(array, variables[name])
        else:
            to_device = import_onnxruntime().OrtValue.ortvalue_from_numpy
            names = [node.name for node in self._session.get_overridable_initializers()]
            self._overrides = {name: to_device(variables[name], self._device, 0) for name in names}
        self.variables = variables


def _options(ort: Any, threads: int) -> Any:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.log_severity_level = 3
    # Between calls the cores belong to the simulator.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


def _cuda_session(ort: Any, graph: bytes, options: Any) -> Any:
    """When CUDA fails, onnxruntime's habit is to warn and to go on with the CPU. Here that is an error."""
    if hasattr(ort, "preload_dlls"):  # from 1.21, it can find CUDA's libraries among the installed packages
        ort.preload_dlls()
    try:
        session = ort.InferenceSession(graph, options, providers=[(_CUDA, _CUDA_OPTIONS)], enable_fallback=False)
    except Exception as error:
        raise _no_cuda(f"onnxruntime could not start it: {str(error)[:400]}") from error
    if _CUDA not in session.get_providers():
        raise _no_cuda("onnxruntime could not start it; it needs a GPU, its driver, and the CUDA and cuDNN libraries")
    session.disable_fallback()
    return session


def _no_cuda(cause: str) -> InputError:
    return InputError(f"this actor's device is cuda, but {cause}. To act without a GPU, start it with --device cpu")


def _as_inputs(variables: Columns) -> bytes:
    """Returns bytes that, put after a serialised ONNX model, list its variables among the graph's inputs.

    ONNX takes such a variable for one that may change. Protobuf merges messages that follow each other, so this needs
    no parsing, and actors need no onnx package.
    """
    graph_field = 7
    input_field = 11
    return _field(graph_field, b"".join(_field(input_field, _value_info(*each)) for each in variables.items()))


def _value_info(name: str, array: Array) -> bytes:
    """Encodes `ValueInfoProto{name, type{tensor_type{elem_type, shape{dim{dim_value}}}}}`."""
    shape = b"".join(_field(1, _field(1, size)) for size in array.shape)
    tensor_type = _field(1, _ELEMENT_TYPES[array.dtype.name]) + _field(2, shape)
    return _field(1, name.encode()) + _field(2, _field(1, tensor_type))


def _field(number: int, value: int | bytes) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)

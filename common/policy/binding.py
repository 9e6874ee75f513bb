"""Runs a session on arrays that stay in place, which saves onnxruntime wrapping and checking new ones at each call."""

from collections.abc import Mapping
from typing import Any

from common.data.codec import Array, Columns


class Binding:
    """Serves calls on the CPU whose inputs have the shapes and dtypes of one example. It copies both ways.

    With a small network and few rows, that wrapping is a fifth of a call.
    """

    def __init__(self, session: Any, inputs: Columns, outputs: Columns) -> None:
        self._run = session.run_with_iobinding
        self._binding = session.io_binding()
        self._inputs = [(name, array.copy()) for name, array in inputs.items()]
        self._outputs = [(name, array.copy()) for name, array in outputs.items()]
        for bind, arrays in ((self._binding.bind_input, self._inputs), (self._binding.bind_output, self._outputs)):
            for name, array in arrays:
                bind(name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)

    def run(self, inputs: Mapping[str, Array]) -> Columns | None:
        """Returns the outputs by name, or None if the inputs are unlike the example's."""
        for name, array in self._inputs:
            given = inputs[name]
            if given.shape != array.shape or given.dtype != array.dtype:
                return None
            array[...] = given
        self._run(self._binding)
        return {name: array.copy() for name, array in self._outputs}

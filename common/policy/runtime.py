"""Runs an exported policy without torch."""

import os
from collections.abc import Mapping
from typing import Any, Protocol

from common.data.codec import Array, Columns
from common.policy.exported import ExportedPolicy, Version


class LearnerAwayError(Exception):
    """Central inference got no answer. The same step can be tried again."""


class Runtime(Protocol):
    """Anything that runs a policy graph, in this process or on a learner."""

    version: Version
    warm_up: bool

    def run(self, inputs: Mapping[str, Array]) -> Columns:
        """Returns the graph's outputs by name. Inputs and outputs have one row for each agent."""


def import_onnxruntime() -> Any:
    """Imports onnxruntime with its telemetry off. Always import it this way, or it uploads telemetry."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    return onnxruntime


class OnnxRuntime:
    """Runs one version of a policy in this process. Its variables are constants, which makes calls faster."""

    def __init__(self, policy: ExportedPolicy) -> None:
        ort = import_onnxruntime()
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        options.inter_op_num_threads = 1
        options.log_severity_level = 3
        # The session may point into these arrays, so they live as long as it does.
        self._values = [ort.OrtValue.ortvalue_from_numpy(array) for array in policy.variables.values()]
        if self._values:
            options.add_external_initializers(list(policy.variables), self._values)
        self._session = ort.InferenceSession(policy.graph, options, providers=["CPUExecutionProvider"])
        self._inputs = [node.name for node in self._session.get_inputs()]
        self._outputs = [node.name for node in self._session.get_outputs()]
        self.version = policy.version
        self.warm_up = policy.warm_up

    def run(self, inputs: Mapping[str, Array]) -> Columns:
        """Returns the graph's outputs by name. Inputs that the graph does not take are ignored."""
        results = self._session.run(self._outputs, {name: inputs[name] for name in self._inputs})
        return dict(zip(self._outputs, results, strict=True))

"""Runs an exported policy without torch."""

from collections.abc import Mapping
from typing import Protocol

from common.data.codec import Array, Columns
from common.policy.exported import ExportedPolicy, Version
from common.policy.sessions import ONE_THREAD, Hardware, Session
from common.policy.sessions import import_onnxruntime as import_onnxruntime

_MOST_CHANGEABLE_BYTES = 1 << 20


class LearnerAwayError(Exception):
    """Central inference got no answer. The same step can be tried again."""


class Runtime(Protocol):
    """Anything that runs a policy graph, in this process or on a learner."""

    version: Version
    warm_up: bool

    def run(self, inputs: Mapping[str, Array]) -> Columns:
        """Returns the graph's outputs by name. Inputs and outputs have one row for each agent."""


class OnnxRuntime:
    """Runs one version of a policy in this process."""

    def __init__(self, policy: ExportedPolicy, hardware: Hardware = ONE_THREAD, session: Session | None = None) -> None:
        """`session` is a changeable one to share with other versions. Without it, the variables are constants."""
        self._session = session or Session(policy, hardware, changeable=False)
        self._variables = policy.variables
        self.version = policy.version
        self.warm_up = policy.warm_up

    def run(self, inputs: Mapping[str, Array]) -> Columns:
        """Returns the graph's outputs by name. Inputs that the graph does not take are ignored."""
        session = self._session
        if session.variables is not self._variables:
            session.load(self._variables)
        return session.run(inputs)


class PolicyLoader:
    """Makes a runtime for each version of a policy in turn. Earlier ones stay valid, but all are for one thread.

    Building a session takes milliseconds, which is as long as a hundred calls of a small network. So versions share
    one, except on a CPU where constants make calls much faster. That choice never follows the clock, since the two
    kinds of session may round differently.
    """

    def __init__(self, hardware: Hardware = ONE_THREAD, changes_often: bool = True) -> None:
        self._hardware = hardware
        self._changes_often = changes_often
        self._shared: Session | None = None

    def load(self, policy: ExportedPolicy) -> OnnxRuntime:
        """Returns a runtime for this version."""
        if self._hardware.device == "cpu" and (not self._changes_often or _gains_from_constants(policy.variables)):
            return OnnxRuntime(policy, self._hardware)
        if self._shared is None or self._shared.graph != policy.graph:
            self._shared = Session(policy, self._hardware, changeable=True)
        return OnnxRuntime(policy, session=self._shared)


def _gains_from_constants(variables: Columns) -> bool:
    """Image convolutions have their fast kernels only for constants, and other weights are packed at each call."""
    arrays = variables.values()
    return any(array.ndim >= 4 for array in arrays) or sum(array.nbytes for array in arrays) > _MOST_CHANGEABLE_BYTES

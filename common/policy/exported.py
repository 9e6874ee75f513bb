"""A policy as learners publish it: an ONNX graph, its variables and its version."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from common.data import codec
from common.data.codec import Array, Columns
from common.v1 import data_pb2

_LEAST_HALVED_SIZE = 4096
_HALF_RANGE = (1e-3, 6e4)  # with its largest value outside this, a matrix would lose more than rounding takes


class Version(NamedTuple):
    """Identifies one set of a member's weights. Of two versions, the later compares greater."""

    epoch: int = 0
    """The member's term, which rises each time it gets a learner or loads a checkpoint. It is not a PPO epoch."""
    update: int = 0
    """How many updates the learner had made."""

    @classmethod
    def of(cls, message: data_pb2.PolicyVersion) -> "Version":
        """Reads a version from its protobuf message."""
        return cls(message.epoch, message.update)

    def to_message(self) -> data_pb2.PolicyVersion:
        """Returns the version as a protobuf message."""
        return data_pb2.PolicyVersion(epoch=self.epoch, update=self.update)


@dataclass(frozen=True)
class ExportedPolicy:
    """All that is needed to act: the ONNX graph, and the values of its variables at one version.

    While `warm_up` is set, exploring agents take random actions in place of the graph's.
    """

    version: Version
    graph: bytes
    variables: Columns
    warm_up: bool = False

    @cached_property
    def graph_digest(self) -> str:
        """Returns a hash of the graph, by which an actor says that it has this graph already."""
        return hashlib.sha256(self.graph).hexdigest()

    @cached_property
    def digest(self) -> str:
        """Returns a hash of the graph and its variables, by which a frozen player is fetched and cached."""
        digest = hashlib.sha256(self.graph)
        for name, array in sorted(self.variables.items()):
            digest.update(name.encode() + array.tobytes())
        return digest.hexdigest()

    def to_message(self, with_graph: bool = True, half_precision: bool = False) -> data_pb2.Policy:
        """Returns the policy as a protobuf message. The graph can be left out for a receiver that has it.

        With `half_precision`, large weight matrices travel as float16. Biases and normalisers never do.
        """
        halved = [name for name, array in self.variables.items() if half_precision and _may_halve(name, array)]
        message = data_pb2.Policy(
            version=self.version.to_message(),
            graph=self.graph if with_graph else b"",
            graph_digest=self.graph_digest,
            warm_up=self.warm_up,
            halved=halved,
        )
        codec.encode(
            self.variables | {name: self.variables[name].astype(np.float16) for name in halved}, message.variables
        )
        return message

    @classmethod
    def of(cls, message: data_pb2.Policy, known_graph: bytes = b"") -> "ExportedPolicy":
        """Reads a policy from its protobuf message. `known_graph` is used if the message has no graph."""
        variables = codec.decode(message.variables)
        variables |= {name: variables[name].astype(np.float32) for name in message.halved}
        return cls(Version.of(message.version), message.graph or known_graph, variables, message.warm_up)


def _may_halve(name: str, array: Array) -> bool:
    is_weight = name.rpartition(".")[2].startswith("weight") and array.ndim >= 2
    if not (is_weight and array.dtype == np.float32 and array.size >= _LEAST_HALVED_SIZE):
        return False
    return bool(_HALF_RANGE[0] < np.abs(array).max() < _HALF_RANGE[1])

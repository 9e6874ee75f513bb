"""An exported policy, and how it runs without torch."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from common.data import codec
from common.data.codec import Columns
from common.v1 import data_pb2


class Version(NamedTuple):
    epoch: int = 0
    update: int = 0

    @classmethod
    def of(cls, message: data_pb2.PolicyVersion) -> "Version":
        return cls(message.epoch, message.update)

    def to_message(self) -> data_pb2.PolicyVersion:
        return data_pb2.PolicyVersion(epoch=self.epoch, update=self.update)


@dataclass(frozen=True)
class ExportedPolicy:
    version: Version
    graph: bytes
    variables: Columns
    warm_up: bool = False

    @cached_property
    def graph_digest(self) -> str:
        return hashlib.sha256(self.graph).hexdigest()

    def to_message(self, with_graph: bool = True) -> data_pb2.Policy:
        message = data_pb2.Policy(
            version=self.version.to_message(),
            graph=self.graph if with_graph else b"",
            graph_digest=self.graph_digest,
            warm_up=self.warm_up,
        )
        codec.encode(self.variables, message.variables)
        return message

    @classmethod
    def of(cls, message: data_pb2.Policy, known_graph: bytes = b"") -> "ExportedPolicy":
        variables = codec.decode(message.variables)
        return cls(Version.of(message.version), message.graph or known_graph, variables, message.warm_up)

"""A learner's real service on a loopback port, with any function as its policy."""

from collections import Counter
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

from harness import wait_for

from actor.collection.policy_source import CentralPolicy
from common.policy.exported import ExportedPolicy, Version
from common.process.lifecycle import Lifecycle
from common.rpc.auth import Security
from common.rpc.channels import open_channel
from common.rpc.options import WorkerOptions
from common.v1 import evolver_pb2
from learner.service import serving_in_background


class Served:
    def __init__(self, run, stack):
        self.run = run
        self.stack = stack
        self.life = Lifecycle()
        self.rows = []
        self.reports = []
        self.service, port = stack.enter_context(serving_in_background(WorkerOptions("localhost:1"), "learner"))
        self.service.central = self
        self.peer = evolver_pb2.Peer(id="learner", address=f"127.0.0.1:{port}")
        self.publish(0)

    def publish(self, update):
        policy = ExportedPolicy(Version(1, update), b"graph", {})
        self.service.publish(policy)
        wait_for(lambda: self.service._policy is policy)

    async def act(self, inputs, policy):
        self.rows.append(len(inputs["deterministic"]))
        self.version = policy.version
        return self.run(inputs), policy

    def dial(self, peer, _timeout=None):
        return open_channel(peer.address, Security())

    def connect(self):
        evolver = SimpleNamespace(dial=self.dial, counters=Counter(), report=self.reports.append)
        policy = CentralPolicy(self.life, evolver, self.peer)
        self.stack.callback(policy.close)
        return wait_for(policy.current)


@contextmanager
def served(run):
    with ExitStack() as stack:
        yield Served(run, stack)

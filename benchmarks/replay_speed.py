"""Inserts, and prioritised samples with their updates, a second over gRPC, against Reverb and cpprb."""

import argparse
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

from actor.environments import open_environment
from benchmarks.harness import ONLY_LOOPBACK, cluster, run_peer, show, show_ratio
from common.data import codec
from common.data.chunks import Chunks
from common.data.layout import Layout
from common.process.lifecycle import Lifecycle
from common.rpc.auth import Security
from common.rpc.channels import open_channel
from common.rpc.evolver_client import EvolverClient
from common.rpc.interceptors import RELAY_FROM, RELAY_TO
from common.rpc.options import WorkerOptions
from common.rpc.outbox import Outbox
from common.v1 import evolver_pb2, replay_pb2
from common.v1.replay_pb2_grpc import ReplayStub

SECONDS = 2
REPEATS = 3
_COPIES = 16
_LENGTH = 64
_BATCH = 256
_BATCHES = 8
# Filling Reverb with a million steps takes many minutes, and a smaller table only flatters it.
_REVERB_STEPS = 30_000


def main(_: argparse.Namespace) -> None:
    """Compares replay's insert and sample rates with those of Reverb and cpprb."""
    with filled_table(10**6) as table:
        ours = {"insert": [table.insert(500_000) for _ in range(REPEATS)], "sample": table.sample_rates()}
    job = {"seconds": SECONDS, "repeats": REPEATS}
    reverb = run_peer("reverb", "reverb_replay.py", job | {"steps": _REVERB_STEPS}, ONLY_LOOPBACK)
    cpprb = run_peer("cpprb", "cpprb_replay.py", job | {"steps": 10**6})
    for kind, title, floor in (("sample", "Prioritised samples with updates", 5), ("insert", "Inserts", 50)):
        print(f"{title} a second: 17 + 6 floats a step, a million steps stored")
        median = show("Covey, over gRPC", ours[kind], "/s")
        show_ratio("faster", median / show(f"Reverb, over gRPC, {_REVERB_STEPS:,} stored", reverb[kind], "/s"), floor)
        show_ratio("of its rate", median / show("cpprb, in process", cpprb[kind], "/s"))


class TableClient:
    """Writes as an actor does and reads as a learner does, with two messages in flight, and does nothing else."""

    def __init__(self, replay: ReplayStub, layout: Layout, evolver: str) -> None:
        self.evolver = evolver
        self._replay = replay
        self._sequence = 0
        self._random = np.random.default_rng(0)
        self._columns: codec.Columns = {}
        for name, column in layout.columns.items():
            rows = _LENGTH + 1 if name in layout.per_observation else _LENGTH
            self._columns[name] = self._random.random((_COPIES * rows, *column.shape), np.float32)

    def insert(self, steps: int) -> float:
        """Inserts at least `steps` steps, and returns the steps inserted each second."""
        messages = steps // (_COPIES * _LENGTH) + 2
        started = time.perf_counter()
        outbox: Outbox[replay_pb2.InsertRequest] = Outbox()
        replies = self._replay.Insert(iter(outbox))
        for number in range(messages + 2):
            if number >= 2:
                next(replies)
            if number < messages:
                outbox.send(self._next_insert())
        outbox.close()
        return messages * _COPIES * _LENGTH / (time.perf_counter() - started)

    def sample_rates(self) -> list[float]:
        """Returns several measurements of the prioritised samples a second, each with its priority update."""
        return [self._sample() for _ in range(REPEATS)]

    def _next_insert(self) -> replay_pb2.InsertRequest:
        generation, part = divmod(self._sequence, 16)
        self._sequence += 1
        chunks = Chunks(
            episode=np.arange(_COPIES) + generation * _COPIES,
            first_step=np.full(_COPIES, part * _LENGTH),
            length=np.full(_COPIES, _LENGTH, np.int32),
            ending=np.full(_COPIES, part == 15, np.int8),
            columns=self._columns,
        )
        request = replay_pb2.InsertRequest(writer="benchmark", sequence=self._sequence)
        codec.encode(chunks.flattened(), request.columns)
        return request

    def _sample(self) -> float:
        outbox: Outbox[replay_pb2.SampleRequest] = Outbox()
        for _ in range(2):
            outbox.send(replay_pb2.SampleRequest(epoch=1, batches=_BATCHES))
        started = time.perf_counter()
        count = 0
        for reply in self._replay.Sample(iter(outbox)):
            keys = codec.decode(reply.columns)["key"].ravel()
            count += len(keys)
            request = replay_pb2.SampleRequest(epoch=1, batches=_BATCHES)
            priorities = self._random.random(len(keys), np.float32)
            codec.encode({"key": keys, "priority": priorities}, request.feedback.add(instance=reply.instance).columns)
            if time.perf_counter() - started < SECONDS:
                outbox.send(request)
            else:
                outbox.close()
        return count / (time.perf_counter() - started)


@contextmanager
def filled_table(steps: int, relayed: bool = False) -> Iterator[TableClient]:
    """Starts a replay server, fills it with `steps` steps, and yields a client that calls it directly or by relay."""
    overrides = {
        "algorithm": {"batch_size": _BATCH, "n_step": 1},
        "replay": {"capacity": steps, "sampler": "proportional", "samples_per_insert": None},
    }
    with cluster("benchmarks.shapes:Shapes-v0", overrides) as running, ExitStack() as cleanup:
        running.start("replay")
        life = Lifecycle()
        registration = evolver_pb2.RegisterRequest(role=evolver_pb2.ROLE_LEARNER, address="127.0.0.1:1")
        evolver = cleanup.enter_context(
            EvolverClient(life, WorkerOptions(running.address), registration, beat_seconds=1)
        )
        evolver.wait_for_welcome()
        spec = open_environment(evolver.config().env, copies=1).spec
        evolver.stub.DeclareSpec(
            evolver_pb2.DeclareSpecRequest(incarnation=evolver.incarnation, spec_json=spec.to_json())
        )
        while not evolver.orders.learner.shards:
            life.wait()
        server = evolver.orders.learner.shards[0].server
        route = [(RELAY_FROM, evolver.incarnation), (RELAY_TO, server.incarnation)] if relayed else []
        address = running.address if relayed else server.address
        channel = cleanup.enter_context(open_channel(address, Security(), route))
        table = TableClient(ReplayStub(channel), Layout.of(evolver.config(), spec), running.address)
        table.insert(steps)
        yield table

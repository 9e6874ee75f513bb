"""A server whose handler raises, called over a real socket."""

import asyncio
import threading
from collections import defaultdict
from concurrent.futures import Future
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from harness import wait_for

from actor.collection.writer import Writer
from common.errors import RunError
from common.policy.exported import Version
from common.process.lifecycle import Lifecycle
from common.rpc import streams
from common.rpc.auth import Security
from common.rpc.channels import open_channel
from common.rpc.handlers import answering_errors
from common.rpc.server import serving
from common.v1 import evolver_pb2, replay_pb2, replay_pb2_grpc


class Broken(replay_pb2_grpc.ReplayServicer):
    def __init__(self):
        self.bad, self.seen, self.shown = set(), [], []

    @answering_errors
    async def Insert(self, requests, context):  # noqa: N802
        async for request in requests:
            self.seen.append(request.sequence)
            if request.sequence in self.bad:
                raise IndexError("row 7 is missing")
            if not request.more:
                yield replay_pb2.InsertReply(sequence=request.sequence)

    def show_failure(self, text):
        self.shown.append(text)


@pytest.fixture
def setup(monkeypatch):
    monkeypatch.setattr(streams, "_LONGEST_PAUSE", 0.01)
    service, port, done = Broken(), Future(), Future()

    async def serve():
        add = partial(replay_pb2_grpc.add_ReplayServicer_to_server, service)
        async with serving(["covey.v1.Replay"], add, "127.0.0.1", 0, Security()) as bound:
            port.set_result(bound)
            await asyncio.wrap_future(done)

    thread = threading.Thread(target=asyncio.run, args=(serve(),))
    thread.start()
    life, problems = Lifecycle(), []
    evolver = SimpleNamespace(
        incarnation="actor",
        counters=defaultdict(float),
        report=problems.append,
        dial=lambda *_: open_channel(f"127.0.0.1:{port.result()}", Security()),
    )
    writer = Writer(life, evolver, evolver_pb2.Shard(server=evolver_pb2.Peer(id="replay-0")), 0)
    yield SimpleNamespace(service=service, life=life, writer=writer, problems=problems, counters=evolver.counters)
    writer.close()
    done.set_result(None)
    thread.join()


def send(writer, messages, more=False):
    for _ in range(messages):
        writer.send(SimpleNamespace(steps=5, flattened=lambda: {"reward": np.zeros(5)}), Version(), more=more)


def test_a_message_that_makes_the_handler_raise_is_shown_and_given_up(setup):
    setup.service.bad = {2}
    send(setup.writer, 3)
    wait_for(setup.writer.is_idle)
    assert (setup.service.seen.count(2), setup.service.seen[-1]) == (3, 3)
    assert setup.problems == [
        "replay-0 had an error in Insert: IndexError: row 7 is missing; trying again",
        "discarded 5 steps that replay-0 failed to store 3 times",
    ]
    assert setup.service.shown == ["an error in Insert: IndexError: row 7 is missing"]
    assert (setup.counters["discarded_steps"], setup.life.running()) == (5, True)


def test_a_rollout_is_given_up_with_all_its_pieces(setup):
    setup.service.bad = {5}
    with setup.writer._changed:  # so that all are queued before the first attempt
        send(setup.writer, 4, more=True)
        send(setup.writer, 2)
    wait_for(setup.writer.is_idle)
    assert (setup.counters["discarded_steps"], setup.service.seen[-1], setup.life.running()) == (25, 6, True)


def test_a_handler_that_always_raises_ends_its_caller_with_the_cause(setup):
    setup.service.bad = set(range(10))
    send(setup.writer, 5)
    wait_for(lambda: setup.life.stopping)
    with pytest.raises(RunError, match="replay-0 has failed 9 calls in a row, with an error in Insert: IndexError"):
        setup.life.running()

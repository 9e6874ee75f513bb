"""Frame stacks from a real writer, through a replay service on a socket, to a real prefetcher."""

import asyncio
import threading
from collections import defaultdict
from concurrent.futures import Future
from functools import partial
from types import SimpleNamespace

import pytest
from harness import wait_for
from stacking import IMAGE, TAG, Player, all_windows

from actor.collection.writer import Writer
from common.policy.exported import Version
from common.process.lifecycle import Lifecycle
from common.rpc.auth import Security
from common.rpc.channels import open_channel
from common.rpc.server import serving
from common.v1 import evolver_pb2 as pb
from common.v1.replay_pb2_grpc import add_ReplayServicer_to_server
from learner.data.prefetcher import Prefetcher
from replay.buffer.table import Table
from replay.service import ReplayService


class Watched(ReplayService):
    """Notes the requests that it gets. If `is_old`, it knows nothing of packed columns, as in release 0.1."""

    is_old = False

    def __init__(self):
        super().__init__()
        self.inserts = []

    async def Insert(self, requests, context):  # noqa: N802
        async def noted():
            async for request in requests:
                self.inserts.append(request)
                yield request

        async for reply in super().Insert(noted(), context):
            reply.takes_packed &= not self.is_old
            yield reply

    async def _sample(self, table, request, stream):
        request.takes_packed &= not self.is_old
        return await super()._sample(table, request, stream)


@pytest.fixture
def run():
    player = Player("last", lengths=(2, 100), oddness=0.02)
    config, layout = player.setup(**{"algorithm.n_step": 4})
    service, table, port, done = Watched(), Table(config, layout, 0), Future(), Future()

    async def serve():
        service.add_table(0, table)
        work = pb.ReplayWork(tables=[pb.TableWork(readers={0: 0})])
        service.follow(pb.Orders(mode=pb.Orders.MODE_TRAIN, replay=work))
        add = partial(add_ReplayServicer_to_server, service)
        async with serving(["covey.v1.Replay"], add, "127.0.0.1", 0, Security()) as bound:
            port.set_result(bound)
            await asyncio.wrap_future(done)

    thread = threading.Thread(target=asyncio.run, args=(serve(),))
    thread.start()
    address = f"127.0.0.1:{port.result(30)}"
    evolver = SimpleNamespace(
        incarnation="worker",
        counters=defaultdict(float),
        config=lambda: config,
        dial=lambda *_: open_channel(address, Security()),
    )
    life, shard = Lifecycle(), pb.Shard(server=pb.Peer(id="replay-0", address=address))
    writer, prefetcher = Writer(life, evolver, shard, 0), Prefetcher(life, evolver, 0, Version(), False, False)
    yield SimpleNamespace(**locals())
    writer.close()
    prefetcher.close()
    done.set_result(None)
    thread.join()


def write(run, messages):
    for _ in range(messages):
        wait_for(run.writer.has_room)
        run.writer.send(run.player.chunks(2), Version())


def read(run, rows):
    wait_for(run.prefetcher.has_batches)
    delivery = run.prefetcher.take()
    run.player.check({name: delivery.batches[name].numpy()[:, :, rows] for name in (IMAGE, TAG)})
    delivery.acknowledge({}, 2)
    return delivery


@pytest.mark.parametrize("is_old", [False, True])
def test_stacks_arrive_whole_across_a_reconnect_and_a_fall_in_n_step(run, is_old):
    run.service.is_old = is_old
    write(run, 8)
    run.writer._hang_up()
    write(run, 8)
    wait_for(run.writer.is_idle)
    assert run.table.limiter.inserted == 16 * 3 * 2
    run.player.check(all_windows(run.table))
    assert any(request.packed for request in run.service.inserts) != is_old
    assert is_old or run.service.inserts[-1].packed[IMAGE].frames.reused

    run.prefetcher.bootstrap_steps = 4
    run.prefetcher.follow([run.shard])
    assert read(run, [0, 4]).bootstrap_steps == (0 if is_old else 4)
    run.prefetcher.bootstrap_steps = 2
    for _ in range(4):
        read(run, [0, 2, 3, 4])

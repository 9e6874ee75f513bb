"""The replay server's process."""

import asyncio
import time
import uuid
from functools import partial

from common import rpc
from common.async_lifecycle import Alarm, alarm_for
from common.config import Config
from common.lifecycle import Lifecycle
from common.link import Link
from common.options import WorkerOptions
from common.v1 import evolver_pb2 as pb
from common.v1.replay_pb2_grpc import add_ReplayServicer_to_server
from replay.service import ReplayService

# The run's step count comes from these heartbeats, and evaluations are scheduled by it.
_BEAT_SECONDS = 0.1
_NOTICE_SECONDS = 0.5
_DRAIN_SECONDS = 4


def run(life: Lifecycle, options: WorkerOptions) -> None:
    asyncio.run(_serve(life, options))


async def _serve(life: Lifecycle, options: WorkerOptions) -> None:
    service = ReplayService()
    add_service = partial(add_ReplayServicer_to_server, service)
    async with rpc.serving("covey.v1.Replay", add_service, options.host, options.port) as port:
        registration = pb.RegisterRequest(role=pb.ROLE_REPLAY, address=options.advertised(port), shard=uuid.uuid4().hex)
        with alarm_for(life) as alarm, Link(life, options.evolver, registration, _BEAT_SECONDS) as link:
            link.fill_heartbeat = service.fill_heartbeat
            if not await asyncio.to_thread(link.wait_for_welcome):
                return
            config = link.config()
            while link.running():
                service.follow(link.orders, config, link.welcome.seed)
                await alarm.wait()
            await _drain(service, link, config, alarm)


async def _drain(service: ReplayService, link: Link, config: Config, alarm: Alarm) -> None:
    """When a whole cluster is told to stop at once, the actors' last messages are still to come."""
    started = time.monotonic()
    while link.orders.mode != pb.Orders.MODE_EXIT:
        draining = link.orders.mode == pb.Orders.MODE_DRAIN
        if (left := started + (_DRAIN_SECONDS if draining else _NOTICE_SECONDS) - time.monotonic()) <= 0:
            return
        service.follow(link.orders, config, link.welcome.seed)
        await alarm.wait(left)

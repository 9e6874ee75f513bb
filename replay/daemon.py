"""The replay server's process."""

import asyncio
import logging
import time
import uuid
from functools import partial
from pathlib import Path

from common.errors import InputError, RunError
from common.files import check_writable
from common.process.async_lifecycle import Alarm, alarm_for
from common.process.lifecycle import Lifecycle
from common.process.resources import keep_freed_memory
from common.rpc.evolver_client import EvolverClient
from common.rpc.options import WorkerOptions
from common.rpc.server import serving
from common.v1 import evolver_pb2 as pb
from common.v1.replay_pb2_grpc import add_ReplayServicer_to_server
from replay.saving import Saver
from replay.service import ReplayService
from replay.shard_name import ShardName
from replay.tables import Tables
from replay.turns import TurnOrder

# The run's step count comes from these heartbeats, and evaluations are scheduled by it.
_BEAT_SECONDS = 0.1
_NOTICE_SECONDS = 0.5

log = logging.getLogger(__name__)


def run(life: Lifecycle, options: WorkerOptions, dump: Path | None = None, start_from: Path | None = None) -> None:
    """Joins a run as a replay server, and serves until told to stop.

    `start_from` is a dump to fill its tables from, and `dump` is where to write them at the end.
    """
    if dump:
        check_writable(dump)
    keep_freed_memory()
    asyncio.run(_serve(life, options, dump, start_from))


async def _serve(life: Lifecycle, options: WorkerOptions, dump: Path | None, start_from: Path | None) -> None:
    service = ReplayService()
    incarnation = uuid.uuid4().hex
    add_service = partial(add_ReplayServicer_to_server, service)
    names = ["covey.v1.Replay", incarnation]
    host = options.listening_host
    async with serving(names, add_service, host, options.port, options.security) as port:
        shard = ShardName(options.state_dir)
        try:
            shard.save()
        except OSError as error:  # each snapshot tries again, and tells the user
            log.warning("cannot write to %s: %s", options.state_dir, error.strerror)
        registration = pb.RegisterRequest(
            role=pb.ROLE_REPLAY, incarnation=incarnation, address=options.advertised(port), shard=shard.name
        )
        with alarm_for(life) as alarm, EvolverClient(life, options, registration, _BEAT_SECONDS) as evolver:
            if shard.warning:
                evolver.report(shard.warning)
            if not await asyncio.to_thread(evolver.wait_for_welcome):
                return
            config = evolver.config()
            if (config.needs.on_policy or config.is_offline) and (dump or start_from):
                run = "an offline run" if config.is_offline else config.algorithm.name
                raise InputError(f"{run} keeps no experience, so there is none to dump or load")
            if config.deterministic:
                service.turns = TurnOrder(evolver.beat_now)
            if start_from:
                config.replay.start_from = str(start_from)
            state_dir = options.state_dir if config.replay.snapshot_seconds else None
            saver = Saver(life, evolver, service, shard, state_dir / evolver.welcome.run_id if state_dir else None)
            tables = Tables(config, service, saver, evolver, options.state_dir)

            def fill_heartbeat(beat: pb.Heartbeat) -> None:
                service.fill_heartbeat(beat)
                beat.gauges.update(tables.gauges)
                if saver.is_ending:
                    beat.gauges["saving"] = 1

            evolver.fill_heartbeat = fill_heartbeat
            saving = asyncio.create_task(saver.keep_saving(config.replay.snapshot_seconds))
            saving.add_done_callback(lambda _: life.stop())  # it ends early only by an error, which is raised below
            try:
                while evolver.running():
                    await tables.follow(evolver.orders)
                    await alarm.wait()
                await _drain(life, evolver, tables, alarm)
            finally:
                service.follow(pb.Orders(mode=pb.Orders.MODE_EXIT))  # nothing may be stored after the last snapshot
                saver.end()
                await saving
                if failures := await saver.finish(dump):
                    raise RunError("; ".join(failures))


async def _drain(life: Lifecycle, evolver: EvolverClient, tables: Tables, alarm: Alarm) -> None:
    """When a whole cluster is told to stop at once, the actors' last messages are still to come.

    The evolver orders a drain for as long as they make progress. A server that is stopped alone gets no such order.
    """
    notice_ends = time.monotonic() + _NOTICE_SECONDS
    while (orders := evolver.orders).mode != pb.Orders.MODE_EXIT:
        if orders.mode == pb.Orders.MODE_DRAIN and evolver.connected:
            life.note_progress()
        elif time.monotonic() >= notice_ends:
            return
        await tables.follow(orders)
        await alarm.wait(_NOTICE_SECONDS / 2)

"""The evolver's process."""

import asyncio
import logging
import socket
import time
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial

from common import rpc
from common.async_lifecycle import alarm_for
from common.errors import InputError, RunError
from common.lifecycle import Lifecycle
from common.logs import also_log_to
from common.security import Security
from common.summary import Outcome
from common.v1.evolver_pb2_grpc import add_EvolverServicer_to_server
from evolver import status
from evolver.preparation import Plan, locked, network_digest
from evolver.relay import Relay
from evolver.run import Run
from evolver.service import EvolverService

_TICK_SECONDS = 0.1
_STATUS_SECONDS = 5

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EvolverOptions:
    host: str
    port: int
    dashboard: socket.socket | None
    security: Security
    linger_seconds: float = 0


def run(life: Lifecycle, plan: Plan, options: EvolverOptions) -> Outcome:
    rpc.listen(options.host, options.port).close()  # so that a port in use leaves no run directory behind
    plan.write()
    with locked(plan.directory):
        also_log_to(plan.directory.logs / "evolver.log")
        current = Run(plan.directory, plan.config, time.monotonic())
        try:
            asyncio.run(_serve(life, current, options))
        except BaseException as error:
            current.phase, current.outcome, current.failure = "ended", "failed", str(error)
            raise
        finally:
            current.store.put_document("status", status.describe(current))
            current.close()
    log.info("the run is %s; it is in %s", current.outcome, plan.directory.path)
    if current.failure:
        raise RunError(current.failure)
    return current.outcome or "failed"


async def _serve(life: Lifecycle, current: Run, options: EvolverOptions) -> None:
    host, dashboard, security = options.host, options.dashboard, options.security
    async with AsyncExitStack() as cleanup:
        alarm = cleanup.enter_context(alarm_for(life))
        service = EvolverService(current, network_digest(current.directory), alarm.ring)
        if dashboard:
            from evolver.dashboard import api, server  # a third of a second, which a run without it need not spend

            source = api.Source(
                current.directory, current.config, current.store, partial(status.describe, current), service
            )
            await cleanup.enter_async_context(server.serving(source, dashboard, security))
        add_service = partial(add_EvolverServicer_to_server, service)
        relay = Relay(current.state, security)
        cleanup.push_async_callback(relay.close_unused, everything=True)
        serving = rpc.serving(["covey.v1.Evolver"], add_service, host, options.port, security, [relay])
        bound = await cleanup.enter_async_context(serving)
        log.info("listening on %s for the run in %s", rpc.join_address(host, bound), current.directory.path)
        status_due, exit_at = 0.0, 0.0
        while current.phase != "ended" or (time.monotonic() < exit_at and life.running()):
            started = time.monotonic()
            if current.phase != "ended":
                exit_at = started + options.linger_seconds
            if not life.running():
                current.stop("interrupted")
            if started >= status_due:  # for `covey dashboard`, should this process never get to end the run
                current.store.put_document("status", status.describe(current))
                status_due = started + _STATUS_SECONDS
                await relay.close_unused()
            current.tick(started)
            await _carry_out_births(current)
            service.send_orders()
            # However many processes there are, deciding takes at most a fifth of the time.
            await asyncio.sleep(min(1, 4 * (time.monotonic() - started)))
            await alarm.wait(_TICK_SECONDS)


async def _carry_out_births(current: Run) -> None:
    population = current.population
    for birth in list(population.evolution.births.values()):
        saved = population.reserve_checkpoint(birth.member) if birth.parents else None
        try:
            if saved:
                await asyncio.to_thread(birth.write, saved.path, current.config)
        except (OSError, InputError) as error:
            current.metrics.event(f"member {birth.member} could not be replaced: {error}", level="warning")
        else:
            population.complete(birth, saved)
        del population.evolution.births[birth.member]

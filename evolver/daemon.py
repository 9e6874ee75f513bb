"""The evolver's process."""

import asyncio
import logging
import time
from functools import partial

from common import rpc
from common.async_lifecycle import alarm_for
from common.lifecycle import Lifecycle
from common.logs import also_log_to
from common.v1.evolver_pb2_grpc import add_EvolverServicer_to_server
from evolver.preparation import Plan, locked, network_digest
from evolver.run import Outcome, Run
from evolver.service import EvolverService

_TICK_SECONDS = 0.1

log = logging.getLogger(__name__)


def run(life: Lifecycle, plan: Plan, host: str, port: int) -> Outcome:
    rpc.listen(host, port).close()  # so that a port in use leaves no run directory behind
    plan.write()
    with locked(plan.directory):
        also_log_to(plan.directory.logs / "evolver.log")
        current = Run(plan.directory, plan.config, time.monotonic())
        try:
            asyncio.run(_serve(life, current, host, port))
        except BaseException as error:
            current.close(error)
            raise
        current.close()
    log.info("the run is %s; it is in %s", current.outcome, plan.directory.path)
    return current.outcome or "failed"


async def _serve(life: Lifecycle, current: Run, host: str, port: int) -> None:
    with alarm_for(life) as alarm:
        service = EvolverService(current, network_digest(current.directory), alarm.ring)
        async with rpc.serving(
            "covey.v1.Evolver", partial(add_EvolverServicer_to_server, service), host, port
        ) as bound:
            log.info("listening on %s for the run in %s", rpc.join_address(host, bound), current.directory.path)
            while current.phase != "ended":
                started = time.monotonic()
                if not life.running():
                    current.stop("interrupted")
                current.tick(started)
                service.send_orders()
                # However many processes there are, deciding takes at most a fifth of the time.
                await asyncio.sleep(min(1, 4 * (time.monotonic() - started)))
                await alarm.wait(_TICK_SECONDS)

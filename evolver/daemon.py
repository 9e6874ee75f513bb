"""The evolver's process."""

import asyncio
import logging
import time
from contextlib import AsyncExitStack

from common.errors import RunError
from common.process.async_lifecycle import alarm_for
from common.process.lifecycle import Lifecycle
from common.process.logs import also_log_to
from common.rpc.server import listen
from common.runs.summary import Outcome
from evolver.listening import EvolverOptions, listening
from evolver.reporting import status
from evolver.reporting.reminder import Reminder
from evolver.run import Run
from evolver.service import EvolverService
from evolver.storage.planning import Plan, locked
from evolver.tracking.processes import Trackers
from evolver.transfers import apply_exploit_steps

_TICK_SECONDS = 0.1
_STATUS_SECONDS = 5

log = logging.getLogger(__name__)


def run(life: Lifecycle, plan: Plan, options: EvolverOptions) -> Outcome:
    """Serves the planned run until it ends, and returns its outcome. If the run fails, this raises RunError."""
    listen(options.host, options.port).close()  # so that a port in use leaves no run directory behind
    plan.write()
    with locked(plan.directory):
        also_log_to(plan.directory.logs / "evolver.log")
        current = Run(plan.directory, plan.config, time.monotonic())
        trackers = Trackers(plan.directory, plan.config.tracking, life)
        try:
            if current.state.steps:
                log.info("resuming the run at step %s", f"{current.state.steps:,}")
            for note in plan.resolved.notes:
                current.metrics.event(note)
            for warning in plan.warnings():
                current.metrics.event(warning, level="warning")
            asyncio.run(_serve(life, current, plan, options, trackers))
        except BaseException as error:
            current.phases.crash(str(error))
            raise
        finally:
            current.database.put_document("status", status.describe(current))
            current.close()
            trackers.finish()
    log.info("the run is %s; it is in %s", current.outcome, plan.directory.path)
    if current.phases.failure:
        raise RunError(current.phases.failure)
    return current.outcome or "failed"


async def _serve(life: Lifecycle, current: Run, plan: Plan, options: EvolverOptions, trackers: Trackers) -> None:
    async with AsyncExitStack() as cleanup:
        alarm = cleanup.enter_context(alarm_for(life))
        service = EvolverService(current, plan.digests(), alarm.ring)
        relay = await cleanup.enter_async_context(listening(current, service, options))
        status_due = 0.0
        exit_at = 0.0
        reminder = Reminder()
        while current.phase != "ended" or (time.monotonic() < exit_at and life.running()):
            started = time.monotonic()
            if current.phase != "ended":
                exit_at = started + options.linger_seconds
            if not life.running():
                current.stop("interrupted")
            if started >= status_due:  # so that `covey dashboard` has a status even if this process is killed
                if started < current.changed_at + 3 * _STATUS_SECONDS:  # by then its rates have fallen to 0
                    current.database.put_document("status", status.describe(current))
                status_due = started + _STATUS_SECONDS
                reminder.review(status.missing_roles(current), started)
                await relay.close_unused()
            for level, text in trackers.events():
                current.metrics.event(text, level=level)
            current.tick(started)
            if current.shutdown and (current.shutdown.is_advancing or current.saves.is_uploading(started)):
                life.note_progress()
            await apply_exploit_steps(current)
            service.send_orders()
            # However many processes there are, deciding takes at most a fifth of the time.
            await asyncio.sleep(min(1, 4 * (time.monotonic() - started)))
            await alarm.wait(_TICK_SECONDS)

"""Serves the dashboard: beside a running evolver, or alone for a run directory."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager

import uvicorn

from common import rpc
from common.async_lifecycle import alarm_for
from common.config.layers import load_config
from common.errors import InputError
from common.lifecycle import Lifecycle
from common.run_directory import RunDirectory
from evolver.dashboard.api import Source, make_app
from evolver.dashboard.guard import Guard
from evolver.status import Status
from evolver.store import Store

log = logging.getLogger(__name__)


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they are the daemon's to handle


@asynccontextmanager
async def serving(source: Source, listener: socket.socket) -> AsyncIterator[None]:
    host, port = listener.getsockname()[:2]
    app = make_app(source, Guard(host))
    server = _Server(uvicorn.Config(app, log_config=None, lifespan="off", ws="none", timeout_graceful_shutdown=1))
    task = asyncio.create_task(server.serve([listener]))
    log.info("the dashboard is at http://%s", rpc.join_address(host, port))
    try:
        yield
    finally:
        server.should_exit = True
        await task


def show_directory(life: Lifecycle, directory: RunDirectory, listener: socket.socket) -> None:
    if not (directory.config.is_file() and directory.database.is_file()):
        raise InputError(f"{directory.path} is not the directory of a run that has started")

    def status() -> Status:
        saved = Status.model_validate_json(store.document("status") or "")
        saved.run.live = False
        return saved

    async def serve() -> None:
        with alarm_for(life) as alarm:
            async with serving(Source(directory, load_config(directory.config), store, status, None), listener):
                while life.running():
                    await alarm.wait(60)

    with closing(Store(directory.database, read_only=True)) as store:
        asyncio.run(serve())

"""Serves the dashboard: beside a running evolver, or alone for a run directory."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager

import uvicorn

from common.errors import InputError
from common.process.async_lifecycle import alarm_for
from common.process.lifecycle import Lifecycle
from common.rpc.auth import Security
from common.rpc.channels import join_address
from common.runs.directory import RunDirectory
from common.runs.stored_config import read_config
from evolver.dashboard.api import Source, make_app
from evolver.dashboard.guard import Guard
from evolver.reporting.status import Status
from evolver.storage.database import Database

log = logging.getLogger(__name__)


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they are the daemon's to handle


@asynccontextmanager
async def serving(source: Source, listener: socket.socket, security: Security) -> AsyncIterator[None]:
    """Serves the dashboard on `listener`, in the running event loop, for as long as the context lasts."""
    host, port = listener.getsockname()[:2]
    app = make_app(source, Guard(host, security))
    server = _Server(uvicorn.Config(app, log_config=None, lifespan="off", ws="none", timeout_graceful_shutdown=1))
    if security.tls_dir:
        server.config.ssl_certfile = security.tls_dir / "cert.pem"
        server.config.ssl_keyfile = security.tls_dir / "key.pem"
    try:
        server.config.load()
    except OSError as error:
        raise InputError(f"cannot use cert.pem and key.pem in {security.tls_dir}: {error.strerror}") from error
    task = asyncio.create_task(server.serve([listener]))
    log.info("the dashboard is at %s://%s", "https" if security.tls_dir else "http", join_address(host, port))
    try:
        yield
    finally:
        server.should_exit = True
        await task


def show_directory(life: Lifecycle, directory: RunDirectory, listener: socket.socket, security: Security) -> None:
    """Serves a read-only dashboard for a run's directory, until the process is told to stop."""
    if not (directory.config.is_file() and directory.database.is_file()):
        raise InputError(f"{directory.path} is not the directory of a run that has started")

    def status() -> Status:
        saved = Status.model_validate_json(database.document("status") or "")
        saved.run.live = False
        return saved

    async def serve() -> None:
        with alarm_for(life) as alarm:
            async with serving(Source(directory, read_config(directory), database, status, None), listener, security):
                while life.running():
                    await alarm.wait(60)

    with closing(Database(directory.database, read_only=True)) as database:
        asyncio.run(serve())

"""The HTTP routes. They run on the evolver's own event loop, so they read the run directly."""

import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Protocol

from fastapi import APIRouter, FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel

from common.config import Config
from common.rpc.server import RefusalError
from common.runs.directory import RunDirectory
from evolver.dashboard import prometheus
from evolver.dashboard.guard import Guard
from evolver.reporting.status import MemberStatus, ProcessStatus, Status
from evolver.storage.database import Axis, Database, Generation, LineageRecord, Series

_PAGE = Path(__file__).with_name("page")

Skip = Annotated[int, Query(ge=0, lt=2**62, description="Items to leave out, from the oldest.")]
Limit = Annotated[int, Query(ge=1, le=5000)]


class Controls(Protocol):
    """What the dashboard may do to a live run."""

    def set_paused(self, paused: bool) -> None:
        """Pause or resume the run."""

    def stop(self) -> None:
        """Begin to stop the run."""

    def save_checkpoints(self) -> Awaitable[list[str]]:
        """Save a checkpoint of each training member, and give their paths."""


@dataclass(frozen=True)
class Source:
    """All that the routes read from: a live run, or the directory that one left."""

    directory: RunDirectory
    config: Config
    database: Database
    status: Callable[[], Status]
    controls: Controls | None
    """None for a run that is only being read."""


class Curve(BaseModel):
    """The points of one metric for one member."""

    member: int
    """The member's number, or -1 for the run as a whole."""
    total: int
    """Points in the range asked for, before paging or thinning."""
    env_steps: list[int]
    seconds: list[float]
    values: list[float]


def make_app(source: Source, guard: Guard) -> FastAPI:
    """Build the web app that serves the API, the Prometheus metrics and the page, all behind the guard."""
    # The interactive docs are off, since they load their scripts from the internet.
    app = FastAPI(title="Covey", version=version("covey"), docs_url=None, redoc_url=None)
    app.middleware("http")(guard.check)
    app.include_router(_reading(source), prefix="/api")
    app.include_router(_controlling(source), prefix="/api")
    app.mount("/page", StaticFiles(directory=_PAGE))

    @app.exception_handler(RefusalError)
    async def refuse(_: Request, error: RefusalError) -> Response:
        return JSONResponse({"detail": str(error)}, 409)

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return FileResponse(_PAGE / "index.html")

    @app.get("/plotly.js", include_in_schema=False)
    async def plotly() -> FileResponse:
        package = find_spec("plotly")
        assert package and package.origin  # noqa: PT018
        return FileResponse(Path(package.origin).parent / "package_data/plotly.min.js")

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """Return the status in Prometheus's text format."""
        return Response(prometheus.render(source.status()), media_type=CONTENT_TYPE_LATEST)

    return app


def _reading(source: Source) -> APIRouter:
    router = APIRouter()
    database = source.database

    @router.get("/status")
    async def status() -> Status:
        """Return the status of the run, its members and its processes, with recent events."""
        return source.status()

    @router.get("/members")
    async def members() -> list[MemberStatus]:
        """List the members, including those that have retired."""
        return source.status().members

    @router.get("/processes")
    async def processes() -> list[ProcessStatus]:
        """List the registered processes, including those that have recently gone."""
        return source.status().processes

    @router.get("/config")
    async def config() -> dict[str, Any]:
        """Return the run's config, as `covey check` prints it."""
        return source.config.as_written()

    @router.get("/generations")
    async def generations(skip: Skip = 0, limit: Limit = 1000) -> list[Generation]:
        """List the generations, with each one's ranking and elites."""
        return database.generations(skip, limit)

    @router.get("/lineage")
    async def lineage(skip: Skip = 0, limit: Limit = 1000) -> list[LineageRecord]:
        """List each start of a member, with its parents and its hyperparameters."""
        return database.lineage(skip, limit)

    @router.get("/series")
    async def series() -> list[Series]:
        """List the metrics that have been recorded, for each member."""
        return database.series()

    @router.get("/series/{name:path}")
    async def curves(
        name: str,
        member: int | None = None,
        axis: Annotated[Axis, Query(description="What `start` and `end` are in.")] = "env_steps",
        start: float = 0,
        end: float = 1e18,
        skip: Skip = 0,
        limit: Limit = 1000,
        thin: Annotated[
            bool, Query(description="Spread `limit` points over the whole range, in place of paging.")
        ] = False,
    ) -> list[Curve]:
        """Return one curve of this metric for each member. A metric that has no points yet gives none."""
        found = []
        for each in database.series():
            if each.name == name and member in (None, each.member):
                positions = database.positions(each, axis, start, end)
                chosen = _thinned(positions, limit) if thin else list(positions[skip : skip + limit])
                points = database.points(each, chosen)
                curve = Curve(
                    member=each.member,
                    total=len(positions),
                    env_steps=[env_steps for env_steps, _, _ in points],
                    seconds=[seconds for _, seconds, _ in points],
                    values=[value for _, _, value in points],
                )
                found.append(curve)
        return found

    @router.get("/policy", response_class=Response)
    async def policy() -> FileResponse:
        """Download the best checkpoint, which `covey.load_policy` and `covey eval` take as it is."""
        best = source.database.load().best
        saved = [each for each in source.directory.saved_checkpoints() if best and each.id == best.checkpoint]
        if not saved:
            raise HTTPException(404, "no policy has been evaluated yet")
        return FileResponse(saved[0].path, filename="best.safetensors")

    return router


def _thinned(positions: range, limit: int) -> list[int]:
    """Pick at most `limit` evenly spaced positions, always including the newest.

    The stride is a power of two, so that a growing curve keeps the same points from one refresh to the next.
    """
    if len(positions) <= limit or limit == 1:
        return list(positions[-limit:])
    stride = 2 ** math.ceil(math.log2(len(positions) / (limit - 1)))
    return [*positions[:-1:stride], positions[-1]]


def _controlling(source: Source) -> APIRouter:
    router = APIRouter()

    def controls() -> Controls:
        if source.controls is None:
            raise HTTPException(409, "this page only reads the run's directory")
        return source.controls

    @router.post("/pause")
    async def pause() -> Status:
        """Stop collecting and learning, and keep every process."""
        controls().set_paused(True)
        return source.status()

    @router.post("/resume")
    async def resume() -> Status:
        """Let a paused run go on."""
        controls().set_paused(False)
        return source.status()

    @router.post("/checkpoint")
    async def checkpoint() -> list[str]:
        """Save a checkpoint of each training member, and answer with the paths once they are on disk."""
        return await controls().save_checkpoints()

    @router.post("/stop")
    async def stop() -> Status:
        """Checkpoint and end the run."""
        controls().stop()
        return source.status()

    return router

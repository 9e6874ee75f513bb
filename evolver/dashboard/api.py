"""The routes. They run on the evolver's own event loop, so they read the run directly."""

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
    def set_paused(self, paused: bool) -> None: ...
    def stop(self) -> None: ...
    def save_checkpoints(self) -> Awaitable[list[str]]: ...


@dataclass(frozen=True)
class Source:
    directory: RunDirectory
    config: Config
    database: Database
    status: Callable[[], Status]
    controls: Controls | None
    """None for a run that is only being read."""


class Curve(BaseModel):
    member: int
    """-1 for the run as a whole."""
    total: int
    """Points in the range asked for, before paging or thinning."""
    env_steps: list[int]
    seconds: list[float]
    values: list[float]


def make_app(source: Source, guard: Guard) -> FastAPI:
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
        """The status, for Prometheus."""
        return Response(prometheus.render(source.status()), media_type=CONTENT_TYPE_LATEST)

    return app


def _reading(source: Source) -> APIRouter:
    router, database = APIRouter(), source.database

    @router.get("/status")
    async def status() -> Status:
        """The run, its members and processes, and recent events."""
        return source.status()

    @router.get("/members")
    async def members() -> list[MemberStatus]:
        return source.status().members

    @router.get("/processes")
    async def processes() -> list[ProcessStatus]:
        return source.status().processes

    @router.get("/config")
    async def config() -> dict[str, Any]:
        """As `covey check` prints it."""
        return source.config.model_dump(mode="json")

    @router.get("/generations")
    async def generations(skip: Skip = 0, limit: Limit = 1000) -> list[Generation]:
        return database.generations(skip, limit)

    @router.get("/lineage")
    async def lineage(skip: Skip = 0, limit: Limit = 1000) -> list[LineageRecord]:
        """Each time that a member started: from whom, and with what settings."""
        return database.lineage(skip, limit)

    @router.get("/series")
    async def series() -> list[Series]:
        """What has been recorded."""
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
        """One curve for each member. A series that has no points yet gives none."""
        found = []
        for each in database.series():
            if each.name == name and member in (None, each.member):
                positions = database.positions(each, axis, start, end)
                points = database.points(
                    each, _thinned(positions, limit) if thin else list(positions[skip : skip + limit])
                )
                env_steps, seconds, values = ([point[index] for point in points] for index in range(3))
                curve = {"env_steps": env_steps, "seconds": seconds, "values": values}
                found.append(Curve.model_validate(curve | {"member": each.member, "total": len(positions)}))
        return found

    @router.get("/policy", response_class=Response)
    async def policy() -> FileResponse:
        """The best checkpoint, which `covey.load_policy` and `covey eval` take as it is."""
        best = source.database.load().best
        saved = [each for each in source.directory.saved_checkpoints() if best and each.id == best.checkpoint]
        if not saved:
            raise HTTPException(404, "no policy has been evaluated yet")
        return FileResponse(saved[0].path, filename="best.safetensors")

    return router


def _thinned(positions: range, limit: int) -> list[int]:
    """Keeps the newest point. The stride is a power of two, so that a growing curve does not shimmer."""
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
        controls().set_paused(False)
        return source.status()

    @router.post("/checkpoint")
    async def checkpoint() -> list[str]:
        """Answers once the files are on disk, with their paths."""
        return await controls().save_checkpoints()

    @router.post("/stop")
    async def stop() -> Status:
        """Checkpoint and end the run."""
        controls().stop()
        return source.status()

    return router

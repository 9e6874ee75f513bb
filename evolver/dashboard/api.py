"""The HTTP routes. They run on the evolver's own event loop, so they read the run directly."""

from collections.abc import Sequence
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST

from common.errors import InputError, shorten
from common.rpc.handlers import RefusalError
from common.runs.stored_config import read_config
from evolver.dashboard import prometheus
from evolver.dashboard.curves import Curve, read_curve, thinned, whole_curves
from evolver.dashboard.differences import Differences
from evolver.dashboard.farewell import Farewell, FinalState
from evolver.dashboard.guard import Guard
from evolver.dashboard.league import League, describe_league
from evolver.dashboard.source import Controls, RunEntry, Source, labels
from evolver.reporting.status import MemberStatus, ProcessStatus, Status
from evolver.storage.database import Axis, Generation, LineageRecord, Series

__all__ = ["Source", "make_app"]

_PAGE = Path(__file__).with_name("page")

Skip = Annotated[int, Query(ge=0, lt=2**62, description="Items to leave out, from the oldest.")]
Limit = Annotated[int, Query(ge=1, le=5000)]


async def _chosen(
    request: Request, run: Annotated[int, Query(ge=0, description="The run's number in /api/runs.")] = 0
) -> Source:
    sources: list[Source] = request.app.state.sources
    if run >= len(sources):
        raise HTTPException(404, f"there is no run {run}; /api/runs lists them")
    return sources[run]


Chosen = Annotated[Source, Depends(_chosen)]


def make_app(
    source: Source,
    guard: Guard,
    others: Sequence[Source] = (),
    farewell: Farewell | None = None,
    differences: Differences | None = None,
) -> FastAPI:
    """Build the web app that serves the API, the Prometheus metrics and the page, all behind the guard.

    `others` are further runs to show. An evolver gives a `farewell`, through which open pages learn how its run ended.
    `differences` says how the runs' configs differ.
    """
    # The interactive docs are off, since they load their scripts from the internet.
    app = FastAPI(title="Covey", version=version("covey"), docs_url=None, redoc_url=None)
    app.state.sources = [source, *others]
    app.middleware("http")(guard.check)
    for router in (_state(differences), _history(), _files(), _controlling()):
        app.include_router(router, prefix="/api")
    app.mount("/page", StaticFiles(directory=_PAGE))

    @app.exception_handler(RefusalError)
    @app.exception_handler(InputError)
    async def refuse(_: Request, error: Exception) -> Response:
        return JSONResponse({"detail": str(error)}, 409)

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return FileResponse(_PAGE / "index.html")

    @app.get("/plotly.js", include_in_schema=False)
    async def plotly() -> FileResponse:
        package = find_spec("plotly")
        assert package and package.origin  # noqa: PT018
        return FileResponse(Path(package.origin).parent / "package_data/plotly.min.js")

    @app.get("/api/farewell", include_in_schema=False)
    async def final_state() -> FinalState | None:
        if farewell is None:
            raise HTTPException(409, "this page only reads the run's directory")
        return await farewell.wait()

    @app.get("/metrics", response_class=Response)
    async def metrics(source: Chosen) -> Response:
        """Return the status in Prometheus's text format."""
        return Response(prometheus.render(source.shown_status()), media_type=CONTENT_TYPE_LATEST)

    return app


def _state(differences: Differences | None) -> APIRouter:
    router = APIRouter()

    @router.get("/runs")
    async def runs(request: Request) -> list[RunEntry]:
        """List the runs that this server shows, in the order in which they were given."""
        sources: list[Source] = request.app.state.sources
        entries = [sources[number].entry(number, label) for number, label in enumerate(labels(sources))]
        if differences:
            for entry, values in zip(entries, differences(), strict=True):
                entry.differences = values
        return entries

    @router.get("/status")
    async def status(source: Chosen) -> Status:
        """Return the status of the run, its members and its processes, with recent events."""
        return source.shown_status()

    @router.get("/members")
    async def members(source: Chosen) -> list[MemberStatus]:
        """List the members, including those that have retired."""
        return source.shown_status().members

    @router.get("/processes")
    async def processes(source: Chosen) -> list[ProcessStatus]:
        """List the registered processes, including those that have recently gone."""
        return source.shown_status().processes

    @router.get("/config")
    async def config(source: Chosen) -> dict[str, Any]:
        """Return the run's config, as `covey check` prints it."""
        # A run that is only being read may have been resumed since, with other limits.
        return (source.config if source.controls else read_config(source.directory)).as_written()

    return router


def _history() -> APIRouter:
    router = APIRouter()

    @router.get("/generations")
    async def generations(source: Chosen, skip: Skip = 0, limit: Limit = 1000) -> list[Generation]:
        """List the generations, with each one's ranking and elites."""
        return source.database.generations(skip, limit)

    @router.get("/lineage")
    async def lineage(source: Chosen, skip: Skip = 0, limit: Limit = 1000) -> list[LineageRecord]:
        """List each start of a member, with its parents and its hyperparameters."""
        return source.database.lineage(skip, limit)

    @router.get("/league")
    async def league(source: Chosen) -> League:
        """Return the league's players with their ratings, and the results of each pair. Only self-play has any."""
        return describe_league(source.database.load().league)

    @router.get("/series")
    async def series(source: Chosen) -> list[Series]:
        """List the metrics that have been recorded, for each member."""
        return source.database.series()

    @router.get("/series/{name:path}")
    async def curves(
        source: Chosen,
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
        database = source.database
        found = []
        for each in database.series():
            if each.name == name and member in (None, each.member):
                positions = database.positions(each, axis, start, end)
                chosen = thinned(positions, limit) if thin else list(positions[skip : skip + limit])
                found.append(read_curve(database, each, chosen, len(positions)))
        return found

    @router.get("/curves")
    async def several_curves(
        source: Chosen,
        name: Annotated[list[str], Query(description="A metric's name. May be repeated.")],
        limit: Limit = 400,
    ) -> dict[str, list[Curve]]:
        """Return the curves of several metrics, each thinned to at most `limit` points over the whole run."""
        names = set(name)
        return whole_curves(source.database, (each for each in source.database.series() if each.name in names), limit)

    return router


def _files() -> APIRouter:
    router = APIRouter()

    @router.get("/policy", response_class=Response)
    async def policy(source: Chosen, policy: str | None = None) -> FileResponse:
        """Download the best checkpoint, which `covey.load_policy` and `covey eval` take as it is.

        In a game with several trained policies, `policy` names one. The default is the first.
        """
        state = source.database.load()
        trained = state.game.trained if state.game else [""]
        if policy is not None and policy not in trained:
            raise HTTPException(404, f"the run has no trained policy {shorten(policy)!r}")
        name = policy or trained[0]
        best = state.best_checkpoints().get(name)
        saved = [each for each in source.directory.saved_checkpoints() if each.id == best]
        if not saved:
            raise HTTPException(404, "no policy has been evaluated yet")
        return FileResponse(saved[0].path, filename=f"best@{name}.safetensors" if trained[1:] else "best.safetensors")

    @router.get("/video", response_class=Response)
    async def video(source: Chosen) -> Response:
        """Return the video of the latest evaluation, as an animated WebP."""
        try:  # it is read at once, since the next evaluation may replace the file while it is being sent
            return Response(source.directory.video.read_bytes(), media_type="image/webp")
        except FileNotFoundError:
            raise HTTPException(404, "the run has no video; evaluation.video: true asks for one") from None

    return router


def _controlling() -> APIRouter:
    router = APIRouter()

    def controls(source: Source) -> Controls:
        if source.controls is None:
            raise HTTPException(409, "this page only reads the run's directory")
        return source.controls

    @router.post("/pause")
    async def pause(source: Chosen) -> Status:
        """Stop collecting and learning, and keep every process."""
        controls(source).set_paused(True)
        return source.shown_status()

    @router.post("/resume")
    async def resume(source: Chosen) -> Status:
        """Let a paused run go on."""
        controls(source).set_paused(False)
        return source.shown_status()

    @router.post("/checkpoint")
    async def checkpoint(source: Chosen) -> list[str]:
        """Save a checkpoint of each training member, and answer with the paths once they are on disk."""
        return await controls(source).save_checkpoints()

    @router.post("/stop")
    async def stop(source: Chosen) -> Status:
        """Checkpoint and end the run."""
        controls(source).stop()
        return source.shown_status()

    return router

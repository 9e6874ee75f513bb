"""Hands open pages the final state of a run, just before its evolver exits.

Each page keeps a request open, and sends the next when that one times out. The last answer holds all that the page can
show, since there will be nobody to ask afterwards.
"""

import asyncio
import base64
import time
from collections import deque
from contextlib import suppress
from typing import Any

from pydantic import BaseModel

from evolver.dashboard.curves import Curve, whole_curves
from evolver.dashboard.league import League, describe_league
from evolver.dashboard.source import RunEntry, Source, labels
from evolver.reporting.status import Status
from evolver.storage.database import LineageRecord, Series

_HOLD_SECONDS = 5
_RETURN_SECONDS = 3
_POINTS = 400
_LINEAGE_RECORDS = 2000


class FinalState(BaseModel):
    """A run as it ended."""

    entry: RunEntry
    status: Status
    config: dict[str, Any]
    series: list[Series]
    curves: dict[str, list[Curve]]
    lineage: list[LineageRecord]
    league: League
    video: str | None
    """The latest evaluation's video, as a `data:` URL."""


class Farewell:
    """Holds the requests that wait for the run's end. With no page open, it costs the evolver's exit nothing."""

    def __init__(self) -> None:
        self._leaving = asyncio.Event()
        self._source: Source | None = None
        self._final: FinalState | None = None
        self._sent_away: deque[float] = deque(maxlen=64)  # when each page that has not asked again got its answer
        self._all_told = asyncio.Event()

    async def wait(self) -> FinalState | None:
        """Gives the final state, or None if the evolver does not leave within a few seconds."""
        if self._awaits_a_page():
            self._sent_away.popleft()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._leaving.wait(), _HOLD_SECONDS)
        if self._source is None:
            self._sent_away.append(time.monotonic())
            return None
        self._final = self._final or _final_state(self._source)
        if not self._awaits_a_page():
            self._all_told.set()
        return self._final

    async def say(self, source: Source) -> None:
        """Answers the waiting pages, and waits briefly for any that is between two requests."""
        self._source = source
        self._leaving.set()
        if self._awaits_a_page():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._all_told.wait(), _RETURN_SECONDS)

    def _awaits_a_page(self) -> bool:
        while self._sent_away and self._sent_away[0] < time.monotonic() - _RETURN_SECONDS:
            self._sent_away.popleft()  # it was closed
        return bool(self._sent_away)


def _final_state(source: Source) -> FinalState:
    database = source.database
    series = database.series()
    entry = source.entry(0, *labels([source]))
    video = base64.b64encode(source.directory.video.read_bytes()).decode() if entry.video_time else None
    lineage: deque[LineageRecord] = deque(maxlen=_LINEAGE_RECORDS)
    skip = 0
    while records := database.lineage(skip, _LINEAGE_RECORDS):
        lineage += records
        skip += len(records)
    return FinalState(
        entry=entry,
        status=source.shown_status(),
        config=source.config.as_written(),
        series=series,
        curves=whole_curves(database, series, _POINTS),
        lineage=list(lineage),
        league=describe_league(database.load().league),
        video=video and f"data:image/webp;base64,{video}",
    )

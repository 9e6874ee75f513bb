"""The run's SQLite database."""

import bisect
import json
import sqlite3
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from common.errors import InputError
from common.files import check_format
from evolver.storage.state import Cause, RunState

FORMAT = 1
WHOLE_RUN = -1  # in place of a member's number
_KEPT_EVENTS = 10_000

_SCHEMA = f"""
CREATE TABLE documents (name TEXT PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE generations (id INTEGER PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE lineage (id INTEGER PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE events (
    id INTEGER PRIMARY KEY, time REAL NOT NULL, level TEXT NOT NULL, source TEXT NOT NULL, text TEXT NOT NULL
);
CREATE TABLE series (
    id INTEGER PRIMARY KEY, name TEXT NOT NULL, member INTEGER NOT NULL, points INTEGER NOT NULL, UNIQUE (name, member)
);
CREATE TABLE points (
    series INTEGER, position INTEGER, env_steps INTEGER NOT NULL, seconds REAL NOT NULL, value REAL NOT NULL,
    PRIMARY KEY (series, position)
) WITHOUT ROWID;
PRAGMA user_version = {FORMAT};
"""

Level = Literal["info", "warning"]
Axis = Literal["env_steps", "seconds"]


class Event(BaseModel):
    id: int
    time: float
    level: Level
    source: str
    text: str


class Generation(BaseModel):
    number: int
    env_steps: int
    seconds: float
    fitness: dict[int, float]
    """By member, the best first."""
    elites: list[int]


class LineageRecord(BaseModel):
    """A member's start, or a fresh one."""

    member: int
    cause: Cause
    parents: list[int]
    generation: int
    env_steps: int
    seconds: float
    settings: dict[str, int | float]


class Series(BaseModel):
    id: int
    name: str
    member: int
    """-1 for the run as a whole."""
    points: int


class Database:
    """Writes gather in one transaction, which `save` commits along with the state."""

    def __init__(self, path: Path, read_only: bool = False) -> None:
        try:
            self._connection = sqlite3.connect(
                f"{path.absolute().as_uri()}?mode={'ro' if read_only else 'rwc'}", uri=True
            )
            (found,) = self._connection.execute("PRAGMA user_version").fetchone()
            check_format(path, found, FORMAT)
            if not read_only:
                self._connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
            if not found:
                self._connection.executescript(f"BEGIN; {_SCHEMA} COMMIT;")
        except sqlite3.DatabaseError as error:
            raise InputError(f"cannot open {path}: {error}") from error

    def load(self) -> RunState:
        return RunState.model_validate_json(self.document("state") or "{}")

    def save(self, state: RunState) -> None:
        self.put_document("state", state)
        self._connection.commit()

    def document(self, name: str) -> str | None:
        row = self._connection.execute("SELECT json FROM documents WHERE name = ?", (name,)).fetchone()
        return row and row[0]

    def put_document(self, name: str, document: BaseModel) -> None:
        self._connection.execute("INSERT OR REPLACE INTO documents VALUES (?, ?)", (name, document.model_dump_json()))

    def add_event(self, level: Level, source: str, text: str) -> None:
        added = self._connection.execute(
            "INSERT INTO events VALUES (NULL, ?, ?, ?, ?)", (time.time(), level, source, text)
        )
        self._connection.execute("DELETE FROM events WHERE id <= ?", ((added.lastrowid or 0) - _KEPT_EVENTS,))

    def recent_events(self, count: int) -> list[Event]:
        """With the latest warnings too, which routine events would otherwise push out of sight."""
        query = """
            SELECT * FROM (SELECT * FROM events ORDER BY id DESC LIMIT ?)
            UNION SELECT * FROM (SELECT * FROM events WHERE level = 'warning' ORDER BY id DESC LIMIT 10) ORDER BY id
        """
        rows = self._connection.execute(query, (count,))
        return [Event(**dict(zip(Event.model_fields, row, strict=True))) for row in rows]

    def add_generation(self, generation: Generation) -> None:
        self._connection.execute("INSERT INTO generations VALUES (NULL, ?)", (generation.model_dump_json(),))

    def add_lineage_record(self, record: LineageRecord) -> None:
        self._connection.execute("INSERT INTO lineage VALUES (NULL, ?)", (record.model_dump_json(),))

    def generations(self, skip: int, limit: int) -> list[Generation]:
        rows = self._connection.execute("SELECT json FROM generations WHERE id > ? ORDER BY id LIMIT ?", (skip, limit))
        return [Generation.model_validate_json(text) for (text,) in rows]

    def lineage(self, skip: int, limit: int) -> list[LineageRecord]:
        rows = self._connection.execute("SELECT json FROM lineage WHERE id > ? ORDER BY id LIMIT ?", (skip, limit))
        return [LineageRecord.model_validate_json(text) for (text,) in rows]

    def add_points(self, values: Mapping[str, float], member: int, env_steps: int, seconds: float) -> None:
        grow = """
            INSERT INTO series VALUES (NULL, ?, ?, 1) ON CONFLICT (name, member) DO UPDATE SET points = points + 1
            RETURNING id, points - 1
        """
        for name, value in values.items():
            (place,) = self._connection.execute(grow, (name, member)).fetchall()
            self._connection.execute("INSERT INTO points VALUES (?, ?, ?, ?, ?)", (*place, env_steps, seconds, value))

    def series(self) -> list[Series]:
        rows = self._connection.execute("SELECT * FROM series ORDER BY name, member")
        return [Series(**dict(zip(Series.model_fields, row, strict=True))) for row in rows]

    def positions(self, series: Series, axis: Axis, start: float, end: float) -> range:
        """Those of the points from `start` to `end`. Like `points`, this costs the same for a series of any length."""

        def coordinate(position: int) -> float:
            return self.points(series, [position])[0][axis == "seconds"]

        whole = range(series.points)
        return range(bisect.bisect_left(whole, start, key=coordinate), bisect.bisect_right(whole, end, key=coordinate))

    def points(self, series: Series, positions: list[int]) -> list[tuple[int, float, float]]:
        """(env_steps, seconds, value) at each position."""
        query = """
            SELECT env_steps, seconds, value FROM points
            WHERE series = ? AND position IN (SELECT value FROM json_each(?)) ORDER BY position
        """
        return self._connection.execute(query, (series.id, json.dumps(positions))).fetchall()

    def close(self) -> None:
        self._connection.close()

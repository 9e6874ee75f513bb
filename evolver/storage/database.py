"""The run's SQLite database."""

import bisect
import json
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import BaseModel

from common.errors import InputError
from common.files import check_format
from evolver.storage.connections import connect, connect_read_only, has_log
from evolver.storage.state import Cause, RunState, WithHyperparameters

FORMAT = 1
WHOLE_RUN = -1  # in place of a member's number
_KEPT_EVENTS = 10_000
_READ_ATTEMPTS = 3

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
T = TypeVar("T")


class NoTablesError(InputError):
    """The file is there, but the evolver has not made its tables yet."""


class Event(BaseModel):
    """One line of the run's log, as the status and the dashboard show it."""

    id: int
    time: float
    level: Level
    source: str
    text: str


class Generation(BaseModel):
    """The record of one selection: how the members ranked, and which were the elites."""

    number: int
    env_steps: int
    seconds: float
    fitness: dict[int, float]
    """The mean evaluation return of each ranked member, the best first."""
    elites: list[int]


class LineageRecord(WithHyperparameters):
    """The record of a member starting or restarting: why, from which parents, and with what hyperparameters."""

    member: int
    cause: Cause
    parents: list[int]
    generation: int
    env_steps: int
    seconds: float


class Series(BaseModel):
    """The index entry for one metric of one member."""

    id: int
    name: str
    member: int
    """The member's number, or -1 for the run as a whole."""
    points: int


class Database:
    """The run's state, events, lineage and metrics, in one SQLite file.

    Writes gather in one transaction, which `save` commits along with the state. A `read_only` database sees each commit
    of a live evolver, never makes it wait, and also opens in a folder that cannot be written. With `at_rest` it takes
    no lock and makes no file, which is right only while nothing writes; `read_once` checks that.
    """

    def __init__(self, path: Path, read_only: bool = False, *, at_rest: bool = False) -> None:
        try:
            self._connection = connect_read_only(path, at_rest) if read_only else connect(path, "mode=rwc")
            try:
                self._prepare(path, read_only)
            except BaseException:
                self.close()
                raise
        except (sqlite3.DatabaseError, OSError) as error:
            raise InputError(f"cannot open {path}: {error}") from error

    def _prepare(self, path: Path, read_only: bool) -> None:
        (found,) = self._connection.execute("PRAGMA user_version").fetchone()
        check_format(path, found, FORMAT)
        if read_only:
            if not found:
                raise NoTablesError(f"{path} is empty, since its run has not started")
            return
        self._connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
        if not found:
            self._connection.executescript(f"BEGIN; {_SCHEMA} COMMIT;")

    def load(self) -> RunState:
        """Reads the run's state, which is empty for a new run."""
        return RunState.model_validate_json(self.document("state") or "{}")

    def save(self, state: RunState) -> None:
        """Stores the run's state, and commits it with every write since the last save."""
        self.put_document("state", state)
        self._connection.commit()

    def document(self, name: str) -> str | None:
        """Returns the JSON that is stored under this name, if any."""
        row = self._connection.execute("SELECT json FROM documents WHERE name = ?", (name,)).fetchone()
        return row[0] if row else None

    def put_document(self, name: str, document: BaseModel) -> None:
        """Stores a model as JSON under this name, in place of any earlier one."""
        self._connection.execute("INSERT OR REPLACE INTO documents VALUES (?, ?)", (name, document.model_dump_json()))

    def add_event(self, level: Level, source: str, text: str) -> None:
        """Appends an event, and drops the oldest once there are too many."""
        added = self._connection.execute(
            "INSERT INTO events VALUES (NULL, ?, ?, ?, ?)", (time.time(), level, source, text)
        )
        self._connection.execute("DELETE FROM events WHERE id <= ?", ((added.lastrowid or 0) - _KEPT_EVENTS,))

    def recent_events(self, count: int) -> list[Event]:
        """Lists the last `count` events, plus the latest warnings, which routine events would push out."""
        query = """
            SELECT * FROM (SELECT * FROM events ORDER BY id DESC LIMIT ?)
            UNION SELECT * FROM (SELECT * FROM events WHERE level = 'warning' ORDER BY id DESC LIMIT 10) ORDER BY id
        """
        rows = self._connection.execute(query, (count,))
        return [Event(**dict(zip(Event.model_fields, row, strict=True))) for row in rows]

    def add_generation(self, generation: Generation) -> None:
        """Appends the record of a generation."""
        self._connection.execute("INSERT INTO generations VALUES (NULL, ?)", (generation.model_dump_json(),))

    def add_lineage_record(self, record: LineageRecord) -> None:
        """Appends the record of a member's start."""
        stored = record.model_dump_json(exclude={"hyperparameters"})  # on disk they are `settings`
        self._connection.execute("INSERT INTO lineage VALUES (NULL, ?)", (stored,))

    def generations(self, skip: int, limit: int) -> list[Generation]:
        """Lists up to `limit` generations, leaving out the oldest `skip`."""
        rows = self._connection.execute("SELECT json FROM generations WHERE id > ? ORDER BY id LIMIT ?", (skip, limit))
        return [Generation.model_validate_json(text) for (text,) in rows]

    def lineage(self, skip: int, limit: int) -> list[LineageRecord]:
        """Lists up to `limit` lineage records, leaving out the oldest `skip`."""
        rows = self._connection.execute("SELECT json FROM lineage WHERE id > ? ORDER BY id LIMIT ?", (skip, limit))
        return [LineageRecord.model_validate_json(text) for (text,) in rows]

    def add_points(self, values: Mapping[str, float], member: int, env_steps: int, seconds: float) -> None:
        """Appends one point to each named series of a member, and creates any series that is new."""
        grow = """
            INSERT INTO series VALUES (NULL, ?, ?, 1) ON CONFLICT (name, member) DO UPDATE SET points = points + 1
            RETURNING id, points - 1
        """
        for name, value in values.items():
            (place,) = self._connection.execute(grow, (name, member)).fetchall()
            self._connection.execute("INSERT INTO points VALUES (?, ?, ?, ?, ?)", (*place, env_steps, seconds, value))

    def series(self) -> list[Series]:
        """Lists every series, by name and then by member."""
        rows = self._connection.execute("SELECT * FROM series ORDER BY name, member")
        return [Series(**dict(zip(Series.model_fields, row, strict=True))) for row in rows]

    def positions(self, series: Series, axis: Axis, start: float, end: float) -> range:
        """Finds the positions of the points from `start` to `end` on an axis, inclusive.

        This is a binary search, so a long series costs little more than a short one.
        """

        def coordinate(position: int) -> float:
            env_steps, seconds, _ = self.points(series, [position])[0]
            return seconds if axis == "seconds" else env_steps

        whole = range(series.points)
        return range(bisect.bisect_left(whole, start, key=coordinate), bisect.bisect_right(whole, end, key=coordinate))

    def points(self, series: Series, positions: list[int]) -> list[tuple[int, float, float]]:
        """Returns (env_steps, seconds, value) for each of these positions in a series."""
        query = """
            SELECT env_steps, seconds, value FROM points
            WHERE series = ? AND position IN (SELECT value FROM json_each(?)) ORDER BY position
        """
        return self._connection.execute(query, (series.id, json.dumps(positions))).fetchall()

    def all_points(self, series: Series) -> Iterator[tuple[int, float, float]]:
        """Yields (env_steps, seconds, value) for each point that a series had when it was listed, the oldest first."""
        query = "SELECT env_steps, seconds, value FROM points WHERE series = ? AND position < ? ORDER BY position"
        return self._connection.execute(query, (series.id, series.points))

    def close(self) -> None:
        """Closes the file. Writes since the last `save` are lost."""
        self._connection.close()


def read_once(path: Path, read: Callable[[Database], T]) -> T | None:
    """Returns what `read` takes from a run's database, or None if the evolver has not made the database yet.

    The run may be live, finished or killed. Each call has its own connection, so any thread may make it. The folder of
    a finished run is left exactly as it was.
    """
    for _ in range(_READ_ATTEMPTS):
        before = _stamp(path)
        if before is None:
            return None
        at_rest = not has_log(path)
        # A resume may begin during a read that holds no lock. If it has touched the file, the read is repeated.
        try:
            with closing(Database(path, read_only=True, at_rest=at_rest)) as database:
                result = read(database)
        except NoTablesError:
            return None
        except (sqlite3.DatabaseError, InputError) as error:
            if at_rest and _stamp(path) != before:
                continue
            if isinstance(error, InputError):
                raise
            raise InputError(f"cannot read {path}: {error}") from error
        if not at_rest or _stamp(path) == before:
            return result
    raise InputError(f"cannot read {path}: it keeps changing, as if it were still being copied")


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_mtime_ns, status.st_size

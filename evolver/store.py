"""The run's SQLite database."""

import sqlite3
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from common.errors import InputError
from evolver.state import RunState

FORMAT = 1
_KEPT_EVENTS = 10_000

_SCHEMA = f"""
CREATE TABLE state (id INTEGER PRIMARY KEY CHECK (id = 0), json TEXT NOT NULL);
CREATE TABLE events (
    id INTEGER PRIMARY KEY, time REAL NOT NULL, level TEXT NOT NULL, source TEXT NOT NULL, text TEXT NOT NULL
);
CREATE TABLE points (
    id INTEGER PRIMARY KEY, series TEXT NOT NULL, member INTEGER,
    env_steps INTEGER NOT NULL, seconds REAL NOT NULL, value REAL NOT NULL
);
CREATE INDEX points_by_series ON points (series, member, id);
PRAGMA user_version = {FORMAT};
"""

Level = Literal["info", "warning"]


class Event(NamedTuple):
    id: int
    time: float
    level: Level
    source: str
    text: str


class Store:
    """Writes gather in one transaction, which `save` commits along with the state."""

    def __init__(self, path: Path | str) -> None:
        try:
            self._database = sqlite3.connect(path)
            (found,) = self._database.execute("PRAGMA user_version").fetchone()
            if found > FORMAT:
                raise InputError(f"{path} has format {found}, but this Covey reads up to {FORMAT}; upgrade it")
            self._database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
            if not found:
                self._database.executescript(f"BEGIN; {_SCHEMA} COMMIT;")
        except sqlite3.DatabaseError as error:
            raise InputError(f"cannot open {path}: {error}") from error

    def load(self) -> RunState:
        row = self._database.execute("SELECT json FROM state").fetchone()
        return RunState.model_validate_json(row[0]) if row else RunState()

    def save(self, state: RunState) -> None:
        self._database.execute("INSERT OR REPLACE INTO state VALUES (0, ?)", (state.model_dump_json(),))
        self._database.commit()

    def add_event(self, level: Level, source: str, text: str) -> None:
        added = self._database.execute(
            "INSERT INTO events VALUES (NULL, ?, ?, ?, ?)", (time.time(), level, source, text)
        )
        self._database.execute("DELETE FROM events WHERE id <= ?", ((added.lastrowid or 0) - _KEPT_EVENTS,))

    def recent_events(self, count: int) -> list[Event]:
        rows = self._database.execute("SELECT * FROM events ORDER BY id DESC LIMIT ?", (count,)).fetchall()
        return [Event(*row) for row in reversed(rows)]

    def add_points(self, values: Mapping[str, float], member: int | None, env_steps: int, seconds: float) -> None:
        rows = [(series, member, env_steps, seconds, value) for series, value in values.items()]
        self._database.executemany("INSERT INTO points VALUES (NULL, ?, ?, ?, ?, ?)", rows)

    def close(self) -> None:
        self._database.close()

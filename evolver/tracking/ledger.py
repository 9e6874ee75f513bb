"""Numbers a run's points, so that one count says which of them a tracker has.

The database keeps each series apart, with no order among them. The ledger gathers new points into batches of rows, and
notes where each batch lies before it is sent. So row 1,234 is the same row after any crash, and what a tracker lacks
waits in the database and not in memory.
"""

import json
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

from common.files import check_format
from evolver.storage.database import WHOLE_RUN, Database, Series
from evolver.tracking.tracker import Row

FORMAT = 1
_BATCH_POINTS = 2000

_SCHEMA = f"""
CREATE TABLE notes (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE series (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, points INTEGER NOT NULL);
CREATE TABLE batches (end_row INTEGER PRIMARY KEY, first_row INTEGER NOT NULL, spans TEXT NOT NULL);
PRAGMA user_version = {FORMAT};
"""

_Span = tuple[int, int, int]  # a series, the position of its first point in a batch, and the position after its last


class Ledger:
    """One tracker's record of a run: the numbering of the rows, the metrics' names there, and a few notes."""

    def __init__(self, path: Path, database: Database, has_population: bool) -> None:
        self._database = database
        self._has_population = has_population
        path.parent.mkdir(exist_ok=True)
        self._connection = sqlite3.connect(path)
        (found,) = self._connection.execute("PRAGMA user_version").fetchone()
        check_format(path, found, FORMAT)
        self._connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
        if not found:
            self._connection.executescript(f"BEGIN; {_SCHEMA} COMMIT;")

    def recall(self, name: str) -> str | None:
        """Returns what `note` stored under this name, if anything."""
        row = self._connection.execute("SELECT value FROM notes WHERE name = ?", (name,)).fetchone()
        return row[0] if row else None

    def note(self, name: str, value: str) -> None:
        """Stores something that a resume must know, such as the tracked run's id."""
        with self._connection:
            self._connection.execute("INSERT OR REPLACE INTO notes VALUES (?, ?)", (name, value))

    def admit_series(self, legal_name: Callable[[str], str]) -> dict[str, str]:
        """Gives each new series a name of its own in the tracker. Returns those names that had to be changed."""
        known = self._names()
        taken = set(known.values())
        new = {each.id: self._full_name(each) for each in self._database.series() if each.id not in known}
        changed = {}
        with self._connection:
            # Those that are legal as they are choose first.
            for series, wanted in sorted(new.items(), key=lambda item: legal_name(item[1]) != item[1]):
                name = unused_name(legal_name(wanted), taken)
                taken.add(name)
                self._connection.execute("INSERT INTO series VALUES (?, ?, 0)", (series, name))
                if name != wanted:
                    changed[wanted] = name
        return changed

    def rows_from(self, number: int) -> list[Row]:
        """Gives some rows in order, starting with the one of this number. If it gives none, there are no more yet."""
        query = "SELECT first_row, spans FROM batches WHERE end_row > ? ORDER BY end_row LIMIT 1"
        if batch := self._connection.execute(query, (number,)).fetchone():
            first_row, spans = batch
            if rows := self._rows(json.loads(spans), first_row)[max(0, number - first_row) :]:
                return rows
        return self._add_batch(number)

    def close(self) -> None:
        """Closes the file."""
        self._connection.close()

    def _add_batch(self, least_row: int) -> list[Row]:
        (end_row,) = self._connection.execute("SELECT coalesce(max(end_row), 0) FROM batches").fetchone()
        first_row = max(end_row, least_row)  # a tracker is ahead if the run directory came back from a backup
        spans = self._new_spans()
        rows = self._rows(spans, first_row)
        if rows:
            with self._connection:
                batch = (first_row + len(rows), first_row, json.dumps(spans, separators=(",", ":")))
                self._connection.execute("INSERT INTO batches VALUES (?, ?, ?)", batch)
                ends = [(end, series) for series, _, end in spans]
                self._connection.executemany("UPDATE series SET points = ? WHERE id = ?", ends)
        return rows

    def _new_spans(self) -> list[_Span]:
        """Chooses the oldest points that are in no batch yet. Every series is cut at the same moment."""
        starts = dict(self._connection.execute("SELECT id, points FROM series"))
        behind = [each for each in self._database.series() if starts.get(each.id, each.points) < each.points]
        share = max(1, _BATCH_POINTS // max(1, len(behind)))
        moments = {}
        cut = float("inf")
        for series in behind:
            start = starts[series.id]
            end = min(series.points, start + share)
            moments[series.id] = [seconds for _, seconds, _ in self._database.points(series, [*range(start, end)])]
            if end < series.points:
                cut = min(cut, max(moments[series.id]))
        counts = {series: sum(seconds <= cut for seconds in times) for series, times in moments.items()}
        return [(series, starts[series], starts[series] + count) for series, count in counts.items() if count]

    def _rows(self, spans: Iterable[_Span], first_row: int) -> list[Row]:
        names = self._names()
        stored = {each.id: each for each in self._database.series()}
        rows: dict[tuple[float, int, int], dict[str, float]] = {}
        for series, start, end in spans:
            repeats: Counter[tuple[float, int]] = Counter()  # a series can have several points at one moment
            for env_steps, seconds, value in self._database.points(stored[series], [*range(start, end)]):
                rows.setdefault((seconds, env_steps, repeats[seconds, env_steps]), {})[names[series]] = value
                repeats[seconds, env_steps] += 1
        ordered = enumerate(sorted(rows.items()), first_row)
        return [Row(number, env_steps, seconds, values) for number, ((seconds, env_steps, _), values) in ordered]

    def _names(self) -> dict[int, str]:
        return dict(self._connection.execute("SELECT id, name FROM series"))

    def _full_name(self, series: Series) -> str:
        if series.member == WHOLE_RUN or (series.member == 0 and not self._has_population):
            return series.name
        return f"{series.name}/member-{series.member}"


def unused_name(name: str, taken: set[str]) -> str:
    """Gives `name`, with a number after it if it is taken."""
    unused = name
    number = 1
    while unused in taken:
        number += 1
        unused = f"{name}_{number}"
    return unused

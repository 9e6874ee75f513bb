"""Opens SQLite files that keep a write-ahead log, wherever they are.

Such a file has a log beside it while a writer has it open, or after one was killed. Even a reader needs that log and an
index of it, so SQLite by itself cannot read the file in a folder where it may not make them.
"""

import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

_CANNOT_MAKE_FILES = (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY)
_AT_REST = "mode=ro&immutable=1"


def connect(path: Path, options: str) -> sqlite3.Connection:
    """Opens a file with these options of SQLite's URIs, whatever characters its path has."""
    return sqlite3.connect(f"{path.absolute().as_uri()}?{options}", uri=True)


def has_log(path: Path) -> bool:
    """Says whether a write-ahead log lies beside the file. Without one, the file itself holds every commit."""
    return _log_of(path).exists()


def connect_read_only(path: Path, at_rest: bool = False) -> sqlite3.Connection:
    """Opens a file for reading. If it is `at_rest`, which means that it has no log, nothing is locked or made."""
    if at_rest:
        return connect(path, _AT_REST)
    connection = connect(path, "mode=ro")
    try:
        connection.execute("PRAGMA user_version")  # the log is opened at the first read
    except sqlite3.DatabaseError as error:
        connection.close()
        if error.sqlite_errorcode & 0xFF not in _CANNOT_MAKE_FILES:
            raise
        # A live writer would have made both the log and its index, so there is none.
        return _private_copy(path) if has_log(path) else connect(path, _AT_REST)
    return connection


def _log_of(path: Path) -> Path:
    return Path(f"{path.resolve()}-wal")


def _private_copy(path: Path) -> sqlite3.Connection:
    """Replays the log in a scratch folder, into a database that SQLite deletes when it is closed."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, path.name)
        shutil.copyfile(path, copy)
        shutil.copyfile(_log_of(path), _log_of(copy))
        private = sqlite3.connect("")
        with closing(connect(copy, "mode=rw")) as source:
            source.backup(private)
    return private

"""Opens a sweep's Optuna study, and makes sure that it is the study of this very sweep."""

import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import optuna
from optuna.exceptions import StorageInternalError
from optuna.storages import RDBStorage
from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from common.errors import CoveyError, InputError, shorten
from common.files import check_format
from covey.sweeps.space import as_text

_FORMAT = 1
_DEFINITION = "covey"
_BUSY_SECONDS = 60


class Database:
    """Where a study is kept: a file in the sweep's folder, or the database at a URL. It never shows a password."""

    def __init__(self, folder: Path, url: str | None) -> None:
        self.is_in_folder = url is None
        self._file = folder / "study.sqlite"
        self._url = None if url is None else _parse(url)

    def __str__(self) -> str:
        if self._url is None:
            return str(self._file)
        url = self._url
        return str(URL.create(url.drivername, host=url.host, port=url.port, database=url.database))

    def open(self) -> RDBStorage:
        """Connects, and makes Optuna's tables if they are missing."""
        with self.translating_errors(InputError):
            try:
                return self._connect()
            except (SQLAlchemyError, StorageInternalError):
                time.sleep(1)  # another worker may be making the same tables
                return self._connect()
            except (ImportError, RuntimeError) as error:  # no driver, or the tables of another version of Optuna
                advice = "; install the database's driver with pip" if isinstance(error, ImportError) else ""
                raise InputError(self._describe(error) + advice) from None

    @contextmanager
    def translating_errors(self, kind: type[CoveyError]) -> Iterator[None]:
        """Turns the database's failures into one message."""
        try:
            yield
        except (SQLAlchemyError, StorageInternalError) as error:
            raise kind(self._describe(error)) from None

    def _connect(self) -> RDBStorage:
        if self._url is None:
            # The path is kept out of the URL, in which some of its characters would have a meaning.
            connect = partial(sqlite3.connect, self._file.absolute(), timeout=_BUSY_SECONDS, check_same_thread=False)
            return RDBStorage(f"sqlite:///{self._file.name}", {"creator": connect})
        is_sqlite = self._url.get_backend_name() == "sqlite"
        settings = {"connect_args": {"timeout": _BUSY_SECONDS}} if is_sqlite else {"pool_pre_ping": True}
        text = self._url.render_as_string(hide_password=False)
        return RDBStorage(text.replace("{", "{{").replace("}", "}}"), settings)  # Optuna takes it for a template

    def _describe(self, error: BaseException) -> str:
        text = str(error.__cause__ or error).strip().partition("\n")[0]
        if self._url:
            query = self._url.normalized_query
            in_query = [each for name in query if name.lower() != "host" for each in query[name]]
            for secret in filter(None, [self._url.password, *in_query]):
                text = text.replace(secret, "***").replace(quote(secret, safe=""), "***")
        return f"cannot use the study's storage, {self}: {shorten(text, 400)}"


def _parse(text: str) -> URL:
    """No message quotes the text, since a password in it could not be told from the rest."""
    try:
        url = make_url(text.strip())
    except (ArgumentError, ValueError):
        raise InputError("--storage must be a URL, such as postgresql://USER@HOST/DATABASE or sqlite:///FILE") from None
    if url.get_backend_name() == "sqlite":
        if url.database in (None, "", ":memory:"):
            raise InputError("--storage must outlive the process; give SQLite a file, as in sqlite:///study.db")
    elif url.password is not None and text.count("@") > 1 + (url.username or "").count("@"):
        raise InputError("--storage has more than one @; write one in a password as %40")
    return url


def check_definition(study: optuna.Study, definition: Mapping[str, Any], database: Database) -> None:
    """Stores what a new study's trials have in common, or refuses an old study whose trials were run otherwise."""
    stored = study.user_attrs.get(_DEFINITION)
    if stored is None:
        if any(trial.params for trial in study.get_trials(deepcopy=False)):
            raise InputError(f"the study {study.study_name!r} in {database} is not Covey's; choose another --study")
        study.set_user_attr(_DEFINITION, {"format": _FORMAT, "definition": dict(definition)})
        return
    check_format(Path(str(database)), stored["format"], _FORMAT)
    if change := first_change(stored["definition"], definition):
        others = "--out" if database.is_in_folder else "--out and --study"
        raise InputError(
            f"the sweep in {database} cannot carry on, since its scores would not compare: {change}; "
            f"change that back, or choose another {others}"
        )


def first_change(before: Mapping[str, Any], after: Mapping[str, Any]) -> str | None:
    """Describes one difference between two definitions, or gives None if they are the same."""
    for key in {**before, **after}:
        if (key in before, before.get(key)) != (key in after, after.get(key)):
            old, new = (shorten(as_text(each[key])) if key in each else "not given" for each in (before, after))
            return f"{key} was {old}, and is now {new}"
    return None

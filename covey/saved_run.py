"""`covey.open_run`: reads what a run has stored, while it runs or afterwards."""

import os
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from common.config import Config
from common.errors import InputError, shorten, suggest
from common.files import user_path
from common.runs.directory import RunDirectory, SavedCheckpoint
from common.runs.stored_config import read_config
from common.runs.summary import Summary, show_return
from evolver.storage.database import Database, Series, read_once

if TYPE_CHECKING:
    import pandas as pd

RunSource = str | os.PathLike[str] | Summary
"""A run's directory, a `SavedRun`, or the `Summary` that `covey.train` returned."""

_POINT = np.dtype([("env_steps", np.int64), ("seconds", np.float64), ("value", np.float64)])


class SavedRun:
    """A run's directory, opened for reading. `covey.open_run` makes one.

    It holds no file open, and reads again each time it is asked, so it follows a live run and any thread may use it.
    It never runs the user's code. It can be passed wherever a run's path can.
    """

    def __init__(self, path: Path) -> None:
        self._directory = RunDirectory(path.absolute())

    @property
    def path(self) -> Path:
        """The run's directory, as an absolute path."""
        return self._directory.path

    @property
    def config(self) -> Config:
        """The run's config, with every default filled in. Its `as_written()` gives it as plain data."""
        return read_config(self._directory)

    @property
    def summary(self) -> Summary | None:
        """How the run ended. It is None while the run is going, and after its evolver was killed."""
        try:
            return Summary.read(self._directory)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise InputError(f"cannot read {self._directory.summary}: {error.strerror}") from error
        except (ValueError, TypeError) as error:
            raise InputError(f"{self._directory.summary} is damaged ({str(error).splitlines()[0]})") from error

    @property
    def checkpoints(self) -> list[SavedCheckpoint]:
        """The checkpoints on disk, the oldest first. Each has an `id`, a `member`, its `env_steps` and a `path`."""
        return self._directory.saved_checkpoints()

    @property
    def metric_names(self) -> list[str]:
        """The names of the metrics that the run has recorded so far, in alphabetical order."""
        return _names_of(read_once(self._directory.database, Database.series) or [])

    def metrics(self, *names: str | Iterable[str]) -> "pd.DataFrame":
        """Returns the run's metrics, with a row for each point and the columns name, member, env_steps, seconds, value.

        `names` narrows them to these names, or to patterns such as "eval/*". One that matches nothing raises
        InputError, unless the run has recorded nothing at all yet. Rows are in order of name, member and time.
        `member` is -1 for a metric of the whole run, such as its speed.
        """
        import pandas as pd  # slow to import

        wanted = _as_list(names)

        def read(database: Database) -> list[tuple[Series, np.ndarray]]:
            found = database.series()
            chosen = self._choose(wanted, _names_of(found)) if names and found else set(_names_of(found))
            return [(each, np.fromiter(database.all_points(each), _POINT)) for each in found if each.name in chosen]

        curves = read_once(self._directory.database, read) or []
        counts = [len(points) for _, points in curves]
        points = np.concatenate([np.empty(0, _POINT), *(points for _, points in curves)])
        labels = pd.Series([series.name for series, _ in curves], dtype=str).repeat(counts)
        members = np.array([series.member for series, _ in curves], np.int64).repeat(counts)
        numbers = {column: points[column] for column in ("env_steps", "seconds", "value")}
        return pd.DataFrame({"name": labels.reset_index(drop=True), "member": members, **numbers})

    def _choose(self, wanted: list[str], known: list[str]) -> set[str]:
        chosen = set()
        for name in wanted:
            # A name comes first, since an environment's own may hold the characters of a pattern.
            matches = [name] if name in known else [each for each in known if fnmatchcase(each, name)]
            if not matches:
                raise InputError(f"{self.path} has no metric {shorten(name)!r}; {suggest_metric(name, known)}")
            chosen.update(matches)
        return chosen

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return str(self.path)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SavedRun) and self.path == other.path

    def __hash__(self) -> int:
        return hash(self.path)

    def __repr__(self) -> str:
        try:
            return f"<SavedRun {self.path}: {self._description()}>"
        except InputError as error:
            return f"<SavedRun {self.path}: {error}>"

    def _description(self) -> str:
        config = self.config
        summary = self.summary
        what = f"{config.algorithm.name} on {config.env.id}, seed {config.seed}"
        unit = "updates" if config.is_offline else "steps"
        if summary is None:
            state = read_once(self._directory.database, Database.load)
            return f"{what}, unfinished at {state.steps if state else 0:,} {unit}"
        score = "" if summary.eval_return is None else f", best return {show_return(summary.eval_return)}"
        reached = summary.updates if config.is_offline else summary.env_steps
        return f"{what}, {summary.status} at {reached:,} {unit}{score}"


def open_run(run: RunSource) -> SavedRun:
    """Opens a run, live or finished, to read its config, summary, checkpoints and metrics.

    `run` is its directory, or the `Summary` that `covey.train` returned. Raises InputError if there is no run there.
    """
    path = path_of(run)
    if not path.exists():
        raise InputError(f"{path} is not a run directory: it does not exist")
    if not is_run(path):
        inside = sorted(config.parent for config in path.glob("*/config.yaml") if is_run(config.parent))
        hint = ""
        if inside:
            hint = f", but it holds runs, such as {inside[0]}"
        elif around := next((folder for folder in path.parents[:2] if is_run(folder)), None):
            hint = f", but {around} is"
        raise InputError(f"{path} is not a run directory{hint}")
    return SavedRun(path)


def path_of(run: RunSource) -> Path:
    """Returns the path that stands for a run, with `~` expanded."""
    if isinstance(run, Summary):
        return run.run_dir
    if not isinstance(run, str | os.PathLike):
        raise InputError(f"a run is a path, or the Summary that covey.train returns, and not {shorten(repr(run))}")
    return user_path(os.fspath(run))


def is_run(path: Path) -> bool:
    """Says whether a folder is a run's. A config.yaml alone does not make it one, since a project may have its own."""
    directory = RunDirectory(path)
    others = (directory.source, directory.database, directory.summary)
    try:
        return directory.config.is_file() and any(file.is_file() for file in others)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def suggest_metric(name: str, known: list[str]) -> str:
    """Returns the end of the error message for an unknown metric. People often leave out a name's prefix."""
    containing = [each for each in known if name.lower() in each.lower()]
    if 0 < len(containing) <= 6:
        return f"did you mean {' or '.join(map(repr, containing))}?"
    return shorten(suggest(name, containing or known), 1000)


def _names_of(series: list[Series]) -> list[str]:
    return list(dict.fromkeys(each.name for each in series))


def _as_list(names: tuple[str | Iterable[str], ...]) -> list[str]:
    """Takes names one by one, or in lists."""
    listed: list[str] = []
    for given in names:
        listed += given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for name in listed:
        if not isinstance(name, str):
            raise InputError(f"a metric's name is text, and not {shorten(repr(name))}")
    return listed

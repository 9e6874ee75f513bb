"""Finds the runs in the paths that a user gives."""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import Path

from common.errors import InputError
from covey.saved_run import RunSource, SavedRun, is_run, path_of

MAX_RUNS = 2000
MAX_FOLDERS = 20_000


def find_runs(sources: Iterable[RunSource]) -> tuple[dict[str, SavedRun], list[Path]]:
    """Returns each run in or under these paths once, by a short name, and the paths that hold no run.

    The latter are no error, since a shell's `scores/*` also names the files beside the runs.
    """
    found: dict[Path, Path] = {}
    without_runs = []
    for path in map(path_of, sources):
        if not path.exists():
            raise InputError(f"{path} is not a run directory: it does not exist")
        is_empty = True
        for run in _runs_under(path):
            is_empty = False
            found.setdefault(run.resolve(), Path(os.path.abspath(run)))  # noqa: PTH100 (a link keeps its own name)
            if len(found) > MAX_RUNS:
                raise InputError(f"at most {MAX_RUNS:,} runs can be compared, and with {path} there are more")
        if is_empty:
            without_runs.append(path)
    if not found:
        if without_runs:
            raise InputError(f"{without_runs[0]} is not a run directory, and holds none")
        raise InputError("give at least one run to compare")
    names = _short_names(list(found.values()))
    return {name: SavedRun(path) for name, path in zip(names, found.values(), strict=True)}, without_runs


def _runs_under(top: Path) -> Iterator[Path]:
    """Searches depth first, but not within runs or hidden folders."""
    pending = [top] if top.is_dir() else []
    seen = set()
    while pending:
        folder = pending.pop()
        if folder.resolve() in seen:  # links may lead in a circle
            continue
        seen.add(folder.resolve())
        if len(seen) > MAX_FOLDERS:
            raise InputError(f"{top} has more than {MAX_FOLDERS:,} folders to search; give one that is nearer the runs")
        if is_run(folder):
            yield folder
            continue
        try:
            inside = [each for each in folder.iterdir() if _may_hold_runs(each)]
        except OSError as error:
            raise InputError(f"cannot read {folder}: {error.strerror}") from error
        pending += sorted(inside, key=_in_natural_order, reverse=True)


def _may_hold_runs(path: Path) -> bool:
    return not path.name.startswith(".") and path.name != "lost+found" and path.is_dir()


def _in_natural_order(path: Path) -> str:
    """Puts seed-2 before seed-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name)


def _short_names(paths: list[Path]) -> list[str]:
    """Leaves out the folders that all the paths are in."""
    levels = zip(*(path.parent.parts for path in paths), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    return [Path(*path.parts[shared:]).as_posix() for path in paths]

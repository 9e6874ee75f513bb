"""Keeps up with how the configs of several runs differ, without reading them at every request."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from common.errors import InputError
from common.runs.directory import RunDirectory

log = logging.getLogger(__name__)

Compare = Callable[[Sequence[Path]], list[dict[str, str]]]
"""Gives, for each run, its value of each config key that differs between them."""


class Differences:
    """Compares the runs again whenever a config file is rewritten, as by a resume."""

    def __init__(self, directories: Sequence[RunDirectory], compare: Compare) -> None:
        self._directories = directories
        self._compare = compare
        self._as_of: list[float | None] = []
        self._found: list[dict[str, str]] = [{} for _ in directories]

    def __call__(self) -> list[dict[str, str]]:
        """Gives each run's differing values. While a run cannot be read, the last ones that were found stand."""
        as_of = [each.config.stat().st_mtime if each.config.is_file() else None for each in self._directories]
        if as_of != self._as_of:
            self._as_of = as_of
            try:
                self._found = self._compare([each.path for each in self._directories])
            except InputError as error:
                log.warning("cannot compare the runs' configs: %s", error)
        return self._found

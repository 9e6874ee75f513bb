"""Each process logs to its standard error, and to a file where it has a directory."""

import logging
import os
import sys
from pathlib import Path

_FORMAT = logging.Formatter("%(asctime)s %(levelname)-7s %(message)s", "%Y-%m-%d %H:%M:%S")


def log_to_stderr() -> None:
    """Sends log records to standard error, from the level INFO up for Covey's own packages."""
    _add(logging.StreamHandler())
    for package in ("actor", "common", "evolver", "learner", "replay"):
        logging.getLogger(package).setLevel(logging.INFO)


def also_log_to(path: Path) -> None:
    """Appends log records to a file as well, unless standard error already goes to that file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if not (path.exists() and os.path.samestat(path.stat(), os.fstat(sys.stderr.fileno()))):
        _add(logging.FileHandler(path, encoding="utf-8"))


def _add(handler: logging.Handler) -> None:
    handler.setFormatter(_FORMAT)
    logging.getLogger().addHandler(handler)

"""Gives each replica that shares a volume a locked subdirectory of its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import filelock

from common.errors import InputError


@contextmanager
def claimed(volume: Path, role: str) -> Iterator[Path]:
    """Locks and yields the role's first free subdirectory, so that a replacement finds its predecessor's files."""
    for number in count():
        folder = volume / f"{role}-{number}"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(folder / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            continue
        except OSError as error:
            raise InputError(f"cannot write in --state-dir {volume}: {error.strerror}") from error
        with lock:
            yield folder
        return

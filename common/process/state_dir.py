"""Replicas that share a volume each lock a subdirectory of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import filelock

from common.errors import InputError


@contextmanager
def claimed(volume: Path, role: str) -> Iterator[Path]:
    """The first that is free, so a replacement finds what the process before it left."""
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

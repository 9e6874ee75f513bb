"""Shortens a command's start. A local run has five processes that each import much the same modules."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

is_command = False
"""Whether this process is one of Covey's commands, and not a user's program. It is set before the slow imports."""


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """Pauses garbage collection during imports, since scanning the new modules takes up to a fifth of a start."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()

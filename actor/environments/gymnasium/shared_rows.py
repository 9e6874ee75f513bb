"""A block of memory that a child process shares with its parent, laid out as named arrays.

It never keeps a name in a file system, so the system frees it when the last process has gone, however that ends. It is
not in /dev/shm, which is small in a container.
"""

import mmap
import os
import sys
import tempfile
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from common.data.codec import Columns
from common.data.layout import Column

_ALIGNMENT = 64


def _padded(column: Column) -> int:
    return -(-column.nbytes // _ALIGNMENT) * _ALIGNMENT


def size_of(arrays: Mapping[str, Column]) -> int:
    """Gives the bytes that these arrays take. Here a Column describes a whole array."""
    return sum(map(_padded, arrays.values()))


def lay_out(memory: mmap.mmap | bytearray, arrays: Mapping[str, Column]) -> Columns:
    """Gives the arrays as views of the memory, which stays mapped for as long as one of them lives."""
    views = {}
    offset = 0
    for name, column in arrays.items():
        views[name] = np.ndarray(column.shape, column.dtype, memory, offset)
        offset += _padded(column)
    return views


class NewBlock:
    """A block that another process can attach by its `address`, until `withdraw` is called. Raises OSError."""

    def __init__(self, size: int) -> None:
        self._descriptor: int | None = None
        self._file: str | None = None
        if sys.platform == "win32":
            self.address = f"covey-{uuid.uuid4().hex}"
            self.memory = mmap.mmap(-1, size, tagname=self.address)
        else:
            if create := getattr(os, "memfd_create", None):
                self._descriptor = create("covey-rows")
                self.address = f"/proc/{os.getpid()}/fd/{self._descriptor}"
            else:
                self._descriptor, self._file = tempfile.mkstemp(prefix="covey-rows-")
                self.address = self._file
            try:
                with os.fdopen(self._descriptor, "wb", closefd=False) as file:
                    file.write(bytes(size))  # a lack of room is then an error here, and no crash later
                self.memory = mmap.mmap(self._descriptor, size)
            except OSError:
                self.withdraw()
                raise

    def withdraw(self) -> None:
        """Removes the address. Those who have attached the block keep it."""
        if self._descriptor is not None:
            os.close(self._descriptor)
        if self._file:
            with suppress(FileNotFoundError):
                Path(self._file).unlink()


def attach(address: str, size: int) -> mmap.mmap:
    """Maps a block that another process has made. Raises OSError."""
    if sys.platform == "win32":
        return mmap.mmap(-1, size, tagname=address)
    with Path(address).open("r+b") as file:
        return mmap.mmap(file.fileno(), size)

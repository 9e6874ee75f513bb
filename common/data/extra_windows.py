"""Windows of demonstrations, which travel beside a message's own. The names of their columns start with a prefix."""

from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")

DEMONSTRATED = "demonstrations/"
HELD_OUT = "held_out/"


def with_prefix(prefix: str, columns: Mapping[str, T]) -> dict[str, T]:
    """Gives the columns under the names that they travel by."""
    return {prefix + name: column for name, column in columns.items()}


def having_prefix(prefix: str, columns: Mapping[str, T]) -> dict[str, T]:
    """Gives the columns that have this prefix, under their usual names."""
    return {name.removeprefix(prefix): column for name, column in columns.items() if name.startswith(prefix)}


def without_extra(columns: Mapping[str, T]) -> dict[str, T]:
    """Gives the columns of the message's own windows."""
    return {name: column for name, column in columns.items() if not name.startswith((DEMONSTRATED, HELD_OUT))}

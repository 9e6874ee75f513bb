"""Reads metrics as curves, at a cost that does not grow with the run."""

import math
from collections.abc import Iterable

from pydantic import BaseModel

from evolver.storage.database import Database, Series

_MOST_POINTS = 100_000


class Curve(BaseModel):
    """The points of one metric for one member."""

    member: int
    """The member's number, or -1 for the run as a whole."""
    total: int
    """Points in the range asked for, before paging or thinning."""
    env_steps: list[int]
    seconds: list[float]
    values: list[float]


def read_curve(database: Database, series: Series, positions: list[int], total: int) -> Curve:
    """Reads the points at these positions, out of the `total` that could have been chosen."""
    points = database.points(series, positions)
    return Curve(
        member=series.member,
        total=total,
        env_steps=[env_steps for env_steps, _, _ in points],
        seconds=[seconds for _, seconds, _ in points],
        values=[value for _, _, value in points],
    )


def whole_curves(database: Database, wanted: Iterable[Series], limit: int) -> dict[str, list[Curve]]:
    """Gives each metric's curves, thinned to `limit` points each, or to fewer if there are very many curves."""
    series = list(wanted)
    while limit > 2 and sum(min(each.points, limit) for each in series) > _MOST_POINTS:
        limit = max(2, limit // 2)
    found: dict[str, list[Curve]] = {}
    for each in series:
        curve = read_curve(database, each, thinned(range(each.points), limit), each.points)
        found.setdefault(each.name, []).append(curve)
    return found


def thinned(positions: range, limit: int) -> list[int]:
    """Picks at most `limit` evenly spaced positions, always including the newest.

    The stride is a power of two, so that a growing curve keeps the same points from one refresh to the next.
    """
    if len(positions) <= limit or limit == 1:
        return list(positions[-limit:])
    stride = 2 ** math.ceil(math.log2(len(positions) / (limit - 1)))
    return [*positions[:-1:stride], positions[-1]]

"""Gathers what a simulator reports about itself, between one heartbeat and the next."""

import threading
from collections.abc import Iterable

import numpy as np

from actor.environments.interface import Statistic
from common.config.environments import MAX_METRIC_NAME, MAX_METRICS
from common.data.codec import Array
from common.v1 import evolver_pb2 as pb

_LARGEST = 1e90


class Statistics:
    """Combines a simulator's statistics by name. The acting thread adds, and the heartbeat's thread takes."""

    def __init__(self) -> None:
        self.first_left_out = ""
        """Says which value was the first to be left out, and why."""
        self._gathered: dict[str, pb.Statistic] = {}
        self._names: set[str] = set()
        self._lock = threading.Lock()

    def add(self, statistics: Iterable[Statistic]) -> int:
        """Adds statistics, and returns how many were left out for not being finite or for having too many names."""
        with self._lock:
            return sum(self._add(*statistic) for statistic in statistics)

    def _add(self, name: str, value: float | Array, aggregation: str) -> int:
        name = name[:MAX_METRIC_NAME]
        if not name.isprintable():
            name = "".join(each if each.isprintable() else "?" for each in name)
        values = np.array(value, float, ndmin=1)
        if len(values) and name not in self._names and len(self._names) >= MAX_METRICS:
            self._note_left_out(name, f"there may be {MAX_METRICS} names")
            return len(values)
        is_finite = np.abs(values) < _LARGEST
        kept = values[is_finite]
        if len(kept) < len(values):
            self._note_left_out(name, f"it was {values[~is_finite][0]}")
        if len(kept):
            self._names.add(name)
            entry = self._gathered.setdefault(name, pb.Statistic(name=name))
            entry.total = kept[-1] if aggregation == "latest" else entry.total + kept.sum()
            entry.count = {"mean": entry.count + len(kept), "latest": 1, "sum": 0}[aggregation]
        return len(values) - len(kept)

    def _note_left_out(self, name: str, cause: str) -> None:
        self.first_left_out = self.first_left_out or f"the metric env/{name} was left out, since {cause}"

    def take(self) -> list[pb.Statistic]:
        """Returns what was gathered since the last call, and starts afresh."""
        with self._lock:
            gathered = self._gathered
            self._gathered = {}
        return list(gathered.values())

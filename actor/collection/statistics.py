"""Gathers what a simulator reports about itself, between one heartbeat and the next."""

import threading
from collections.abc import Iterable

from actor.environments.interface import Statistic
from common.config.environments import MAX_METRIC_NAME, MAX_METRICS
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
        left_out = 0
        with self._lock:
            for name, value, aggregation in statistics:
                name = name[:MAX_METRIC_NAME]
                if not name.isprintable():
                    name = "".join(each if each.isprintable() else "?" for each in name)
                if not abs(value) < _LARGEST or (name not in self._names and len(self._names) >= MAX_METRICS):
                    left_out += 1
                    cause = f"there may be {MAX_METRICS} names" if abs(value) < _LARGEST else f"it was {value}"
                    self.first_left_out = self.first_left_out or f"the metric env/{name} was left out, since {cause}"
                    continue
                self._names.add(name)
                entry = self._gathered.setdefault(name, pb.Statistic(name=name))
                entry.total = value if aggregation == "latest" else entry.total + value
                entry.count = {"mean": entry.count + 1, "latest": 1, "sum": 0}[aggregation]
        return left_out

    def take(self) -> list[pb.Statistic]:
        """Returns what was gathered since the last call, and starts afresh."""
        with self._lock:
            gathered = self._gathered
            self._gathered = {}
        return list(gathered.values())

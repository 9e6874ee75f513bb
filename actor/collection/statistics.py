"""Gathers what a simulator reports about itself, between one heartbeat and the next."""

import math
import threading
from collections.abc import Iterable

from actor.environments.interface import Statistic
from common.v1 import evolver_pb2 as pb

_MOST_NAMES = 128
_LONGEST_NAME = 128


class Statistics:
    """Combines a simulator's statistics by name. The acting thread adds, and the heartbeat's thread takes."""

    def __init__(self) -> None:
        self._gathered: dict[str, pb.Statistic] = {}
        self._lock = threading.Lock()

    def add(self, statistics: Iterable[Statistic]) -> int:
        """Adds statistics, and returns how many were left out for not being finite or for having too many names."""
        left_out = 0
        with self._lock:
            for name, value, aggregation in statistics:
                name = name[:_LONGEST_NAME]
                if not math.isfinite(value) or (name not in self._gathered and len(self._gathered) >= _MOST_NAMES):
                    left_out += 1
                    continue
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

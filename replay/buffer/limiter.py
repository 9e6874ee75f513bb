"""Keeps learning and collecting in step, by holding back whichever is ahead."""

from collections.abc import Iterable


class RateLimiter:
    """Each reader has a balance: `ratio` for every step stored past `min_size`, less the steps it has trained on.

    Inserts wait while any balance is above the band, and a reader while its own is below. A request that starts
    inside the band is admitted whole, whatever its size, so both sides can never be waiting at once.
    """

    def __init__(self, ratio: float | None, min_size: int, slack: float) -> None:
        self.inserted = 0
        self._ratio, self._min_size = ratio, min_size
        self._band = slack * (ratio or 0)
        self._balances: dict[int, float] = {}

    def set_readers(self, readers: Iterable[int]) -> None:
        """A reader that leaves stops counting, and one that joins starts level."""
        self._balances = {reader: self._balances.get(reader, 0.0) for reader in readers}

    def may_insert(self) -> bool:
        if self._ratio is None or self.inserted < self._min_size:
            return True
        # With no reader at all, the table would only overwrite steps that nobody had seen.
        return bool(self._balances) and max(self._balances.values()) <= self._band

    def may_sample(self, reader: int) -> bool:
        if reader not in self._balances or self.inserted < self._min_size:
            return False
        return self._ratio is None or self._balances[reader] > -self._band

    def count_insert(self, steps: int) -> None:
        earning = min(steps, max(0, self.inserted + steps - self._min_size))
        self.inserted += steps
        for reader in self._balances:
            self._balances[reader] += earning * (self._ratio or 0)

    def count_sample(self, reader: int, steps: int) -> None:
        self._balances[reader] -= steps

"""Keeps learning and collecting in step, by holding back whichever is ahead."""

from collections.abc import Iterable


class RateLimiter:
    """Holds the steps trained on at about `ratio` for each step stored. With no ratio, only `min_size` applies.

    Each reader has a balance: `ratio` for every step stored past `min_size`, less the steps that it has trained on. The
    band is `slack * ratio` on either side of zero. Inserts wait while any balance is above the band, and a reader waits
    while its own is below. A request that starts inside the band is admitted whole, whatever its size, so both sides
    can never be waiting at once.
    """

    def __init__(self, ratio: float | None, min_size: int, slack: float) -> None:
        self.inserted = 0
        self.own_ratios: dict[int, float] = {}
        """The readers that have a ratio of their own, in place of `ratio`."""
        self._ratio = ratio
        self._min_size = min_size
        self._slack = slack
        self._balances: dict[int, float] = {}

    def set_readers(self, readers: Iterable[int]) -> None:
        """Replaces the set of readers. One that leaves stops counting, and one that joins starts at zero."""
        self._balances = {reader: self._balances.get(reader, 0.0) for reader in readers}

    def may_insert(self) -> bool:
        """Says whether actors may insert, which they may unless some reader is too far behind."""
        if not self._has_ratio or self.inserted < self._min_size:
            return True
        # With no reader at all, the table would only overwrite steps that nobody had seen.
        is_within = (balance <= self._slack * self._ratio_of(reader) for reader, balance in self._balances.items())
        return bool(self._balances) and all(is_within)

    def may_sample(self, reader: int) -> bool:
        """Says whether enough steps are stored, and this reader is not too far ahead."""
        if reader not in self._balances or self.inserted < self._min_size:
            return False
        return not self._has_ratio or self._balances[reader] > -self._slack * self._ratio_of(reader)

    def steps_due(self, reader: int) -> float:
        """Gives the steps that this reader must train on to bring its balance to zero."""
        return max(0, self._balances.get(reader, 0))

    def count_insert(self, steps: int) -> None:
        """Credits every reader for newly stored steps."""
        earning = min(steps, max(0, self.inserted + steps - self._min_size))
        self.inserted += steps
        for reader in self._balances:
            self._balances[reader] += earning * self._ratio_of(reader)

    def count_sample(self, reader: int, steps: float) -> None:
        """Charges a reader for the steps that it was given to train on."""
        self._balances[reader] -= steps

    @property
    def _has_ratio(self) -> bool:
        return self._ratio is not None or bool(self.own_ratios)

    def _ratio_of(self, reader: int) -> float:
        return self.own_ratios.get(reader, self._ratio or 0)

"""Tells a peer on this machine from one across a network."""

import time
from collections.abc import Mapping

from common.rpc.auth import is_loopback

_MOST_LINK_SHARE = 0.2


class Distance:
    """Judges by a peer's address and by a worker's counters. A relay or a tunnel may make a far peer look local."""

    def __init__(self, counters: Mapping[str, float]) -> None:
        self._counters = counters
        self._started_at = time.monotonic()
        self._link_seconds_before = counters.get("link_seconds", 0)

    def is_near(self, address: str) -> bool:
        """Says whether the address is on this machine, and little time has been spent waiting for links."""
        waited = self._counters.get("link_seconds", 0) - self._link_seconds_before
        is_quick = waited <= _MOST_LINK_SHARE * (time.monotonic() - self._started_at)
        return is_quick and is_loopback(address.rpartition(":")[0]) and not self._counters.get("relayed_connections")

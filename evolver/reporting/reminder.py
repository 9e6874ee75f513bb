"""Says in the evolver's log when the run has long been waiting for a process."""

import logging
from collections.abc import Sequence

log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 20


class Reminder:
    """Speaks once for each wait."""

    def __init__(self) -> None:
        self._missing: Sequence[str] = []
        self._due_at: float | None = None

    def review(self, missing: Sequence[str], now: float) -> None:
        """Takes the roles that the run now lacks."""
        if missing != self._missing:
            self._missing = missing
            self._due_at = now + _PATIENCE_SECONDS if missing else None
        elif self._due_at is not None and now >= self._due_at:
            self._due_at = None
            log.warning("the run is still waiting for: %s; if any was started, see its log", ", ".join(missing))

"""Measures how much of a stream's waiting is due to the link, as opposed to the peer."""

import time
from collections import deque
from collections.abc import MutableMapping

_NOTICEABLE_SECONDS = 0.05  # a shorter delay may be only a busy processor
_MEMORY = 0.75  # how much the earlier replies still count after each new one


class RoundTrips:
    """Times the requests of one stream, which are answered in order, and adds to the counter `link_seconds`."""

    def __init__(self, counters: MutableMapping[str, float]) -> None:
        self.last_seconds = 0.0
        """What the link added to the last request and its reply."""
        self._counters = counters
        self._sent_at: deque[float] = deque()
        self._answered_at = 0.0
        self._link_lead = 0.0  # the link's seconds less the peer's, over the last few replies

    @property
    def is_mostly_link(self) -> bool:
        """Whether recent requests spent longer on their way than the peer held them.

        The way includes any wait for a processor, on either side.
        """
        return self._link_lead > 0

    def restart(self) -> None:
        """Forgets the requests of a stream that has broken."""
        self._sent_at.clear()

    def note_request(self) -> None:
        """Notes that a request has been handed to gRPC."""
        self._sent_at.append(time.monotonic())

    def note_reply(self, held_seconds: float) -> None:
        """Notes the reply to the oldest request. A peer of release 0.1 gives 0, since it does not time itself."""
        now = time.monotonic()
        started = max(self._sent_at.popleft(), self._answered_at)
        self._answered_at = now
        self.last_seconds = max(0, now - started - held_seconds) if held_seconds else 0
        self._link_lead = _MEMORY * self._link_lead + self.last_seconds - held_seconds
        if self.last_seconds > _NOTICEABLE_SECONDS:
            self._counters["link_seconds"] += self.last_seconds

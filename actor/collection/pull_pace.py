"""How often, and in what precision, an actor pulls its policy, so that pulls never fill a slow link or a learner."""

from collections import deque

from common.config import Config
from common.policy.transfer import SLOW_SECONDS, Download

_LINK_SHARE = 0.2


class PullPace:
    """Follows how long pulls take. It goes by the faster of the last two, so that one outage changes nothing."""

    def __init__(self, config: Config, is_trained: bool = True) -> None:
        """A policy that only plays the other agents of a game is not `is_trained`, and may lag a little."""
        self.slowdown = 1
        """What the least pause is multiplied by. The evolver raises it as more actors share a learner."""
        needs = config.needs
        self._is_awaited = is_trained and (needs.table == "rounds" or config.deterministic)
        needs_exact_weights = is_trained and (needs.on_policy or config.deterministic)
        self._least_seconds = 0 if needs_exact_weights else config.actor.pull_seconds
        self._precision = "full" if needs_exact_weights else config.actor.pull_precision
        self._recent: deque[float] = deque(maxlen=2)
        self._has_been_slow = False

    @property
    def seconds(self) -> float:
        """How long a pull takes of late."""
        return min(self._recent, default=0)

    @property
    def half_precision(self) -> bool:
        """Whether to ask for float16. It stays on, since it is what makes later pulls faster."""
        return self._precision == "half" or (self._precision == "auto" and self._has_been_slow)

    @property
    def pause_seconds(self) -> float:
        """How long to leave the link alone after a pull."""
        if self._is_awaited:
            return 0
        return max(self._least_seconds * max(1, self.slowdown), self.seconds * (1 / _LINK_SHARE - 1))

    def note(self, download: Download) -> str | None:
        """Takes in a finished pull. The first time that pulls are slow, it returns the words for that."""
        self._recent.append(download.seconds)
        if self.seconds < SLOW_SECONDS or self._has_been_slow:
            return None
        self._has_been_slow = True
        megabytes = download.received_bytes / 1e6
        text = (
            f"its link is slow: a policy of {megabytes:.1f} MB took {download.seconds:.0f} s to pull "
            f"({8 * megabytes / download.seconds:.1f} Mbit/s)"
        )
        if not self._is_awaited:
            text += f", so it acts with older policies and pulls for at most {_LINK_SHARE:.0%} of the time"
        if self._precision == "auto":
            text += "; it now pulls in half precision, which actor.pull_precision=full turns off"
        return text

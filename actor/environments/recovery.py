"""When to try a failed simulator again, and when to give up on it."""

import logging
import time

from common.errors import CoveyError, RunError
from common.process.user_modules import describe_error

ONE_INSTANCE_ADVICE = "if it can exist only once, set env.one_instance: true"
LOST_EPISODE = "an episode was lost, and its environment will be rebuilt: "

_PATIENCE = 12
_PATIENCE_UNPROVEN = 3
_STEPS_THAT_FORGIVE = 1000
_MOST_TRACEBACKS = 20

log = logging.getLogger(__name__)
_traced: set[str] = set()


class BadValueError(CoveyError):
    """The environment gave something that must not be trained on."""


class ExitedError(RunError):
    """The environment called `sys.exit`."""


class Backoff:
    """Counts one simulator's failures in a row, and doubles the wait before each new try."""

    def __init__(self) -> None:
        self.failures = 0
        self._retry_at = 0.0

    def note_failure(self, error: Exception, good_steps: int, proven: bool) -> str:
        """Describes the failure, or raises it if this simulator always fails.

        `proven` says that the environment has finished an episode before, so it deserves more tries.
        """
        self.failures = 1 if good_steps >= _STEPS_THAT_FORGIVE else self.failures + 1
        if self.failures >= (_PATIENCE if proven else _PATIENCE_UNPROVEN):
            if isinstance(error, CoveyError):
                raise error
            raise RunError(f"the environment keeps failing: {_traced_once(error)}") from error
        self._retry_at = time.monotonic() + min(0.01 * 2**self.failures, 2.0)
        cause = error if isinstance(error, CoveyError) else _traced_once(error)
        return f"{LOST_EPISODE}{cause}"

    def seconds_left(self) -> float:
        """Returns how long it is until the next try is due, or 0 if it is due now."""
        return max(0.0, self._retry_at - time.monotonic()) if self.failures else 0.0


def _traced_once(error: Exception) -> str:
    cause = describe_error(error)
    if cause not in _traced and len(_traced) < _MOST_TRACEBACKS:
        _traced.add(cause)
        log.warning("the environment failed", exc_info=error)
    return cause

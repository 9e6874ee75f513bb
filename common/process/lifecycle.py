"""How a daemon is woken, stopped and told that one of its threads failed."""

import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable

# Set by the launcher, which holds the other end of each child's standard input.
LIFELINE = "COVEY_LIFELINE"
_ORPHAN_SECONDS = 7

log = logging.getLogger(__name__)


class Lifecycle:
    """Background threads `wake` the main loop, which then looks at what changed."""

    def __init__(self) -> None:
        self.stopping = False
        self.interrupted = False
        self._failure: BaseException | None = None
        self._woken = threading.Event()
        self._listeners: list[Callable[[], object]] = [self._woken.set]

    def obey_signals(self) -> None:
        """The first SIGINT or SIGTERM asks for a clean stop. A second SIGINT does not wait for it."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._on_signal)
        if os.environ.pop(LIFELINE, None):
            lifeline = os.dup(sys.stdin.fileno())
            threading.Thread(target=self._follow_launcher, args=(lifeline,), daemon=True).start()

    def on_wake(self, listener: Callable[[], object]) -> None:
        self._listeners.append(listener)

    def remove_listener(self, listener: Callable[[], object]) -> None:
        self._listeners.remove(listener)

    def wake(self) -> None:
        for listener in list(self._listeners):
            listener()

    def wait(self, seconds: float = 1.0) -> None:
        self._woken.wait(seconds)
        self._woken.clear()

    def running(self) -> bool:
        """Whether to go on. A background thread's failure is raised here, in the thread that asks."""
        if self._failure:
            raise self._failure
        return not self.stopping

    def stop(self) -> None:
        self.stopping = True
        self.wake()

    def fail(self, error: BaseException) -> None:
        self._failure = self._failure or error
        self.stop()

    def spawn(self, work: Callable[[], None]) -> threading.Thread:
        def guarded() -> None:
            try:
                work()
            except BaseException as error:  # noqa: BLE001 (raised again by `running`)
                self.fail(error)

        thread = threading.Thread(target=guarded, name=getattr(work, "__qualname__", None), daemon=True)
        thread.start()
        return thread

    def _on_signal(self, number: int, _: object) -> None:
        if self.interrupted and number == signal.SIGINT:
            os._exit(130)
        self.interrupted = self.stopping = True
        # The handler may have interrupted a holder of the locks that waking takes.
        threading.Thread(target=self.wake, daemon=True).start()

    def _follow_launcher(self, lifeline: int) -> None:
        while os.read(lifeline, 1):
            pass
        log.warning("the launcher is gone, so this process stops too")
        self.interrupted = True
        self.stop()
        time.sleep(_ORPHAN_SECONDS)
        os.killpg(0, signal.SIGKILL)  # the launcher gave this process, with its children, a group of its own

"""Interrupts an environment that hangs in the actor's own process."""

import logging
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from common.errors import CoveyError

log = logging.getLogger(__name__)


class HungError(CoveyError):
    pass


class Watchdog:
    """Code that calls an environment raises `calls` just before and just after, so it is odd during a call."""

    def __init__(self) -> None:
        self.calls = 0
        self._stuck = -1

    @contextmanager
    def watching(self) -> Iterator[None]:
        self.calls += 1
        try:
            yield
        finally:
            self.leave_call()

    def leave_call(self) -> None:
        """After a call that raised."""
        self.calls += self.calls % 2

    def start(self, timeout: float) -> None:
        """For the main thread, which alone can be interrupted."""

        def interrupt(*_: object) -> None:
            if self.calls == self._stuck:
                raise HungError(f"the environment did not answer within env.step_timeout ({timeout:g} s)")

        signal.signal(signal.SIGUSR2, interrupt)
        threading.Thread(target=self._watch, args=(timeout, threading.get_ident()), daemon=True).start()

    def _watch(self, timeout: float, thread: int) -> None:
        seen, looks = -1, 0  # counted rather than timed, so that a process that was frozen is not taken for hung
        while True:
            time.sleep(timeout / 4)
            seen, looks = self.calls, looks + 1 if self.calls == seen and seen % 2 else 0
            if looks == 4:
                self._stuck = seen
                signal.pthread_kill(thread, signal.SIGUSR2)
            elif looks == 12:
                log.error(
                    "the environment hangs where it cannot be interrupted; with env.subprocess: true it is restarted"
                )
                os._exit(1)


watchdog = Watchdog()

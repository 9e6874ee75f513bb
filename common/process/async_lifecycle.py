"""Lets a coroutine wait on a Lifecycle."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from common.process.lifecycle import Lifecycle


class Alarm:
    """An event that any thread can set, and that a coroutine can wait for."""

    def __init__(self) -> None:
        self._event = asyncio.Event()
        self._loop = asyncio.get_running_loop()

    def ring(self) -> None:
        """Wakes the waiting coroutine. Any thread may call this."""
        self._loop.call_soon_threadsafe(self._event.set)

    async def wait(self, seconds: float = 1.0) -> None:
        """Waits until the alarm rings or `seconds` have passed."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._event.wait(), seconds)
        self._event.clear()


@contextmanager
def alarm_for(life: Lifecycle) -> Iterator[Alarm]:
    """Yields an alarm that rings each time `life` is woken."""
    alarm = Alarm()
    life.on_wake(alarm.ring)
    try:
        yield alarm
    finally:
        life.remove_listener(alarm.ring)

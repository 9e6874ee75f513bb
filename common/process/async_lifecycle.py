"""Lets a coroutine wait on a Lifecycle."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from common.process.lifecycle import Lifecycle


class Alarm:
    def __init__(self) -> None:
        self._event, self._loop = asyncio.Event(), asyncio.get_running_loop()

    def ring(self) -> None:
        """Any thread may call this."""
        self._loop.call_soon_threadsafe(self._event.set)

    async def wait(self, seconds: float = 1.0) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._event.wait(), seconds)
        self._event.clear()


@contextmanager
def alarm_for(life: Lifecycle) -> Iterator[Alarm]:
    alarm = Alarm()
    life.on_wake(alarm.ring)
    try:
        yield alarm
    finally:
        life.remove_listener(alarm.ring)

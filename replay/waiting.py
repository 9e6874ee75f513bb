"""Makes streams wait their turn on one event loop, and measures how long they do."""

import asyncio
import itertools
import time
from collections import deque
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from typing import NamedTuple


class WaitClock:
    """Measures the time during which at least one caller is waiting, unless it has been told not to count."""

    def __init__(self) -> None:
        self._callers = 0
        self._counts = True
        self._clock: tuple[float, float | None] = (0.0, None)  # one value, since another thread reads it

    def __enter__(self) -> None:
        self._callers += 1
        self._restart()

    def __exit__(self, *_: object) -> None:
        self._callers -= 1
        self._restart()

    def count(self, counts: bool) -> None:
        """Starts or stops counting, whoever is waiting."""
        self._counts = counts
        self._restart()

    def seconds(self) -> float:
        """Returns the total so far. Any thread may call this."""
        total, since = self._clock
        return total if since is None else total + time.monotonic() - since

    def _restart(self) -> None:
        self._clock = (self.seconds(), time.monotonic() if self._callers and self._counts else None)


class _Waiter(NamedTuple):
    ticket: int
    ready: Callable[[], bool]
    woken: asyncio.Future[None]


class Waiters:
    """Holds callers until their conditions are met. They are served in order of arrival, so none starves.

    Callers that wait for the same thing stand in one line, and only the first of each line is looked at. So a change
    costs as much with a thousand actors waiting as with one.
    """

    def __init__(self) -> None:
        self._lines: dict[Hashable, deque[_Waiter]] = {}
        self._tickets = itertools.count()
        self._woken: _Waiter | None = None  # until it has run
        self._timer: asyncio.TimerHandle | None = None

    async def until(self, ready: Callable[[], bool], clock: WaitClock | None = None, line: Hashable = None) -> None:
        """Waits until `ready()` is true, and adds the time to `clock`. Without a `line`, it has one of its own."""
        if ready() and self._first_ready() is None:
            return
        line = object() if line is None else line
        with clock or nullcontext():
            await self._stand_in(line, ready)
            while not ready():
                await self._stand_in(line, ready)

    def admit(self) -> None:
        """Wakes the first waiter that may go on. It will change the table, so the next must wait."""
        if self._woken is None and (waiter := self._first_ready()) and not waiter.woken.cancelled():
            self._woken = waiter
            waiter.woken.set_result(None)

    def admit_after(self, seconds: float | None) -> None:
        """Looks at the conditions again after that long, in place of any earlier such request."""
        if self._timer:
            self._timer.cancel()
        self._timer = None if seconds is None else asyncio.get_running_loop().call_later(seconds, self.admit)

    async def _stand_in(self, line: Hashable, ready: Callable[[], bool]) -> None:
        loop = asyncio.get_running_loop()
        waiter = _Waiter(next(self._tickets), ready, loop.create_future())
        self._lines.setdefault(line, deque()).append(waiter)
        try:
            self.admit()
            await waiter.woken
        finally:
            self._lines[line].remove(waiter)
            if not self._lines[line]:
                del self._lines[line]
            if self._woken is waiter:
                self._woken = None
            loop.call_soon(self.admit)

    def _first_ready(self) -> _Waiter | None:
        firsts = sorted(line[0] for line in self._lines.values())
        return next((waiter for waiter in firsts if waiter.ready()), None)


class Onlookers:
    """Holds callers that change nothing when they go on, so that all who may go are let go at once."""

    def __init__(self) -> None:
        self._conditions: dict[asyncio.Future[None], Callable[[], bool]] = {}

    async def until(self, ready: Callable[[], bool]) -> None:
        """Waits until `ready()` is true, now or at a call of `release`."""
        if ready():
            return
        released = asyncio.get_running_loop().create_future()
        self._conditions[released] = ready
        try:
            await released
        finally:
            del self._conditions[released]

    def release(self) -> None:
        """Looks at every caller's condition, so call it only when one may have changed."""
        for released, ready in self._conditions.items():
            if not released.done() and ready():
                released.set_result(None)

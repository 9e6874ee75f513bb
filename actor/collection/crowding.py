"""Keeps many actors on few cores from spending those cores on switching between them."""

import ctypes
import logging
import os
import platform
import struct
import sys
import time
from pathlib import Path

_SCHEDULER_TIMES = Path("/proc/self/schedstat")
_REVIEW_SECONDS = 2.0
# The shares of its time spent waiting for a core at which an actor becomes crowded, and stops being so.
_CROWDED = 0.7
_UNCROWDED = 0.5
_LONGEST_SLICE_SECONDS = 0.02
_LONGEST_WAIT_SECONDS = 0.4  # a heartbeat needs several turns, and must come well within a lease
_LOCK_SECONDS = 0.1
_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}
_RESET_ON_FORK = 1

log = logging.getLogger(__name__)


class Crowding:
    """Asks for longer turns on the processor while the acting thread mostly waits for one. Only Linux says if it does.

    Two things make a crowded actor's steps cost double. Each turn of a millisecond or two starts with cold caches. And
    while the acting thread waits with Python's lock in hand, every other thread wakes each 5 ms to ask for that lock.
    Short turns are better when there are cores enough, since an actor that wakes then goes on sooner.
    """

    def __init__(self) -> None:
        self.is_crowded = False
        self._usual_lock_seconds = sys.getswitchinterval()
        self._reviewed_at = time.monotonic()
        self._times = _scheduler_times()

    def review(self) -> None:
        """Looks at the last few seconds, if they have passed. Any one thread may call this."""
        now = time.monotonic()
        elapsed = now - self._reviewed_at
        if self._times is None or elapsed < _REVIEW_SECONDS or (times := _scheduler_times()) is None:
            return
        ran = times[0] - self._times[0]
        waited = times[1] - self._times[1]
        self._times = times
        self._reviewed_at = now
        was_crowded = self.is_crowded
        self.is_crowded = waited / elapsed > (_UNCROWDED if was_crowded else _CROWDED)
        if self.is_crowded:
            sys.setswitchinterval(_LOCK_SECONDS)
            ask_for_slice(min(_LONGEST_SLICE_SECONDS, _LONGEST_WAIT_SECONDS * ran / waited))
        elif was_crowded:
            sys.setswitchinterval(self._usual_lock_seconds)
            ask_for_slice(0)


def ask_for_slice(seconds: float) -> None:
    """Sets how long the main thread runs before another gets its core, with 0 for the usual. Its share stays the same.

    Linux heeds this from 6.12 on. Threads and processes that start later get the usual.
    """
    if sys.platform == "linux" and (call := _SCHED_SETATTR.get(platform.machine())) and sys.maxsize > 2**32:
        main = os.getpid()
        policy = os.sched_getscheduler(main) & ~os.SCHED_RESET_ON_FORK
        if policy not in (os.SCHED_OTHER, os.SCHED_BATCH):
            return
        niceness = os.getpriority(os.PRIO_PROCESS, main)
        attributes = struct.pack("=IIQiIQQQ", 48, policy, _RESET_ON_FORK, niceness, 0, int(seconds * 1e9), 0, 0)
        if ctypes.CDLL(None, use_errno=True).syscall(ctypes.c_long(call), main, attributes, 0):
            log.debug("cannot ask for a longer time slice: %s", os.strerror(ctypes.get_errno()))


def _scheduler_times() -> tuple[float, float] | None:
    """Gives the seconds that the main thread has run and has waited for a core, or None if the system does not say."""
    try:
        ran, waited, *_ = _SCHEDULER_TIMES.read_text(encoding="ascii").split()
    except (OSError, ValueError):
        return None
    return int(ran) / 1e9, int(waited) / 1e9

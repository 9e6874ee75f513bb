"""Requests and replies between a process and its child, over the child's standard input and output."""

import os
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

import psutil

from common.process.signals import ignore_console_signals
from common.process.streams import take_input, take_output
from common.process.tree import ProcessTree, exit_with_descendants

_LENGTH = struct.Struct("<Q")
_READY = b"covey-pipe-ready\n"  # what comes before it was printed as the child started
_LOOK_SECONDS = 0.25


class Channel:
    """Sends and receives whole messages. Both raise EOFError or OSError once the other process has gone."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming = incoming
        self._outgoing = outgoing

    def send(self, message: bytes) -> None:
        """Sends one message."""
        self._outgoing.write(_LENGTH.pack(len(message)) + message)
        self._outgoing.flush()

    def receive(self) -> bytes:
        """Waits for the next message."""
        (size,) = _LENGTH.unpack(self._read(_LENGTH.size))
        return self._read(size)

    def _read(self, size: int) -> bytes:
        data = self._incoming.read(size)
        if len(data) < size:
            raise EOFError
        return data


class Callee:
    """A child that runs a module, which calls `channel_to_parent` and then answers each request with one reply.

    Windows cannot wait for a pipe with a timeout. So a call blocks, and a thread kills a child that takes too long.
    """

    def __init__(self, module: str) -> None:
        command = [sys.executable, "-P", "-m", module, str(os.getpid())]
        self.process = ProcessTree(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.process.stdin and self.process.stdout  # noqa: PT018
        self._requests = self.process.stdin
        self._replies = self.process.stdout
        self._channel = Channel(self._replies, self._requests)
        self._is_ready = False
        self._calls = 0
        self._current: tuple[int, float] | None = None  # the call's number and timeout, which must be read together
        self._has_timed_out = False
        self._closed = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def call(self, request: bytes, timeout: float) -> bytes:
        """Returns the reply. Raises EOFError if the child has died, and TimeoutError after killing one that hangs."""
        with self._waiting(timeout):
            while not self._is_ready and (line := self._replies.readline()):
                self._is_ready = line.endswith(_READY)
                sys.stderr.write(line.removesuffix(_READY).decode(errors="replace"))
            self._channel.send(request)
            return self._channel.receive()

    def send(self, request: bytes) -> None:
        """Sends a short request to a child that has answered before, without waiting. `receive` must follow."""
        with suppress(OSError, ValueError):  # it has died, which `receive` reports
            self._channel.send(request)

    def receive(self, timeout: float) -> bytes:
        """Returns the reply to `send`, and raises as `call` does. The timeout runs from here."""
        with self._waiting(timeout):
            return self._channel.receive()

    def close(self, patience: float) -> None:
        """Gives the child `patience` seconds to exit cleanly, or else kills it with whatever it has started."""
        if self._closed.is_set():
            return
        self._closed.set()
        with suppress(OSError):  # it has died with a request unread
            self._requests.close()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(patience)
        if self.process.returncode != 0:  # after a clean exit, what is left may be a server that other copies share
            self.process.kill_tree()
        self.process.wait()
        self._replies.close()

    @contextmanager
    def _waiting(self, timeout: float) -> Iterator[None]:
        self._calls += 1
        self._current = (self._calls, timeout)
        try:
            yield
        except (EOFError, OSError, ValueError) as error:
            raise (TimeoutError if self._has_timed_out else EOFError) from error
        finally:
            self._current = None

    def _watch(self) -> None:
        seen = None
        waited = 0.0  # counted rather than timed, so that a process that was frozen is not taken for hung
        while not self._closed.wait(_LOOK_SECONDS):
            current = self._current
            waited = waited + _LOOK_SECONDS if current == seen else 0
            seen = current
            has_died = self.process.poll() is not None  # a process that it forked may keep the pipe open
            if has_died or (current and waited >= current[1]):
                self._has_timed_out = not has_died
                self.process.kill_tree()
                return


def channel_to_parent() -> Channel:
    """Gives a Callee's end of the pipes. From here on, this process ends when its parent does, even if it hangs."""
    ignore_console_signals()  # the parent decides when to stop
    threading.Thread(target=_exit_with_parent, args=(int(sys.argv.pop()),), daemon=True).start()
    requests = os.fdopen(take_input(), "rb")
    replies = os.fdopen(take_output(), "wb")
    replies.write(_READY)
    replies.flush()
    return Channel(requests, replies)


def _exit_with_parent(pid: int) -> None:
    """It polls, since a thread that read the pipe to notice its end would have to hand on every request."""
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(1)
    exit_with_descendants(1)

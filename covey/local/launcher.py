"""Starts a cluster as child processes on loopback, and makes sure that none outlives this one."""

import os
import re
import selectors
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from actor.environments.gymnasium import handover
from common.errors import CoveyError, InputError, RunError
from common.process.lifecycle import LIFELINE

_LOG_TAIL_BYTES = 16_384
_OWN_FLAGS = (
    "CONFIG SET RUN_DIR RESUME RELOAD_NETWORK RELOAD_ALGORITHM HOST PORT DASHBOARD_PORT NO_DASHBOARD STATE_DIR "
    "NETWORK_FILE ALGORITHM_FILE"
)
_CLUSTER_FLAGS = "CONTINUE LINGER ADVERTISE TLS_DIR TOKEN_FILE CREATE_TOKEN EDITOR UNITY_PATH DUMP START_FROM"
_OWN_VARIABLES = {f"COVEY_{flag}" for flag in f"{_OWN_FLAGS} {_CLUSTER_FLAGS}".split()}


@dataclass
class Child:
    """A process that the launcher started, with its log file."""

    name: str
    process: "subprocess.Popen[bytes]"
    log: Path
    log_start: int
    """The offset in the log at which this process began to write. A resumed run appends to its logs."""

    def error(self) -> CoveyError:
        """Returns an error that says why the process ended, from its exit status and the end of its log."""
        status = self.process.returncode
        with self.log.open("rb") as file:
            file.seek(max(self.log_start, self.log.stat().st_size - _LOG_TAIL_BYTES))
            tail = file.read().decode(errors="replace").strip()
        if status < 0:
            cause = signal.strsignal(-status) if -status != signal.SIGKILL else "SIGKILL, perhaps for lack of memory"
            return RunError(f"{self.name} was killed ({cause}); its log is {self.log}")
        starts = list(re.finditer(r"^(?P<message>error: )|^(?=Traceback \(most)", tail, re.MULTILINE))
        if starts:
            last = starts[-1]
            if status == InputError.exit_status:
                return InputError(tail[last.end() :])
            if last["message"] and "\n" not in tail[last.end() :]:
                return RunError(f"{self.name} failed: {tail[last.end() :]}; its log is {self.log}")
            # Chained exceptions print several tracebacks, and the first of them holds the cause.
            start = last.end() if last["message"] else tail.index("Traceback (most")
            tail = tail[start:]
        return RunError(f"{self.name} failed; its log is {self.log}\n{tail}")


class Launcher:
    """Starts Covey's commands as child processes, each with a log file, and ends them all when it is closed."""

    def __init__(self, logs: Path, variables: Mapping[str, str] | None = None) -> None:
        """`variables` are set for the children, unless this process has them already."""
        self._variables = dict(variables or {})
        self.children: list[Child] = []
        self._logs = logs
        self._cleanup = ExitStack()
        self._exits = self._cleanup.enter_context(selectors.DefaultSelector())
        self._woken, self._waker = (self._cleanup.enter_context(end) for end in socket.socketpair())
        self._waker.setblocking(False)
        self._exits.register(self._woken, selectors.EVENT_READ)

    def reserve_port(self) -> int:
        """Returns a free loopback port for a child to listen on.

        On Linux the port stays bound but not listening, so the system gives it to no other program meanwhile.
        """
        holder = self._cleanup.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        port: int = holder.getsockname()[1]
        if sys.platform != "linux":
            holder.close()
        return port

    def start(self, name: str, *arguments: object, handed: bytes | None = None) -> Child:
        """Starts `covey` with these arguments, and its output in the file `name`.log. It gets `handed` by a pipe."""
        log = self._logs / f"{name}.log"
        # Settings meant for this command must not reach the children as their own flags.
        environment = {key: value for key, value in os.environ.items() if key not in _OWN_VARIABLES}
        watched, held = os.pipe()  # the child holds one end, so the other becomes readable when it exits
        inherited = [held]
        if handed:
            inherited.append(_pipe_of(handed))
            environment[handover.PIPE] = str(inherited[-1])
        with log.open("ab") as file:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "covey", *map(str, arguments)],
                stdin=subprocess.PIPE,
                stdout=file,
                stderr=file,
                env=self._variables | environment | {LIFELINE: "1", "PYTHONUNBUFFERED": "1"},
                pass_fds=inherited,
                process_group=0,  # Ctrl-C reaches only this process, which stops the others in order
            )
            child = Child(name, process, log, file.tell())
            self.children.append(child)
        for descriptor in inherited:
            os.close(descriptor)
        self._exits.register(watched, selectors.EVENT_READ, child)
        self._cleanup.callback(os.close, watched)
        return child

    def wait(self, seconds: float) -> None:
        """Waits for `seconds`, or until a child exits or `wake` is called."""
        for key, _ in self._exits.select(seconds):
            if key.data is None:
                self._woken.recv(4096)
                continue
            self._exits.unregister(key.fd)
            with suppress(subprocess.TimeoutExpired):
                key.data.process.wait(0.5)

    def wake(self) -> None:
        """Ends a `wait` early. Any thread may call this."""
        with suppress(OSError):  # it is closed, or has been woken many times already
            self._waker.send(b"!")

    def kill(self) -> None:
        """Kills the children, with whatever their environments started. Any thread may call this."""
        for child in list(self.children):
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.process.pid, signal.SIGKILL)

    def close(self, patience: float = 0) -> None:
        """Gives the children `patience` seconds to exit, and then kills them with all that they started."""
        try:
            deadline = time.monotonic() + patience
            for child in self.children:
                with suppress(subprocess.TimeoutExpired):
                    child.process.wait(max(0, deadline - time.monotonic()))
        finally:
            self.kill()
            for child in self.children:
                child.process.communicate()
            self.children = []
            self._cleanup.close()


def _pipe_of(data: bytes) -> int:
    """Gives the reading end of a pipe that a thread fills, since the data may be more than a pipe holds."""
    reading, writing = os.pipe()

    def fill() -> None:
        # If the child dies before it has read it all, its own error says why.
        with suppress(BrokenPipeError), os.fdopen(writing, "wb") as pipe:
            pipe.write(data)

    threading.Thread(target=fill, daemon=True).start()
    return reading

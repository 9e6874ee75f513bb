"""Starts a cluster as child processes on loopback, and makes sure that none outlives this one."""

import os
import re
import selectors
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from common.errors import CoveyError, InputError, RunError
from common.process.lifecycle import LIFELINE

_LOG_TAIL_BYTES = 16_384
_OWN_FLAGS = "CONFIG SET RUN_DIR RESUME RELOAD_NETWORK HOST PORT DASHBOARD_PORT NO_DASHBOARD STATE_DIR NETWORK_FILE"
_CLUSTER_FLAGS = "CONTINUE LINGER ADVERTISE TLS_DIR TOKEN_FILE CREATE_TOKEN EDITOR UNITY_PATH DUMP START_FROM"
_OWN_VARIABLES = {f"COVEY_{flag}" for flag in f"{_OWN_FLAGS} {_CLUSTER_FLAGS}".split()}


@dataclass
class Child:
    name: str
    process: "subprocess.Popen[bytes]"
    log: Path
    log_start: int

    def error(self) -> CoveyError:
        """Why it ended, in its own words."""
        status = self.process.returncode
        with self.log.open("rb") as file:
            file.seek(max(self.log_start, self.log.stat().st_size - _LOG_TAIL_BYTES))
            tail = file.read().decode(errors="replace").strip()
        if status < 0:
            cause = signal.strsignal(-status) if -status != signal.SIGKILL else "SIGKILL, perhaps for lack of memory"
            return RunError(f"{self.name} was killed ({cause}); its log is {self.log}")
        if last := list(re.finditer(r"^error: |^(?=Traceback \(most)", tail, re.MULTILINE))[-1:]:
            if status == InputError.exit_status:
                return InputError(tail[last[0].end() :])
            tail = tail[last[0].end() if last[0][0] else tail.index("Traceback (most") :]
        return RunError(f"{self.name} failed; its log is {self.log}\n{tail}")


class Launcher:
    def __init__(self, logs: Path) -> None:
        self.children: list[Child] = []
        self._logs, self._cleanup = logs, ExitStack()
        self._exits = self._cleanup.enter_context(selectors.DefaultSelector())

    def reserve_port(self) -> int:
        """On Linux, a bound socket that does not listen keeps the port from everyone but a server that asks for it."""
        holder = self._cleanup.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        port: int = holder.getsockname()[1]
        if sys.platform != "linux":
            holder.close()
        return port

    def start(self, name: str, *arguments: object) -> Child:
        log = self._logs / f"{name}.log"
        # Settings meant for this command must not reach the children as their own flags.
        environment = {key: value for key, value in os.environ.items() if key not in _OWN_VARIABLES}
        watched, held = os.pipe()  # the child holds one end, so the other becomes readable when it exits
        with log.open("ab") as file:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "covey", *map(str, arguments)],
                stdin=subprocess.PIPE,
                stdout=file,
                stderr=file,
                env=environment | {LIFELINE: "1", "PYTHONUNBUFFERED": "1"},
                pass_fds=[held],
                process_group=0,  # Ctrl-C reaches only this process, which stops the others in order
            )
            self.children.append(child := Child(name, process, log, file.tell()))
        os.close(held)
        self._exits.register(watched, selectors.EVENT_READ, child)
        self._cleanup.callback(os.close, watched)
        return child

    def wait(self, seconds: float) -> None:
        """Returns early if a child exits."""
        for key, _ in self._exits.select(seconds):
            self._exits.unregister(key.fd)
            with suppress(subprocess.TimeoutExpired):
                key.data.process.wait(0.5)

    def close(self, patience: float = 0) -> None:
        try:
            deadline = time.monotonic() + patience
            for child in self.children:
                with suppress(subprocess.TimeoutExpired):
                    child.process.wait(max(0, deadline - time.monotonic()))
        finally:
            for child in self.children:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(child.process.pid, signal.SIGKILL)  # with whatever its environments started
                child.process.communicate()
            self.children = []
            self._cleanup.close()

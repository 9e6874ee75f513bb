"""A build's process: finding its executable, its arguments, and its log."""

import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from common.config.environments import UnityConfig
from common.errors import InputError

_PLATFORM = {"win32": "windows", "darwin": "macos"}.get(sys.platform, "linux")
_SUFFIX = {"windows": ".exe", "macos": ".app", "linux": ".x86_64"}[_PLATFORM]
_TAIL_BYTES = 1200
_TAIL_LINES = 15


def find_executable(config: UnityConfig) -> Path:
    """Returns this platform's build. Its path may leave out the suffix, or name the folder that holds it."""
    given = config.path.get(_PLATFORM) if isinstance(config.path, dict) else config.path
    if given is None:
        raise InputError(f"there is no Unity build for {_PLATFORM}: give env.path or --unity-path, or use --editor")
    path = Path(given).expanduser()
    for build in (path, path.with_name(path.name + _SUFFIX), *sorted(path.glob(f"*{_SUFFIX}"))):
        found = next(build.glob("Contents/MacOS/*"), build)
        if found.is_file() and not found.name.startswith("UnityCrashHandler"):
            if not os.access(found, os.X_OK):
                raise InputError(f"the Unity build {found} is not executable; run chmod +x on it")
            return found.absolute()
    raise InputError(f"there is no Unity build at {path}; on a worker, give its own copy with --unity-path")


class Player:
    """Runs a build under a process supervisor, which ends it when the actor ends.

    The build's output goes to `log`, or without that to a temporary file.
    """

    def __init__(self, executable: Path, config: UnityConfig, port: int, log: Path | None) -> None:
        arguments = ["--mlagents-port", str(port)]
        if not config.graphics:
            arguments += ["-nographics", "-batchmode"]
        if config.scene:
            arguments += ["--mlagents-scene-name", config.scene]
        if "-logfile" not in map(str.lower, config.args):
            arguments += ["-logFile", "-"]
        self._log_path = log
        try:
            if log:
                log.parent.mkdir(parents=True, exist_ok=True)
            self._log = log.open("a+b") if log else tempfile.TemporaryFile("a+b")  # noqa: SIM115 (closed by `close`)
        except OSError as error:
            raise InputError(f"cannot write the player's log {log}: {error.strerror}") from error
        self._log_start = self._log.seek(0, os.SEEK_END)
        self._supervisor = subprocess.Popen(
            [
                sys.executable,
                "-I",
                "-S",
                Path(__file__).with_name("supervisor.py"),
                executable,
                *arguments,
                *config.args,
            ],
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=self._log,
            env=os.environ | {"no_grpc_proxy": "localhost,127.0.0.1"},  # or it would dial through http_proxy
            start_new_session=True,  # so that it outlasts a signal to the actor's whole group
        )

    def exit_status(self) -> int | None:
        """Returns the player's exit status, or None while it runs."""
        return self._supervisor.poll()

    def log_tail(self) -> str:
        """Returns the last lines that this player logged, worded for an error message."""
        self._log.seek(max(self._log_start, self._log.seek(0, os.SEEK_END) - _TAIL_BYTES))
        lines = self._log.read().decode(errors="replace").strip().splitlines()[-_TAIL_LINES:]
        name = f"its log, {self._log_path}," if self._log_path else "its log"
        return "\n  ".join([f"{name} ends:", *lines]) if lines else f"{name} is empty"

    def close(self, patience: float) -> None:
        """Waits `patience` seconds for the player to quit by itself, and then ends it."""
        with suppress(subprocess.TimeoutExpired):
            self._supervisor.wait(patience)
        self._supervisor.communicate()
        self._log.close()

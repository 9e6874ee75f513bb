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
_TAIL_BYTES, _TAIL_LINES = 1200, 15


def find_executable(config: UnityConfig) -> Path:
    """The path may leave out its suffix, or name the folder that Unity built into."""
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
    def __init__(self, executable: Path, config: UnityConfig, port: int, log: Path | None) -> None:
        """Without `log`, it goes to a temporary file."""
        arguments = ["--mlagents-port", str(port), *([] if config.graphics else ["-nographics", "-batchmode"])]
        arguments += ["--mlagents-scene-name", config.scene] if config.scene else []
        arguments += [] if "-logfile" in map(str.lower, config.args) else ["-logFile", "-"]
        self._log_path = log
        try:
            if log:
                log.parent.mkdir(parents=True, exist_ok=True)
            self._log = log.open("a+b") if log else tempfile.TemporaryFile("a+b")  # noqa: SIM115 (closed by `close`)
        except OSError as error:
            raise InputError(f"cannot write the player's log {log}: {error.strerror}") from error
        self._log_start = self._log.seek(0, os.SEEK_END)
        self._keeper = subprocess.Popen(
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
        return self._keeper.poll()

    def log_tail(self) -> str:
        self._log.seek(max(self._log_start, self._log.seek(0, os.SEEK_END) - _TAIL_BYTES))
        lines = self._log.read().decode(errors="replace").strip().splitlines()[-_TAIL_LINES:]
        name = f"its log, {self._log_path}," if self._log_path else "its log"
        return "\n  ".join([f"{name} ends:", *lines]) if lines else f"{name} is empty"

    def close(self, patience: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._keeper.wait(patience)
        self._keeper.communicate()
        self._log.close()

"""Starts a cluster or a peer (another library to compare with), and prints comparisons."""

import json
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from common.process.resources import allowed_cores
from covey.client import Client, UnreachableError
from covey.local.child import Child
from covey.local.launcher import Launcher

PEERS = Path(__file__).with_name("peers")
ROOT = Path(__file__).parents[1]
ENVIRONMENTS = ROOT / "build/peers"
FIRST_CORE = min(allowed_cores())
LAST_CORE = max(allowed_cores())
ONLY_LOOPBACK = ("unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")
"""The words that run a command in a network namespace of its own, for a peer that listens on every interface."""


def assignments(overrides: Mapping[str, Any]) -> list[str]:
    """Returns the `--set` arguments that stand for these overrides."""
    return [word for key, value in overrides.items() for word in ("--set", f"{key}={json.dumps(value)}")]


class Cluster:
    """A local cluster to which a benchmark adds workers one at a time."""

    def __init__(self, launcher: Launcher) -> None:
        self.launcher = launcher
        self.port = launcher.reserve_port()
        self.address = f"127.0.0.1:{self.port}"
        self.client = Client(self.address, launcher.security)

    def start(self, role: str, core: int | None = None, *flags: str) -> Child:
        """Starts a worker of this role, pinned to `core` if one is given."""
        with on_core(core):
            name = f"{role}-{len(self.launcher.children)}"
            return self.launcher.start(name, role, "--evolver-port", self.port, *flags)

    def until(self, condition: Callable[[dict[str, Any]], object]) -> dict[str, Any]:
        """Waits until the run's status meets `condition`, and returns that status. Raises if a process fails."""
        while True:
            for child in self.launcher.children:
                if child.process.poll() not in (None, 0, 130):
                    raise child.error()
            with suppress(UnreachableError):
                if condition(status := self.client.status()):
                    return status
            self.launcher.wait(0.2)

    def rate(self, amount: Callable[[dict[str, Any]], float], seconds: float) -> float:
        """Returns how fast a number in the status grows each second, over at least `seconds`.

        The number arrives only with heartbeats, so the timing runs from one change of it to another.
        """

        def next_change() -> tuple[float, float]:
            seen = amount(self.client.status())
            while (now := amount(self.client.status())) == seen:
                time.sleep(0.02)
            return time.monotonic(), now

        started, before = next_change()
        time.sleep(seconds)
        ended, after = next_change()
        return (after - before) / (ended - started)


@contextmanager
def cluster(source: str, overrides: Mapping[str, Any], core: int | None = None) -> Iterator[Cluster]:
    """Yields a cluster that has only its evolver so far, for a run with no step limit and no evaluations."""
    set_flags = assignments({"stop.env_steps": None, "evaluation.every_steps": 10**12, **overrides})
    with tempfile.TemporaryDirectory() as folder, closing(Launcher(Path(folder))) as launcher:
        started = Cluster(launcher)
        with closing(started.client):
            with on_core(core):
                flags = ["--run-dir", Path(folder, "run"), "--no-dashboard", "--port", started.port]
                launcher.start("evolver", "evolver", source, *set_flags, *flags)
            yield started


@contextmanager
def on_core(core: int | None) -> Iterator[None]:
    """Pins this process's main thread, and so the processes that it starts meanwhile. macOS cannot pin."""
    pin = getattr(psutil.Process(), "cpu_affinity", lambda cores: None)
    allowed = allowed_cores()
    pin(allowed if core is None else [core])
    try:
        yield
    finally:
        pin(allowed)


def peer_python(name: str) -> Path:
    """Returns the Python of a peer's own virtual environment, which it installs on first use."""
    folder = ENVIRONMENTS / name
    uv = Path(sys.executable).with_name("uv")
    wanted = PEERS / f"{name}.txt"
    installed = folder / "installed"
    if not (installed.exists() and installed.read_bytes() == wanted.read_bytes()):
        subprocess.run([uv, "venv", "--quiet", "--allow-existing", "--python", sys.executable, folder], check=True)
        install = ["pip", "install", "--quiet", "--compile-bytecode", "--python", str(folder)]
        subprocess.run([uv, *install, "--requirement", wanted], check=True)
        installed.write_bytes(wanted.read_bytes())
    return Path(sysconfig.get_path("scripts", "venv", {"base": str(folder)}), "python")


def why_no_namespace() -> str | None:
    """Returns the reason why `ONLY_LOOPBACK` does not work on this machine, or None if it does."""
    try:
        done = subprocess.run([*ONLY_LOOPBACK, "true"], capture_output=True, encoding="utf-8")
    except OSError as error:
        return f"cannot run unshare: {error.strerror}"
    if done.returncode:
        return done.stderr.strip() or f"unshare ended with status {done.returncode}"
    return None


def run_peer(name: str, script: str, settings: Mapping[str, Any], prefix: Sequence[str] = ()) -> Any:
    """Runs a peer's script with `settings` as its JSON argument, and returns the JSON on its last line."""
    python = peer_python(name)
    argument = json.dumps({**settings, "started": time.time()})
    done = subprocess.run([*prefix, python, "-P", PEERS / script, argument], capture_output=True, encoding="utf-8")
    if done.returncode:
        raise SystemExit(f"{name} failed:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def show(name: str, values: Sequence[float], unit: str) -> float:
    """Prints the median and range of some measurements, and returns the median."""
    median = statistics.median(values)
    digits = 1 if min(values) < 100 else 0
    spread = f"{min(values):,.{digits}f} to {max(values):,.{digits}f}, n={len(values)}"
    print(f"  {name:<44}{median:>12,.{digits}f} {unit}  ({spread})", flush=True)
    return median


def show_ratio(name: str, ratio: float, floor: float | None = None) -> None:
    """Prints a ratio, and whether it meets `floor`, the least that is acceptable."""
    verdict = ""
    if floor is not None:
        verb = "meets" if ratio >= floor else "MISSES"
        verdict = f"  ({verb} the floor of {floor:g})"
    print(f"  {name:<44}{ratio:>12.2f}x{verdict}", flush=True)

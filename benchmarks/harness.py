"""Starting a cluster or a peer, and printing a comparison."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from covey.client import Client, UnreachableError
from covey.local.launcher import Child, Launcher

PEERS = Path(__file__).with_name("peers")
ENVIRONMENTS = Path(__file__).parents[1] / "build/peers"
FIRST_CORE, LAST_CORE = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))


def assignments(overrides: Mapping[str, Any]) -> list[str]:
    return [word for key, value in overrides.items() for word in ("--set", f"{key}={json.dumps(value)}")]


class Cluster:
    def __init__(self, launcher: Launcher) -> None:
        self.launcher, self.port = launcher, launcher.reserve_port()
        self.address = f"127.0.0.1:{self.port}"
        self.client = Client(self.address)

    def start(self, role: str, core: int | None = None, *flags: str) -> Child:
        with on_core(core):
            name = f"{role}-{len(self.launcher.children)}"
            return self.launcher.start(name, role, "--evolver-port", self.port, *flags)

    def until(self, condition: Callable[[dict[str, Any]], object]) -> dict[str, Any]:
        while True:
            for child in self.launcher.children:
                if child.process.poll() not in (None, 0, 130):
                    raise child.error()
            with suppress(UnreachableError):
                if condition(status := self.client.status()):
                    return status
            self.launcher.wait(0.2)

    def rate(self, amount: Callable[[dict[str, Any]], float], seconds: float) -> float:
        """Timed between two changes of the amount, since it arrives only with heartbeats."""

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
    """An evolver for a run that never ends or evaluates."""
    settings = assignments({"stop.env_steps": None, "evaluation.every_steps": 10**12, **overrides})
    with tempfile.TemporaryDirectory() as folder, closing(Launcher(Path(folder))) as launcher:
        started = Cluster(launcher)
        with closing(started.client):
            with on_core(core):
                launcher.start(
                    "evolver",
                    "evolver",
                    source,
                    *settings,
                    "--run-dir",
                    Path(folder, "run"),
                    "--no-dashboard",
                    "--port",
                    started.port,
                )
            yield started


@contextmanager
def on_core(core: int | None) -> Iterator[None]:
    """Pins this thread, and so the processes that it starts meanwhile."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, allowed if core is None else {core})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def peer_python(name: str) -> Path:
    """Installs the peer into an environment of its own, the first time."""
    folder, uv = ENVIRONMENTS / name, Path(sys.executable).with_name("uv")
    wanted, installed = PEERS / f"{name}.txt", folder / "installed"
    if not (installed.exists() and installed.read_text() == wanted.read_text()):
        subprocess.run([uv, "venv", "--quiet", "--allow-existing", "--python", sys.executable, folder], check=True)
        install = ["pip", "install", "--quiet", "--compile-bytecode", "--python", str(folder)]
        subprocess.run([uv, *install, "--requirement", wanted], check=True)
        installed.write_text(wanted.read_text())
    return folder / "bin/python"


def run_peer(name: str, script: str, settings: Mapping[str, Any], prefix: Sequence[str] = ()) -> Any:
    """A peer's script takes JSON as its argument, and prints JSON as its last line."""
    python = peer_python(name)
    argument = json.dumps({**settings, "started": time.time()})
    done = subprocess.run([*prefix, python, "-P", PEERS / script, argument], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{name} failed:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def show(name: str, values: Sequence[float], unit: str) -> float:
    median, digits = statistics.median(values), 1 if min(values) < 100 else 0
    spread = f"{min(values):,.{digits}f} to {max(values):,.{digits}f}, n={len(values)}"
    print(f"  {name:<44}{median:>12,.{digits}f} {unit}  ({spread})", flush=True)
    return median


def show_ratio(name: str, ratio: float, floor: float | None = None) -> None:
    verdict = "" if floor is None else f"  ({'meets' if ratio >= floor else 'MISSES'} the floor of {floor:g})"
    print(f"  {name:<44}{ratio:>12.2f}x{verdict}", flush=True)

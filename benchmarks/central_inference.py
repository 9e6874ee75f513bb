"""What pipelining gains for central inference, over a loopback link that delays the learner's traffic."""

import argparse
import queue
import socket
import threading
import time
from contextlib import closing, suppress

from benchmarks.harness import FIRST_CORE, LAST_CORE, cluster, show, show_ratio

_COPIES = 16
_SECONDS = 3
# For each time that one copy sleeps in a step, the round trips that the link adds.
_CASES = {0.001: (0, 0.008, 0.032), 0: (0,)}


def main(_: argparse.Namespace) -> None:
    """Compares one actor's steps a second with and without `actor.pipeline`."""
    for step_seconds, round_trips in _CASES.items():
        compare(step_seconds, round_trips)


def compare(step_seconds: float, round_trips: tuple[float, ...]) -> None:
    """Shows both rates for each round trip."""
    print(f"Steps a second with central inference: {_COPIES} copies that each sleep {1000 * step_seconds:g} ms a step")
    plain = _rates("never", step_seconds, round_trips)
    pipelined = _rates("auto", step_seconds, round_trips)
    for round_trip, without, with_it in zip(round_trips, plain, pipelined, strict=True):
        show(f"a round trip of {1000 * round_trip:g} ms, not pipelined", [without], "/s")
        show("pipelined", [with_it], "/s")
        show_ratio("of that", with_it / without)


def _rates(pipeline: str, step_seconds: float, round_trips: tuple[float, ...]) -> list[float]:
    overrides = {
        "env.copies": _COPIES,
        "env.kwargs": {"step_seconds": step_seconds},
        "actor.inference": "central",
        "actor.pipeline": pipeline,
        "network.hidden": [64, 64],
        "replay.min_size": 100,
        "replay.samples_per_insert": 0.1,  # the policy keeps changing, but the learner holds nobody back
        "replay.slack": 10**4,
        "learner.compile": "never",
    }
    with cluster("benchmarks.shapes:Shapes-v0", overrides) as running:
        port = running.launcher.reserve_port()
        with closing(_Link(port)) as link:
            running.start("learner", LAST_CORE, "--port", str(port), "--advertise", link.address)
            running.start("replay", LAST_CORE)
            running.start("actor", FIRST_CORE)
            running.until(lambda status: status["run"]["updates"])
            rates = []
            for link.round_trip in round_trips:
                rates.append(running.rate(lambda status: status["run"]["env_steps"], _SECONDS))
            return rates


class _Link:
    """Passes connections on to a loopback port, and holds their bytes for half of `round_trip` each way."""

    def __init__(self, port: int) -> None:
        self.round_trip = 0.0
        self._port = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):  # it was closed
            while True:
                near, _ = self._listener.accept()
                far = socket.create_connection(("127.0.0.1", self._port))
                for source, sink in ((near, far), (far, near)):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    held: queue.Queue[tuple[float, bytes]] = queue.Queue(1024)
                    threading.Thread(target=self._read, args=(source, held), daemon=True).start()
                    threading.Thread(target=self._write, args=(sink, held), daemon=True).start()

    def _read(self, source: socket.socket, held: "queue.Queue[tuple[float, bytes]]") -> None:
        with suppress(OSError):  # an end has hung up
            while data := source.recv(1 << 16):
                held.put((time.monotonic() + self.round_trip / 2, data))
        held.put((0, b""))

    def _write(self, sink: socket.socket, held: "queue.Queue[tuple[float, bytes]]") -> None:
        with sink, suppress(OSError):
            for due, data in iter(held.get, (0, b"")):
                if (wait := due - time.monotonic()) > 0:
                    time.sleep(wait)
                sink.sendall(data)

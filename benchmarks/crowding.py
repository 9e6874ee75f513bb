"""How soon daemons answer under a crowd of actors, and what the evolver's relay carries."""

import argparse
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psutil

from benchmarks.harness import cluster, show, show_ratio
from benchmarks.replay_speed import REPEATS, filled_table
from common.rpc.auth import Security
from common.rpc.channels import is_serving, open_channel

_ACTORS = 40
_FROZEN = 10
_SECONDS = 20


def main(_: argparse.Namespace) -> None:
    """Measures health checks beside many actors, and then replay's rates with and without the relay."""
    _crowd()
    _relay()


def _crowd() -> None:
    print(f"Health checks beside {_ACTORS} actors, of which {_FROZEN} are frozen and the rest wait at the limiter")
    with cluster("pendulum", {"stop.return": None, "learner.compile": "never"}) as running:
        running.start("replay")
        running.start("learner")
        actors = [running.start("actor") for _ in range(_ACTORS)]
        status = running.until(_all_have_sent)
        for actor in actors[:_FROZEN]:
            psutil.Process(actor.process.pid).suspend()
        servers = {each["role"]: each["address"] for each in status["processes"] if each["address"]}
        for role, address in ({"evolver": running.address} | servers).items():
            with checking_health(address) as waits:
                updates = running.rate(lambda status: status["run"]["updates"], _SECONDS)
            show(f"{role}, at {updates:,.0f} updates a second", waits, "ms")


def _relay() -> None:
    rates: dict[bool, tuple[float, float]] = {}
    for relayed in (False, True):
        print(f"Steps a second to and from replay, {'through the relay' if relayed else 'directly'}")
        with filled_table(10**6, relayed) as table, checking_health(table.evolver) as waits:
            inserts = show("inserts", [table.insert(500_000) for _ in range(REPEATS)], "/s")
            samples = show("samples with updates", table.sample_rates(), "/s")
            rates[relayed] = (inserts, samples)
        show("the evolver's health check", waits, "ms")
    for name, direct, relayed_rate in zip(("inserts", "samples"), rates[False], rates[True], strict=True):
        show_ratio(f"of the direct {name}", relayed_rate / direct)


def _all_have_sent(status: dict[str, Any]) -> bool:
    return sum(process["counters"].get("steps", 0) > 0 for process in status["processes"]) == _ACTORS


@contextmanager
def checking_health(address: str) -> Iterator[list[float]]:
    """Checks health ten times a second, and yields a growing list of milliseconds. A failure counts as infinite."""
    waits: list[float] = []
    done = threading.Event()

    def check() -> None:
        with open_channel(address, Security()) as channel:
            while not done.wait(0.1):
                started = time.perf_counter()
                answered = is_serving(channel, timeout=30)
                waits.append(1000 * (time.perf_counter() - started) if answered else float("inf"))

    thread = threading.Thread(target=check)
    thread.start()
    try:
        yield waits
    finally:
        done.set()
        thread.join()

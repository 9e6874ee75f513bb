"""Commands that talk to a running evolver."""

import json
from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING

from covey.commands import flags

if TYPE_CHECKING:
    from covey.client import Client


def _client(host: str, port: int) -> "closing[Client]":
    from covey.client import Client

    return closing(Client(flags.evolver_address(host, port)))


def status(
    evolver_host: flags.EvolverHost = "localhost",
    evolver_port: flags.EvolverPort = flags.EVOLVER_PORT,
    as_json: flags.Json = False,
) -> None:
    """Show a run's progress, members and processes."""
    with _client(evolver_host, evolver_port) as client:
        report = client.status()
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        from covey.display import print_status

        print_status(report)


def checkpoint(
    evolver_host: flags.EvolverHost = "localhost", evolver_port: flags.EvolverPort = flags.EVOLVER_PORT
) -> None:
    """Save a checkpoint now, and print where it is."""
    with _client(evolver_host, evolver_port) as client:
        print(*client.save_checkpoint(), sep="\n")


def pause(evolver_host: flags.EvolverHost = "localhost", evolver_port: flags.EvolverPort = flags.EVOLVER_PORT) -> None:
    """Hold collecting and learning, and keep every process."""
    with _client(evolver_host, evolver_port) as client:
        client.set_paused(True)


def resume(evolver_host: flags.EvolverHost = "localhost", evolver_port: flags.EvolverPort = flags.EVOLVER_PORT) -> None:
    """Let a paused run go on."""
    with _client(evolver_host, evolver_port) as client:
        client.set_paused(False)


def stop(evolver_host: flags.EvolverHost = "localhost", evolver_port: flags.EvolverPort = flags.EVOLVER_PORT) -> None:
    """Checkpoint and end a run."""
    with _client(evolver_host, evolver_port) as client:
        client.stop()


COMMANDS: dict[str, Callable[..., None]] = {
    "status": status,
    "pause": pause,
    "resume": resume,
    "checkpoint": checkpoint,
    "stop": stop,
}

"""Commands that talk to a running evolver."""

import json
import os
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from covey.cli import flags

if TYPE_CHECKING:
    from covey.client import Client


def _client(host: str, port: int, token_file: Path | None, tls_dir: Path | None) -> "closing[Client]":
    from common.rpc.auth import Security
    from common.rpc.options import with_port
    from covey.client import Client

    # Where daemons make their token file only if there is no COVEY_TOKEN, this must choose as they did.
    security = Security.load(token_file, tls_dir, create="COVEY_CREATE_TOKEN" in os.environ)
    return closing(Client(with_port(host, port), security))


def _command(summary: str, act: Callable[["Client"], None]) -> Callable[..., None]:
    """Builds a command that connects to the evolver and calls `act`. `summary` is its help text."""

    def command(
        evolver_host: flags.EvolverHost = "localhost",
        evolver_port: flags.EvolverPort = flags.EVOLVER_PORT,
        token_file: flags.TokenFile = None,
        tls_dir: flags.TlsDir = None,
    ) -> None:
        with _client(evolver_host, evolver_port, token_file, tls_dir) as client:
            act(client)

    command.__doc__ = summary
    return command


def _save_checkpoint(client: "Client") -> None:
    print(*client.save_checkpoint(), sep="\n")


def _stop(client: "Client") -> None:
    client.stop()
    print("The run is stopping, after a checkpoint. It can be resumed.")


def status(
    evolver_host: flags.EvolverHost = "localhost",
    evolver_port: flags.EvolverPort = flags.EVOLVER_PORT,
    token_file: flags.TokenFile = None,
    tls_dir: flags.TlsDir = None,
    as_json: flags.Json = False,
) -> None:
    """Show a run's progress, members and processes."""
    with _client(evolver_host, evolver_port, token_file, tls_dir) as client:
        report = client.status()
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        from covey.output.display import print_status

        print_status(report)


def health(
    port: Annotated[int, flags.option("--port", "The daemon's port.", min=0, max=65535)] = flags.EVOLVER_PORT,
    tls_dir: flags.TlsDir = None,
) -> None:
    """Exit with 0 if the daemon on this port answers, as a container's health check needs."""
    from common.rpc.auth import Security
    from common.rpc.channels import is_serving, open_channel

    with open_channel(f"127.0.0.1:{port}", Security(tls_dir=tls_dir)) as channel:
        raise typer.Exit(0 if is_serving(channel, timeout=5) else 1)


COMMANDS: dict[str, Callable[..., None]] = {
    "status": status,
    "pause": _command("Hold collecting and learning, and keep every process.", lambda client: client.set_paused(True)),
    "resume": _command("Let a paused run go on.", lambda client: client.set_paused(False)),
    "checkpoint": _command("Save a checkpoint now, and print where it is.", _save_checkpoint),
    "stop": _command("Checkpoint and end a run.", _stop),
    "health": health,
}

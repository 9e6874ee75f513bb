"""`covey invite`: makes, lists and revokes tokens with few rights."""

import re
import sys
import time
from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from common.errors import InputError, shorten
from covey.cli import flags
from covey.cli.connecting import connect

if TYPE_CHECKING:
    from common.v1.access_pb2 import InviteReply
    from covey.client import Client

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_PATIENCE_SECONDS = 30


def invite(
    name: Annotated[str, typer.Option("--name", help="What to list and revoke it by. Default: worker-N.")] = "",
    read_only: Annotated[
        bool, typer.Option("--read-only", help="For the dashboard, Prometheus and `covey status`, in place of acting.")
    ] = False,
    expires: Annotated[
        str | None, typer.Option("--expires", help="How long it lasts, such as 30m, 12h or 7d. Default: for good.")
    ] = None,
    show: Annotated[bool, typer.Option("--list", help="List the invitations, and make none.")] = False,
    revoke: Annotated[
        str | None, typer.Option("--revoke", metavar="NAME", help="End this invitation, and send its workers away.")
    ] = None,
    evolver_host: flags.EvolverHost = "localhost",
    evolver_port: flags.EvolverPort = flags.EVOLVER_PORT,
    token_file: flags.TokenFile = None,
    tls: flags.Tls = None,
    tls_dir: flags.TlsDir = None,
) -> None:
    """Print a token with which a worker can act, and do nothing else."""
    if sum((bool(name or read_only or expires), show, revoke is not None)) > 1:
        raise InputError("--list and --revoke go with none of --name, --read-only, --expires and each other")
    if not all(map(str.isprintable, (name, revoke or ""))):
        raise InputError("an invitation's name must be one line of text")
    seconds = None if expires is None else _seconds(expires)
    with connect(evolver_host, evolver_port, token_file, tls, tls_dir) as client:
        if show:
            _print_list(client)
        elif revoke is not None:
            client.revoke(revoke)
            print(f"The invitation {revoke!r} is revoked.")
        else:
            _print_new(client, name, read_only, seconds)


def _seconds(duration: str) -> float:
    if (parts := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhd])", duration.strip().lower())) is None:
        raise InputError(f"--expires takes a number and one of s, m, h and d, such as 7d, not {shorten(duration)!r}")
    return float(parts[1]) * _UNITS[parts[2]]


def _print_new(client: "Client", name: str, read_only: bool, seconds: float | None) -> None:
    """Only the token goes to stdout, so that a script can take it."""
    made = _once_it_listens(lambda: client.invite(name, read_only, seconds))
    print(made.token, flush=True)
    use = (
        "Give it to the dashboard, to Prometheus as a bearer token, or to `covey status` as COVEY_TOKEN."
        if read_only
        else "On the worker, set COVEY_TOKEN to it and run: actor --evolver-host HOST[:PORT]"
    )
    print(f"That is the invitation {made.name!r}, which is shown only once. {use}", file=sys.stderr)
    if not made.pinned:
        print(
            "warning: the evolver does not use TLS, so this token will cross the network in the clear; "
            "start the servers with --tls auto, and invite again",
            file=sys.stderr,
        )


def _once_it_listens(call: Callable[[], "InviteReply"]) -> "InviteReply":
    """The evolver may still be starting, as it is just after `docker compose up --detach`."""
    from covey.client import UnreachableError

    for second in range(_PATIENCE_SECONDS):
        try:
            return call()
        except UnreachableError as error:
            if not second:
                print(f"{error}; trying for {_PATIENCE_SECONDS} s more", file=sys.stderr)
        time.sleep(1)
    return call()


def _print_list(client: "Client") -> None:
    def when(seconds: float) -> str:
        return f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M}"

    rows = [
        (
            each.name,
            "watch" if each.read_only else "act",
            each.state,
            when(each.created),
            when(each.expires) if each.HasField("expires") else "never",
            " ".join(each.processes),
        )
        for each in client.invitations()
    ]
    if not rows:
        print("There are no invitations.")
        return
    rows.insert(0, ("name", "may", "state", "made", "expires", "in use by"))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())

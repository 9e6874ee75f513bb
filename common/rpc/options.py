"""Holds what a worker is told on its command line, as opposed to what the run's config tells it."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from common.rpc.auth import Security, is_loopback
from common.rpc.channels import join_address


@dataclass(frozen=True)
class WorkerOptions:
    """Says where a worker finds the evolver, where it listens and where it keeps its files."""

    evolver: str
    """The evolver's host:port."""
    security: Security = field(default_factory=Security)
    state_dir: Path | None = None
    """The folder that this process has locked for its log and snapshots."""
    host: str | None = None
    port: int = 0
    advertise: str | None = None

    @property
    def listening_host(self) -> str:
        """The host to listen on. The default is loopback, or all addresses if the evolver is on another machine."""
        if self.host:
            return self.host
        evolver_host = self.evolver.rpartition(":")[0]
        return "127.0.0.1" if is_loopback(evolver_host) else "0.0.0.0"

    def advertised(self, port: int) -> str:
        """Returns the address at which peers should call this worker.

        The evolver replaces a wildcard host with the address that it sees the worker at.
        """
        return with_port(self.advertise or self.listening_host, port)


def with_port(host: str, port: int) -> str:
    """Returns host:port. If the user already wrote a port into `host`, that one is kept."""
    written = re.fullmatch(r"([^:]+|\[.+\]):(\d+)", host.strip())
    return written[0] if written else join_address(host.strip(), port)

"""What a worker is told on its command line, as opposed to what the run's config tells it."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from common.rpc.auth import Security, is_loopback
from common.rpc.channels import join_address


@dataclass(frozen=True)
class WorkerOptions:
    evolver: str
    """Its host:port."""
    security: Security = field(default_factory=Security)
    state_dir: Path | None = None
    """This process's own, and locked."""
    host: str | None = None
    port: int = 0
    advertise: str | None = None

    @property
    def listening_host(self) -> str:
        """Loopback, unless the evolver is on another machine and so could never reach that."""
        return self.host or ("127.0.0.1" if is_loopback(self.evolver.rpartition(":")[0]) else "0.0.0.0")

    def advertised(self, port: int) -> str:
        """The evolver replaces a wildcard host with the address that it sees this process at."""
        return with_port(self.advertise or self.listening_host, port)


def with_port(host: str, port: int) -> str:
    """People also write the port into the host."""
    written = re.fullmatch(r"([^:]+|\[.+\]):(\d+)", host.strip())
    return written[0] if written else join_address(host.strip(), port)

"""What a daemon is told on its command line, as opposed to what the run's config tells it."""

from dataclasses import dataclass
from pathlib import Path

from common.rpc import join_address


@dataclass(frozen=True)
class WorkerOptions:
    evolver: str
    """Its host:port."""
    state_dir: Path | None = None
    host: str = "127.0.0.1"
    port: int = 0

    def advertised(self, port: int) -> str:
        return join_address(self.host, port)

"""What Covey needs of an experiment tracker, and what it gives to one."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from common.runs.directory import RunDirectory
from common.runs.summary import Summary

TITLES = {"mlflow": "MLflow", "wandb": "W&B"}
DEFAULT_PROJECT = "covey"


class Row(NamedTuple):
    """The points that were recorded at one moment."""

    number: int
    """Its place among the run's rows, counted from 0. It never changes."""
    env_steps: int
    seconds: float
    values: dict[str, float]


@dataclass(frozen=True)
class Subject:
    """The run that is tracked."""

    id: str
    directory: RunDirectory
    config: dict[str, Any]
    """Every key with its value, except for credentials."""

    @property
    def name(self) -> str:
        """The tracked run's name, unless the user gives one."""
        return self.directory.path.resolve().name


class Opened(NamedTuple):
    """A tracked run that is ready for rows."""

    rows: int
    """How many rows it has already."""
    news: str
    """A sentence that tells the user where it is."""


class Tracker(Protocol):
    """One tracked run, behind its tracker's own client. After any call has failed, `open` is called again."""

    def legal_name(self, name: str) -> str:
        """Gives the nearest name of a metric that the tracker accepts."""

    def open(self) -> Opened:
        """Finds or creates the tracked run, marks it as running, and gives it the config."""

    def log(self, rows: Sequence[Row]) -> None:
        """Sends the rows that follow those that the tracked run has."""

    def upload(self, file: Path) -> None:
        """Stores a file with the tracked run, in place of any that has the same name."""

    def conclude(self, summary: Summary) -> None:
        """Records how the run ended."""

    def close(self) -> None:
        """Waits until all has been sent."""

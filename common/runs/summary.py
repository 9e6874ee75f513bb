"""The summary.json file, which records how a run ended."""

import json
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel

from common.runs.directory import RunDirectory
from common.runs.small_files import read_listed, write_listed
from common.v1 import evolver_pb2 as pb

Outcome = Literal["solved", "finished", "interrupted", "failed"]

log = logging.getLogger(__name__)


class PolicySummary(BaseModel):
    """How one policy's best checkpoint scored in a game."""

    eval_return: float
    rating: float | None = None
    """In self-play, its rating on the Elo scale, on which random play has 0."""


class Summary(BaseModel):
    """The result of a run: how it ended, how long it trained and how well its best checkpoint scored."""

    run_dir: Path
    status: Outcome
    env_steps: int = 0
    updates: int = 0
    seconds: float = 0
    eval_return: float | None = None
    """The score of the best checkpoint, which is the one that `load_policy` gives."""
    eval_episodes: int | None = None
    success_rate: float | None = None
    metrics: dict[str, float] = {}
    """The environment's own metrics in that checkpoint's evaluation, such as `env/cost`."""
    best_env_steps: int | None = None
    error: str | None = None
    rating: float | None = None
    """In self-play, the rating of the best checkpoint. With several policies it is the lowest of theirs."""
    policies: dict[str, PolicySummary] = {}
    """In a game, each trained policy by name. Without self-play, `eval_return` is the mean of theirs."""

    def __getitem__(self, key: str) -> Any:
        return dict(self)[key]

    @classmethod
    def read(cls, directory: RunDirectory) -> Self:
        """Reads the summary that a run left in its directory, or its copy if it is damaged."""
        content, damage = read_listed(directory, directory.summary)
        if damage:
            log.warning("%s; its copy is used instead", damage)
        return cls(run_dir=directory.path, **json.loads(content))

    def write(self) -> None:
        """Writes summary.json into the run's directory, atomically. Raises OSError unless it reaches the disk."""
        directory = RunDirectory(self.run_dir)
        write_listed(directory, directory.summary, self.model_dump_json(indent=2, exclude={"run_dir"}) + "\n")


def has_finished(directory: RunDirectory) -> bool:
    """Says whether the run met a stop condition, as opposed to being interrupted or failing."""
    try:
        return directory.summary.exists() and Summary.read(directory).status in ("solved", "finished")
    except (ValueError, TypeError):  # resuming a run that has finished only writes its summary again
        log.warning("%s is damaged, so the run counts as unfinished", directory.summary)
        return False


def metric_values(statistics: Iterable[pb.Statistic]) -> dict[str, float]:
    """Gives each of an environment's statistics under its name as a metric. A count of 0 marks a sum."""
    return {f"env/{each.name}": each.total / max(1, each.count) for each in statistics}


def show_return(value: float) -> str:
    """Formats a return or a metric for people, with at least three significant digits."""
    return f"{value:z,.1f}" if 10 <= abs(value) < 1e15 or not value else f"{value:#.3g}"

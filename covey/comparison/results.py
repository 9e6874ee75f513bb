"""What a comparison finds. `covey compare --json` prints these models."""

import math
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from common.runs.summary import Outcome

RETURN = "eval/return_mean"


class Curve(BaseModel):
    """The points of one metric in one run."""

    env_steps: list[int] = []
    values: list[float] = []


class MeanCurve(BaseModel):
    """The mean of a metric over seeds, with the lowest and the highest seed, at the steps that all of them cover."""

    env_steps: list[float] = []
    mean: list[float] = []
    lowest: list[float] = []
    highest: list[float] = []


class Estimate(BaseModel):
    """A mean over seeds, with its uncertainty."""

    mean: float
    seeds: int
    """How many different seeds it is the mean of."""
    interval: tuple[float, float] | None
    """Student's t interval for the mean, at 95% confidence. One seed gives none."""


class RunScore(BaseModel):
    """How one run scored."""

    name: str
    """Its path, without the folders that all the compared runs are in."""
    path: Path
    seed: int
    status: Outcome | Literal["unfinished"]
    """How it ended. An `unfinished` run is still going, or was killed."""
    env_steps: int
    seconds: float
    member: int | None
    """In a population, the member whose final score and curve these are."""
    final: float | None
    """The metric's last point. For an evaluation's metric, that is the last evaluation during training."""
    final_env_steps: int | None
    """The step of that point."""
    best: float | None
    """The metric in the evaluation that chose the best checkpoint, if the run keeps it."""
    left_out: str | None
    """Why the run does not count in its group's means, if it does not."""
    curve: Curve = Field(default_factory=Curve, exclude=True, repr=False)
    """All of the metric's finite points."""


class Group(BaseModel):
    """The runs that have one config, apart from the seed and keys that cannot change a result."""

    name: str
    """A letter, or several after Z."""
    folder: str
    """The folder that holds its runs and no others, such as `trial-3`, named as they are. It is empty if none does."""
    env: str
    algorithm: str
    differences: dict[str, Any]
    """Its values of the dotted keys that tell the groups apart. A key that it lacks, or has as null, is missing."""
    implied: dict[str, Any] = Field(repr=False)
    """Its values of the keys that differ only as a result of those, such as another algorithm's own."""
    env_steps: float | None
    """The mean length of the runs that count."""
    final: Estimate | None
    """The mean of their final scores. It is None if no run counts."""
    best: Estimate | None
    """The mean of their best checkpoints' scores."""
    runs: list[RunScore] = Field(repr=False)
    curve: MeanCurve = Field(repr=False)

    @property
    def counted(self) -> list[RunScore]:
        """The runs that count in the means."""
        return [run for run in self.runs if run.left_out is None]


class Findings(BaseModel):
    """The groups of a comparison, with what a reader must know to judge them."""

    format: Literal[1] = 1
    metric: str
    keys: list[str]
    """The dotted config keys that tell the groups apart."""
    groups: list[Group]
    notes: list[str]
    """Whatever makes the scores less comparable than they look."""

    def by_env(self) -> dict[str, list[Group]]:
        """Returns the groups of each environment. If the metric is a return, the highest final score comes first."""
        groups: dict[str, list[Group]] = {}
        for group in self.groups:
            groups.setdefault(group.env, []).append(group)
        if self.metric in (RETURN, "train/return_mean"):  # of other metrics, it is not known which end is the better
            for each in groups.values():
                each.sort(key=lambda group: -group.final.mean if group.final else math.inf)
        return groups

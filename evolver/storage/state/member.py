"""What the evolver remembers of each member of the population, and of its scores."""

import math
import statistics
from typing import Annotated, Literal

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, computed_field

Cause = Literal["joined", "replaced", "diverged"]
"""Why a member starts, or starts again."""
Condition = Literal["healthy", "diverged", "retired"]


_READ_AS = AliasChoices("hyperparameters", "settings")
_StoredHyperparameters = Annotated[
    dict[str, int | float], Field(validation_alias=_READ_AS, serialization_alias="settings")
]
"""Release 0.1 stored hyperparameters as `settings`, and so that is still their name on disk."""


class WithHyperparameters(BaseModel):
    """The base of API replies that show a member's hyperparameters, under that name and the older `settings`."""

    hyperparameters: Annotated[dict[str, int | float], Field(validation_alias=_READ_AS)]
    """The member's values from the search space, by dotted config key. The status adds scheduled and changed ones."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def settings(self) -> dict[str, int | float]:
        """The same as `hyperparameters`."""
        return self.hyperparameters


class Score(BaseModel):
    """The result of evaluating one checkpoint."""

    model_config = ConfigDict(serialize_by_alias=True)

    checkpoint: int
    member: int
    epoch: int
    """The member's term when the checkpoint was taken."""
    env_steps: int
    mean: float
    standard_error: float
    episodes: int
    success_rate: float | None = None
    confirming: bool = False
    """Whether these are the fresh episodes that check an earlier score, which met `stop.return`."""
    hyperparameters: _StoredHyperparameters = {}
    metrics: dict[str, float] = {}
    """The environment's own, by names such as `env/cost`."""
    lost: int = 0
    """How many more episodes were begun, and lost to the environment's failures."""
    lessons_left: int = 0
    """How many lessons follow the one that was played."""
    returns: dict[str, float] = {}
    """In a game with several trained policies and no league, each one's mean return. `mean` is the member's own."""
    partners: dict[str, int] = {}
    """The other trained policies' checkpoints: those that it played with or, in a league's best, their best."""
    rating: float | None = None
    """In self-play, its rating in the latest fit."""
    rating_error: float = 0

    @property
    def overall(self) -> float:
        """The mean return of the whole game, in which each trained policy counts equally."""
        return statistics.fmean(self.returns.values()) if self.returns else self.mean

    @property
    def fitness(self) -> float:
        """What evolution compares: the rating in self-play, and otherwise the mean return."""
        return self.mean if self.rating is None else self.rating

    def ranking_key(self, best_by: str, best_is: str = "highest") -> tuple[int, float, float]:
        """Orders scores by `evaluation.best_by`, and then by return or rating. A later lesson's always ranks higher."""
        chosen = 0.0
        if best_by == "success":
            chosen = self.success_rate or 0
        elif best_by in self.metrics:
            chosen = self.metrics[best_by] if best_is == "highest" else -self.metrics[best_by]
        elif best_by != "return":
            chosen = -math.inf
        return -self.lessons_left, chosen, self.overall if self.rating is None else self.rating


class Member(BaseModel):
    """One policy in training. A run without evolution has a single member."""

    model_config = ConfigDict(serialize_by_alias=True)

    number: int
    table: int
    """The replay table that it reads."""
    policy: str = ""
    """In a game, the name of the policy that it trains."""
    is_exploiter: bool = False
    """Whether it trains only against the latest policy of its opponents, to find their weaknesses."""
    hyperparameters: _StoredHyperparameters = {}
    """Its values from the search space, by dotted config key."""
    epoch: int = 0
    """The number of its term. A new term begins whenever it gets a learner or loads a checkpoint."""
    learner: str | None = None
    """Its learner's incarnation."""
    start: int | None = None
    """The checkpoint that this term starts from."""
    updates: int = 0
    request: int = 0
    """The evolver raises this to ask the learner for a checkpoint."""
    answered: int = 0
    """The highest `request` that the learner has answered."""
    next_evaluation: int = 0
    """The next evaluation is due when the member's table has stored this many steps."""
    scores: list[Score] = []
    """Its most recent scores, the oldest first."""
    new_scores: list[Score] = []
    """The scores that count in the next generation."""
    outside_elite: int = 0
    """For how many generations in a row it has not been an elite."""
    failure: str | None = None
    """How it diverged, if it has."""
    retired: bool = False

    @property
    def condition(self) -> Condition:
        """The member's place in its life, which only `diverge`, `recover` and `retire` change.

        healthy -> diverged, when its learner reports numbers that are not finite.
        diverged -> healthy, when it starts a new term or the evolver restarts.
        healthy or diverged -> retired, which is final.
        """
        if self.retired:
            return "retired"
        if self.failure:
            return "diverged"
        return "healthy"

    def diverge(self, failure: str) -> None:
        """Marks a healthy member as diverged, with the learner's account of what went wrong."""
        if self.condition != "healthy":
            raise ValueError(f"a member that is {self.condition} cannot diverge")
        self.failure = failure

    def recover(self) -> None:
        """Forgets any divergence, since the member is about to start again. A retired member stays retired."""
        self.failure = None

    def retire(self) -> None:
        """Takes the member out of the population for good. Its last score is kept for the status."""
        self.retired = True
        self.learner = None
        self.scores = self.scores[-1:]
        self.new_scores = []

"""All that the evolver must remember across a restart."""

import uuid
from typing import Literal

from pydantic import BaseModel, Field

Role = Literal["actor", "learner", "replay"]
Cause = Literal["joined", "replaced", "diverged"]
"""Why a member starts, or starts again."""
Condition = Literal["healthy", "diverged", "retired"]


class Process(BaseModel):
    incarnation: str
    role: Role
    id: str
    seed: int
    host: str
    pid: int
    machine: str
    address: str = ""
    shard: str = ""
    alive: bool = True
    left: bool = False
    """It said goodbye, as opposed to falling silent."""
    declared: bool = False
    """An actor's environment has been found to match the run's."""
    member: int | None = None
    writes_to: str | None = None
    """An actor's shard."""
    counters: dict[str, float] = {}
    inserted: dict[int, int] = {}
    gauges: dict[str, float] = {}


class Score(BaseModel):
    checkpoint: int
    member: int
    epoch: int
    env_steps: int
    mean: float
    standard_error: float
    episodes: int
    success_rate: float | None = None
    confirming: bool = False
    """These were the fresh episodes played after a score that met the target."""
    settings: dict[str, int | float] = {}

    def fitness(self, best_by: str) -> tuple[float, float]:
        return (self.success_rate or 0) if best_by == "success" else 0, self.mean


class Member(BaseModel):
    number: int
    table: int
    settings: dict[str, int | float] = {}
    """Its values from the search space."""
    epoch: int = 0
    learner: str | None = None
    """Its learner's incarnation."""
    start: int | None = None
    """The checkpoint that this epoch starts from."""
    updates: int = 0
    request: int = 0
    """Raised to ask the learner for a checkpoint."""
    answered: int = 0
    next_evaluation: int = 0
    """In the steps of the member's table."""
    scores: list[Score] = []
    """The most recent ones."""
    new_scores: list[Score] = []
    """Those that count in the next generation."""
    outside_elite: int = 0
    """For how many generations in a row."""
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
        """Mark a healthy member as diverged, with the learner's account of what went wrong."""
        if self.condition != "healthy":
            raise ValueError(f"a member that is {self.condition} cannot diverge")
        self.failure = failure

    def recover(self) -> None:
        """Forget any divergence, since the member is about to start again. A retired member stays retired."""
        self.failure = None

    def retire(self) -> None:
        """Take the member out of the population for good. Its last score is kept for the status."""
        self.retired = True
        self.learner = None
        self.scores = self.scores[-1:]


class RunState(BaseModel):
    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    spec_json: str = ""
    seconds: float = 0
    paused: bool = False
    finished: bool = False
    """It has reached its limit and had its last evaluation."""
    registered: dict[Role, int] = {}
    counters: dict[str, float] = {}
    """Summed over every process that the run has had."""
    inserted: dict[int, int] = {}
    """Steps stored in each table."""
    shards: dict[str, list[int]] = {}
    """The tables that each replay server's shard holds a part of."""
    last_checkpoint: int = 0
    has_checkpoints: bool = False
    last_job: int = 0
    generation: int = 0
    generation_started: float = 0
    elites: list[int] = []
    choice_counts: dict[str, dict[float, int]] = {}
    draws: int = 0
    """Random streams that evolution has used."""
    best: Score | None = None
    members: list[Member] = []
    processes: dict[str, Process] = {}
    """By incarnation."""

    @property
    def env_steps(self) -> int:
        return sum(self.inserted.values())

    @property
    def updates(self) -> int:
        return sum(member.updates for member in self.members)

    def live(self, role: Role) -> list[Process]:
        return [process for process in self.processes.values() if process.alive and process.role == role]

    def steps_of(self, member: Member) -> int:
        return self.inserted.get(member.table, 0)

    def current_members(self) -> list[Member]:
        """List the members that have not retired."""
        return [member for member in self.members if member.condition != "retired"]

    def training_members(self) -> list[Member]:
        """List the healthy members that have a live learner. There are none until the environment's spec is known."""
        if not self.spec_json:
            return []
        return [member for member in self.members if member.condition == "healthy" and self.learner_of(member)]

    def retire(self, member: Member) -> None:
        """Its learner becomes a spare, and so starts over as a new member."""
        if learner := self.processes.get(member.learner or ""):
            learner.member = None
        member.retire()

    def learner_of(self, member: Member) -> Process | None:
        """Its learner, if that is alive."""
        learner = self.processes.get(member.learner or "")
        return learner if learner and learner.alive else None

"""The state of the whole run, which holds that of its members, league and processes."""

import uuid
from functools import lru_cache
from typing import Literal

from pydantic import BaseModel, Field

from common.config.sections import StopConfig
from common.data.game import GameSpec
from evolver.storage.state.league import LeagueState
from evolver.storage.state.member import Member, Score
from evolver.storage.state.process import Process, Role

Limit = Literal["env_steps", "updates", "seconds"]
"""The keys of `stop` that limit a run's length."""


class Change(BaseModel):
    """A hyperparameter that a user has set while the run trained."""

    value: int | float
    in_config: str
    """What the config then said of its key. If a resume's config says something else, that wins."""


class RunState(BaseModel):
    """The whole of the run's stored state, which the database keeps as one JSON document."""

    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    spec_json: str = ""
    """In a game, this is the spec of the first trained policy."""
    game_json: str = ""
    environment_digest: str = ""
    """A hash of the user's code for the environment, if the evolver can read it."""
    unity_package: str = ""
    """The version of ML-Agents that an actor's Unity player last declared."""
    lesson: int = 0
    """The current lesson of the curriculum, counted from 0."""
    lesson_started: int | None = None
    """The environment steps at which it began, or None without a curriculum."""
    seconds: float = 0
    offline: bool = False
    """Whether the run trains on demonstrations alone."""
    paused: bool = False
    finished: bool = False
    """Whether the run has reached its limit and had its last evaluation."""
    registered: dict[Role, int] = {}
    counters: dict[str, float] = {}
    """Each counter, summed over every process that the run has had."""
    inserted: dict[int, int] = {}
    """Steps stored in each table."""
    shards: dict[str, list[int]] = {}
    """The tables that each replay server's shard holds a part of."""
    last_checkpoint: int = 0
    has_checkpoints: bool = False
    last_job: int = 0
    last_milestone: int = 0
    changes: dict[str, Change] = {}
    """By dotted config key."""
    generation: int = 0
    generation_started: float = 0
    elites: list[int] = []
    choice_counts: dict[str, dict[float, int]] = {}
    """How often each choice of each searched key has been among the elites."""
    draws: int = 0
    """How many random streams evolution has used."""
    best: Score | None = None
    league: LeagueState = Field(default_factory=LeagueState)
    members: list[Member] = []
    processes: dict[str, Process] = {}
    """The registered processes, by incarnation."""
    forgotten: list[str] = []
    """Short hashes of the incarnations of forgotten processes that would not say so if they came back."""
    invitations: dict[str, str] = Field(default={}, exclude=True)
    """What orders tell servers of the workers' invitations. It is never stored, since people share run directories."""

    @property
    def game(self) -> GameSpec | None:
        """The game's policies and teams, once an actor has declared them. It is None if the run is of no game."""
        return _read_game(self.game_json) if self.game_json else None

    @property
    def has_several_policies(self) -> bool:
        """Whether more than one policy is trained."""
        return bool(self.game and len(self.game.trained) > 1)

    def spec_json_of(self, policy: str) -> str:
        """Gives the spec of a policy. Outside a game, the one policy has no name."""
        return _policy_specs(self.game_json)[policy] if policy and self.game_json else self.spec_json

    @property
    def env_steps(self) -> int:
        """The environment steps stored so far, over all tables."""
        return sum(self.inserted.values())

    @property
    def updates(self) -> int:
        """The learners' updates so far, over all members."""
        return sum(member.updates for member in self.members)

    @property
    def steps(self) -> int:
        """What checkpoints, curves and schedules go by: the environment steps or, in an offline run, the updates."""
        return self.updates if self.offline else self.env_steps

    def shares_done(self, stop: StopConfig) -> dict[Limit, float]:
        """Gives the share that is done of each limit that the run has. It is above 1 past the limit."""
        done: dict[Limit, float] = {"env_steps": self.steps, "updates": self.updates, "seconds": self.seconds}
        return {name: amount / limit for name, amount in done.items() if (limit := getattr(stop, name))}

    def live(self, role: Role) -> list[Process]:
        """Lists the processes of one role that hold a lease."""
        return [process for process in self.processes.values() if process.alive and process.role == role]

    def steps_of(self, member: Member) -> int:
        """Counts the environment steps stored in the member's table or, in an offline run, its updates."""
        return member.updates if self.offline else self.inserted.get(member.table, 0)

    def current_members(self) -> list[Member]:
        """Lists the members that have not retired."""
        return [member for member in self.members if member.condition != "retired"]

    def training_members(self) -> list[Member]:
        """Lists the healthy members that have a live learner. There are none until the environment's spec is known."""
        if not self.spec_json:
            return []
        return [member for member in self.members if member.condition == "healthy" and self.learner_of(member)]

    def main_members(self, policy: str) -> list[Member]:
        """Lists a policy's members that have not retired and are not exploiters."""
        return [member for member in self.current_members() if member.policy == policy and not member.is_exploiter]

    def counterpart(self, member: Member, policy: str) -> Member | None:
        """Gives the member of a policy that this one plays with. Populations are paired off in order."""
        if policy == member.policy and not member.is_exploiter:
            return member
        peers = [
            each for each in self.current_members() if each.policy == member.policy and each.number < member.number
        ]
        candidates = self.main_members(policy)
        training = [each for each in candidates if each.condition == "healthy" and self.learner_of(each)] or candidates
        return training[len(peers) % len(training)] if training else None

    def best_checkpoints(self) -> dict[str, int]:
        """Gives the id of each policy's best checkpoint."""
        return {self.members[self.best.member].policy: self.best.checkpoint} | self.best.partners if self.best else {}

    def retire(self, member: Member) -> None:
        """Retires a member and frees its learner, which can then take a new member."""
        if learner := self.processes.get(member.learner or ""):
            learner.member = None
        member.retire()

    def learner_of(self, member: Member) -> Process | None:
        """Returns the member's learner, or None if it has no live one."""
        learner = self.processes.get(member.learner or "")
        return learner if learner and learner.alive else None


_read_game = lru_cache(maxsize=1)(GameSpec.from_json)


@lru_cache(maxsize=1)
def _policy_specs(game_json: str) -> dict[str, str]:
    return {name: policy.spec.to_json() for name, policy in _read_game(game_json).policies.items()}

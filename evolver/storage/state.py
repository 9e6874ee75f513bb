"""All that the evolver must remember across a restart."""

import math
import statistics
import uuid
from functools import lru_cache
from typing import Annotated, Literal, get_args

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, computed_field

from common.config.sections import StopConfig
from common.data.game import GameSpec
from common.data.results import Results

Limit = Literal["env_steps", "updates", "seconds"]
"""The keys of `stop` that limit a run's length."""
Role = Literal["actor", "learner", "replay"]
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


class Process(BaseModel):
    """An actor, learner or replay server that has registered, with its placement and what it last reported."""

    incarnation: str
    """A random id, which is new each time the process starts."""
    role: Role
    id: str
    seed: int
    host: str
    pid: int
    machine: str
    address: str = ""
    shard: str = ""
    """The name of the data that a replay server holds."""
    revision: int = 0
    """The `config_revision` with which it registered."""
    certificate: str = ""
    """The certificate that a learner or replay server serves TLS with, as PEM."""
    invitation: str = ""
    """The name of the invitation that it joined with, or empty if it holds the run's token."""
    was_forgotten: bool = False
    """Whether it is back after the registry forgot it, so that the totals in its next heartbeat are not news."""
    alive: bool = True
    left: bool = False
    """Whether it announced its exit, as opposed to falling silent."""
    declared: bool = False
    """Whether an actor's environment has been found to match the run's."""
    member: int | None = None
    writes_to: str | None = None
    """The shard that an actor sends its steps to."""
    counters: dict[str, float] = {}
    inserted: dict[int, int] = {}
    gauges: dict[str, float] = {}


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


class LeaguePlayer(BaseModel):
    """A frozen player that has a rating."""

    name: str
    policy: str
    """The policy whose agents it plays."""
    kind: Literal["snapshot", "exploiter", "anchor"]
    source: str = ""
    """For an anchor, what the config named."""
    digest: str = ""
    """For weights, their hash."""
    score: Score | None = None
    """The evaluation in which a snapshot or an exploiter joined, which names its checkpoint."""
    in_pool: bool = True
    """Whether it is still played. The results of one that has left go on holding the ratings together."""
    rating: float = 0
    """On the Elo scale, above the anchor `random` of the same policy."""
    rating_error: float = 0


class LeagueState(BaseModel):
    """The players of a run's league, and their results. It is empty without self-play."""

    players: dict[str, LeaguePlayer] = {}
    """By name, in the order in which they joined."""
    payoffs: dict[str, dict[str, Results]] = {}
    """The matches of evaluations, by the player that was evaluated and then by its opponent. Each stands once."""
    recent: dict[int, dict[str, Results]] = {}
    """The fading results of training matches, by member and then by opponent."""
    best: dict[str, str] = {}
    """The name of each policy's best snapshot."""

    def scores_in_pool(self) -> dict[str, Score]:
        """Gives the score, and so the checkpoint, of each snapshot and exploiter that is in the pool, by name."""
        return {name: each.score for name, each in self.players.items() if each.in_pool and each.score}

    @property
    def rating(self) -> float | None:
        """The rating of the best snapshot. With several policies it is the lowest of theirs."""
        return min((self.players[name].rating for name in self.best.values()), default=None)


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

    def shares_done(self, stop: StopConfig) -> dict[Limit, float]:
        """Gives the share that is done of each limit that the run has. It is above 1 past the limit."""
        return {name: getattr(self, name) / limit for name in get_args(Limit) if (limit := getattr(stop, name))}

    def live(self, role: Role) -> list[Process]:
        """Lists the processes of one role that hold a lease."""
        return [process for process in self.processes.values() if process.alive and process.role == role]

    def steps_of(self, member: Member) -> int:
        """Counts the environment steps stored in the member's table."""
        return self.inserted.get(member.table, 0)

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

"""What the evolver remembers of a self-play league."""

from typing import Literal

from pydantic import BaseModel

from common.data.results import Results
from evolver.storage.state.member import Score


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

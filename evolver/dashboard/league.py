"""A run's league, as the API gives it."""

from collections import defaultdict
from typing import Literal

from pydantic import BaseModel

from common.data.results import Results
from evolver.storage.state import LeagueState


class RatedPlayer(BaseModel):
    """A frozen player of the league, with its rating in the latest fit."""

    name: str
    policy: str
    """The policy whose agents it plays."""
    kind: Literal["snapshot", "exploiter", "anchor"]
    member: int | None
    """The member that it was taken from. An anchor has none."""
    env_steps: int | None
    """The environment steps at which it was taken. An anchor has none."""
    rating: float
    """On the Elo scale, above random play of the same policy."""
    rating_error: float
    """The rating's standard error."""
    matches: float
    """How many matches of evaluations it has played."""
    in_pool: bool
    """Whether it is still played. The rating of one that has left is kept current."""
    is_best: bool
    """Whether it is its policy's best snapshot."""


class Payoff(BaseModel):
    """How a player did against one that joined before it, in the evaluations of both."""

    player: str
    opponent: str
    wins: float
    draws: float
    losses: float
    score: float
    """The player's share of the points, with margins counted and one more draw assumed. The opponent has the rest."""


class League(BaseModel):
    """The players of a run's league and their results. Both lists are empty without self-play."""

    players: list[RatedPlayer]
    """In the order in which they joined."""
    payoffs: list[Payoff]
    """One for each pair of players that have met."""


def describe_league(league: LeagueState) -> League:
    """Describes a stored league."""
    pairs = _results_by_pair(league)
    matches: defaultdict[str, float] = defaultdict(float)
    for pair, results in pairs.items():
        for name in set(pair):
            matches[name] += results.matches
    players = [
        RatedPlayer(
            name=name,
            policy=player.policy,
            kind=player.kind,
            member=player.score.member if player.score else None,
            env_steps=player.score.env_steps if player.score else None,
            rating=player.rating,
            rating_error=player.rating_error,
            matches=matches[name],
            in_pool=player.in_pool,
            is_best=league.best.get(player.policy) == name,
        )
        for name, player in league.players.items()
    ]
    payoffs = [
        Payoff(player=player, opponent=opponent, wins=each.wins, draws=each.draws, losses=each.losses, score=each.score)
        for (player, opponent), each in pairs.items()
    ]
    return League(players=players, payoffs=payoffs)


def _results_by_pair(league: LeagueState) -> dict[tuple[str, str], Results]:
    """A match is stored under whichever player was evaluated, so a pair may have results under both."""
    joined = {name: place for place, name in enumerate(league.players)}
    pairs: dict[tuple[str, str], Results] = {}
    for player, row in league.payoffs.items():
        for opponent, results in row.items():
            if results.matches and player in joined and opponent in joined:
                is_later = joined[player] >= joined[opponent]
                pair, seen = ((player, opponent), results) if is_later else ((opponent, player), results.reversed())
                pairs[pair] = pairs[pair] + seen if pair in pairs else seen
    return pairs

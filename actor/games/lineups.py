"""Decides who plays each agent in a match."""

from collections.abc import Mapping
from typing import NamedTuple

from actor.games.match import Lineup
from actor.games.players import Player
from common.data.game import GameSpec


class Opponent(NamedTuple):
    """Someone to play against."""

    name: str
    players: Mapping[str, Player | None]
    """Who plays for it, by policy. None stands for the policy that is being trained."""


def usual_lineup(game: GameSpec, players: Mapping[str, Player | None]) -> Lineup:
    """Gives the lineup in which each policy's player plays all of its agents."""
    return Lineup({agent: players[policy] for agent, policy in game.policy_of.items()})


def lineups_against(
    game: GameSpec, ours: Mapping[str, Player | None], opponent: Opponent, usual: Mapping[str, Player | None]
) -> list[Lineup]:
    """Gives a lineup for each team in which we can meet an opponent, who plays in all the other teams.

    `ours` are our players by policy. The agents that neither side has a player for are left to the `usual` ones.
    """
    teams = {team for own in ours for other in opponent.players for team in game.teams_against(own, other)}
    lineups = []
    for team in (team for team in game.teams if team in teams):
        sides = {True: {**usual, **ours}, False: {**usual, **opponent.players}}
        players = {agent: sides[game.team_of[agent] == team][policy] for agent, policy in game.policy_of.items()}
        lineups.append(Lineup(players, frozenset(game.teams[team]), opponent.name))
    return lineups

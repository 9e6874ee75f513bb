"""All that the evolver must remember across a restart."""

from evolver.storage.state.league import LeaguePlayer, LeagueState
from evolver.storage.state.member import Cause, Condition, Member, Score, WithHyperparameters
from evolver.storage.state.process import Process, Role
from evolver.storage.state.run import Change, Limit, RunState

__all__ = [
    "Cause",
    "Change",
    "Condition",
    "LeaguePlayer",
    "LeagueState",
    "Limit",
    "Member",
    "Process",
    "Role",
    "RunState",
    "Score",
    "WithHyperparameters",
]

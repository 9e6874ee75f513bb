"""How many members each policy has, and which table each reads. Outside a game, the one policy has no name."""

import math
from itertools import count

from common.config import Config
from evolver.storage.state import Member, RunState


def room_for(config: Config, is_exploiter: bool) -> int:
    """Gives how many exploiters each policy has, or how many other members."""
    return config.self_play.exploiters if is_exploiter else config.evolution.population


def next_member(state: RunState, config: Config) -> Member | None:
    """Gives the member that is missing most, or None if there is no room for one. Exploiters come last."""
    if config.is_game and not state.game:
        return None
    policies = state.game.trained if state.game else [""]
    for is_exploiter in (False, True):
        counts = {policy: len(_alike(state, policy, is_exploiter)) for policy in policies}
        policy = min(policies, key=counts.__getitem__)
        if counts[policy] < room_for(config, is_exploiter):
            # A table's number always stands for the same policy, since replay may still hold its steps.
            tables = count(policies.index(policy), len(policies))
            taken = {member.table for member in state.current_members()}
            is_shared = config.evolution.share_replay and not is_exploiter
            table = next(each for each in tables if is_shared or each not in taken)
            return Member(number=len(state.members), table=table, policy=policy, is_exploiter=is_exploiter)
    return None


def surplus_members(state: RunState, config: Config) -> list[Member]:
    """Lists the worst members of each policy that has more than the config allows."""
    surplus = []
    for policy, is_exploiter in dict.fromkeys((each.policy, each.is_exploiter) for each in state.current_members()):
        best_first = _alike(state, policy, is_exploiter)
        best_first.sort(key=lambda member: -member.scores[-1].fitness if member.scores else math.inf)
        surplus += best_first[room_for(config, is_exploiter) :]
    return surplus


def _alike(state: RunState, policy: str, is_exploiter: bool) -> list[Member]:
    return [each for each in state.current_members() if (each.policy, each.is_exploiter) == (policy, is_exploiter)]

"""Matching tables with replay servers, and actors with members and shards. Nothing moves without need.

A table holds one member's experience, or all members' if they share it. A shard is one replay server's part of it.
"""

from collections import Counter
from itertools import zip_longest
from typing import TypeVar

from evolver.storage.state import Process, RunState

Place = TypeVar("Place", int, str)


def live_shards(state: RunState) -> dict[str, Process]:
    """Maps each shard's name to the live server that holds it. If two claim one shard, the newer has it."""
    return {server.shard: server for server in state.live("replay")}


def place_tables(state: RunState, expected: int, sharded: bool = True) -> None:
    """Each table goes to the emptiest server, and each server left over becomes one more shard of a table.

    Servers are kept free for the `expected` tables, whose members may not have joined yet. Unless tables
    are `sharded`, those left over stay spare.
    """
    servers = live_shards(state)
    known = {process.shard for process in state.processes.values()}
    tables = sorted({member.table for member in state.current_members()})
    state.shards = {
        shard: [table for table in held if table in tables] for shard, held in state.shards.items() if shard in known
    }
    # Each live server's list of tables. These are the state's own lists, so changing one places a table.
    holdings = [state.shards.setdefault(shard, []) for shard in servers]
    if not holdings or not tables:
        return

    def holders(table: int) -> list[list[int]]:
        return [held for held in holdings if table in held]

    for table in tables:
        if not holders(table):
            min(holdings, key=len).append(table)
        if not sharded:
            for surplus in holders(table)[1:]:
                surplus.remove(table)
    if sharded:
        empty = [held for held in holdings if not held]
        reserved = max(0, expected - len(tables))
        for held in empty[reserved:]:
            held.append(min(tables, key=lambda table: len(holders(table))))


def shards_of(state: RunState, table: int) -> dict[str, Process]:
    """Maps the name of each live shard of a table to its server."""
    return {shard: server for shard, server in live_shards(state).items() if table in state.shards.get(shard, ())}


def place_actors(state: RunState, cap: int | None) -> None:
    """Spreads the actors evenly over the training members, at most `cap` each, and then over the shards.

    While no member is training, actors stay where they were, since a learner may come back.
    """
    members = [member.number for member in state.training_members()]
    if not members:
        return
    # Those that have a member come first, so that the cap leaves out newcomers.
    actors = sorted((actor for actor in state.live("actor") if actor.declared), key=lambda actor: actor.member is None)
    wanted = cap * len(members) if cap else len(actors)
    for actor, member in zip_longest(actors, _balanced([actor.member for actor in actors[:wanted]], members)):
        actor.member = member
    for table in {state.members[member].table for member in members}:
        writers = [actor for actor in actors if actor.member is not None and state.members[actor.member].table == table]
        if shards := list(shards_of(state, table)):
            for actor, shard in zip(writers, _balanced([actor.writes_to for actor in writers], shards), strict=True):
                actor.writes_to = shard


def _balanced(current: list[Place | None], places: list[Place]) -> list[Place]:
    """Spreads items so that loads differ by at most one, moving as few as it can, and the newest first."""
    loads = Counter(dict.fromkeys(places, 0))
    loads.update(place for place in current if place is not None and place in loads)
    placed = []
    for place in reversed(current):
        lightest = min(places, key=loads.__getitem__)
        if place is None or place not in loads:
            place = lightest
            loads[place] += 1
        placed.append(place)
    for index, place in enumerate(placed):
        lightest = min(places, key=loads.__getitem__)
        if loads[place] - loads[lightest] > 1:
            loads[place] -= 1
            loads[lightest] += 1
            placed[index] = lightest
    return placed[::-1]


def noise_ladder(top: float, bottom: float | None, rungs: int) -> list[float]:
    """Spaces `rungs` noise scales geometrically from `top` down to `bottom`, or repeats `top` without a range."""
    if bottom is None or top <= bottom or rungs < 2:
        return [top] * rungs
    return [top * (bottom / top) ** (rung / (rungs - 1)) for rung in range(rungs)]

"""Matches tables with replay servers, and actors with members and shards. Nothing moves without need."""

from collections import Counter
from itertools import zip_longest
from typing import TypeVar

from evolver.storage.state import Process, RunState

Place = TypeVar("Place", int, str)


def live_shards(state: RunState) -> dict[str, Process]:
    """If two processes claim one shard, the newer has it."""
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
        shard: [each for each in some if each in tables] for shard, some in state.shards.items() if shard in known
    }
    held = {shard: state.shards.setdefault(shard, []) for shard in servers}
    if not held or not tables:
        return
    for table in tables:
        if not any(table in some for some in held.values()):
            min(held.values(), key=len).append(table)
        for surplus in [] if sharded else [some for some in held.values() if table in some][1:]:
            surplus.remove(table)
    if not sharded:
        return
    for unused in [some for some in held.values() if not some][max(0, expected - len(tables)) :]:
        unused.append(min(tables, key=lambda table: sum(table in some for some in held.values())))


def shards_of(state: RunState, table: int) -> dict[str, Process]:
    return {shard: server for shard, server in live_shards(state).items() if table in state.shards.get(shard, ())}


def place_actors(state: RunState, cap: int | None) -> None:
    """While no member is training, actors stay where they were, for its learner may come back."""
    members = [member.number for member in state.training_members()]
    if not members:
        return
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
            loads.subtract({place: 1, lightest: -1})
            placed[index] = lightest
    return placed[::-1]


def noise_ladder(top: float, bottom: float | None, rungs: int) -> list[float]:
    if bottom is None or top <= bottom or rungs < 2:
        return [top] * rungs
    return [top * (bottom / top) ** (rung / (rungs - 1)) for rung in range(rungs)]

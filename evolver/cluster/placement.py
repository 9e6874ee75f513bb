"""Matching tables with replay servers, and actors with members and shards. Nothing moves without need.

A table holds one member's experience, or all members' if they share it. A shard is one replay server's part of it.
"""

from collections import Counter
from itertools import zip_longest
from typing import TypeVar

from common.data.sizes import show_bytes
from evolver.storage.state import Process, RunState

Place = TypeVar("Place", int, str)

_REPORTS_ROOM = 3  # the first `config_revision` whose replay servers send the gauge `table_room`
_ANY_ROOM = 1 << 20


def live_shards(state: RunState) -> dict[str, Process]:
    """Maps each shard's name to the live server that holds it. If two claim one shard, the newer has it."""
    return {server.shard: server for server in state.live("replay")}


def place_tables(state: RunState, expected: int, sharded: bool = True) -> list[str]:
    """Each table goes to the emptiest server with room, and each server left over becomes one more shard of a table.

    Servers are kept free for the `expected` tables, whose members may not have joined yet. Unless tables
    are `sharded`, those left over stay spare. Returns a warning for each table that has to wait for room.

    A server keeps its tables while it is silent. So if one of them went elsewhere meanwhile, that has two shards.
    """
    servers = live_shards(state)
    known = {process.shard for process in state.processes.values()}
    tables = sorted({member.table for member in state.current_members()})
    state.shards = {
        shard: [table for table in held if table in tables] for shard, held in state.shards.items() if shard in known
    }
    # Each live server's list of tables. These are the state's own lists, so changing one places a table.
    holdings = {shard: state.shards.setdefault(shard, []) for shard in servers}
    rooms = {shard: room for shard, server in servers.items() if (room := _room(server)) is not None}
    if not holdings or not tables or len(rooms) < len(servers):
        return []
    for shard, held in holdings.items():  # a server may have less memory than when it was given them
        del held[max(1, rooms[shard]) :]

    def holders(table: int) -> list[list[int]]:
        """Those whose own table it is come before those that took it on beside theirs."""
        return sorted((held for held in holdings.values() if table in held), key=lambda held: held.index(table))

    warnings = []
    for table in tables:
        if holders(table):
            for surplus in [] if sharded else holders(table)[1:]:
                surplus.remove(table)
        elif with_room := [held for shard, held in holdings.items() if len(held) < rooms[shard]]:
            min(with_room, key=len).append(table)
        elif not any(state.shards.values()) and not state.env_steps:
            next(iter(holdings.values())).append(table)  # it refuses, with what the table needs and what it has
        else:
            warnings.append(_waiting_for_room(state, table))
    if sharded:
        empty = [held for shard, held in holdings.items() if not held and rooms[shard]]
        reserved = max(0, expected - len(tables))
        for held in empty[reserved:]:
            held.append(min(tables, key=lambda table: len(holders(table))))
    return warnings


def _room(server: Process) -> int | None:
    """Gives how many tables a server can hold in all, or None if it has yet to say. An older Covey never says."""
    if "table_room" in server.gauges:
        return int(max(0, min(server.gauges["table_room"], _ANY_ROOM)))
    return None if server.revision >= _REPORTS_ROOM else _ANY_ROOM


def _waiting_for_room(state: RunState, table: int) -> str:
    size = max(server.gauges.get("table_bytes", 0) for server in state.live("replay"))
    former = [each.id for each in state.processes.values() if table in state.shards.get(each.shard, ())]
    return (
        f"replay table {table} needs {show_bytes(size)} of memory, and no live replay server has room for it; "
        f"its members wait until {f'{former[-1]} is back or ' if former else ''}a server with room joins"
    )


def shards_of(state: RunState, table: int) -> dict[str, Process]:
    """Maps the name of each live shard of a table to its server."""
    return {shard: server for shard, server in live_shards(state).items() if table in state.shards.get(shard, ())}


def place_actors(state: RunState, cap: int | None, members: list[int]) -> None:
    """Spreads the actors evenly over these members, at most `cap` each, and then over the shards.

    While no member is training, actors stay where they were, since a learner may come back.
    """
    if not members:
        return
    # Those that have a member come first, so that the cap leaves out newcomers.
    actors = sorted((actor for actor in state.live("actor") if actor.declared), key=lambda actor: actor.member is None)
    wanted = cap * len(members) if cap else len(actors)
    for actor, member in zip_longest(actors, _balanced([actor.member for actor in actors[:wanted]], members)):
        actor.member = member
    for table in {state.members[member].table for member in members}:
        writers = [actor for actor in actors if actor.member is not None and state.members[actor.member].table == table]
        if shards := _shards_to_fill(state, table, writers):
            for actor, shard in zip(writers, _balanced([actor.writes_to for actor in writers], shards), strict=True):
                actor.writes_to = shard


def _shards_to_fill(state: RunState, table: int, writers: list[Process]) -> list[str]:
    """A shard is sampled in proportion to what is written to it, so too few actors leave out the stand-ins first.

    A stand-in is a server that took the table on beside its own, and has only the steps of an outage.
    """
    shards = list(shards_of(state, table))
    in_use = {actor.writes_to for actor in writers}
    wanted = sorted(shards, key=lambda shard: (state.shards[shard].index(table) > 0, shard not in in_use))
    return [shard for shard in shards if shard in wanted[: len(writers)]]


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

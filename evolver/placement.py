"""Matches learners with members, tables with replay servers, and actors with both. Nothing moves without need."""

from collections import Counter
from collections.abc import Callable
from typing import TypeVar

from common.config import Config
from evolver.state import Member, Process, RunState

Place = TypeVar("Place", int, str)


def table_of(config: Config, member: int) -> int:
    return member


def place_learners(state: RunState, config: Config, on_new_epoch: Callable[[Member, Process], None]) -> None:
    """A member whose learner is gone goes to a spare. Until there is one, the old learner may still come back."""
    spares = [learner for learner in state.live("learner") if learner.member is None]
    vacant = [member for member in state.members if state.learner_of(member) is None]
    for spare in spares:
        if vacant:
            member = vacant.pop(0)
        elif len(state.members) < config.evolution.population:
            state.members.append(member := Member(number=len(state.members)))
        else:
            return
        if replaced := state.processes.get(member.learner or ""):
            replaced.member = None
        member.learner, spare.member = spare.incarnation, member.number
        on_new_epoch(member, spare)


def live_shards(state: RunState) -> dict[str, Process]:
    """If two processes claim one shard, the newer has it."""
    return {server.shard: server for server in state.live("replay")}


def place_tables(state: RunState, config: Config) -> None:
    """Each table goes to the emptiest server, and each server left over becomes one more shard of a table."""
    servers = live_shards(state)
    known = {process.shard for process in state.processes.values()}
    state.shards = {shard: tables for shard, tables in state.shards.items() if shard in known}
    held = {shard: state.shards.setdefault(shard, []) for shard in servers}
    tables = sorted({table_of(config, member.number) for member in state.members})
    if not held or not tables:
        return
    for table in tables:
        if not any(table in some for some in held.values()):
            min(held.values(), key=len).append(table)
    for unused in (some for some in held.values() if not some):
        unused.append(min(tables, key=lambda table: sum(table in some for some in held.values())))


def shards_of(state: RunState, table: int) -> dict[str, Process]:
    return {shard: server for shard, server in live_shards(state).items() if table in state.shards.get(shard, ())}


def place_actors(state: RunState, config: Config) -> None:
    actors = [actor for actor in state.live("actor") if actor.declared]
    members = [member.number for member in state.members if state.learner_of(member)]
    if members:
        for actor, member in zip(actors, _balanced([actor.member for actor in actors], members), strict=True):
            actor.member = member
    for table in {table_of(config, member) for member in members}:
        writers = [actor for actor in actors if actor.member is not None and table_of(config, actor.member) == table]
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
    if bottom is None or rungs < 2:
        return [top] * rungs
    return [top * (bottom / top) ** (rung / (rungs - 1)) for rung in range(rungs)]

"""A server's tables: opening those that its orders name, as far as they fit in memory."""

import asyncio
import logging
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

from common.config import Config
from common.config.policies import MAX_POLICIES
from common.data.layout import Layout
from common.data.sizes import check_table_fits, table_bytes
from common.data.spec import EnvSpec
from common.errors import InputError
from common.process.resources import available_memory
from common.rpc.evolver_client import EvolverClient
from common.v1 import evolver_pb2 as pb
from replay.base_table import BaseTable
from replay.buffer.table import Table
from replay.demonstrations import Demonstrations, fetch_demonstrations
from replay.offline import OfflineTable
from replay.persistence.dump import load_dump
from replay.rollouts.queue import Queue
from replay.rollouts.rounds import Rounds
from replay.saving import Saver
from replay.service import ReplayService

_MEASURE_SECONDS = 1.0

log = logging.getLogger(__name__)


def make_table(config: Config, layout: Layout, seed: int) -> BaseTable:
    """Returns an empty table of the kind that the algorithm needs."""
    needs = config.needs
    if config.is_offline:
        return OfflineTable(config, layout)
    if needs.table == "rounds":
        return Rounds(config, layout, needs.round_seconds)
    if needs.table == "queue":
        return Queue(config, layout, needs.max_lag)
    return Table(config, layout, seed)


class _Kind(NamedTuple):
    """What a table holds."""

    policy: str
    spec_json: str
    config: Config
    layout: Layout

    @property
    def size(self) -> int:
        """Its bytes, once it is full."""
        return table_bytes(self.config, self.layout)


class Tables:
    """Gives the service the tables that the orders name, and tells the evolver how many there is room for.

    A table that the orders no longer name stays, since a later member may take it up, until another needs its memory.
    """

    def __init__(
        self, config: Config, service: ReplayService, saver: Saver, evolver: EvolverClient, scratch: Path | None = None
    ) -> None:
        """`scratch` is a folder for downloads."""
        self._scratch = scratch
        self._shared_demonstrations: Demonstrations | None = None
        self.gauges: dict[str, float] = {}
        """For the heartbeat. It is replaced whole, since another thread reads it."""
        self._config = config
        self._service = service
        self._saver = saver
        self._evolver = evolver
        self._spec_json = ""
        self._kinds: dict[int, _Kind] = {}  # of the tables that have been ordered
        self._measured_at = 0.0
        self._refused: set[int] = set()

    async def follow(self, orders: pb.Orders) -> None:
        """Opens the tables that are new in the orders, and hands the orders to the service.

        Raises InputError if not even one table fits in memory.
        """
        if orders.spec_json and orders.spec_json != self._spec_json:
            await self._take_spec(orders.spec_json)
        if self._spec_json and time.monotonic() > self._measured_at + _MEASURE_SECONDS:
            self._measure_room()
        for work in orders.replay.tables:
            await self._take_kind(work)
        wanted = [work.table for work in orders.replay.tables]
        self._refused &= set(wanted)
        for number in wanted:
            if number not in self._service.tables and await self._make_room(number, wanted):
                demonstrations = await self._demonstrations(number)
                if self._config.demonstrations.path and not demonstrations:
                    break  # the evolver is away, and new orders come once it is back
                table = await self._open(number)
                table.demonstrations = demonstrations
                self._service.add_table(number, table)
                self._measure_room()
        self._service.follow(orders)

    async def _take_spec(self, spec_json: str) -> None:
        """The evolver replaces a spec only if no step of it was ever stored."""
        for number in list(self._service.tables):
            await self._saver.discard(number)
        self._spec_json = spec_json
        self._kinds = {}
        self._shared_demonstrations = None
        self._first_kind = self._kind_of("", spec_json)
        self._measure_room()

    async def _take_kind(self, work: pb.TableWork) -> None:
        """In a game, each table has its own policy's config and spec."""
        named = (work.policy, work.spec_json or self._spec_json)
        known = self._kinds.get(work.table)
        if known is None or (known.policy, known.spec_json) != named:
            if work.table in self._service.tables:
                await self._saver.discard(work.table)
            self._kinds[work.table] = self._kind_of(*named)

    def _kind_of(self, policy: str, spec_json: str) -> _Kind:
        config = self._config.for_policy(policy)
        return _Kind(policy, spec_json, config, Layout.of(config, EnvSpec.from_json(spec_json)))

    def _promised(self, but: int | None = None) -> int:
        """Gives the memory that the open tables, but for one, will fill but have not touched yet."""
        promised = 0
        for number, table in list(self._service.tables.items()):
            if number == but:
                continue
            if isinstance(table, Table):
                promised += table.unfilled_bytes
            else:
                promised += int(max(0, 1 - table.rows / table.capacity) * self._kinds[number].size)
        return promised

    def _measure_room(self) -> None:
        config = self._config
        size = max(kind.size for kind in self._kinds.values() or [self._first_kind])
        # Counting only as many as may be needed keeps the gauge still while free memory wavers.
        needed = config.tables_per_policy * (MAX_POLICIES if config.is_game else 1)
        further = min(max(0, available_memory() - self._promised()) // size, needed + 1)
        gauges: dict[str, float] = {"table_room": len(self._service.tables) + further, "table_bytes": size}
        self._measured_at = time.monotonic()
        if gauges != self.gauges:
            self.gauges = gauges
            self._evolver.beat_now()

    async def _make_room(self, number: int, wanted: list[int]) -> bool:
        """Says whether one more table fits, in place of an unwanted one if need be."""
        try:
            check_table_fits(self._kinds[number].config, self._kinds[number].layout, self._promised())
        except InputError as error:
            if not self._service.tables:
                raise
            if unwanted := self._service.tables.keys() - wanted:
                log.info("closing table %d, which nobody reads here, to make room for table %d", min(unwanted), number)
                await self._saver.close(min(unwanted))
                return True
            if number not in self._refused:
                self._refused.add(number)
                self._evolver.report(f"cannot take table {number} as well: {error}")
                self._measure_room()
            return False
        return True

    async def _demonstrations(self, number: int) -> Demonstrations | None:
        """Fetches those of a new table. Tables share them, unless they hold the states of one member's memory."""
        kind = self._kinds[number]
        if not kind.config.demonstrations.path or self._shared_demonstrations:
            return self._shared_demonstrations
        load = partial(Demonstrations, kind.config, kind.layout, seed=self._evolver.welcome.seed + number)
        fetched = await asyncio.to_thread(fetch_demonstrations, self._evolver, self._scratch, load)
        if not kind.config.network.state_size:
            self._shared_demonstrations = fetched
        return fetched

    async def _open(self, number: int) -> BaseTable:
        """Makes a table, and fills it from its snapshot or else from `replay.start_from`."""
        config = self._kinds[number].config
        table = make_table(config, self._kinds[number].layout, self._evolver.welcome.seed + number)
        if not isinstance(table, Table):  # what a queue holds would be stale after a restart
            return table
        table.warn = self._evolver.report
        table.spare_memory = lambda: available_memory() - self._promised(but=number)
        snapshot = await self._saver.restore(number, table)
        if config.replay.start_from and not table.rows:
            steps = await asyncio.to_thread(load_dump, table, Path(config.replay.start_from))
            log.info("loaded %d steps from %s", steps, config.replay.start_from)
        self._saver.keep(number, table, snapshot)  # only now, so that a failed start dumps nothing over an earlier dump
        return table

"""A server's tables: making them if they fit, and keeping their snapshots and dumps."""

import asyncio
import logging
from pathlib import Path

from common.config import Config
from common.data.layout import Layout
from common.data.sizes import check_table_fits, table_bytes
from common.data.spec import EnvSpec
from common.errors import RunError
from replay.base_table import BaseTable
from replay.buffer.table import Table
from replay.persistence.dump import load_dump, write_dump
from replay.persistence.snapshot import Snapshot
from replay.rollouts.queue import Queue
from replay.rollouts.rounds import Rounds

log = logging.getLogger(__name__)


def make_table(config: Config, layout: Layout, seed: int) -> BaseTable:
    """Returns an empty table of the kind that the algorithm needs."""
    needs = config.needs
    if needs.table == "rounds":
        return Rounds(config, layout, needs.round_seconds)
    if needs.table == "queue":
        return Queue(config, layout, needs.max_lag)
    return Table(config, layout, seed)


class Tables:
    """Opens a server's tables, and saves those that are replay buffers. Snapshots go in `folder`, if there is one."""

    def __init__(self, config: Config, seed: int, folder: Path | None) -> None:
        self._config = config
        self._seed = seed
        self._folder = folder
        self._tables: dict[int, Table] = {}
        self._snapshots: list[Snapshot] = []

    async def open(self, number: int, spec_json: str) -> BaseTable:
        """Makes a table, and fills it from its snapshot or else from `replay.start_from`.

        Raises InputError if it would not fit in memory beside the other tables once they are all full.
        """
        config = self._config
        layout = Layout.of(config, EnvSpec.from_json(spec_json))
        unfilled = sum(1 - table.rows / table.capacity for table in self._tables.values())
        check_table_fits(config, layout, promised=int(unfilled * table_bytes(config, layout)))
        table = make_table(config, layout, self._seed + number)
        if not isinstance(table, Table):  # what a queue holds would be stale after a restart
            return table
        snapshot = Snapshot(table, self._folder / f"table-{number}") if self._folder else None
        if snapshot:
            await asyncio.to_thread(snapshot.restore)
        if config.replay.start_from and not table.rows:
            steps = await asyncio.to_thread(load_dump, table, Path(config.replay.start_from))
            log.info("loaded %d steps from %s", steps, config.replay.start_from)
        if snapshot:
            self._snapshots.append(snapshot)
        self._tables[number] = table  # only now, so that a start that fails dumps nothing over an earlier dump
        return table

    async def save(self) -> None:
        """Brings every table's snapshot up to date."""
        for snapshot in list(self._snapshots):
            await snapshot.save()

    def dump(self, path: Path) -> None:
        """Writes each replay buffer to `path`. If there are several, each file's name gets its table's number."""
        for number, table in self._tables.items():
            own = path.with_stem(f"{path.stem}-table-{number}") if len(self._tables) > 1 else path
            try:
                write_dump(table, own)
            except OSError as error:
                raise RunError(f"cannot dump the table to {own}: {error.strerror}") from error
            log.info("dumped the table to %s", own)

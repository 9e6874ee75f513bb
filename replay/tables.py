"""A server's tables: making them if they fit, and keeping their snapshots."""

import asyncio
from pathlib import Path

from common.budget import check_table_fits, table_bytes
from common.config import Config
from common.layout import Layout
from common.spec import EnvSpec
from replay.snapshot import Snapshot
from replay.table import Table


class Tables:
    def __init__(self, config: Config, seed: int, folder: Path | None) -> None:
        self._config, self._seed, self._folder = config, seed, folder
        self._tables: list[Table] = []
        self._snapshots: list[Snapshot] = []

    async def open(self, number: int, spec_json: str) -> Table:
        config, layout = self._config, Layout.of(self._config, EnvSpec.from_json(spec_json))
        unfilled = sum(1 - table.storage.rows / table.storage.capacity for table in self._tables)
        check_table_fits(config, layout, promised=int(unfilled * table_bytes(config, layout)))
        self._tables.append(table := Table(config, layout, self._seed + number))
        if self._folder:
            snapshot = Snapshot(table, self._folder / f"table-{number}")
            await asyncio.to_thread(snapshot.restore)
            self._snapshots.append(snapshot)
        return table

    async def save(self) -> None:
        for snapshot in list(self._snapshots):
            await snapshot.save()

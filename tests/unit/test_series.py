import asyncio
import shutil
from pathlib import Path

import httpx
import pytest

from common.errors import InputError
from common.rpc.auth import Security
from common.runs.directory import RunDirectory
from evolver.dashboard.api import Source, make_app
from evolver.dashboard.guard import Guard
from evolver.dashboard.stored import open_directory
from evolver.storage.database import Database


def database_with(points, name="run.sqlite"):
    database = Database(Path(name))
    for index in range(points):
        database.add_points({"loss": index}, 0, env_steps=10 * index, seconds=index / 2)
    return database


def curve(database, query):
    transport = httpx.ASGITransport(make_app(Source(None, None, database, None, None), Guard("127.0.0.1", Security())))
    response = asyncio.run(httpx.AsyncClient(transport=transport).get(f"http://localhost/api/series/loss?{query}"))
    return response.json()[0]


@pytest.mark.parametrize(
    ("query", "values", "total"),
    [
        ("limit=3", [0, 1, 2], 100),
        ("skip=98&limit=5", [98, 99], 100),
        ("start=15&end=40", [2, 3, 4], 3),
        ("axis=seconds&start=15&end=16&skip=1", [31, 32], 3),
        ("start=5000", [], 0),
        ("thin=true&limit=5", [0, 32, 64, 96, 99], 100),
    ],
)
def test_series_are_paged_by_steps_and_by_time(query, values, total):
    found = curve(database_with(100), query)
    assert (found["values"], found["total"], found["env_steps"]) == (values, total, [10 * value for value in values])


def test_a_long_series_costs_the_database_no_more_work_than_a_short_one():
    work = []
    for points in (1000, 64_000):
        database, ticks = database_with(points, f"{points}.sqlite"), []
        database._connection.set_progress_handler(lambda ticks=ticks: ticks.append(1), 10)
        assert len(curve(database, "thin=true&limit=600")["values"]) == 501
        work.append(len(ticks))
    assert 0 < work[1] < 1.2 * work[0]


def test_a_database_from_a_later_version_is_refused():
    database_with(0)._connection.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="has format 99"):
        Database(Path("run.sqlite"))


def test_the_dashboard_follows_a_folder_that_is_trained_in_again():
    stored = Path(__file__).parents[1] / "stored/0.1"
    shutil.copytree(stored / "ppo", "again")
    with open_directory(RunDirectory(Path("again"))) as source:
        assert source.status().run.algorithm == "ppo"
        shutil.rmtree("again")
        assert source.status().run.algorithm == "ppo"
        shutil.copytree(stored / "d4pg", "again")
        assert (source.status().run.algorithm, source.config.algorithm.name) == ("d4pg", "d4pg")

import asyncio
from pathlib import Path

import numpy as np
import pytest
from offline import Offline

from replay.buffer.table import Table
from replay.persistence import snapshot
from replay.persistence.snapshot import Snapshot

SEQUENCES = {"network__memory": "gru", "algorithm__sequence_length": 3, "algorithm__burn_in": 2}


@pytest.fixture(autouse=True)
def _small_segments(monkeypatch):
    monkeypatch.setattr(snapshot, "_SEGMENT_BYTES", 8000)


def saved(rounds=8, **overrides):
    offline = Offline("Tagged", env__kwargs={"lengths": [1, 4, 30]}, env__copies=3, **overrides)
    saver = Snapshot(offline.table, Path("table"))
    for _ in range(rounds):
        offline.collect(25)
        asyncio.run(saver.save())
    return offline, saver


def restored(offline, **changes):
    config = offline.config.model_copy(update={"replay": offline.config.replay.model_copy(update=changes)})
    table = Table(config, offline.layout, seed=0)
    Snapshot(table, Path("table")).restore()
    return table


def contents(table):
    starts = np.flatnonzero(table.sampler.holds)
    return table.storage.windows(starts[np.argsort(table.storage.ids(starts))])


@pytest.mark.parametrize("overrides", [{}, SEQUENCES], ids=["transitions", "sequences"])
@pytest.mark.parametrize("capacity", [300, 5000])
def test_a_restored_table_has_the_same_windows_and_marks_and_carries_on_alike(capacity, overrides):
    offline, _ = saved(replay__capacity=capacity, **overrides)
    original, copy = offline.table, restored(offline)
    np.testing.assert_equal(contents(copy), contents(original))
    assert (copy.has_stored("bench", 8), copy.has_stored("bench", 9)) == (True, False)
    assert copy.limiter.inserted == original.limiter.inserted

    insert = original.insert
    original.insert = lambda *message: (insert(*message), copy.insert(*message))
    offline.collect(25)
    np.testing.assert_equal(contents(copy), contents(original))


def test_old_segments_are_deleted_and_finished_ones_never_rewritten():
    offline, saver = saved(replay__capacity=300, **SEQUENCES)
    before = {path: path.stat().st_ino for path in sorted(Path("table").glob("rows-*"))}
    offline.collect(10)
    asyncio.run(saver.save())
    kept = [path for path in list(before)[:-1] if path.exists()]
    assert 0 < len(kept) < len(before) - 1
    assert all(path.stat().st_ino == before[path] for path in kept)


def test_a_crash_before_the_manifest_leaves_the_snapshot_before_it(monkeypatch):
    offline, saver = saved()
    expected = contents(offline.table)
    offline.collect(100)
    monkeypatch.setattr(saver, "_commit", lambda *_: None)
    asyncio.run(saver.save())
    np.testing.assert_equal(contents(restored(offline)), expected)
    assert not restored(offline).has_stored("bench", 9)


def test_a_smaller_table_or_a_damaged_segment_keeps_the_newest_rows():
    offline, _ = saved()
    newest = contents(offline.table)["observation"]
    smaller = contents(restored(offline, capacity=200))["observation"]
    sorted(Path("table").glob("rows-*"))[0].write_bytes(b"torn")
    for found in (smaller, contents(restored(offline))["observation"]):
        assert 100 < len(found) < len(newest)
        np.testing.assert_equal(found, newest[-len(found) :])

"""Frame stacks in the replay buffer and on disk, against a table that holds every row whole."""

import asyncio
import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from stacking import FORMS, IMAGE, TAG, Player, all_windows, uncut
from storing import flip

from common.checksums import read_metadata
from common.data import frames, sizes
from common.data.frames import Cut, Stacks
from common.data.layout import Layout
from common.data.spaces import Space
from common.data.spec import EnvSpec
from common.errors import InputError
from replay.buffer.table import Table
from replay.persistence import dump, snapshot
from replay.persistence.snapshot import Snapshot

players = st.builds(
    Player,
    form=st.sampled_from(sorted(FORMS)),
    copies=st.integers(1, 5),
    lengths=st.sampled_from([(1,), (1, 2, 3), (2, 9), (500,)]),
    padding=st.sampled_from(["reset", "zero", "other"]),
    oddness=st.sampled_from([0, 0.2, 1]),
    seed=st.integers(0, 99),
    shades=st.sampled_from([1, 256]),
)


@pytest.fixture
def _tight(monkeypatch):
    """A table keeps room for any one message, so only with small messages can a small one run out of frames."""
    monkeypatch.setattr(sizes, "MAX_MESSAGE_BYTES", 32 * 4 * 256)


def fill(player, *tables, messages=20, steps=4):
    for _ in range(messages):
        chunks = player.chunks(steps)
        for table in tables:
            table.insert("writer", table.writers["writer"].sequence + 1 if table.writers else 1, chunks)


def frames_held(table):
    column = table.storage.framed[IMAGE]
    held = column.size - column.room
    assert held == len(np.setdiff1d(column.index, [0]))  # none has leaked, and none in use is free
    return held


def test_stacks_come_back_as_from_a_plain_table():
    config, _ = Player().setup(capacity=50)

    @settings(max_examples=60, deadline=None)
    @given(players, st.lists(st.integers(1, 5), min_size=4, max_size=12))
    def check(player, message_steps):
        layout = Layout.of(config, player.spec)
        table, plain = Table(config, layout, 0), Table(config, uncut(layout), 0)
        for steps in message_steps:
            fill(player, table, plain, messages=1, steps=steps)
            np.testing.assert_equal(all_windows(table), all_windows(plain))
            frames_held(table)
        player.check(table.storage.episodes().columns)

    check()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("padding", ["reset", "zero"])
def test_each_frame_is_held_once(form, padding):
    player = Player(form, copies=4, padding=padding)
    table = Table(*player.setup(capacity=300), seed=0)
    fill(player, table, messages=100, steps=1)
    column = table.storage.framed[IMAGE]
    assert column.cut.likely_new_frames * column.cut.frame_bytes == player.frame_bytes
    # The oldest row of each copy has three earlier frames, and an episode may begin with one of zeros.
    assert frames_held(table) * column.cut.frame_bytes <= (300 + 4 * 3 + 8) * player.frame_bytes


@pytest.mark.usefixtures("_tight")
def test_frames_that_outgrow_their_room_cost_the_oldest_rows_and_never_a_pixel():
    config, _ = Player().setup(capacity=100, **{"replay.sampler": "proportional"})

    @settings(max_examples=25, deadline=None)
    @given(st.sampled_from([(1,), (2, 9), (500,)]), st.floats(0.6, 1), st.integers(0, 99))
    def check(lengths, oddness, seed):
        table = Table(config, Layout.of(config, Player().spec), 0)
        table.spare_memory, warnings = lambda: 0, []
        table.warn = warnings.append
        slow, player = Player(seed=100), Player("first", 3, lengths, "other", oddness, seed)
        slow.record = player.record
        slow.live = [slow.begin()]
        for number in range(1, 40):
            table.insert("fast", number, player.chunks(4))
            if number % (3 + seed % 6) == 1:  # its episode's last row is about to go, or has gone
                table.insert("slow", number, slow.chunks(2))
            if table.size:
                player.check(all_windows(table))
            assert (table.storage.ids(np.flatnonzero(table.sampler.holds)) >= table.storage.oldest_id).all()
            assert table.size == table.sampler.holds.sum()
            frames_held(table)
        assert table.storage.framed[IMAGE].size == sizes.frame_room(table.layout, 100)[IMAGE]
        assert len(warnings) <= 1
        assert table.rows == 100 or "steps in place of 100" in warnings[0]
        overflowed.append(table.rows < 100)

    overflowed = []
    check()
    assert any(overflowed)


@pytest.mark.usefixtures("_tight")
def test_a_table_of_images_that_are_no_stacks_grows_to_the_capacity_asked_for_and_says_so():
    player = Player(lengths=(1,), padding="other", oddness=1)
    config, layout = player.setup(capacity=200)
    table, plain, warnings = Table(config, layout, 0), Table(config, uncut(layout), 0), []
    table.warn = warnings.append
    fill(player, table, plain)
    np.testing.assert_equal(all_windows(table), all_windows(plain))
    assert ["may take" in warning for warning in warnings] == [True]
    assert table.promised_bytes > sizes.table_bytes(config, layout)


@pytest.mark.usefixtures("_tight")
def test_short_episodes_fill_the_capacity_asked_for_where_whole_stacks_would_not_fit():
    player = Player(lengths=(5,), padding="other")
    config, layout = player.setup(capacity=1000)
    table = Table(config, layout, 0)
    memory = 0.6 * sizes.buffer_bytes(layout, 1000, stacked=False)
    table.spare_memory = lambda: memory - (table.promised_bytes - table.unfilled_bytes)
    fill(player, table, messages=100)
    assert table.rows == 1000
    assert sizes.table_bytes(config, layout) < table.promised_bytes <= memory
    player.check(all_windows(table))


@pytest.mark.usefixtures("_tight")
def test_a_default_table_of_images_that_are_no_stacks_holds_as_many_as_one_of_whole_rows(monkeypatch):
    monkeypatch.setattr(sizes, "_DEFAULT_CAPACITY", 400)
    monkeypatch.setattr(sizes, "_DEFAULT_TABLE_BYTES", 300_000)
    player = Player(lengths=(1,), padding="other", oddness=1)
    config, layout = player.setup(capacity=None)
    table, plain, warnings = Table(config, layout, 0), Table(config, uncut(layout), 0), []
    table.warn = warnings.append
    fill(player, table, plain, messages=30)
    assert plain.rows == plain.capacity <= table.rows < table.capacity
    assert ["set replay.capacity" in warning for warning in warnings] == [True]
    player.check(all_windows(table))


def test_a_single_colour_picture_is_not_taken_apart():
    assert Cut.of((84, 84, 3), "uint8") is None


@pytest.mark.parametrize("shape", [(4, 84, 84), (84, 84, 4), (4, 84, 84, 1)])
def test_a_million_atari_steps_are_promised_under_8_gib(shape):
    player = Player()
    config, _ = player.setup(capacity=10**6)
    spec = EnvSpec(observation=Space(kind="box", shape=shape, dtype="uint8"), action=player.spec.action)
    assert 10**6 * 84 * 84 < sizes.table_bytes(config, Layout.of(config, spec)) < 7.5 * 2**30


def test_frames_whose_hashes_collide_stay_apart(monkeypatch):
    monkeypatch.setattr(frames, "_hash_weights", lambda words: np.zeros(words, np.uint64))
    rows = Player("floats").chunks().columns[IMAGE]
    rows[:2] = 0.0
    rows[1] = -0.0
    cut = Cut.of(rows.shape[1:], "float32")
    found, index = Stacks.of(rows, cut).beyond(np.empty((0, cut.frame_bytes), np.uint8))
    assert np.asarray(Stacks(cut, found, index)).tobytes() == rows.tobytes()


@pytest.mark.parametrize(
    "use",
    [
        lambda rows: rows[None][:, 2:5],
        lambda rows: rows[np.arange(len(rows)) % 2 == 0],
        lambda rows: rows[3],
        lambda rows: rows[:, 1, 2],
        lambda rows: rows[..., 0],
        lambda rows: rows.take(np.array([[1, 1], [0, 4]]), axis=0),
        lambda rows: rows[:6].reshape(2, 3, *rows.shape[1:]),
        lambda rows: np.concatenate([rows[4:], np.asarray(rows)[:2], rows[:1]]),
        lambda rows: np.concatenate([rows[None], rows[None]], axis=1),
        lambda rows: np.concatenate([rows, rows], axis=3),
        lambda rows: np.stack([rows, rows]),
    ],
)
def test_stacks_stand_in_for_their_array(use):
    rows = Player("last").chunks().columns[IMAGE]
    np.testing.assert_array_equal(np.asarray(use(Stacks.of(rows, Cut.of(rows.shape[1:], "uint8")))), use(rows))


def restored(config, layout):
    table = Table(config, layout, 0)
    saver = Snapshot(table, Path("table"))
    return table, saver, saver.restore()


@pytest.mark.parametrize("form", ["last", "booleans", "floats"])
@pytest.mark.parametrize("compress", ["auto", "never"])
def test_a_snapshot_restores_the_same_stacks_in_as_few_frames(form, compress, monkeypatch):
    monkeypatch.setattr(snapshot, "_SEGMENT_ROWS", 32)
    player = Player(form, oddness=0.05)
    config, layout = player.setup(capacity=150, **{"replay.compress": compress})
    table, saver, _ = restored(config, layout)
    for _ in range(2):
        fill(player, table, messages=30, steps=1)
        asyncio.run(saver.save())
    copy, _, warnings = restored(config, layout)
    assert warnings == []
    assert frames_held(copy) <= frames_held(table)
    fill(player, table, copy, messages=3)
    np.testing.assert_equal(all_windows(copy), all_windows(table))


def test_a_damaged_segment_costs_no_frame_of_the_stacks_after_it(monkeypatch):
    monkeypatch.setattr(snapshot, "_SEGMENT_ROWS", 32)
    player = Player()
    config, layout = player.setup()
    table, saver, _ = restored(config, layout)
    fill(player, table, messages=10)
    asyncio.run(saver.save())
    flip(snapshot.segment_path(Path("table"), 1))
    copy, _, (warning,) = restored(config, layout)
    assert "32 rows of replay are lost" in warning
    assert copy.size >= table.size - 32 - 3
    player.check(all_windows(copy))


@pytest.mark.usefixtures("_tight")
@pytest.mark.parametrize("oddness", [0, 1])
def test_a_snapshot_of_whole_rows_opens_and_goes_on_in_frames(oddness, monkeypatch):
    monkeypatch.setattr(snapshot, "_SEGMENT_ROWS", 16)
    player = Player(oddness=oddness)
    config, layout = player.setup(capacity=200)
    old, saver, _ = restored(config, uncut(layout))
    saver._packed = []  # as release 0.1 wrote it
    fill(player, old)
    asyncio.run(saver.save())
    assert json.loads(Path("table/manifest.json").read_text())["format"] == 1

    monkeypatch.setattr("replay.buffer.table.available_memory", lambda: 0)
    table, saver, _ = restored(config, layout)
    assert (table.rows < 200) == bool(oddness)
    newest = all_windows(table)
    np.testing.assert_equal(newest, {name: each[-table.size :] for name, each in all_windows(old).items()})
    fill(player, table, messages=2)
    asyncio.run(saver.save())
    assert json.loads(Path("table/manifest.json").read_text())["format"] == 2
    player.check(all_windows(restored(config, layout)[0]))


@pytest.mark.parametrize(
    ("form", "oddness", "compress", "version"),
    [("last", 0, "auto", 2), ("floats", 0.1, "auto", 2), ("colour", 0, "never", 1)],
)
def test_a_dump_is_written_and_loaded_in_pieces(form, oddness, compress, version, monkeypatch):
    monkeypatch.setattr(dump, "_PIECE_BYTES", 30_000)
    player = Player(form, lengths=(1, 30), padding="zero", oddness=oddness)
    config, layout = player.setup(capacity=200, **{"replay.compress": compress})
    table, loaded, path = Table(config, layout, 0), Table(config, layout, 0), Path("dump")
    fill(player, table)
    dump.write_dump(table, path)
    assert json.loads(read_metadata(path)["covey_replay"])["format"] == version
    assert (path.stat().st_size < 1.5 * 200 * player.frame_bytes) == (version == 2)
    dump.load_dump(loaded, path)
    columns = loaded.storage.episodes().columns
    np.testing.assert_equal(columns[TAG], table.storage.episodes().columns[TAG])
    player.check(columns)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("index:", lambda old: old + 10**6),
        ("index:", lambda old: old - 1),
        ("index:", lambda old: old[:, :3].copy()),
        ("frames:", lambda old: old[:, :9].copy()),
        ("frames:", None),
    ],
)
def test_a_dump_whose_frames_do_not_fit_is_refused(name, change):
    player = Player()
    table, path = Table(*player.setup(), seed=0), Path("dump")
    fill(player, table, messages=3)
    dump.write_dump(table, path)
    tensors = safetensors.numpy.load_file(path)
    old = tensors.pop(name + IMAGE)
    header = {"covey_replay": read_metadata(path)["covey_replay"]}
    safetensors.numpy.save_file(tensors | ({name + IMAGE: change(old)} if change else {}), "changed", header)
    with pytest.raises(InputError, match="cannot be used"):
        dump.load_dump(Table(*player.setup(), seed=0), Path("changed"))

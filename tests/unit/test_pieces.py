"""Rollouts and rounds that are too large for one message."""

import math

import numpy as np
import pytest
from offline import toy_config
from test_queue import Bench, Counting

from actor.collection.collector import Collector
from actor.collection.pace import rollout_threshold
from actor.collection.pieces import rollout_pieces, split
from actor.environments import open_environment
from common.data.chunks import Chunks
from common.data.layout import Layout
from common.data.sizes import check_batch_fits, table_capacity
from common.errors import MessageError
from replay.base_table import Origin
from replay.tables import make_table


def rollouts(bench):
    collector = Collector(open_environment(bench.config.env, 2), bench.config, 0)
    for ticks in (30, 1, 17):
        for _ in range(ticks):
            collector.advance(Counting())
        yield collector.take_rollout()
    yield collector.cut_off()  # only chunks of no steps


def real_values(windows):
    """Leaves out what is stored before a window's first step, of which only the action is ever read."""
    return windows | {name: windows[name][:, 1:] for name in ("reward", "log_prob", "pre_squash")}


@pytest.mark.parametrize("most_windows", [1, 2, 3, 7, 1000])
def test_pieces_give_the_same_round_as_the_whole_rollout(most_windows):
    whole, pieced = Bench("ppo"), Bench("ppo")
    layout, sequence = whole.table.layout, 0
    for update, rollout in enumerate(rollouts(whole)):
        origin = Origin(0, 1, update)
        whole.ask(update)
        whole.table.insert("a", update + 1, rollout, origin)
        pieces = list(split(rollout, layout, 4, most_windows))
        for piece in pieces:
            assert not pieced.ask(update)
            assert (-(-piece.length // 4)).sum() <= most_windows
            sequence += 1
            checked = Chunks.checked(piece.flattened(), layout)
            pieced.table.insert("a", sequence, checked, origin, more=piece is not pieces[-1])
        assert pieced.ask(update) == whole.ask(update) == (rollout.steps > 0)
        if rollout.steps:
            np.testing.assert_equal(real_values(pieced.read()), real_values(whole.read()))


def test_only_a_rollout_that_is_large_is_split(monkeypatch):
    bench = Bench("ppo")
    rollout, layout, window = next(rollouts(bench)), bench.table.layout, bench.config.needs.window
    assert rollout_pieces(rollout, layout, window) == [rollout]
    monkeypatch.setattr("actor.collection.pieces.MOST_WINDOW_BYTES", 1000)
    monkeypatch.setattr("actor.collection.pieces.PIECE_BYTES", 500)
    pieces = rollout_pieces(rollout, layout, window)
    assert len(pieces) > 5
    assert sum(piece.steps for piece in pieces) == rollout.steps


def test_the_pieces_of_an_actor_that_never_finishes_are_counted():
    bench = Bench("ppo")
    steps = bench.table.insert("a", 1, next(rollouts(bench)), Origin(0, 1, 0), more=True)
    assert bench.table.is_mid_rollout("a")
    bench.table.close_episodes("a")
    assert (bench.table.counters["stale_steps"], bench.table.is_mid_rollout("a")) == (steps, False)


def test_the_pieces_of_a_rollout_that_was_given_up_are_not_joined_to_the_next():
    bench = Bench("ppo")
    bench.ask(1)
    old, new, *_ = rollouts(bench)
    bench.table.insert("a", 1, old, Origin(0, 1, 0), more=True)
    bench.table.insert("a", 3, new, Origin(0, 1, 1))
    assert bench.read()["valid"][:, 1:].sum() == new.steps
    assert bench.table.counters["stale_steps"] == old.steps


def test_a_rollout_without_end_is_refused_and_so_is_a_piece_for_a_replay_buffer():
    bench = Bench("ppo")
    rollout = next(rollouts(bench))
    bench.table._most_rollout_rows = rollout.steps  # its padding counts too
    bench.table.insert("a", 1, rollout, more=True)
    with pytest.raises(MessageError, match="a rollout may have at most"):
        bench.table.insert("a", 2, rollout, more=True)
    with pytest.raises(MessageError, match="only an on-policy rollout"):
        make_table(toy_config("Tagged"), bench.table.layout, 0).insert("a", 1, rollout, more=True)


def test_a_round_goes_to_the_learner_in_pieces_and_an_old_learner_gets_what_fits(monkeypatch):
    monkeypatch.setattr("replay.rollouts.queue.PIECE_BYTES", 1000)
    monkeypatch.setattr("replay.rollouts.queue.MAX_MESSAGE_BYTES", 1000 + (1 << 19))
    bench = Bench("ppo")
    bench.ask(0)
    steps = bench.deliver("a", ticks=40)
    batch = bench.table.sample(0, 1)
    pieces = bench.table.pieces_of(batch, reader_joins_them=True)
    assert all(sum(column.nbytes for column in piece.values()) <= 1000 for piece in pieces)
    np.testing.assert_equal({name: np.concatenate([each[name] for each in pieces], 1) for name in batch}, batch)
    (first,) = bench.table.pieces_of(batch, reader_joins_them=False)
    assert 0 < bench.table.counters["stale_steps"] == steps - first["valid"][..., 1:].sum()


def test_default_ppo_takes_hundreds_of_copies_of_large_pictures():
    sizes = {"env__copies": 256, "algorithm__rollout_steps": None, "algorithm__sequence_length": 32}
    config = toy_config("Picture", algorithm__name="ppo", env__kwargs__shape=[4, 84, 84], **sizes)
    layout = Layout.of(config, open_environment(config.env, 1).spec)
    check_batch_fits(config, layout)
    assert table_capacity(config, layout) > config.needs.rollout_steps == 256 * 128


@pytest.mark.parametrize(
    ("steps", "copies", "missing", "ticks"),
    [(4096, 128, 0, 32), (4096, 128, 1, 32), (4096, 128, 9, 34), (100, 16, 0, 7), (64, 2, 0, 32), (5, 1, 0, 5)],
)
def test_a_few_steps_that_resets_cost_do_not_add_a_tick_to_a_rollout(steps, copies, missing, ticks):
    assert math.ceil(rollout_threshold(steps, copies) / (copies - missing)) == ticks

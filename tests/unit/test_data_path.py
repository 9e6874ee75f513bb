"""Chunker and table together, against a plain record of what happened."""

import itertools
import random
from collections import Counter, defaultdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from offline import Offline, toy_config

from actor.collection.chunker import Chunker
from actor.environments import open_environment
from actor.environments.interface import Outcome, Rows, Tick
from common.data import codec
from common.data.chunks import RUNNING, TERMINATED, TRUNCATED, Chunks
from common.data.layout import Layout
from common.v1.replay_pb2 import InsertRequest
from replay.buffer.table import Table

SPEC = open_environment(toy_config("Tagged").env, 1).spec


class Scene:
    """Agents that appear, decide at different ticks, end and vanish. `record` is the slow reference."""

    def __init__(self, actor, layout, rng, record, lengths):
        self.actor, self.rng, self.record, self.lengths = actor, rng, record, lengths
        self.chunker, self.numbers, self.live = Chunker(toy_config("Tagged"), layout), itertools.count(), {}

    def rows(self, agents):
        tags = np.array([(self.actor, episode, t) for episode, t in agents], int).reshape(-1, 3)
        return Rows(tags[:, 1], {"observation": tags}, reward_for(tags[:, 2] - 1))

    def tick(self):
        while len(self.live) < 3:
            self.live[next(self.numbers)] = [-1, self.rng.choice(self.lengths)]
        deciding, ended, outcomes, lost = [], [], [], []
        for episode in self.rng.sample(sorted(self.live), self.rng.randint(1, 3)):
            t, length = self.live[episode]
            if t >= 0 and self.rng.random() < 0.05:
                lost.append(episode)
                self.record[self.actor, episode] = (t, TRUNCATED)
            elif t + 1 == length:
                ended.append((episode, t + 1))
                outcomes.append(Outcome(episode, self.rng.random() < 0.5, 0, length))
                self.record[self.actor, episode] = (t + 1, TERMINATED if outcomes[-1].terminated else TRUNCATED)
            else:
                deciding.append((episode, t + 1))
                self.live[episode][0] += 1
                self.record[self.actor, episode] = (t + 1, RUNNING)
                continue
            del self.live[episode]
        rows = self.rows(deciding)
        self.chunker.add_endings(Tick(rows, self.rows(ended) if ended else None, outcomes, lost), {})
        t = rows.observed["observation"][:, 2:]
        self.chunker.add_decisions(rows, {"continuous": action_at(t), "state": t.astype(np.float32)})


def reward_for(t):
    return t * 0.5


def action_at(t):
    return np.float32((t + 1) / 100)


def through_the_wire(chunks, layout):
    message = InsertRequest()
    codec.encode(chunks.flattened(), message.columns)
    return Chunks.checked(codec.decode(message.columns), layout)


def expected_window(start, record, window, earliest):
    actor, episode, t = start
    length, ending = record[actor, episode]
    times = np.arange(t - window.burn_in, t + window.steps + 1)
    held = times.clip(earliest, length)
    return {
        "observation": [(actor, episode, each) for each in held],
        "valid": times == held,
        "terminal": ending == TERMINATED and held[-1] == length,
        "state": held[: window.burn_in + 1, None],
    }


def build(burn_in, trained, n_step, capacity):
    config = toy_config(
        "Tagged",
        network__memory="gru",
        network__memory_size=1,
        algorithm__burn_in=burn_in,
        algorithm__sequence_length=trained,
        algorithm__n_step=n_step,
        env__copies=1,
        replay__min_size=1,
        replay__capacity=capacity,
    )
    layout = Layout.of(config, SPEC)
    return config.needs.window, layout, Table(config, layout, seed=0)


windows = dict(burn_in=st.integers(0, 3), trained=st.integers(1, 4), n_step=st.integers(1, 4), seed=st.integers(0, 999))  # noqa: C408


@settings(derandomize=True, deadline=None, max_examples=40)
@given(**windows, capacity=st.sampled_from([41, 64, 5000]), lengths=st.sampled_from([(1, 3, 5), (2, 17, 40)]))
def test_every_window_equals_a_plain_loops(burn_in, trained, n_step, seed, capacity, lengths):
    window, layout, table = build(burn_in, trained, n_step, capacity)
    rng, record, checked = random.Random(seed), {}, 0
    scenes = [Scene(actor, layout, rng, record, lengths) for actor in range(3)]
    for sequence in range(1, 70):
        scene = rng.choice(scenes)
        for _ in range(rng.randint(1, 5)):
            scene.tick()
        if chunks := scene.chunker.take():
            table.insert(str(scene.actor), sequence, through_the_wire(chunks, layout))
        starts = np.flatnonzero(table.sampler.holds)
        assert len(starts) == table.sampler.size
        found = table.storage.windows(starts)
        for index in rng.sample(range(len(starts)), min(10, len(starts))):
            tags, valid = found["observation"][index], found["valid"][index]
            earliest = 0 if capacity == 5000 else tags[0, 2]  # a small ring may have lost the burn-in
            for name, value in expected_window(tags[burn_in], record, window, earliest).items():
                np.testing.assert_array_equal(found[name][index], value, name)
            steps = tags[burn_in + 1 :, 2][valid[burn_in + 1 :]] - 1
            assert len(steps) == window.steps or record[tuple(tags[0, :2])][1] != RUNNING
            np.testing.assert_array_equal(found["reward"][index, burn_in + 1 :][: len(steps)], reward_for(steps))
            np.testing.assert_array_equal(found["continuous"][index, burn_in + 1 :, 0][: len(steps)], action_at(steps))
            checked += 1
    assert checked > 100


@settings(derandomize=True, deadline=None, max_examples=40)
@given(**windows, farewell=st.booleans())
def test_every_step_is_trained_on_in_exactly_one_window(burn_in, trained, n_step, seed, farewell):
    _, layout, table = build(burn_in, trained, n_step, 5000)
    rng, record = random.Random(seed), {}
    scene = Scene(0, layout, rng, record, (1, 3, 5, 12))
    for sequence in range(1, 60):
        for _ in range(rng.randint(1, 4)):
            scene.tick()
        if chunks := scene.chunker.take(closing=farewell and sequence == 59):
            table.insert("0", sequence, chunks)
            table.insert("0", sequence, chunks)  # as after a reconnect
    if not farewell:
        table.close_episodes("0")
    found = table.storage.windows(np.flatnonzero(table.sampler.holds))
    rows = slice(burn_in, burn_in + trained)
    trained_on = Counter(map(tuple, found["observation"][:, rows][found["valid"][:, 1:][:, rows]].tolist()))
    assert trained_on == Counter((0, episode, t) for (_, episode), (length, _) in record.items() for t in range(length))
    assert table.limiter.inserted == trained_on.total()
    assert table.storage.rows == trained_on.total() + sum(length > 0 for length, _ in record.values())


def test_an_environment_that_reuses_its_buffer_is_stored_as_it_was():
    offline = Offline("Tagged", env__copies=1, algorithm__n_step=1).collect(31)
    storage, episodes = offline.table.storage, defaultdict(list)
    for (_, episode, t), reward in zip(
        storage.columns["observation"][: storage.rows], storage.columns["reward"], strict=False
    ):
        episodes[episode].append((t, reward))
    # The first reward is the integer 0, and the later ones must not be rounded to match.
    assert [(0, 0), (1, 0), (2, 0.5), (3, 1), (4, 1.5), (5, 2)] in episodes.values()
    assert {len(rows) for rows in episodes.values()} >= {2, 4, 6}


def test_refreshed_states_land_where_the_next_window_starts_its_burn_in():
    _, layout, table = build(burn_in=1, trained=3, n_step=1, capacity=100)
    columns = {name: column.zeros(10 - (name in layout.per_step)) for name, column in layout.columns.items()}
    table.insert("a", 1, Chunks(*(np.array([value]) for value in (0, 0, 9, TERMINATED)), columns))
    table.apply_priority_update(table.instance, {"key": np.array([3]), "state": np.float32([[7]])})
    assert table.storage.windows(np.array([0, 3, 6]))["state"][:, 0, 0].tolist() == [0, 0, 7]


@pytest.mark.parametrize("memory", ["gru", "lstm"])
def test_images_cost_at_most_a_frame_and_a_quarter_a_step(memory):
    shape = [84, 84, 3]
    offline = Offline(
        "Picture",
        env__kwargs={"shape": shape, "length": 200},
        env__copies=2,
        network__memory=memory,
        replay__capacity=1000,
    )
    for _ in range(100):
        offline.collect(4)  # short chunks, whose first observations repeat the last ones
    storage = offline.table.storage
    arrays = [*storage.columns.values(), *vars(storage).values(), *vars(offline.table.sampler).values()]
    slot_bytes = sum(array.nbytes for array in arrays if isinstance(array, np.ndarray)) / storage.capacity
    assert storage.columns["observation"].dtype == np.uint8
    assert 1 < slot_bytes * storage.rows / offline.table.limiter.inserted / np.prod(shape) <= 1.25

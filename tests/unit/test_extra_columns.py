"""Outputs of the policy that an algorithm asks to have stored with each step."""

import asyncio
from pathlib import Path

import numpy as np
import pytest
from central import served
from offline import toy_config

from actor.collection.collector import Collector
from actor.environments import open_environment
from common.data import codec
from common.data.chunks import Chunks
from common.data.layout import Layout
from common.data.needs import DataNeeds
from common.data.window import Window
from common.errors import InputError, MessageError
from common.policy.exported import Version
from common.v1.replay_pb2 import InsertRequest
from replay.base_table import Origin
from replay.persistence.dump import load_dump, write_dump
from replay.persistence.snapshot import Snapshot
from replay.tables import make_table

EXTRA = {"value": (), "grid": (2, 3)}
IMITATION = ("demonstrations", "is_offline", "demonstrated_windows")
GRID = np.arange(6, dtype=np.float32).reshape(2, 3)


class Declared:
    """A config with these needs in place of its own. It has no `algorithm`, since the data path must not read one."""

    def __init__(self, needs, **overrides):
        config = toy_config("Tagged", env__copies=2, env__kwargs__lengths=[1, 3, 14], **overrides)
        self.needs = needs
        for name in ("env", "actor", "network", "replay", "rnd", "evolution", "least_capacity", *IMITATION):
            setattr(self, name, getattr(config, name))


def declared(table="replay", extra_columns=EXTRA, priority_discount=None, **overrides):
    needs = DataNeeds(
        table=table,
        window=Window(0, 2, 1),
        batch_size=8,
        extra_columns=extra_columns,
        priority_discount=priority_discount,
        rollout_steps=40,
    )
    return Declared(needs, **overrides)


def value_at(t):
    return np.float32(t + 10)


def grid_at(t):
    return np.float32(t)[:, None, None] + GRID


class Policy:
    """Its outputs follow from the step's number, which the environment shows."""

    version = Version()
    warm_up = False

    def run(self, inputs):
        t = inputs["observation"][:, 2]
        return {"continuous": np.zeros((len(t), 1), np.float32), "value": value_at(t), "grid": grid_at(t)}


def empty_table(config):
    table = make_table(config, Layout.of(config, open_environment(config.env, 1).spec), seed=0)
    table.set_readers([0])
    return table


def collect(config, policy, steps=20):
    collector = Collector(open_environment(config.env, 2), config, seed=0)
    for _ in range(1 + steps):  # the first only resets
        collector.advance(policy)
    return collector.take_rollout() if config.needs.on_policy else collector.cut_off()


def filled_table(config, policy=None):
    table = empty_table(config)
    message = InsertRequest()
    codec.encode(collect(config, policy or Policy()).flattened(), message.columns)
    table.insert("actor", 1, Chunks.checked(codec.decode(message.columns), table.layout), Origin())
    return table


def check_batch(table):
    """Each step's columns are in the row after the observation that was acted on."""
    batch = {name: column[0] for name, column in table.sample(0, 1).items()}
    is_step = batch["valid"][:, 1:]
    t = batch["observation"][:, :-1, 2][is_step]
    assert len(set(t.tolist())) > 2
    assert batch["value"].dtype == batch["grid"].dtype == np.float32
    np.testing.assert_array_equal(batch["value"][:, 1:][is_step], value_at(t))
    np.testing.assert_array_equal(batch["grid"][:, 1:][is_step], grid_at(t))
    return batch


@pytest.mark.parametrize("warm_up", [False, True])
@pytest.mark.parametrize("table", ["replay", "queue", "rounds"])
def test_they_arrive_in_windows_beside_their_steps(table, warm_up):
    policy = Policy()
    policy.warm_up = warm_up
    check_batch(filled_table(declared(table), policy))


def test_a_column_named_value_does_not_switch_on_first_priorities():
    assert "priority" not in check_batch(filled_table(declared(replay__sampler="proportional")))


@pytest.mark.parametrize("max_steps", [None, 4], ids=["terminated", "truncated"])
def test_value_and_first_priorities_work_together(max_steps):
    both = declared(priority_discount=0.5, replay__sampler="proportional", env__max_steps=max_steps)
    check_batch(filled_table(both))
    steps = 72  # both copies have just ended an episode, so none is cut off
    priorities = collect(both, Policy(), steps).columns["priority"]
    alone = collect(declared(extra_columns={}, priority_discount=0.5, env__max_steps=max_steps), Policy(), steps)
    assert "value" not in alone.columns
    np.testing.assert_array_equal(priorities, alone.columns["priority"])
    # A step that bootstraps has |t/2 + 0.5 (t + 11) - (t + 10)| = 4.5, and a terminal one t/2 + 10.
    assert set(priorities.tolist()) == ({4.5, 10, 11} if max_steps else {4.5, 10, 11, 16.5})


def test_they_survive_a_snapshot():
    asyncio.run(Snapshot(filled_table(declared()), Path("table")).save())
    restored = empty_table(declared())
    Snapshot(restored, Path("table")).restore()
    check_batch(restored)


def test_a_dump_keeps_them_and_one_without_them_is_refused():
    path = Path("steps.safetensors")
    write_dump(filled_table(declared(priority_discount=0.5)), path)
    loaded = empty_table(declared())
    assert load_dump(loaded, path) == load_dump(empty_table(declared(extra_columns={})), path) == 40
    check_batch(loaded)
    with pytest.raises(InputError, match=r"grid should be float32\[40, 6\]"):
        load_dump(empty_table(declared(extra_columns={"grid": (6,)})), path)
    with pytest.raises(InputError, match="this run needs hunch"):
        load_dump(empty_table(declared(extra_columns={"hunch": ()})), path)


def test_they_come_back_from_central_inference():
    with served(Policy().run) as learner:
        check_batch(filled_table(declared(priority_discount=0.5), learner.connect()))


@pytest.mark.parametrize("priority_discount", [None, 0.5])
def test_the_graph_is_asked_for_them(priority_discount):
    decided = empty_table(declared(priority_discount=priority_discount)).layout.decided
    assert {name: column.shape for name, column in decided.items()} == {"continuous": (1,)} | EXTRA


@pytest.mark.parametrize(
    ("extra_columns", "message"),
    [
        *(({name: ()}, f"cannot be named '{name}'") for name in ("reward", "priority", "valid", "length", "step")),
        ({"observation/0": ()}, "cannot be named"),
        ({"grid": (0,)}, "each size must be 1 or more"),
        ({"value": (2,)}, "first priorities need value to be one number"),
        ({"hunch": ()}, r"hunch should be float32\[2\], but is missing"),
        ({"grid": (6,)}, r"grid should be float32\[2, 6\], but is float32\[2, 2, 3\]"),
    ],
)
def test_a_declaration_that_cannot_be_met_is_refused(extra_columns, message):
    with pytest.raises(InputError, match=message):
        collect(declared(extra_columns=extra_columns, priority_discount=0.5), Policy())


def test_replay_refuses_one_that_is_not_finite():
    arrays = collect(declared(), Policy()).flattened()
    arrays["grid"][3, 1, 1] = np.nan
    with pytest.raises(MessageError, match="grid holds nan"):
        Chunks.checked(arrays, empty_table(declared()).layout)

"""Copies in child processes, several to a process."""

import os
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest

from actor.environments import open_environment
from actor.environments.group import joined_outcomes
from actor.environments.gymnasium import processes, shared_rows
from actor.environments.gymnasium.copies import GymnasiumCopies
from actor.environments.gymnasium.subprocess_copies import SubprocessCopies
from actor.environments.interface import Outcomes
from common.config.environments import GymnasiumConfig
from common.config.loading import load_config
from common.errors import InputError
from common.policy.noise import Noise, random_actions

NESTED = GymnasiumConfig(id="vectors:single", kwargs={"nested": True, "mask": "info"})


def play(environment, ticks):
    noise = Noise(environment.spec, np.random.default_rng(0))
    played = [environment.reset(3)]
    for _ in range(ticks):
        rows = played[-1].deciding
        draws = noise.draw(len(rows.episodes))
        played.append(environment.step(random_actions(environment.spec, draws, rows.observed.get("mask"))))
    return played


def no_room(*_):
    raise OSError(28, "No space left on device")


@pytest.mark.parametrize("memory", ["anonymous", "file", "none"])
def test_a_process_gives_what_its_copies_do_and_leaves_no_name_behind(monkeypatch, memory):
    monkeypatch.setattr(shared_rows.tempfile, "tempdir", str(Path.cwd()))
    if memory == "file":
        monkeypatch.delattr(os, "memfd_create", raising=False)
    if memory == "none":
        monkeypatch.setattr(shared_rows, "NewBlock", no_room)
    with closing(SubprocessCopies(NESTED, 3, None)) as apart, closing(GymnasiumCopies(NESTED, 3, None)) as here:
        assert not list(Path.cwd().glob("covey-rows-*"))
        found = play(apart, 30)
        expected = play(here, 30)
    assert ["No space left" in note for note in found[0].notes] == [True] * (memory == "none")
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_equal((one.deciding, one.ended), (other.deciding, other.ended))
        assert list(one.outcomes) == list(other.outcomes)


def test_a_process_that_dies_costs_only_its_own_episodes():
    with closing(open_environment(GymnasiumConfig(id="vectors:Process", processes=2), 5)) as environment:
        ticks = play(environment, 20)
        pids = {int(outcome.metrics["process"]) for tick in ticks for outcome in tick.outcomes}
        assert len(pids) == 2
        psutil.Process(min(pids)).kill()
        tick = environment.step({"discrete": np.zeros((5, 1), np.int32)})
        assert "process ended" in tick.problems[0]
        assert len(tick.lost) in (2, 3)
        assert set(tick.lost) < set(ticks[-1].deciding.episodes)
        while len(tick.deciding.episodes) < 5:
            tick = environment.step({"discrete": np.zeros((len(tick.deciding.episodes), 1), np.int32)})
        assert len(set(tick.deciding.episodes)) == 5


@pytest.mark.long
@pytest.mark.parametrize(("fault", "named"), [("hang", "step_timeout"), ("exit", "status 3")])
def test_a_vector_environment_in_a_process_is_started_again(fault, named):
    env = GymnasiumConfig(id="vectors:Trails", kwargs={"fault": fault}, processes=1, step_timeout=1)
    with closing(open_environment(env, 4)) as environment:
        ticks = play(environment, 22)
    index, failed = next((index, tick) for index, tick in enumerate(ticks) if tick.problems)
    assert named in failed.problems[0]
    assert any(tick.outcomes for tick in ticks[index:])


@pytest.mark.parametrize(
    ("keys", "count"),
    [
        ({"id": "Pendulum-v1"}, 2),
        ({"id": "MinAtar/Breakout-v1", "wrappers": ["FlattenObservation"]}, 2),
        ({"id": "Pendulum-v1", "processes": "each"}, 6),
        ({"id": "shop:Shop", "processes": 4}, 4),
        ({"id": "shop:Shop", "processes": 9}, 6),
        ({"id": "Pendulum-v1", "wrappers": ["shop:Wrapper"]}, None),
    ],
)
def test_copies_share_a_process_only_where_that_is_asked_for_or_known_to_be_safe(monkeypatch, keys, count):
    monkeypatch.setattr(processes, "available_cores", lambda: 2)
    assert processes._count(GymnasiumConfig(subprocess=True, **keys), 6) == count


def test_the_users_own_environment_gets_a_process_for_each_copy(monkeypatch):
    monkeypatch.setattr(processes, "available_cores", lambda: 1)
    with closing(open_environment(GymnasiumConfig(id="vectors:Process", subprocess=True), 2)) as environment:
        ticks = play(environment, 20)
    assert len({outcome.metrics["process"] for tick in ticks for outcome in tick.outcomes}) == 2
    assert "env.processes" in ticks[0].notes[0]


@pytest.mark.parametrize("keys", [{"processes": 0}, {"processes": True}, {"processes": 2, "subprocess": False}])
def test_a_number_of_processes_that_makes_no_sense_is_refused(keys):
    with pytest.raises(InputError, match=r"env.processes"):
        load_config({"env": {"id": "Pendulum-v1"} | keys})


def test_outcomes_by_column_are_joined_with_their_gaps():
    one = Outcomes(*map(np.array, ([1], [True], [2.0], [3])), metrics={"cost": np.array([4.0])})
    other = Outcomes(*map(np.array, ([5], [False], [6.0], [7], [1.0])))
    joined = joined_outcomes([one, (), other])
    assert isinstance(joined, Outcomes)
    assert list(joined) == [*one, *other]

"""Native vector environments, which must give just what ordinary copies of the same task give."""

import json
import subprocess
import sys
from collections import defaultdict
from contextlib import closing

import gymnasium
import numpy as np
import pytest
import vectors
from offline import toy_config

from actor.collection.chunker import Chunker
from actor.environments import open_environment
from actor.environments.interface import Outcomes
from actor.environments.viewing import open_for_video
from common.config.environments import GymnasiumConfig, as_first_release_meant
from common.config.loading import load_config
from common.config.tasks import Task
from common.data.layout import Layout
from common.errors import CoveyError, InputError
from covey.probe.probing import probe

HAS_MODES = hasattr(gymnasium.vector, "AutoresetMode")
needs_modes = pytest.mark.skipif(not HAS_MODES, reason="Gymnasium 1.0 resets only in the next step")
BATCH_MODES = ["next_step", *(pytest.param(mode, marks=needs_modes) for mode in ("same_step", "disabled"))]


def section(env_id, **keys):
    return GymnasiumConfig(id=env_id if "-v" in env_id else f"vectors:{env_id}", **keys)


def decide(spec, rows):
    """A policy that depends on the observation alone, so that it is the same in whatever order the rows come."""
    name = next(name for name, column in rows.observed.items() if column.shape[1:] == (4,))
    key = np.nan_to_num(rows.observed[name][:, :3]).sum(axis=1).astype(np.int32)
    choice = key * key % spec.branches[0]
    if spec.masked:
        choice = np.where(rows.observed["mask"][np.arange(len(key)), choice], choice, (choice + 1) % 3)
    push = {"continuous": np.stack([key % 3 - 1, key % 2], axis=1).astype(np.float32)} if spec.continuous else {}
    return {"discrete": choice[:, None].astype(np.int32)} | push


def play(env, ticks=40, copies=4, episodes=None, limit=None, task=None):
    with closing(open_environment(env, copies, limit)) as environment:
        played = [environment.reset(5, episodes, task)]
        for _ in range(ticks):
            played.append(environment.step(decide(environment.spec, played[-1].deciding)))
    return environment.spec, played


def said(ticks, kind):
    return " | ".join(text for tick in ticks for text in getattr(tick, kind))


def outcomes(ticks):
    return [outcome for tick in ticks for outcome in tick.outcomes]


def stored(env, ticks=40, with_outcomes=True):
    """What replay would get of each whole episode, and its outcome, by the copy and episode that it observes."""
    spec, played = play(env, ticks)
    config = toy_config("vectors:single")
    layout = Layout.of(config, spec)
    chunker = Chunker(config, layout)
    for tick in played:
        if tick.ended:
            chunker.add_endings(tick, {})
        chunker.add_decisions(tick.deciding, decide(spec, tick.deciding))
    chunks = chunker.take(closing=True)
    ended = {outcome.episode: outcome[1:] if with_outcomes else outcome[1:4] for outcome in outcomes(played)}
    episodes = {}
    for episode, ending, rows in each_chunk(chunks, layout):
        if episode in ended:
            name = next(name for name, column in rows.items() if np.shape(column)[1:] == (4,))
            episodes[tuple(rows[name][0][:2])] = (list(rows.values()), ending, ended[episode])
    assert len(episodes) == len(ended)
    return episodes


def each_chunk(chunks, layout):
    columns = chunks.columns
    steps = np.cumsum([0, *chunks.length])
    for index, episode in enumerate(chunks.episode):
        start, end = steps[index : index + 2]
        rows = {name: columns[name][start + index : end + index + 1].tolist() for name in layout.per_observation}
        rows |= {name: columns[name][start:end].tolist() for name in layout.per_step}
        yield episode, chunks.ending[index], rows


def assert_same(found, expected):
    assert len(found) >= 16
    assert len({ending for _, ending, _ in found.values()}) == 2  # some terminate, and some are truncated
    assert found == {key: expected[key] for key in found}
    for copy, episode in found:
        assert episode == 0 or (copy, episode - 1) in found


@pytest.mark.parametrize("mode", BATCH_MODES)
@pytest.mark.parametrize(
    "kwargs", [{}, {"nested": True}, {"mask": "info"}, {"nested": True, "mask": "observation"}], ids=str
)
def test_a_batch_stores_what_ordinary_copies_do(mode, kwargs):
    metrics = {"metrics": {"cost": "sum", "deep/steps": "mean"}}
    expected = stored(section("single", kwargs=kwargs, **metrics), 50)
    assert_same(stored(section("batch", kwargs=kwargs | {"mode": mode}, **metrics)), expected)


@pytest.mark.parametrize(
    ("both", "mode"),
    [
        ({"kwargs": {"mask": "method"}}, "next_step"),
        ({"metrics": {"cost": "max", "deep/steps": "min"}}, "next_step"),
        pytest.param({"metrics": {"cost": "last"}}, "same_step", marks=needs_modes),
        *(pytest.param({"max_steps": 3}, mode, marks=needs_modes) for mode in vectors.MODES),
        *(pytest.param({"reset_options": {"start": 7}}, mode, marks=needs_modes) for mode in ("next_step", "disabled")),
    ],
    ids=str,
)
def test_a_batch_follows_the_config_as_ordinary_copies_do(both, mode):
    env = section("batch", **both | {"kwargs": both.get("kwargs", {}) | {"mode": mode}})
    assert_same(stored(env), stored(section("single", **both), 50))


@needs_modes
def test_a_copy_that_was_reset_in_the_same_step_is_reset_again_with_the_options():
    _, ticks = play(section("batch", kwargs={"mode": "same_step"}, reset_options={"start": 7}))
    rows = np.concatenate([tick.deciding.observed["observation"] for tick in ticks])
    assert rows[rows[:, 2] == 0, 3].tolist() == [7] * (4 + len(outcomes(ticks)))


def test_a_final_observation_that_the_reset_overwrites_is_noticed(monkeypatch):
    step = vectors.Trails.step
    monkeypatch.setattr(vectors.Trails, "step", lambda self, turns: (*step(self, turns)[:4], {"final_obs": self.state}))
    _, ticks = play(section("Trails", kwargs={"mode": "same_step"}))
    assert said(ticks, "doubts").count("equals the next episode's first observation") == 1


@pytest.mark.long
def test_a_batch_in_processes_stores_the_same():
    assert_same(stored(section("batch", kwargs={"in_processes": True})), stored(section("single"), 50))


@pytest.fixture
def numbered(monkeypatch):
    monkeypatch.setattr(vectors.Numbered, "made", 0)
    return stored(section("Numbered", max_steps=vectors.LIMIT), 50, with_outcomes=False)


@pytest.mark.parametrize(
    "keys",
    [
        *({"kwargs": {"mode": mode}} for mode in vectors.MODES),
        *({"kwargs": {"mode": mode, "declares": False}} for mode in ("next_step", "same_step")),
        {"kwargs": {"mode": "disabled", "declares": False}, "autoreset": "disabled"},
        {"kwargs": {"mode": "same_step"}, "subprocess": True},
    ],
    ids=str,
)
def test_a_vector_environment_of_arrays_stores_what_ordinary_copies_do(numbered, keys):
    assert_same(stored(section("Trails", **keys), with_outcomes=False), numbered)


def test_tensors_go_in_and_come_out(numbered):
    assert_same(stored(section("Tensors"), with_outcomes=False), numbered)
    _, ticks = play(section("Tensors"))
    assert all(isinstance(tick.outcomes, Outcomes) for tick in ticks if tick.ended)
    assert outcomes(ticks)[0].metrics == {"log/speed": 2.5}
    assert not said(ticks, "doubts")


def test_torch_is_not_imported_for_a_vector_environment():
    code = "import sys; from actor.environments import *; open_environment(GymnasiumConfig(id='CartPole-v1'), 2)"
    subprocess.run([sys.executable, "-c", f"{code}; assert 'torch' not in sys.modules"], check=True, timeout=60)


def test_without_a_final_observation_a_truncated_step_is_left_out_and_the_user_is_told():
    env = section("Trails", kwargs={"mode": "same_step", "gives_final": False})
    assert said(play(env)[1], "doubts").count("is not trained on") == 1
    found = stored(env)
    expected = stored(section("Trails", kwargs={"mode": "same_step"}))
    assert found.keys() == expected.keys()
    assert len({ending for _, ending, _ in found.values()}) == 2
    for key, (columns, ending, outcome) in expected.items():
        assert found[key][1:] == (ending, outcome)
        if outcome[0]:  # it terminated, so its last observation is never used
            assert found[key][0][1:] == columns[1:]
        else:
            assert found[key][0] == [column[:-1] for column in columns]


@pytest.mark.parametrize("mode", vectors.MODES)
def test_just_the_first_episodes_to_start_are_played(mode):
    _, ticks = play(section("Trails", kwargs={"mode": mode}), copies=8, episodes=3)
    assert [outcome.length for outcome in outcomes(ticks)] == [1, 2, 3]
    assert not len(ticks[-1].deciding.episodes)
    _, ticks = play(section("Trails", kwargs={"mode": mode}), copies=3, episodes=11)
    assert sorted(outcome.episode for outcome in outcomes(ticks)) == list(range(11))


@pytest.mark.parametrize("mode", ["next_step", "same_step"])
def test_a_step_limit_holds_where_single_copies_cannot_be_reset(mode):
    _, ticks = play(section("Trails", kwargs={"mode": mode, "limit": 99}), 200, limit=2)
    assert {outcome.length for outcome in outcomes(ticks)} == {1, 2}
    assert all(len(tick.deciding.episodes) for tick in ticks)
    steps = defaultdict(list)
    for rows in (rows for tick in ticks for rows in (tick.ended, tick.deciding) if rows):
        for episode, observation in zip(rows.episodes, rows.observed["observation"], strict=True):
            steps[episode].append(observation[2])
    assert all(each == list(range(len(each))) for each in steps.values())


@pytest.mark.parametrize("mode", vectors.MODES)
@pytest.mark.parametrize(("fault", "named"), [("nan", "observation holds nan"), ("raise", "the solver diverged")])
def test_a_fault_costs_only_the_episodes_that_it_touches(mode, fault, named):
    _, ticks = play(section("Trails", kwargs={"mode": mode, "fault": fault}), 60)
    index, failed = next((index, tick) for index, tick in enumerate(ticks) if tick.problems)
    assert named in failed.problems[0]
    under_way = ticks[index - 1].deciding.episodes.tolist()
    assert failed.lost == (under_way[-1:] if fault == "nan" else under_way)
    assert len(outcomes(ticks[index:])) > 10
    assert not {outcome.episode for outcome in outcomes(ticks)} & {each for tick in ticks for each in tick.lost}
    assert all(np.isfinite(tick.deciding.observed["observation"]).all() for tick in ticks)


@pytest.mark.parametrize("mode", vectors.MODES)
@pytest.mark.parametrize("fault", ["always_nan", "always_raise"])
def test_one_that_always_fails_is_given_up(monkeypatch, mode, fault):
    step = vectors.Trails.step

    def failing(self, actions):
        state, reward, *rest = step(self, actions)
        return state, reward * np.nan if fault == "always_nan" else 1 / 0, *rest

    monkeypatch.setattr(vectors.Trails, "step", failing)
    with pytest.raises(CoveyError, match=r"reward holds nan|keeps failing: ZeroDivisionError"):
        play(section("Trails", kwargs={"mode": mode}), copies=2000)


@pytest.mark.parametrize(
    ("env_id", "keys", "cause"),
    [
        ("Trails", {"vector": False}, "exists only as a vector environment"),
        ("three", {"action_repeat": 2}, "env.action_repeat"),
        ("Trails", {"wrappers": ["TimeAwareObservation"]}, "TimeAwareObservation wraps one copy"),
        ("Trails", {"kwargs": {"fault": "short"}}, r"Trails.step\(\).* must be a number for each of 4 copies"),
        ("Trails", {"kwargs": {"mode": "same_step", "declares": False, "gives_final": False}}, "set env.autoreset"),
        ("Trails", {"kwargs": {"speed": 1}}, "cannot make vectors:Trails with"),
        ("single", {"vector": True}, "has no vector entry point"),
        ("CartPole-v1", {"vector": "always", "wrappers": ["FlattenObservation"]}, "FlattenObservation wraps one copy"),
        ("CartPole-v1", {"vector": "always", "action_repeat": 2}, "cannot follow env.action_repeat"),
        ("vectors:Broken-v0", {"vector": "always"}, "cannot make vectors:Broken-v0: AttributeError"),
    ],
)
def test_what_cannot_be_played_is_refused_with_its_cause(env_id, keys, cause):
    with pytest.raises(InputError, match=cause):
        play(section(env_id, **keys))


@pytest.mark.parametrize(
    ("env_id", "keys", "choice"),
    [
        ("CartPole-v1", {"max_steps": 5, "kwargs": {"sutton_barto_reward": True}}, "in its vector form"),
        ("CartPole-v1", {"wrappers": ["FlattenObservation"]}, "env.wrappers"),
        ("CartPole-v1", {"reset_options": {"low": 0}}, "env.reset_options"),
        ("CartPole-v1", {"action_repeat": 2}, "env.action_repeat"),
        ("vectors:Twin-v0", {"kwargs": {"nested": True}}, "in its vector form"),
        ("vectors:Twin-v0", {"kwargs": {"mask": "method"}}, "its masks differ"),
        ("vectors:Terse-v0", {}, "lacks cost"),
        ("vectors:Terse-v0", {"kwargs": {"nested": True}}, "takes no argument nested"),
        ("vectors:Other-v0", {}, "the default of nested"),
        ("vectors:Broken-v0", {}, "did not pass a trial"),
    ],
)
def test_auto_takes_the_vector_form_only_for_the_same_task_and_says_so_once(env_id, keys, choice):
    _, ticks = play(section(env_id, **keys))
    assert said(ticks, "notes").count(choice) == 1
    assert isinstance(next(tick for tick in ticks if tick.ended).outcomes, Outcomes) == (choice == "in its vector form")
    assert max(outcome.length for outcome in outcomes(ticks)) <= keys.get("max_steps", 500)


def test_a_lesson_may_change_the_form_and_no_episode_is_numbered_twice():
    env = section("vectors:Twin-v0")
    lessons = [{"reset_options": {"start": {"uniform": [1, 2]}}}, {"max_steps": 2}]
    numbers = []
    with closing(open_environment(env, 4)) as environment:
        for changes, is_vector in zip([{}, *lessons], [True, False, True], strict=True):
            rows = environment.reset(0, task=Task.of(env, changes)).deciding
            assert environment.opened.is_vector == is_vector
            assert len(set(rows.observed["observation"][:, 3])) == (1 if is_vector else 4)
            numbers += rows.episodes.tolist()
    assert len(set(numbers)) == 12
    only = section("Trails")
    with pytest.raises(InputError, match=r"env.kwargs.limit is a range"):
        play(only, task=Task.of(only, {"kwargs": {"limit": {"integer": [1, 5]}}}))


def test_a_factory_without_num_envs_has_its_own_number_of_copies():
    _, ticks = play(section("three"))
    assert len(ticks[0].deciding.episodes) == 3
    assert "has 3 copies" in said(ticks, "notes")


def test_vector_normalizers_are_switched_off_and_other_wrappers_apply():
    expected = stored(section("single"), 50)
    assert_same(stored(section("normalized")), expected)
    _, ticks = play(section("vectors:OnlyVector-v0", wrappers=[{"name": "ClipReward", "kwargs": {"max_reward": 1.0}}]))
    assert max(tick.deciding.reward.max() for tick in ticks) == 1


def test_the_same_seed_gives_the_same_episodes():
    with closing(open_environment(section("CartPole-v1"), 3)) as environment:
        first, other, again = (environment.reset(seed).deciding.observed["observation"] for seed in (1, 2, 1))
    assert (first == again).all()
    assert (first != other).all()


def test_a_video_shows_the_first_copy():
    with closing(open_for_video(section("batch"), None)) as environment:
        tick = environment.reset(0)
        environment.step(decide(environment.spec, tick.deciding))
        assert environment.render().tolist() == np.full((8, 8, 3), 10).tolist()
    with pytest.raises(InputError, match="cannot be rendered"):
        open_for_video(section("Trails"), None)


@pytest.mark.parametrize("env_id", ["vectors:three", "vectors:Trails", "CartPole-v1"])
def test_a_probe_finds_no_problem(env_id):
    report = probe(load_config(env_id), 200, None, False)
    assert report["problems"] == {}
    assert report["episodes"] > 3


def test_released_runs_and_workers_keep_ordinary_copies():
    env = GymnasiumConfig(**as_first_release_meant({"id": "CartPole-v1", "subprocess": False}))
    assert (env.vector, env.processes, env.subprocess) == ("never", "each", False)
    config = load_config("CartPole-v1")
    assert not {"vector", "processes", "autoreset"} & json.loads(config.for_workers(first_release=True))["env"].keys()
    assert not {"env.vector", "env.processes"} & set(config.newer_keys_in_use())
    assert "env.vector" in load_config("CartPole-v1", {"env.vector": True}).newer_keys_in_use()

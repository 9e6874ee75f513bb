"""Scenes as environments, against the stand-in player."""

import json
import statistics
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
import standin
from harness import is_running, wait_for
from standin.scenes import Cameras, Recording

from actor.environments import open_environment
from actor.environments.group import SimulatorError
from actor.environments.interface import Launch
from actor.environments.unity import episodes
from actor.environments.unity.scene import Scene
from actor.evaluation.episodes import Evaluation
from common.config.loading import load_config
from common.config.tasks import Task
from common.errors import InputError
from common.policy.noise import Noise, random_actions

RECORDINGS = Path(__file__).parents[3] / "shared/unity-demos"
LOG = Path("actor-player-0.log")


def unity_config(**env):
    return load_config({"env": {"kind": "unity", "path": standin.build("builds")} | env})


def opened(copies=1, limit=None, **env):
    return closing(open_environment(unity_config(**env).env, copies, limit, Launch(logs=Path())))


def ticks(environment):
    noise, tick = Noise(environment.spec, np.random.default_rng(0)), environment.reset(0)
    while True:
        yield tick
        rows = len(tick.deciding.episodes)
        mask = tick.deciding.observed.get("mask")
        tick = environment.step(random_actions(environment.spec, noise.draw(rows), mask) if rows else {})


def first(count, environment):
    return [tick for _, tick in zip(range(count), ticks(environment), strict=False)]


@pytest.mark.skipif(not RECORDINGS.exists(), reason="Unity's example recordings are not here")
@pytest.mark.parametrize(
    ("name", "shapes", "actions", "ended", "interrupted", "mean"),
    [
        ("3DBall", [(8,)], (2, ()), 0, 0, None),
        ("Basic", [(20,)], (0, (3,)), 10, 0, 0.930),
        ("CrawlerDyn", [(126,)], (20, ()), 2, 1, 400.678),
        ("Food", [(49,), (4,)], (0, (3, 3, 3, 2)), 3, 3, 19.333),
        ("Pyramid", [(56,), (56,), (56,), (4,)], (0, (5,)), 9, 0, 1.808),
        ("Grid", [(64, 84, 3)], (0, (5,)), 13, 0, 0.980),
    ],
)
def test_real_recordings_are_read_right(name, shapes, actions, ended, interrupted, mean):
    config = unity_config(args=["--recording", str(RECORDINGS / f"Expert{name}.demo")]).env
    played = []
    with closing(Scene(config, None, Launch(), np.random.default_rng(0), None)) as scene, suppress(SimulatorError):
        played.extend(ticks(scene))
    assert [leaf.space.shape for leaf in scene.spec.observations.values()] == shapes
    assert (scene.spec.continuous, scene.spec.branches) == actions
    outcomes = [outcome for tick in played for outcome in tick.outcomes]
    assert (len(outcomes), sum(not outcome.terminated for outcome in outcomes)) == (ended, interrupted)
    assert not outcomes or statistics.fmean(each.total_reward for each in outcomes) == pytest.approx(mean, abs=1e-3)
    if name == "Grid":
        assert played[0].deciding.observed["observation/0"].dtype == np.uint8
        masked = [info for info in Recording(config.args[1]).infos if any(info.action_mask)]
        found = [mask for tick in played for mask in tick.deciding.observed["mask"] if not mask.all()]
        assert len(masked) == 14
        assert np.logical_not(found).tolist() == [info.action_mask for info in masked if not info.done]


def test_a_player_gets_its_settings_and_quits_when_told(monkeypatch):
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:1")
    settings = {"args": ["--level", 3], "scene": "Balance", "resolution": [100, 50], "parameters": {"gravity": 9.5}}
    with opened(time_scale=7, **settings) as environment:
        played = first(3, environment)
    hello, *heard = standin.heard(LOG)
    assert (
        " ".join(hello["arguments"][2:]) == "-nographics -batchmode --mlagents-scene-name Balance -logFile - --level 3"
    )
    reset = [{"parameter": "gravity", "value": 9.5}, {"reset": True}]
    clock = [{"time_scale": 7}, {"target_rate": -1}, {"capture_rate": 60}]
    assert heard == [{"resolution": [100, 50]}, *clock, *reset, *reset, {"quit": True}]
    assert played[1].statistics == [("Beam/Friction", 0.25, "mean"), ("Beam/Ticks", 1, "sum")]


def test_a_tasks_parameters_are_sent_and_drawn_again_as_episodes_end():
    task = Task.of(unity_config().env, {"parameters": {"gravity": {"uniform": [5, 6]}}})
    with opened(parameters={"gravity": 9.5}) as environment:
        environment.reset(0, task=task)
        endings = sum(bool(tick.outcomes) for tick in first(200, environment)[:-1])
    at_start, *drawn = (each["value"] for each in standin.heard(LOG) if "parameter" in each)
    assert at_start == 9.5
    assert len({value for value in drawn if 5 <= value <= 6}) == 2 + endings > 2


@pytest.mark.parametrize("package", ["2.0.1", "4.0.1"])
def test_every_form_of_sensor_gives_the_same_values(package):
    sensors = {"rays": {"RayPerceptionSensor": 3}, "plain_sensors": "Grid"}
    with opened(scene="Cameras", args=["--package", package], **sensors) as environment:
        raw, png, grey, rays, grid, buffer = (
            each[0] for each in list(environment.reset(0).deciding.observed.values())[:6]
        )
    np.testing.assert_array_equal([raw, png, grid], [Cameras.picture] * 3)
    np.testing.assert_array_equal(grey, Cameras.picture[..., :1])
    assert (raw.dtype, png.dtype, grid.dtype) == (np.uint8, np.uint8, np.float32)
    assert (rays.shape, rays[1].tolist(), buffer.shape) == ((7, 3), [3, 4, 5], (2, 3))


def test_raw_images_can_be_read_as_they_are_declared():
    with opened(scene="Cameras", args=["--package", "3.0.0"], plain_sensors="Grid", raw_order="as_declared") as scene:
        raw, png, *_ = scene.reset(0).deciding.observed.values()
    np.testing.assert_array_equal(
        [raw[0], png[0]], [Cameras.picture.reshape(5, 12, 16).transpose(1, 2, 0), Cameras.picture]
    )


def test_agents_that_come_go_and_change_id(monkeypatch):
    monkeypatch.setattr(episodes, "ABSENT_TICKS", 3)
    over = {"done": True}
    script = [
        [{"id": 1, "sees": 10}, {"id": 9, "sees": 90, **over}, {"id": 2, "sees": 20}, {"id": 5, "sees": 50}],
        [],
        [
            {"id": 1, "sees": 30},
            {"id": 1, "sees": 11, "reward": 1, "group_reward": 4, "max_step_reached": True, **over},
        ],
        [{"id": 1, "sees": float("nan")}, {"id": 2, "sees": 21, "reward": 2, **over}, {"id": 3, "sees": 40}],
        [{"id": 7, "sees": 0, "of": "Late"}],
    ]
    Path("script.json").write_text(json.dumps(script))
    with opened(args=["--recording", "script.json"], behavior="Script", group_reward=0.5) as environment:
        played = first(5, environment)
    seen = [
        dict(zip(t.deciding.episodes.tolist(), t.deciding.observed["observation/0"].flat, strict=True)) for t in played
    ]
    assert seen == [{0: 10, 1: 20, 2: 50}, {}, {3: 30}, {4: 40}, {}]
    outcomes = [list(tick.outcomes) for tick in played]
    assert outcomes == [[], [], [(0, False, 3, 1, None, {})], [(1, True, 2, 1, None, {})], []]
    assert played[2].ended.observed["observation/0"].tolist() == [[11]]
    assert [list(tick.lost) for tick in played] == [[], [], [], [3], [2]]
    assert played[3].problems == ["an episode was lost: observation/0 holds nan"]


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"scene": "Rivals"}, "the behaviours Balance, Rival; name the one"),
        ({"behavior": "Balanse"}, "no 'Balanse'; did you mean 'Balance'"),
        ({"args": ["--protocol", "0.15.0"]}, "Unity speaks protocol 0.15.0"),
        ({"path": "elsewhere"}, "no Unity build at .*elsewhere"),
        ({"path": {"Windows": "C:\\Game.exe"}}, "no Unity build for linux"),
        ({"scene": "Cameras"}, "Grid gives values outside 0 to 1"),
        ({"rays": {"Lamp": 3}}, "no sensor 'Lamp'; did you mean 'Lamps'"),
        ({"wrappers": ["ClipAction"]}, "it belongs to gymnasium, pettingzoo, not to unity"),
    ],
)
def test_what_cannot_work_is_refused_by_name(env, message):
    with pytest.raises(InputError, match=message), opened(**env) as environment:
        environment.reset(0)


@pytest.mark.parametrize("path", ["my.app.exe/Game.x86_64", "my.app.exe/Game", "my.app.exe", {"linux": "my.app.exe"}])
def test_a_build_is_found_however_it_is_named(path):
    standin.build("my.app.exe")
    with opened(path=path) as environment:
        assert environment.spec.continuous == 1


@pytest.mark.parametrize(("source", "tilts"), [("zero", False), ("random", True)])
def test_other_behaviours_take_legal_default_actions(source, tilts):
    with opened(scene="Rivals", behavior="Balance", others={"Rival": source}) as environment:
        played = first(100, environment)
    assert not any(tick.problems for tick in played)
    assert any(value for tick in played for name, value, _ in tick.statistics if name == "Rival/Tilt") == tilts


def test_a_misspelt_other_behaviour_is_reported():
    with opened(scene="Rivals", behavior="Balance", others={"Rivel": "random"}) as environment:
        (problem,) = environment.reset(0).problems
    assert problem == "env.others says nothing of Rival?team=1, so it stands still; did you mean 'Rival' by 'Rivel'?"


@pytest.mark.parametrize(
    ("fault", "message"),
    [("--crash-at", "status 1; its log.*the ball is gone"), ("--hang-at", "not answer within 3 s")],
)
def test_a_player_that_fails_is_restarted_and_the_other_goes_on(fault, message):
    with opened(copies=2, args=[fault, 120], step_timeout=3) as environment:
        played = ticks(environment)
        failed = next(tick for tick in played if tick.problems)
        assert len(failed.lost) >= 12
        with pytest.raises(SimulatorError, match=f"(?s){message}"):
            raise SimulatorError(failed.problems[0])
        assert not set(next(tick for tick in played if tick.outcomes).deciding.episodes) & set(failed.lost)
    hellos = [each for log in Path().glob("*.log") for each in standin.heard(log) if "pid" in each]
    assert len({each["seed"] for each in hellos}) == len({each["arguments"][1] for each in hellos}) == 4
    wait_for(
        lambda: not any(psutil.pid_exists(each["pid"]) and is_running(psutil.Process(each["pid"])) for each in hellos)
    )


class Steady:
    warm_up = False

    def run(self, inputs):
        ball, speed = inputs["observation/0"].T
        choice = inputs["observation/1"].argmax(1)
        return {"continuous": -(2 * ball + speed)[:, None], "discrete": choice[:, None]}


@pytest.mark.parametrize(("limit", "length"), [(None, 30), (4, 4)])
def test_an_evaluation_counts_as_many_episodes_for_each_agent_however_fast_it_is(limit, length):
    with opened(limit=limit) as environment:
        evaluation, started = Evaluation(environment, Steady(), unity_config(), episodes=13, seed=0), set()
        while not evaluation.done:
            started.update(evaluation.advance().deciding.episodes.tolist())
    assert [outcome.length for outcome in evaluation.outcomes] == [length] * 24
    assert len(started) > 40
    # The slowest agents end last, and would be left out if the first to finish were counted.
    assert sorted(outcome.episode for outcome in evaluation.outcomes[:12]) == list(range(12))

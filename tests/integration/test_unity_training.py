"""The whole service on the stand-in player, from a build to a deployed model."""

import json
import statistics
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import standin
from harness import covey, entry, is_running, refusal, sets, wait_for
from offline import SMALL
from standin.scenes import Balance

import covey as api
from common.policy.runtime import import_onnxruntime
from evolver.storage.database import Database

SETTINGS = SMALL | {"algorithm.gamma": 0.9, "algorithm.tau": 0.05, "replay.samples_per_insert": 16}


def play_as_unity_would(model, episodes=48):
    session, scene, returns, totals = (
        import_onnxruntime().InferenceSession(model),
        Balance(np.random.default_rng(1)),
        [],
        {},
    )
    infos = scene.reset()
    while len(returns) < episodes:
        actions = {}
        for name, agents in infos.items():
            for agent in agents:
                totals[agent["id"]] = totals.get(agent["id"], 0) + agent["reward"]
                returns += [totals.pop(agent["id"])] if agent["done"] else []
            if deciding := [agent for agent in agents if not agent["done"]]:
                inputs = {
                    f"obs_{n}": [each["observations"][n]["float_data"]["data"] for each in deciding] for n in (0, 1)
                }
                inputs["action_masks"] = np.logical_not([each["action_mask"] for each in deciding])
                prefetcher = {key: np.array(values, np.float32) for key, values in inputs.items()}
                rows = zip(*session.run(["continuous_actions", "discrete_actions"], prefetcher), strict=True)
                actions[name] = [SimpleNamespace(continuous_actions=one, discrete_actions=other) for one, other in rows]
        infos = scene.step(actions)
    return statistics.fmean(returns)


@pytest.mark.slow
def test_a_build_is_learned_exported_and_then_plays_a_rival():
    Path("task.yaml").write_text("env: {kind: unity, path: builds/Game, copies: 2}")
    standin.build("builds")
    limits = {"stop.return": 27, "stop.env_steps": 60_000, "evaluation.every_steps": 4000}
    result = api.train("task.yaml", "run", SETTINGS | limits, quiet=True)
    assert (result.status, result.eval_episodes % 24) == ("solved", 0)
    assert len(list(Path("run/logs").glob("actor-0-player-*.log"))) == 2
    assert {"env/Beam/Friction", "env/Beam/Ticks"} <= {each.name for each in Database(Path("run/run.sqlite")).series()}

    evaluated = json.loads(covey("eval", "run", "--episodes", 48, "--json").stdout)
    covey("export", "run", "--unity", "--out", "Balance.onnx")
    deployed = play_as_unity_would("Balance.onnx")
    print(result, evaluated["mean_return"], deployed)
    assert deployed == pytest.approx(evaluated["mean_return"], abs=0.7)
    assert deployed > 26
    assert "cannot be recorded" in refusal("eval", "run", "--video", "film.mp4")

    rivals = {"env.scene": "Rivals", "env.behavior": "Balance", "env.others.Rival": "run", "stop.env_steps": 1500}
    api.train("task.yaml", "versus", SETTINGS | rivals, quiet=True)
    database = Database(Path("versus/run.sqlite"))
    # The first point may hold only the reset, whose rewards are 0.
    query = """
        SELECT avg(value) FROM points JOIN series ON series.id = points.series
        WHERE name = 'env/Rival/Reward' AND (position > 0 OR points = 1)
    """
    assert database._connection.execute(query).fetchone()[0] > 0.8


def test_the_editor_is_waited_for_evaluated_in_and_may_be_stopped_and_played_again(cluster):
    Path("task.yaml").write_text(f"env: {{kind: unity, editor_port: {(port := cluster.reserve_port())}}}")
    cluster.evolver("task.yaml", SETTINGS)
    for command in ("replay-server", "learner"):
        cluster.worker(command)
    actor, editor = cluster.worker("actor", "--editor"), standin.build("editor").absolute()

    def press_play(times, *flags):
        wait_for(lambda: cluster.log(actor).count("Press Play") == times)
        return cluster.start(editor, "--mlagents-port", port, *flags)

    assert press_play(1, "--stop-at", 60).wait(60) == 0
    playing = press_play(2)
    status = cluster.until(lambda status: status["run"]["eval_return"] is not None)
    assert entry(status, actor)["counters"]["environment_failures"] == 1
    cluster.until_more("env_steps", 500)
    cluster.client.stop()
    assert (actor.wait(30), playing.wait(30)) == (0, 0)


def test_an_actor_that_waits_for_the_editor_obeys_sigterm(cluster):
    Path("task.yaml").write_text(f"env: {{kind: unity, editor: true, editor_port: {cluster.reserve_port()}}}")
    cluster.evolver("task.yaml")
    actor = cluster.worker("actor")
    wait_for(lambda: "Press Play" in cluster.log(actor))
    actor.terminate()
    assert actor.wait(30) == 130


def test_actors_on_one_host_do_not_collide_and_no_hung_player_outlives_a_killed_one(cluster):
    Path("task.yaml").write_text("env: {kind: unity, path: /on/another/machine, copies: 2, args: [--hang-at, 1]}")
    cluster.evolver("task.yaml")
    flags = ("--unity-path", standin.build("builds"), "--player-logs", "logs")
    actors = [cluster.worker("actor", *flags) for _ in range(2)]
    wait_for(lambda: sum("hanging" in log.read_text() for log in Path("logs").glob("*")) == 4)
    descendants = [each for actor in actors for each in psutil.Process(actor.pid).children(recursive=True)]
    assert len(descendants) == 8
    for actor in actors:
        actor.kill()
    wait_for(lambda: not any(map(is_running, descendants)), "the players to end", 30)


def test_a_player_that_dies_at_once_has_its_log_in_the_error():
    settings = sets({"env.path": str(standin.build("builds")), "env.args": ["--crash-at", 1]})
    failed = covey("probe", "unity-3dball", *settings, expect=1).stderr
    assert "NullReferenceException" in failed
    assert "Traceback" not in failed

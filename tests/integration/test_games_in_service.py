"""Games through the real daemons."""

import json
import shutil
from pathlib import Path

import games
import numpy as np
import pytest
import standin
from harness import covey, refusal, sets

import covey as api
from common.policy.runtime import import_onnxruntime

QUICK = {
    "network.hidden": [32],
    "learner.compile": "never",
    "algorithm.sequence_length": 4,
    "algorithm.rollout_steps": 256,
    "algorithm.minibatch_size": 128,
    "algorithm.learning_rate": 3e-3,
    "algorithm.gamma": 0.5,
}


@pytest.mark.slow
def test_two_policies_with_two_algorithms_learn_together_and_are_used_by_name():
    policies = {
        "scout": {"algorithm": {"central_critic": True}},
        "pilot": {"algorithm": {"name": "dqn", "gamma": 0.5}, "replay": {"min_size": 200, "capacity": 10_000}},
    }
    limits = {"stop.return": 4, "stop.seconds": 120, "evaluation.every_steps": 1000, "evaluation.confirm_episodes": 20}
    own = {key: value for key, value in QUICK.items() if key.startswith("algorithm.")}
    policies["scout"]["algorithm"] |= {key.partition(".")[2]: value for key, value in own.items()}
    shared = {key: value for key, value in QUICK.items() if key not in own}
    summary = api.train(games.Crew, "run", shared | limits | {"policies": policies}, quiet=True)
    assert (summary.status, set(summary.policies)) == ("solved", {"scout", "pilot"})
    assert api.evaluate("run")["policy_returns"] == {"scout": 4, "pilot": 4}
    assert "has trained the policies scout, pilot" in refusal("export", "run", "--out", "a.onnx")
    assert api.load_policy("run", policy="pilot").act(np.eye(3)[2]) == 2
    session = import_onnxruntime().InferenceSession(api.export("run", "scout.onnx", policy="scout"))
    (sensor,) = session.get_inputs()  # the critic's state is not among them
    assert session.run(None, {sensor.name: np.eye(2, dtype=np.float32)})[0].tolist() == [0, 1]
    assert api.verify("run").ok


@pytest.mark.slow
def test_a_league_outlasts_each_of_its_processes_and_its_best_becomes_an_anchor(cluster):
    Path("duel.yaml").write_text(
        'env: {kind: pettingzoo, id: "games:Duel"}\nself_play: {keep: 4, anchors: "games:sharp"}'
    )
    limits = {"stop.seconds": 600, "evaluation.every_steps": 1000, "evaluation.episodes": 40}
    where = ("--run-dir", "run", "--port", cluster.port, "--no-dashboard")
    first = [cluster.start("evolver", "duel.yaml", *sets(QUICK | limits), *where)]
    first += [cluster.worker(command) for command in ("learner", "replay-server", "actor")]
    cluster.worker("learner")  # a spare

    def snapshots(status):
        return {event["text"].split()[0] for event in status["events"] if " is rated " in event["text"]}

    before = snapshots(cluster.until(lambda status: len(snapshots(status)) >= 2, "two snapshots"))
    status = cluster.client.status()
    busy = {each["pid"] for each in status["processes"] if each["role"] != "learner" or each["member"] == 0}
    for process in (each for each in cluster.processes if each.pid in busy or each is first[0]):
        process.kill()
        process.wait()
    evolver = cluster.start("evolver", "--resume", *where)
    for command in ("replay-server", "actor"):
        cluster.worker(command)
    cluster.until(
        lambda status: len(snapshots(status) - before) >= 4 and status["run"]["rating"] > 350, "a strong policy"
    )
    cluster.client.stop()
    evolver.wait(60)
    assert min(each.env_steps for each in api.open_run("run").checkpoints) == min(
        int(it.partition("@")[2]) for it in before
    )
    assert json.loads(covey("match", "run", "random", "--no-sample", "--json").stdout)["score"] > 0.95

    assert api.match("run@latest", min(before, key=lambda name: int(name.partition("@")[2])), 40).score > 0.5

    with pytest.warns(UserWarning, match="load it with sample=True"):
        assert api.load_policy("run").act(np.eye(3)[1]) == 1

    against = {"policies.player_1.player": "run", "evaluation.sample": False, "stop.env_steps": 500}
    api.train(games.Duel, "second", QUICK | against, quiet=True)
    shutil.rmtree("run")
    assert api.evaluate("second", "latest", episodes=50)["max_return"] <= 2
    assert api.evaluate("second@latest", overrides={"policies.player_1.player": games.blunt})["min_return"] >= 0


@pytest.mark.long
def test_two_unity_teams_with_unlike_spaces_each_beat_the_others_first_snapshot():
    env = {"kind": "unity", "path": str(standin.build("builds")), "scene": "Penalties"}
    api.train({"env": env, "self_play": True, "stop": {"env_steps": 100_000}}, "run", quiet=True)
    saved = api.open_run("run").checkpoints
    for team, opposing_member in {"Striker": 0, "Keeper": 1}.items():  # Keeper is member 0
        early = next(each for each in saved if each.member == opposing_member)
        assert api.match("run", early, 400, team=team).score >= 0.8
    assert api.export("run", "Keeper.onnx", unity=True, policy="Keeper").exists()

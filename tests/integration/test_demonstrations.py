"""Demonstrations, offline runs, GAIL and hindsight, through the real daemons."""

import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import standin
import teaching
import toys
from harness import covey, play, refusal, sets
from offline import SMALL, small
from teaching import shown

import covey as api
from evolver.storage.database import Database


def curve(run, name):
    return api.open_run(run).metrics().query("name == @name")


@pytest.mark.slow
def test_a_function_is_recorded_and_cloned_and_its_clone_starts_sac_and_is_recorded_in_turn():
    covey("record", "toys:Masked-v0", "--policy", f"{teaching.__file__}:masked", "--episodes", 300)
    assert json.loads(covey("demonstrations", "shown", "--json").stdout)["mean_return"] == pytest.approx(1)
    settings = small("bc") | {"demonstrations.path": "shown", "stop.updates": 600, "evaluation.every_steps": 200}
    assert "after 600 updates" in covey("train", "toys:Masked-v0", *sets(settings), "--run-dir", "clone").stdout
    assert play(api.load_policy("clone"), toys.Masked(), 100) > 0.9
    assert curve("clone", "eval/return_mean")["env_steps"].max() == 600
    assert curve("clone", "learner/held_out_accuracy")["value"].iloc[-1] > 0.9

    further = {"checkpoint.start_from": "clone", "stop.env_steps": 1, "learner.compile": "never"}
    api.train("toys:Masked-v0", "sac", further, quiet=True)
    assert api.record("sac", episodes=100, out="again").mean_return > 0.9
    assert "shown, episode 0: its observation is" in refusal("train", "toys:Reach-v0", "--set", "demonstrations=shown")


@pytest.mark.slow
def test_a_run_with_no_environment_learns_offline_and_resumes_without_the_files():
    api.record(toys.Masked(hybrid=False), "random", 1000)
    summary = api.train({"demonstrations": "shown"}, "run", SMALL | {"stop.updates": 300}, quiet=True)
    assert (summary.status, summary.env_steps, summary.updates) == ("finished", 0, 300)
    assert not list(Path("run/logs").glob("actor*"))
    shutil.rmtree("shown")
    assert api.train("run", resume=True, overrides={"stop.updates": 1200}, quiet=True).updates == 1200
    assert play(api.load_policy("run"), toys.Masked(hybrid=False), 100) > 0.9


@pytest.mark.slow
def test_a_clone_without_evaluations_ends_before_it_learned_noise_by_heart():
    recorded = api.record(toys.Reach, "random", 20)
    api.train({"demonstrations": "shown"}, "run", small("bc") | {"stop.updates": 3000}, quiet=True)
    assert "the policy goes back to update" in Path("run/logs/evolver.log").read_text()
    seen, taken = recorded[0].observations[:-1], recorded[0].actions
    assert np.abs(api.load_policy("run").act_batch(seen) - taken).mean() > 0.3


@pytest.mark.long
def test_a_clone_of_a_log_is_played_and_trained_on_in_an_environment_with_wider_floats():
    seen = 100 + np.random.default_rng(0).uniform(0.1, 0.9, (600, 2))
    space = gymnasium.spaces.Box(np.float32([0, -10, 3]), np.float32([5, -2, 3]))
    steps = {"observations": seen, "actions": list(map(teaching.reach, seen)), "terminated": np.ones(600)}
    api.write_demonstrations("shown", action_space=space, **steps)
    events = []
    api.train({"demonstrations": "shown"}, "clone", small("bc") | {"stop.updates": 2000}, callbacks=events.append)
    assert any(event.kind == "progress" and event.updates for event in events)
    assert "name one with --set env.id" in refusal("eval", "clone")
    assert api.evaluate("clone", env="toys:Reach-v0")["mean_return"] > -0.3
    further = {"checkpoint.start_from": "clone", "stop.env_steps": 1, "learner.compile": "never"}
    assert api.train("toys:Reach-v0", "sac", further).eval_return > -0.3


@pytest.mark.slow
def test_only_the_evolver_needs_the_files_and_an_actor_that_joins_only_evaluates(cluster):
    settings = {"algorithm.name": "bc", "network.memory": "gru", "demonstrations.path": shown("Recall")}
    cluster.evolver("toys:Recall-v0", settings | {"stop.return": 1, "evaluation.every_steps": 100})
    cluster.until(lambda status: status["run"]["waiting_for"] == ["learner", "replay"])
    shutil.rmtree("shown")
    replay = cluster.worker("replay-server")
    cluster.worker("learner")
    cluster.until_more()
    replay.kill()
    cluster.worker("replay-server")
    cluster.until_more()
    cluster.worker("actor")
    assert cluster.processes[0].wait(120) == 0
    assert (cluster.summary()["status"], cluster.summary()["env_steps"]) == ("solved", 0)


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        pytest.param("ppo", {}, marks=pytest.mark.slow),
        pytest.param("apex_sac", {"actor.count": 2, "demonstrations.cloning_weight": 5}, marks=pytest.mark.long),
        pytest.param("impala", {}, marks=pytest.mark.long),
        pytest.param("sac", {"gail": True, "learner.compile": "always"}, marks=pytest.mark.long),
        pytest.param("ppo", {"gail": True}, marks=pytest.mark.long),
    ],
)
def test_demonstrations_teach_what_no_reward_does(name, overrides):
    api.record(teaching.Unpaid(toys.Masked()), teaching.masked, 300)
    settings = {"demonstrations.path": "shown", "env.wrappers": "teaching:Unpaid", "evaluation.env.wrappers": []}
    limits = {"stop.return": 0.85, "stop.env_steps": 100_000, "evaluation.every_steps": 1000}
    assert api.train("toys:Masked-v0", "run", small(name) | settings | limits | overrides).status == "solved"
    if "gail" not in overrides:
        weights = curve("run", "hyperparameters/demonstrations.cloning_weight")["value"]
        assert weights.is_monotonic_decreasing
        assert weights.iloc[-1] < api.open_run("run").config.demonstrations.cloning_weight


@pytest.mark.slow
def test_hindsight_learns_with_shards_and_actors_that_step_in_other_processes(cluster):
    task = {"env.kwargs.bits": 9, "env.import_path": str(Path(__file__).parents[2] / "examples")}
    settings = {"replay.hindsight": True, "network.hidden": [128, 128], "env.copies": 4}
    limits = {"stop.return": -5, "stop.env_steps": 150_000, "evaluation.episodes": 50}
    evolver = cluster.evolver("bit_flipping:BitFlipping", task | settings | limits | {"env.subprocess": True})
    for command in ("replay-server", "replay-server", "learner", "actor", "actor"):
        cluster.worker(command, env={"PYTHONPATH": task["env.import_path"]})
    cluster.until(lambda status: sum(each["gauges"].get("rows", 0) > 0 for each in status["processes"]) == 2)
    assert evolver.wait(240) == 0
    assert cluster.summary()["status"] == "solved"


@pytest.mark.long
def test_a_seed_decides_a_deterministic_run_with_demonstrations_and_hindsight():
    api.record(teaching.Arrive, lambda seen: int(seen["desired_goal"][0] > seen["achieved_goal"][0]))
    settings = {"deterministic": True, "demonstrations": "shown", "replay.hindsight": True, "stop.env_steps": 1500}
    seen = [{"achieved_goal": np.float32([0]), "desired_goal": np.float32([goal])} for goal in range(-3, 4)]
    values = []
    for run in ("first", "second"):
        assert api.train("teaching:Arrive", run, SMALL | settings, seed=3, quiet=True).updates > 0
        values.append([api.load_policy(run, "latest").value(each) for each in seen])
    assert values[0] == values[1]


@pytest.mark.long
def test_a_population_learns_offline():
    api.record(gymnasium.make("toys:Masked-v0"), "random", 1000)
    settings = {"demonstrations": {"path": "shown", "offline": True}, "evaluation.every_steps": 200}
    population = {"evolution.method": "pbt", "evolution.population": 2}
    summary = api.train("toys:Masked-v0", "run", SMALL | settings | population | {"stop.updates": 4000}, quiet=True)
    assert summary.eval_return > 0.7
    assert Database(Path("run/run.sqlite")).lineage(0, 1)


@pytest.mark.long
def test_a_unity_scene_is_recorded_and_cloned():
    def balance(observation, action_mask):
        (ball, speed), lamps = observation
        return np.clip([-2.5 * ball - 1.5 * speed], -1, 1), [lamps.argmax()]

    standin.build("builds")
    task = {"env": {"kind": "unity", "path": "builds/Game"}}
    assert api.record(task, balance, 48).mean_return > 26
    settings = small("bc") | {"demonstrations": "shown", "stop.updates": 1000}
    assert api.train(task, "run", settings, quiet=True).eval_return > 26

"""Each family of algorithms through the real daemons, with what is special to it."""

import json
import signal
from pathlib import Path

import gymnasium
import psutil
import pytest
import safetensors.numpy
from harness import covey, entry, play, refusal, sets, wait_for
from offline import SMALL, small
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import covey as api


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "toy", "target", "overrides"),
    [
        ("apex_sac", "Masked", 0.85, {"actor.count": 2}),
        ("tqc", "Reach", -0.6, {"algorithm.gamma": 0.5}),
        ("ddpg", "Reach", -0.6, {"actor.noise_kind": "ou", "network.memory": "gru", "algorithm.gamma": 0.5}),
        ("a2c", "Recall", 0.95, {"network.memory": "gru", "actor.inference": "central"}),
        ("impala", "Masked", 0.8, {"actor.count": 2}),
        ("ppo", "Reach", -0.6, {"algorithm.gamma": 0.5}),
        pytest.param("pqn", "Recall", 0.95, {"network.memory": "gru", "actor.count": 2}, marks=pytest.mark.long),
    ],
)
def test_it_learns(name, toy, target, overrides):
    limits = {"stop.return": target, "stop.env_steps": 150_000, "evaluation.every_steps": 1000}
    assert api.train(f"toys:{toy}-v0", "run", small(name) | limits | overrides).status == "solved"
    assert play(api.load_policy("run"), gymnasium.make(f"{toy}-v0"), 200) >= target - 0.1


@pytest.mark.slow
def test_pqn_learns_cartpole_while_its_epsilon_falls_by_default():
    assert api.train("cartpole-pqn", "run", quiet=True).status == "solved"
    assert play(api.load_policy("run"), gymnasium.make("CartPole-v1"), 10) > 400
    epsilon = api.open_run("run").metrics().query("name == 'hyperparameters/actor.noise'")["value"]
    assert epsilon.is_monotonic_decreasing
    assert epsilon.iloc[0] > epsilon.iloc[-1] >= 0.05


@pytest.mark.slow
def test_ppo_with_a_bonus_finds_a_reward_that_only_the_goal_gives():
    settings = {"algorithm.name": "ppo", "network.hidden": [64, 64], "rnd.bonus": 0.3}
    limits = {"stop.return": 90, "stop.env_steps": 300_000}
    assert api.train("MountainCarContinuous-v0", "run", settings | limits, quiet=True).status == "solved"


@pytest.mark.long
def test_a_stop_cuts_a_long_round_short_and_keeps_its_updates(cluster):
    long_round = {"algorithm.rollout_steps": 8000, "algorithm.batch_size": 1, "algorithm.epochs": 100}
    _, _, learner, _ = cluster.whole("toys:Reach-v0", small("ppo") | long_round | {"evaluation.episodes": 0})
    cluster.until(lambda status: status["run"]["env_steps"] >= 8000)
    process = psutil.Process(learner.pid)
    before = process.cpu_times().user
    wait_for(lambda: process.cpu_times().user > before + 1, "the round to begin")
    learner.terminate()
    learner.wait(30)
    assert 0 < cluster.until(lambda status: status["run"]["updates"])["run"]["updates"] < 200_000


@pytest.mark.long
def test_a2c_finishes_its_round_whatever_is_lost_in_it(cluster):
    # The round would wait for ever for an actor that is merely slow, so only the death itself can end it.
    settings = small("a2c") | {
        "algorithm.round_seconds": 10**6,
        "evaluation.every_steps": 10**9,
        "env.step_timeout": 10**6,
    }
    _, replay, learner, _ = cluster.whole("toys:Faulty-v0", settings)
    cluster.until_more()
    doomed = cluster.worker("actor", env={"TOY_FAULT": "hang later"})
    cluster.until(lambda status: entry(status, doomed).get("counters", {}).get("steps", 0) >= 3 * 96)
    stuck = cluster.until(lambda status: "hanging" in cluster.log(doomed) and not status["run"]["updates_per_second"])
    doomed.kill()
    status = cluster.until(lambda status: status["run"]["updates"] > stuck["run"]["updates"] + 30)
    assert status["run"]["counters"].get("missed_rounds", 0) == 0

    for process, command in ((replay, "replay-server"), (learner, "learner")):
        process.send_signal(signal.SIGKILL)
        successor = cluster.worker(command)
        cluster.until(lambda status, it=successor: entry(status, it).get("rate", 0) > 0)
        cluster.until_more()


@pytest.mark.slow
def test_d4pg_is_judged_by_success_warns_of_its_support_and_starts_another_run_from_its_dump():
    settings = small("d4pg") | {"evaluation.every_steps": 500, "evaluation.best_by": "success", "algorithm.gamma": 0.5}
    first = api.train(
        "toys:Reach-v0", "first", settings | {"stop.env_steps": 2000}, dump="steps.safetensors", quiet=True
    )
    assert first.success_rate > 0.5
    assert json.loads(covey("eval", "first", "--episodes", 100, "--json").stdout)["success_rate"] > 0.5
    assert safetensors.numpy.load_file("steps.safetensors")["length"].sum() == first.env_steps

    narrow = {"algorithm.v_min": 1, "algorithm.v_max": 2, "stop.updates": 20, "replay.min_size": 2000}
    second = api.train(
        "toys:Reach-v0", "second", settings | narrow | {"replay.start_from": "steps.safetensors"}, quiet=True
    )
    assert second.updates == 20
    assert second.env_steps < 2000
    assert "pile up at an edge" in Path("second/logs/evolver.log").read_text()
    assert "of another environment" in refusal(
        "check", "Pendulum-v1", *sets({"replay.start_from": "steps.safetensors"})
    )


@pytest.mark.long
def test_the_auxiliaries_losses_and_reconstructions_reach_tensorboard():
    settings = {
        "rnd": {"candidates": 2, "bonus": 0.01},
        "curiosity": {"model": "forward", "strength": 0.01},
        "prediction": {"transition": True, "reward": True, "observation": True},
        "views": {"method": "byol", "shift": 1},
        "algorithm.batch_size": 32,
        "evaluation.every_steps": 250,
        "stop": {"return": 0.95, "env_steps": 10_000},
    }
    result = api.train("toys:Picture-v0", "run", SMALL | settings, quiet=True)
    assert result.status == "solved"
    assert result.eval_return <= 1
    tags = EventAccumulator("run/tensorboard").Reload().Tags()
    assert tags["images"] == ["reconstruction/observation"]
    losses = ("rnd", "curiosity", "prediction_transition", "prediction_reward", "prediction_observation", "views")
    assert {f"learner/{name}_loss" for name in losses} <= set(tags["scalars"])

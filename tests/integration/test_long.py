"""Ordinary tasks, through the real daemons: make test-long."""

import gymnasium
import pytest
from harness import play

import covey
from actor.environments.gymnasium.wrappers import KeepObservations

pytestmark = [pytest.mark.long, pytest.mark.parametrize("seed", range(3))]


@pytest.mark.parametrize(("env_id", "target"), [("CartPole-v1", 475), ("Acrobot-v1", -100)])
def test_defaults_learn(env_id, target, seed):
    summary = covey.train(env_id, "run", {"stop.return": target, "stop.env_steps": 300_000}, seed=seed, quiet=True)
    print(summary)
    assert summary.status == "solved"


@pytest.mark.parametrize(
    ("preset", "target", "kept"), [("pendulum", -200, [0, 1, 2]), ("pendulum-no-velocity", -250, [0, 1])]
)
def test_a_preset_solves_and_its_policy_scores_as_well_in_a_plain_loop(preset, target, kept, seed):
    summary = covey.train(preset, "run", seed=seed, quiet=True)
    score = play(covey.load_policy("run"), KeepObservations(gymnasium.make("Pendulum-v1"), kept), 100)
    print(summary, score)
    assert summary.status == "solved"
    assert score > target


@pytest.mark.parametrize(
    "preset",
    [
        "pendulum-d4pg",
        "pendulum-ddpg",
        "pendulum-no-velocity-dpg",
        "cartpole-a2c",
        "cartpole-impala",
        "cartpole-ppo",
        "cartpole-pqn",
        "mountain-car-continuous",
        "lunar-lander-continuous-apex",
        "lunar-lander-continuous-d4pg",
        "lunar-lander-ppo",
    ],
)
def test_the_other_presets_solve(preset, seed):
    if "lander" in preset:
        pytest.importorskip("Box2D")
    assert covey.train(preset, "run", seed=seed, quiet=True).status == "solved"

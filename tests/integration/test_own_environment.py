"""Users' own environments, through the real daemons."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from harness import covey, refusal, sets
from offline import SMALL
from quirks import LEARNED, STEPS
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import covey as api

EXAMPLE = Path(__file__).parents[2] / "examples/tightrope.yaml"
SCRIPT = """
import covey, gymnasium, quirks
from offline import SMALL

WAGE = 1e-6

class Mine(quirks.Side):
    def pay(self, action):
        return WAGE * super().pay(action)

gymnasium.register("Mine-v0", "__main__:Mine", max_episode_steps=7)
settings = SMALL | {"stop.env_steps": 1200, "algorithm.gamma": 0, "evaluation.env.id": "Mine-v0"}
covey.train(Mine, "run", settings)
"""


@pytest.mark.slow
def test_a_class_and_an_id_from_main_train_with_tiny_rewards_and_no_pickle_is_stored():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "multiplies rewards by 1e+06" in done.stdout
    assert "Finished: return 7.00e-06" in done.stdout or "Finished: return 6." in done.stdout
    assert not any(b"cloudpickle" in path.read_bytes() for path in Path("run").rglob("*") if path.is_file())
    assert "shop:Shop-v0" in refusal("eval", "run")
    assert json.loads(covey("eval", "run", "--json", "--set", "env.id=quirks:Side").stdout)["mean_return"] >= LEARNED


@pytest.mark.slow
def test_a_module_beside_its_config_trains_through_lessons_with_metrics_and_plays_from_any_folder():
    Path("project").mkdir()
    Path("project/corner.py").write_text("from quirks import Shop")
    Path("project/shop.yaml").write_text("""
        env: {id: "corner:Shop", metrics: {cost: sum}}
        curriculum: [{env: {kwargs: {price: 2}}, until: {success_rate: 1}}, {env: {kwargs: {price: 3}}}]
        evaluation: {env: {reset_options: {wind: 4}}, best_by: env/cost, every_steps: 1000}
    """)
    settings = SMALL | {"stop.env_steps": 2500, "replay.samples_per_insert": 32}
    output = covey("train", "project/shop.yaml", "--run-dir", "run", *sets(settings)).stdout
    assert [text in output for text in ("observation [2] is read as", "lesson 2 of 2 begins", "env/cost 165.0")] == [
        True
    ] * 3
    curves = EventAccumulator("run/tensorboard").Reload()
    last = {name: curves.Scalars(name)[-1].value for name in ("env/wind", "eval/env/wind", "curriculum/lesson")}
    assert last == {"env/wind": 0, "eval/env/wind": 4, "curriculum/lesson": 2}
    assert 2 < curves.Scalars("env/price")[-1].value <= 3
    assert json.loads(Path("run/summary.json").read_text())["metrics"]["env/price"] == 3
    assert "env/cost 275.0" in covey("eval", Path("run").absolute(), "--set", "env.kwargs.price=5", cwd="/").stdout


@pytest.mark.parametrize("name", ["sac", pytest.param("ppo", marks=pytest.mark.slow)])
def test_one_instance_is_made_once_and_evaluates_between_whole_episodes(name):
    settings = {
        "env.one_instance": True,
        "env.real_time": name == "ppo",
        "algorithm.name": name,
        "stop.env_steps": 1500,
    }
    evaluation = {"every_steps": 300, "episodes": 2, "env": {"reset_options": {"use": "evaluation"}}}
    small = SMALL if name == "sac" else {"learner.compile": "never"}
    assert (
        api.train("quirks:Robot", "run", small | settings | {"evaluation": evaluation}, quiet=True).eval_episodes == 2
    )
    made, *resets = (line.split() for line in Path("robot.log").read_text().splitlines())
    assert made == ["made"]
    assert {use for _, use, _ in resets} == {"None", "evaluation"}
    # Only the episode that was under way when the run reached its limit may have been left unfinished.
    assert sum(int(steps) not in (0, STEPS) for _, _, steps in resets) <= 1


@pytest.mark.parametrize("abruptly", [False, True])
def test_an_environment_that_exits_fails_the_run(abruptly):
    with pytest.raises(api.RunError, match=r"^actor-0 [^\n]*the environment exit[^\n]*$"):
        api.train("quirks:Quits", "run", SMALL | {"env.kwargs.abruptly": abruptly}, quiet=True)
    assert json.loads(Path("run/summary.json").read_text())["status"] == "failed"


def test_a_slow_and_endless_environment_ends_with_its_evaluation_cut_short():
    """Played out, that evaluation would take half an hour."""
    output = covey("train", "quirks:SlowAndEndless", *sets({"stop.seconds": 1, "evaluation.final_seconds": 2})).stdout
    assert "cut short after 0 of 10 episodes" in output


@pytest.mark.long
@pytest.mark.parametrize("seed", range(3))
def test_the_example_is_learned_with_its_curriculum_and_not_without(seed):
    assert api.train(EXAMPLE, "with", seed=seed, quiet=True).success_rate >= 0.9
    assert api.train(EXAMPLE, "without", {"curriculum": None}, seed=seed, quiet=True).success_rate < 0.5


@pytest.mark.long
@pytest.mark.parametrize("seed", range(3))
def test_ppo_learns_doorkey_from_its_bare_id(seed):
    pytest.importorskip("minigrid")
    settings = {"algorithm.name": "ppo", "stop.return": 0.9, "stop.env_steps": 100_000}
    assert covey("train", "MiniGrid-DoorKey-5x5-v0", "--seed", seed, *sets(settings)).stdout.count("Solved") == 1

"""An environment that exists only in vector form, in a whole run."""

import subprocess
import sys
from pathlib import Path

import pytest

import covey

HANGS = """
import numpy as np
from actor.environments import open_environment
from actor.environments.watchdog import watchdog
from common.config.environments import GymnasiumConfig

watchdog.start(0.4)
environment = open_environment(GymnasiumConfig(id="vectors:Trails", kwargs={"fault": "hang"}), 2)
tick = environment.reset(0)
while not tick.problems:
    tick = environment.step({"discrete": np.zeros((len(tick.deciding.episodes), 1), np.int32)})
assert "env.step_timeout" in tick.problems[0] and tick.lost, tick
while not tick.outcomes:
    tick = environment.step({"discrete": np.zeros((len(tick.deciding.episodes), 1), np.int32)})
"""


def test_a_vector_environment_that_hangs_is_interrupted_and_rebuilt():
    subprocess.run([sys.executable, "-c", HANGS], cwd=Path(__file__).parents[1], check=True, timeout=60)


@pytest.mark.long
def test_it_is_trained_evaluated_and_filmed():
    settings = {
        "algorithm.name": "ppo",
        "algorithm.learning_rate": 3e-3,
        "env.copies": 16,
        "env.metrics.cost": "mean",
        "evaluation.episodes": 5,
        "learner.compile": "never",
        "network.hidden": [32],
        "stop.env_steps": 15_000,
    }
    covey.train("vectors:batch", "run", settings)
    report = covey.evaluate("run", episodes=7, seed=3)
    assert report["episodes"] == 7
    assert report["metrics"]["env/cost"] == 2  # the highest action always pays best
    assert report == covey.evaluate("run", episodes=7, seed=3)
    covey.evaluate("run", episodes=2, video="walk.gif")
    assert Path("walk.gif").stat().st_size

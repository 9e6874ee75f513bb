"""`covey score`"""

import json
import signal
from pathlib import Path

import pytest
from harness import covey, refusal, sets, wait_for
from offline import SMALL
from PIL import Image

from common.runs.summary import show_return

SETTINGS = SMALL | {"stop.env_steps": 1500, "evaluation.every_steps": 300}
COMMAND = ["score", "toys:Reach-v0", "--seeds", 2, "--first-seed", 4, "--episodes", 30, *sets(SETTINGS)]


@pytest.mark.long
def test_it_scores_every_seed_across_an_interruption_and_never_mixes_two_recipes(cluster):
    folder = Path("runs/toys-Reach-v0-scores")
    first = cluster.start("covey", *COMMAND, env={"PYTHONUNBUFFERED": "1"})
    wait_for(lambda: "episodes at step" in cluster.log(first).partition("seed-5")[2], "the second seed")
    first.send_signal(signal.SIGINT)
    assert first.wait(30) == 130
    assert cluster.log(first).endswith("The same command carries on from here.\n")
    finished = (folder / "seed-4/summary.json").read_text()

    output = covey(*COMMAND, "--seeds", 1, "--first-seed", 5).stdout
    results = json.loads((folder / "results.json").read_text())
    assert (folder / "seed-4/summary.json").read_text() == finished
    assert [(each["seed"], each["resumes"]) for each in results["seeds"]] == [(4, 0), (5, 1)]
    assert results["mean_return"] == pytest.approx(
        sum(each["final"]["mean"] for each in results["seeds"]) / 2, abs=0.01
    )
    assert f"Mean return {show_return(results['mean_return'])}, over 30 new episodes" in output

    last = results["seeds"][1]
    replayed = covey(
        "eval", folder / "seed-5", "--checkpoint", "latest", "--episodes", 30, "--seed", 1_000_005, "--json"
    )
    assert last["final"]["mean"] == float(f"{json.loads(replayed.stdout)['mean_return']:.4g}")
    steps, seconds, _ = zip(*last["curve"], strict=True)
    assert (list(steps), list(seconds)) == (sorted(steps), sorted(seconds))
    assert steps[0] < 1500 <= steps[-1]
    assert Image.open(folder / "curves.png").width > 500

    assert "has algorithm.gamma 0.99, and not 0.5" in refusal(*COMMAND, "--set", "algorithm.gamma=0.5")
    assert "--first-seed" in refusal(*COMMAND, "--set", "seed=1")


@pytest.mark.slow
def test_a_setting_that_was_dropped_makes_another_recipe():
    command = ["score", "Pendulum-v1", "--seeds", 1, "--episodes", 1, *sets(SMALL | {"stop.env_steps": 200})]
    covey(*command, "--set", "env.kwargs.g=5")
    assert "has env.kwargs.g 5, and not None" in refusal(*command)

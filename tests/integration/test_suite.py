"""`covey suite`"""

import json
import signal
from pathlib import Path

import pytest
from harness import covey, refusal, sets, wait_for
from PIL import Image

from common.runs.directory import RunDirectory
from common.runs.small_files import write_listed

SHORT = {"effort": "fast", "stop.env_steps": 4000, "replay.samples_per_insert": 8, "learner.compile": "never"}
COMMAND = ["suite", "--seeds", 1, "--first-seed", 7, "--episodes", 2, *sets(SHORT | {"evaluation.episodes": 1})]
TASKS = ["--task", "acrobot", "--task", "MountainCarContinuous-v0"]


@pytest.mark.slow
def test_it_scores_each_task_across_an_interruption_and_never_mixes_two_configurations(cluster):
    folder = Path("runs/suite")
    first = cluster.start("covey", *COMMAND, *TASKS, env={"PYTHONUNBUFFERED": "1"})
    wait_for(lambda: "Training sac on MountainCar" in cluster.log(first), "the second task")
    first.send_signal(signal.SIGINT)
    assert first.wait(60) == 130
    (before,) = json.loads((folder / "results.json").read_text())["tasks"]

    output = covey(*COMMAND, *TASKS).stdout
    assert "Acrobot" not in output
    results = json.loads((folder / "results.json").read_text())
    car, acrobot = results["tasks"]
    assert acrobot == before
    assert car["scores"] == [pytest.approx(car["mean_return"] / 94.7, abs=1e-4)]
    assert results["aggregates"]["all"]["iqm"] == pytest.approx((car["scores"][0] + acrobot["scores"][0]) / 2)
    assert results["aggregates"]["unseen"] == {"tasks": 1, "iqm": pytest.approx(acrobot["scores"][0]), "interval": None}
    (run,) = car["seeds"]
    assert (run["seed"], len(run["cpu_curve"])) == (7, len(run["curve"]))
    assert 0 < run["cpu_curve"][-1] <= run["cpu_seconds"]
    assert Image.open(folder / "curves.png").width > 500
    assert "choose another --out" in refusal(*COMMAND, *TASKS, "--set", "algorithm.gamma=0.5")

    finished = RunDirectory(folder / "acrobot" / "seed-7")
    with_other_defaults = finished.config.read_text().replace("leaky_critics: true", "leaky_critics: false")
    write_listed(finished, finished.config, with_other_defaults)
    assert "has network.leaky_critics False" in refusal(*COMMAND, "--task", "lunar-lander")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--task", "acrobat"], "did you mean 'acrobot'"),
        (["--set", "seed=1"], "--first-seed"),
        ([*TASKS, "--set", "algorithm.name=dqn"], "mountain-car-continuous: "),
    ],
)
def test_a_mistake_is_named_before_anything_is_trained(words, message):
    assert message in refusal("suite", *words)
    assert not Path("runs").exists()

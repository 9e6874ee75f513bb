"""An `algorithm.file` through the real daemons."""

import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
import toys  # noqa: F401 (registers them)
from harness import covey, play, refusal, sets, wait_for
from offline import SMALL

from covey import load_policy

EXAMPLES = Path(__file__).parents[2] / "examples"
QUICK = SMALL | {"algorithm.gamma": 0.5, "evaluation.every_steps": 500}


def project():
    """TD3 and a network, each of which imports a neighbour."""
    folder = Path("project")
    folder.mkdir()
    source = (EXAMPLES / "td3.py").read_text().replace("nn.Tanh()", "squashing.Squash()")
    (folder / "td3.py").write_text(source.replace("import torch\n", "import squashing\nimport torch\n"))
    (folder / "squashing.py").write_text("from torch.nn import Tanh as Squash\n")
    (folder / "net.py").write_text("from blocks import make_critic\n")
    (folder / "blocks.py").write_text(
        "from learner.networks import mlp\nmake_critic = lambda i, o: mlp(i, [32, 32], o)\n"
    )
    (folder / "task.yaml").write_text(
        "env: {id: 'toys:Reach-v0'}\nalgorithm: {file: td3.py}\nnetwork: {file: net.py}\n"
    )
    return folder


@pytest.mark.slow
def test_it_learns_resumes_plays_and_exports_after_its_files_are_gone():
    folder = project()
    covey(
        "train",
        folder / "task.yaml",
        *sets(QUICK | {"stop.return": -0.8, "stop.env_steps": 20_000}),
        "--run-dir",
        "run",
    )
    first = json.loads(Path("run/summary.json").read_text())
    assert first["status"] == "solved"

    (folder / "squashing.py").write_text("raise RuntimeError('edited')\n")
    more = sets({"stop.return": None, "stop.env_steps": first["env_steps"] + 500, "algorithm.policy_delay": 3})
    assert "td3.py or a module that it imports has changed" in covey("train", "run", "--resume", *more).stdout
    assert json.loads(Path("run/summary.json").read_text())["updates"] > first["updates"]
    assert f"{folder.absolute()}/squashing.py, line 1" in refusal("train", "run", "--resume", "--reload-algorithm")

    shutil.rmtree(folder)
    covey("export", "run", "--out", "policy.onnx")
    for copy in Path("run").glob("algorithm*"):
        shutil.move(copy, copy.name)
    policy = load_policy("run")
    assert play(policy, gymnasium.make("Reach-v0"), 50) > -1
    observation = np.array([[100.3, 100.6]])
    (action,) = onnxruntime.InferenceSession("policy.onnx").run(None, {"observation": observation})
    np.testing.assert_allclose(action[0], policy.act(observation[0]), atol=1e-4)


@pytest.mark.long
def test_check_and_train_name_a_mistake_in_the_users_own_file_and_write_nothing():
    folder = project()
    assert json.loads(covey("check", folder / "task.yaml").stdout)["algorithm"]["target_noise"] == 0.2
    (folder / "blocks.py").write_text("def make_critic(inputs, outputs):\n    return 1 / 0\n")
    for command in (["check"], ["train", "--run-dir", "run"]):
        assert f"{folder.absolute()}/blocks.py, line 2" in refusal(*command, folder / "task.yaml")
    assert not Path("run").exists()


@pytest.mark.long
def test_only_learners_need_the_file_and_a_population_evolves_its_hyperparameters(cluster):
    search = {
        "target_noise": {"uniform": [0.05, 0.4]},
        "policy_delay": {"choice": [1, 2, 3]},
        "lr": {"log_uniform": [1e-6, 1e-2]},
    }
    evolution = {"evolution": {"method": "cem", "population": 3, "scores": 1, "search": search}}
    folder = project()
    cluster.evolver(folder / "task.yaml", evolution)
    cluster.until(lambda _: True)
    elsewhere = folder.rename("elsewhere")
    copies = ("--algorithm-file", elsewhere / "td3.py", "--network-file", cluster.run_dir / "network.py")
    for command in (["replay-server"], *[["actor"]] * 3, *[["learner", *copies]] * 3):
        cluster.worker(*command)
    first = cluster.until(lambda status: len(status["members"]) == 3)["members"]
    status = cluster.until(lambda status: any(each["epoch"] > 1 for each in status["members"]), "a replaced member")
    heir = next(each for each in status["members"] if each["epoch"] > 1)
    assert heir["hyperparameters"].keys() == {
        f"algorithm.{key}" for key in ("target_noise", "policy_delay", "learning_rate")
    }
    assert heir["hyperparameters"] != first[heir["id"]]["hyperparameters"]
    cluster.until(lambda status: status["members"][heir["id"]]["updates"] > heir["updates"] + 30, "its training")

    (elsewhere / "squashing.py").write_text("from torch.nn import Softsign as Squash\n")
    for flags, message in (
        (copies, "differs from the run's algorithm file"),
        (copies[2:], "give a copy with --algorithm-file"),
    ):
        stranger = cluster.worker("learner", *flags)
        assert wait_for(stranger.poll) == 2
        assert message in cluster.log(stranger)


@pytest.mark.long
def test_the_td3_example_solves_pendulum_compiled():
    for name in ("td3.py", "td3.yaml"):
        shutil.copy(EXAMPLES / name, name)
    covey("train", "td3.yaml", "--set", "learner.compile=always", "--set", "stop.env_steps=6e4", "--run-dir", "run")
    assert json.loads(Path("run/summary.json").read_text())["status"] == "solved"
    assert "the update is compiled from here on" in Path("run/logs/learner-0.log").read_text()

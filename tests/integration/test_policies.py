"""A trained policy as users meet it: in the manual's examples, and in a notebook."""

import re
import shutil
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parents[2]

DEFINE = """
import covey, gymnasium, numpy

class Guess(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self, prize=1.0):
        self.prize = prize
        print("a banner")

    def reset(self, *, seed=None, options=None):
        return numpy.zeros(1, numpy.float32), {}

    def step(self, action):
        return numpy.zeros(1, numpy.float32), self.prize, True, False, {}
"""
TRAIN = """
small = {"network.hidden": [8], "replay.min_size": 50, "learner.compile": "never", "stop.env_steps": 200}
summary = covey.train(Guess, "my run", small, actors=1, quiet=True)
"""
USE = """
import shutil
print(covey.evaluate(summary)["mean_return"], covey.evaluate("my run", env=lambda: Guess(7))["mean_return"])
print(covey.evaluate("my run", episodes=1, overrides={"env.subprocess": True, "env.kwargs.prize": 2})["returns"])
origin = covey.load_policy(shutil.copy("my run/checkpoints/best.safetensors", "lone")).origin
print(origin["run"], origin["env_steps"] == summary.best_env_steps, origin == covey.load_policy(summary).origin)
"""


def test_the_manuals_examples_run(capsys):
    shutil.copytree(ROOT / "tests/stored/0.1/run", "runs/a")
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs/policies.md").read_text(), re.S):
        exec(block, names)
    assert names["values"][0] == pytest.approx(names["policy"].value([1, 0, 0]), abs=1e-3)
    assert (names["report"]["episodes"], capsys.readouterr().out.splitlines()[-1]) == (20, "248")


@pytest.mark.slow
def test_a_notebook_evaluates_the_class_that_it_trained_on(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in (DEFINE, TRAIN, USE)])
    NotebookClient(notebook, timeout=240, kernel_name="python3").execute()
    printed = "".join(each.text for each in notebook.cells[-1].outputs if each.get("name") == "stdout")
    assert printed == "1.0 7.0\n[2.0]\nmy run True True\n"
    assert "Warning" not in "".join(each.get("text", "") for each in notebook.cells[-1].outputs)

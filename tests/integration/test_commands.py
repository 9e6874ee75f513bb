"""Commands that start no cluster."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import imageio.v2 as imageio
import pytest
from harness import covey, refusal, wait_for


def test_check_prints_only_json_though_the_environment_prints():
    done = covey("check", "toys:Faulty-v0", "--set", "algorithm.learning_rate=3e-4")
    assert json.loads(done.stdout)["algorithm"]["learning_rate"] == 0.0003
    assert "banner" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check", "pendulum", "--set", "algorithm.gama=1"], "did you mean 'gamma'"),
        (["check", "missing.yaml"], "cannot read missing.yaml"),
        (["check", "Pendulum-v1", "--set", "algorithm.name=dqn"], "dqn takes only discrete actions"),
        (["train", "Pendulm-v1"], "did you mean 'Pendulum-v1'"),
        (["train", "toys:Unbounded-v0"], "infinite high bound"),
        (["train", "pendulum", "--set", "replay.capacity=1e12"], "needs 63,329.9 GiB of memory, but"),
        (["train", "pendulum", "--set", "network.file=absent.py"], "network.file: cannot read"),
        (["train", "pendulum", "--resume", "--run-dir", "wrong"], "wrong: it is not a run directory"),
        (["train", "--resume"], "give the run to resume as --run-dir"),
        (["train", "corridor.py"], "as in corridor.py:MyEnv"),
        (["eval", "wrong"], "wrong is not a run directory"),
        (["probe", "pendulum", "--gif", "out"], "has none"),
    ],
    ids=lambda value: value if isinstance(value, str) else value[0],
)
def test_bad_input_gets_one_message_and_leaves_nothing_behind(arguments, message):
    assert message in refusal(*arguments)
    assert not list(Path().iterdir())


def test_a_missing_environment_package_names_its_extra():
    Path("Box2D.py").write_text("raise ImportError('not installed')")
    assert "pip install 'covey[box2d]'" in refusal("check", "LunarLander-v3", env=os.environ | {"PYTHONPATH": "."})


def test_a_module_that_hides_one_of_ours_is_named():
    Path("common.py").write_text("SPEED = 1")
    Path("mine.py").write_text("from common import SPEED")
    assert "common.py clashes" in refusal("check", "pendulum", env=os.environ | {"PYTHONPATH": "."})
    assert "'common' clashes" in refusal("check", "mine:Env-v0")


def test_help_and_check_import_nothing_heavy():
    script = "import sys, covey.main\ntry: covey.main.covey()\nfinally: print(*sys.modules, file=sys.stderr)"
    for arguments, unwanted in [
        (["--help"], {"numpy", "pydantic"}),
        (["check", "pendulum"], {"torch", "onnxruntime", "grpc"}),
    ]:
        modules = subprocess.run(
            [sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True
        ).stderr
        assert not unwanted & set(modules.split())


def test_a_command_neither_parses_descriptions_nor_builds_the_algorithms_that_it_does_not_use():
    script = """
import sys, covey.main
try: covey.main.covey()
finally:
    from common.config.algorithms import ALGORITHMS
    built = [name for name, kind in ALGORITHMS.items() if kind.__pydantic_complete__]
    print(built, ALGORITHMS["sac"].model_fields["gamma"].description, file=sys.stderr)
"""
    done = subprocess.run([sys.executable, "-c", script, "check", "pendulum"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "['sac'] None\n")


def test_status_says_when_no_evolver_answers(cluster):
    assert "no evolver answers" in covey("status", "--evolver-port", cluster.port, expect=1).stderr


def test_probe_reports_and_saves_each_camera():
    report = json.loads(covey("probe", "toys:Picture-v0", "--steps", 400, "--gif", "out", "--render", "--json").stdout)
    assert (report["episodes"], report["observation_space"]) == (400, "Image([12, 12, 3], uint8, 0 to 255)")
    assert report["mean_return"] == pytest.approx(0.25, abs=0.08)
    assert report["replay_bytes"] > 432 * report["replay_capacity"]
    assert imageio.mimread("out/observation.gif")[0].shape[:2] == (12, 12)


def test_probe_finds_bad_values():
    done = covey("probe", "toys:Faulty-v0", "--steps", 300, "--set", "env.kwargs={fault: nan, chance: 0.1}", expect=1)
    assert "observation holds nan" in done.stdout


def test_an_environments_own_error_is_traced_once_and_the_old_step_is_named():
    done = covey(
        "probe", "toys:Faulty-v0", "--steps", 300, "--set", "env.kwargs={fault: raise, chance: 0.05}", expect=1
    )
    assert re.search(r"the simulator broke \(.*toys.py, line \d+\) \(x\d+\)", done.stdout)
    assert done.stderr.count("Traceback") == 1
    Path("old.py").write_text(
        "import gymnasium, toys\n"
        "class Old(toys.Reach):\n"
        "    def step(self, action): return super().step(action)[:4]\n"
        "gymnasium.register('Old-v0', Old)"
    )
    assert "terminated and truncated in place of done" in refusal("probe", "old:Old-v0")


@pytest.mark.slow
def test_invite_waits_for_an_evolver_that_is_still_starting(cluster, monkeypatch):
    monkeypatch.setenv("COVEY_TOKEN", "a-token-that-is-long-enough")
    inviting = cluster.start("covey", "invite", "--evolver-port", cluster.port)
    wait_for(lambda: "trying for" in cluster.log(inviting))
    cluster.evolver()
    assert inviting.wait(60) == 0
    assert "That is the invitation" in cluster.log(inviting)

"""`covey.evaluate` and `covey.export`, and what a checkpoint says about where it is from."""

import json
import shutil
import sqlite3
import sys
from contextlib import closing
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx
import pytest
import quirks
from offline import SMALL, Offline
from test_deploy import scene_checkpoint
from typer.testing import CliRunner

import covey
from actor.environments.gymnasium import handover
from common.config.loading import load_config
from common.errors import InputError
from common.runs.checkpoint import Checkpoint
from covey import script_environments
from covey.cli import app
from covey.local.objects import Namer, pack_for_actors

STORED = Path(__file__).parents[1] / "stored/0.1"


def copied(name):
    return shutil.copytree(STORED / name, Path("my run"))


def metadata(file):
    return {each.key: each.value for each in onnx.load(file).metadata_props}


def test_evaluate_gives_what_the_command_prints_as_plain_python():
    run = copied("population").absolute()
    report = covey.evaluate(covey.open_run(run))
    assert report == json.loads(CliRunner().invoke(app, ["eval", str(run), "--json"]).stdout)
    assert {type(value) for value in report.values()} == {str, int, float, list, dict}
    assert (report["episodes"], type(report["returns"][0])) == (10, float)
    by_name = covey.evaluate(str(run), checkpoint=1338, episodes=np.int64(3), seed=2.0)
    assert by_name == covey.evaluate(run, "1338", 3, 2) == covey.evaluate(run=run, which="1338", episodes=3, seed=2)
    assert by_name["checkpoint"].endswith("step1338.safetensors")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"episodes": 0}, "episodes must be a whole number from 1 to 1,000,000, not 0"),
        ({"episodes": 2.5}, "episodes must"),
        ({"episodes": float("nan")}, "episodes must"),
        ({"episodes": "3"}, "episodes must"),
        ({"seed": -1}, "seed must be a whole number of 0 or more"),
        ({"lesson": 1}, "curriculum has 0 lessons"),
        ({"video": True}, "video must be a path"),
        ({"overrides": ["env.max_steps=5"]}, "overrides must be a mapping"),
        ({"run": None}, "run must be a path"),
        ({"checkpoint": 7}, "choose from best, latest, 248"),
        ({"env": quirks.Side()}, "not an instance"),
        ({"env": quirks.Side}, "is not as it was in this run"),
    ],
)
def test_evaluate_refuses_bad_values(arguments, message):
    with pytest.raises(InputError, match=message):
        covey.evaluate(**{"run": STORED / "run"} | arguments)


@pytest.fixture
def saved_on(monkeypatch):
    """Saves a policy under the config that `covey.train` makes of an object."""
    monkeypatch.setattr(handover, "handed", {})
    monkeypatch.setattr(script_environments, "_trained_on", {})
    checkpoint = Offline("quirks:Wages").member.checkpoint()

    def save(maker, name):
        config = load_config(Namer().in_source(maker), SMALL)
        pack_for_actors(config)
        script_environments.remember_objects(config)
        description = checkpoint.description.model_copy(update={"config": config})
        Path(name).write_bytes(replace(checkpoint, description=description).to_bytes())
        return name

    return save


def test_each_run_is_played_on_its_own_lambda_or_not_at_all(saved_on):
    one, other = saved_on(lambda: quirks.Wages(1), "one"), saved_on(lambda: quirks.Wages(100), "other")
    earned = covey.evaluate(one)["mean_return"]
    assert covey.evaluate(other)["mean_return"] == pytest.approx(100 * earned) != 0

    script_environments._trained_on.clear()  # as in another process
    with pytest.raises(InputError, match=r"give it to covey\.evaluate as env="):
        covey.evaluate(one)
    assert covey.evaluate(one, env=partial(quirks.Wages, 5))["mean_return"] == pytest.approx(5 * earned)
    assert covey.evaluate(other)["mean_return"] == pytest.approx(100 * earned)


def test_a_class_of_the_script_is_found_by_name_with_a_warning_if_it_has_changed(saved_on, monkeypatch, recwarn):
    def define(wage):
        names = {"__name__": "__main__", "quirks": quirks}
        exec(f"class Mine(quirks.Wages):\n    def __init__(self): super().__init__({wage})", names)
        monkeypatch.setattr(sys.modules["__main__"], "Mine", names["Mine"], raising=False)
        return names["Mine"]

    run = saved_on(define(1), "mine")
    script_environments._trained_on.clear()
    handover.handed.clear()
    earned = covey.evaluate(run)["mean_return"]
    assert not recwarn
    define(3)
    with pytest.warns(UserWarning, match="__main__:Mine is not as it was"):
        assert covey.evaluate(run)["mean_return"] == pytest.approx(3 * earned)


def test_an_export_of_the_first_release_says_what_its_run_directory_can_tell():
    run = copied("population")
    with closing(sqlite3.connect(run / "run.sqlite")) as database:
        (state,) = database.execute("SELECT json FROM documents WHERE name = 'state'").fetchone()
    file = covey.export(covey.open_run(run), "out/policy.onnx")
    described = Checkpoint.read(run / "checkpoints/best.safetensors").description
    own = {"updates": described.version.update, "member": described.member, "algorithm": "sac", "env": "toys:Reach-v0"}
    steps = json.loads((run / "summary.json").read_text())["best_env_steps"]
    origin = {"run": "my run", "run_id": json.loads(state)["id"], "env_steps": steps} | own
    assert file == Path("out/policy.onnx")
    assert covey.load_policy(run).origin == origin
    assert metadata(file) == {key: str(value) for key, value in origin.items()} | {"covey_version": version("covey")}
    assert [each.name for each in onnx.load(file).graph.output] == ["action"]
    assert covey.load_policy(shutil.copy(run / "checkpoints/best.safetensors", "lone")).origin == own


def test_weights_that_were_saved_twice_have_the_step_that_their_name_stands_for():
    run = copied("d4pg")
    scored = json.loads((run / "summary.json").read_text())["best_env_steps"]
    assert [covey.load_policy(run, each).origin["env_steps"] for each in ("best", "latest", 254)] == [scored, 448, 254]
    (run / "summary.json").unlink()
    assert "env_steps" not in covey.load_policy(run).origin


def test_a_lone_checkpoint_names_its_run_in_unitys_form_too():
    checkpoint, origin = scene_checkpoint("none"), {"run": "ball", "run_id": "abc", "env_steps": 0}
    Path("lone").write_bytes(
        replace(checkpoint, description=checkpoint.description.model_copy(update=origin)).to_bytes()
    )
    assert metadata(covey.export("lone", "ball.onnx", unity=True)).items() > {("run", "ball"), ("env_steps", "0")}
    with pytest.raises(InputError, match="only the outputs that ML-Agents reads"):
        covey.export("lone", "ball.onnx", unity=True, include="value")


def test_the_command_includes_the_outputs_that_are_named():
    run = copied("memory")
    done = CliRunner().invoke(app, ["export", str(run), "--out", "p.onnx", "--include", "value, Q-values"])
    assert done.stdout == "p.onnx\n"
    outputs = [each.name for each in onnx.load("p.onnx").graph.output]
    assert outputs == ["action/aim", "action/levers", "next_state", "value", "q_values"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"include": ["values"]}, "there is no output 'values'; did you mean 'value'"),
        ({"include": "q_values"}, "ppo has no q_values; this policy gives probabilities and value"),
        ({"out": "policy.pt"}, r"must end in \.onnx"),
        ({"which": "first"}, "has no checkpoint 'first'"),
    ],
)
def test_export_refuses_bad_values_and_writes_nothing(arguments, message):
    with pytest.raises(InputError, match=message):
        covey.export(**{"run": copied("ppo"), "out": "policy.onnx"} | arguments)
    assert not list(Path().glob("policy.*"))

"""What each release stored must open in this one. tests/stored/VERSION is never changed once it is made."""

import json
import shutil
from pathlib import Path

import gymnasium
import pytest
from harness import play
from offline import SMALL

import covey
from actor.environments import open_environment
from common.config.layers import load_config
from common.layout import Layout
from replay.dump import load_dump
from replay.table import Table

pytestmark = pytest.mark.parametrize(
    "stored", sorted((Path(__file__).parents[1] / "stored").iterdir()), ids=lambda path: path.name
)


def test_its_run_plays_and_resumes_with_its_replay(stored):
    before = json.loads((shutil.copytree(stored / "run", Path("run")) / "summary.json").read_text())
    assert play(covey.load_policy("run"), gymnasium.make("Pendulum-v1"), 1) < 0
    after = covey.train("run", resume=True, overrides={"stop.env_steps": before["env_steps"] + 100}, quiet=True)
    assert after.status == "finished"
    assert after.updates > before["updates"] > 0
    assert f"from update {before['updates']}" in Path("run/logs/learner-0.log").read_text()
    assert "restored 400 rows" in Path("run/logs/replay-0.log").read_text()


def test_its_dump_loads(stored):
    config = load_config("pendulum", SMALL)
    table = Table(config, Layout.of(config, open_environment(config.env, 1).spec), seed=0)
    assert load_dump(table, stored / "steps.safetensors") == table.size > 300

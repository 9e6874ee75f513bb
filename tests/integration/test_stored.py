"""What each release stored, and every name that it made public, must work in this one.

The files in tests/stored/VERSION were made by that release, and are never changed. Beside each run NAME is
NAME-actions.json: observations, and the actions that the release's `load_policy` gave for them.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from harness import stored_rows
from offline import SMALL
from public_names import public_names

import covey
from actor.environments import open_environment
from common.config.loading import load_config
from common.data.layout import Layout
from common.runs.checkpoint import Checkpoint
from common.runs.directory import RunDirectory, find_checkpoint
from common.runs.stored_config import read_config
from learner.assembly import UserCode
from learner.training.member import Member
from replay.buffer.table import Table
from replay.persistence.dump import load_dump

STORED = Path(__file__).parents[1] / "stored"
each_run = pytest.mark.parametrize(
    "stored",
    sorted(path.parent for path in STORED.glob("*/*/config.yaml")),
    ids=lambda path: f"{path.parent.name}/{path.name}",
)


def flat(action):
    parts = [action[key] for key in sorted(action)] if isinstance(action, dict) else [action]
    return np.concatenate([np.ravel(part) for part in parts])


def assert_acts_as_recorded(policy, stored):
    steps = json.loads(stored.with_name(f"{stored.name}-actions.json").read_text())
    assert len({str(step["action"]) for step in steps}) > 3, "a constant policy would pass"
    for step in steps:
        if step["reset"]:
            policy.reset()
        action = policy.act(step["observation"], step["mask"])
        np.testing.assert_allclose(flat(action), flat(step["action"]), atol=1e-4)


@each_run
def test_its_policy_gives_the_recorded_actions(stored):
    assert_acts_as_recorded(covey.load_policy(stored), stored)


@each_run
def test_a_learner_takes_in_its_whole_state_and_then_gives_the_same_actions(stored):
    checkpoint = Checkpoint.read(find_checkpoint(stored))
    config = checkpoint.description.config
    code = UserCode(config, {"network": stored / "network.py"})
    member = Member(config, checkpoint.description.spec, code, torch.device("cpu"))
    member.restore(checkpoint, weights_only=False)
    saved_again = member.checkpoint()
    np.testing.assert_equal(saved_again.state, checkpoint.state)
    assert_acts_as_recorded(covey.Policy(saved_again), stored)


@pytest.mark.parametrize(
    "stored", sorted(path.parent for path in STORED.glob("0.1/*/config.yaml")), ids=lambda p: p.name
)
def test_an_environment_of_the_first_release_is_read_as_it_was_then(stored):
    for env in (read_config(RunDirectory(stored)).env, covey.load_policy(stored).config.env):
        assert (env.mask, env.keep_normalizers, env.normalize_rewards) == ("info", True, False)


@pytest.mark.slow
@each_run
def test_it_resumes_with_its_config_and_its_replay(stored):
    before = json.loads((shutil.copytree(stored, Path("run")) / "summary.json").read_text())
    counted = "env_steps" if before["env_steps"] else "updates"
    after = covey.train("run", resume=True, overrides={f"stop.{counted}": before[counted] + 600}, quiet=True)
    assert after.status == "finished"
    assert not list(Path("run/checkpoints").glob("best-until-*")), "the environment was taken to have changed"
    assert after.updates > before["updates"] > 0
    old, new = (covey.load_policy(run, "latest").config for run in (stored, "run"))
    assert (new.network, new.actor, new.replay) == (old.network, old.actor, old.replay)
    if not old.evolution.search:
        assert new.algorithm == old.algorithm
        assert f"from update {before['updates']}" in Path("run/logs/learner-0.log").read_text()
    for table in stored.glob("state/*/*/table-*") if not old.evolution.search else ():
        assert f"restored {len(stored_rows(table)['step'])} rows" in Path("run/logs/replay-0.log").read_text()


@pytest.mark.parametrize(
    ("dump", "source", "steps"), [("0.1/steps", "pendulum", 392), ("0.1/memory-steps", "toys:Masked-v0", 444)]
)
def test_its_dump_loads(dump, source, steps):
    config = load_config(source, SMALL)
    table = Table(config, Layout.of(config, open_environment(config.env, 1).spec), seed=0)
    assert load_dump(table, STORED / f"{dump}.safetensors") == table.size == steps


def test_its_folder_of_episodes_is_read():
    episodes = covey.read_demonstrations(STORED / "0.2/shown")
    assert episodes.returns == pytest.approx([1] * 20, abs=1e-6)
    assert all(each.actions["levers"][0, 1] == each.observations["bit"][0, 0] for each in episodes)


def test_its_dump_of_frames_is_read():
    episodes = covey.read_demonstrations(STORED / "0.2/stack-steps.safetensors")
    assert episodes.steps == json.loads((STORED / "0.2/stacks/summary.json").read_text())["env_steps"]
    for episode in episodes:
        np.testing.assert_array_equal(episode.observations[1:, 0], episode.observations[:-1, 1])


@each_run
def test_its_checksums_hold(stored):
    assert covey.verify(stored).ok


@pytest.mark.parametrize("names", sorted(STORED.glob("*/names.txt")), ids=lambda path: path.parent.name)
def test_its_public_names_remain(names):
    assert sorted(set(names.read_text().splitlines()) - public_names()) == []

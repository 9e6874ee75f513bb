"""What evolution may do with a checkpoint, on those that release 0.1 stored."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors

from common.runs.checkpoint import Checkpoint, add_to_description

STORED = Path(__file__).parents[1] / "stored/0.1"


def stored(run):
    return Checkpoint.read(STORED / run / "checkpoints/best.safetensors")


def written_and_read(checkpoint, path):
    path.write_bytes(checkpoint.to_bytes())
    return Checkpoint.read(path)


@pytest.mark.parametrize(
    ("run", "with_targets", "without_targets"),
    [
        ("run", {"critics"}, {"policy", "log_temperatures"}),
        ("population", {"critics"}, {"policy", "log_temperatures"}),
        ("memory", {"critics", "trunk"}, {"policy", "log_temperatures"}),
        ("d4pg", {"critics", "trunk", "policy"}, {"auxiliaries"}),
        ("ppo", set(), {"policy", "values"}),
    ],
)
def test_the_trained_weights_of_release_0_1_are_found_with_their_targets(run, with_targets, without_targets):
    checkpoint = stored(run)
    assert checkpoint.description.trained is None
    found = {(key.removeprefix("networks/").split(".")[0], len(each)) for key, each in checkpoint.trained.items()}
    assert found == {(name, 1) for name in with_targets} | {(name, 0) for name in without_targets}
    moments = [key for key in checkpoint.state if key.startswith("optimiser/") and key.endswith("/mean")]
    assert len(checkpoint.trained_weights()) == len(moments)
    for key, targets in checkpoint.trained.items():
        assert "normalizer" not in key
        assert "rnd.fixed" not in key
        assert all(checkpoint.state[target].shape == checkpoint.state[key].shape for target in targets)


def test_the_target_projector_of_release_0_1_is_found():
    views = "auxiliaries.parts.views"
    keys = [f"networks/{views}.{part}.weight" for part in ("projector", "target_projector", "predictor")]
    moments = [f"optimiser/{views}.{part}.weight/mean" for part in ("projector", "predictor")]
    checkpoint = replace(stored("run"), state=dict.fromkeys(keys + moments, np.zeros(1)))
    assert checkpoint.trained == {keys[0]: [keys[1]], keys[2]: []}


def test_what_the_description_declares_is_stored_and_overrides_the_old_names(tmp_path):
    old = stored("run")
    trained = {"online": ["slow", "slower"]}
    state = old.state | dict.fromkeys(["online", "slow", "slower"], np.zeros(2))
    new = Checkpoint(old.description.model_copy(update={"trained": trained}), old.policy, state)
    new = written_and_read(new, tmp_path / "new")
    assert (new.description.format, list(new.trained_weights())) == (1, ["online"])
    changed = new.with_weights({"online": np.ones(2)})
    np.testing.assert_equal(changed.state, old.state | dict.fromkeys(["online", "slow", "slower"], np.ones(2)))


def test_other_weights_reach_the_state_the_targets_and_the_policy_and_nothing_else(tmp_path):
    before = stored("d4pg")
    before.policy.variables["temperature"] = np.float32([0.5])
    weights = {key: array + 1 for key, array in before.trained_weights().items()}
    after = written_and_read(before.with_weights(weights), tmp_path / "after")
    targets = {target: weights[key] for key, each in before.trained.items() for target in each}
    np.testing.assert_equal(after.state, before.state | weights | targets)
    np.testing.assert_equal(before.state, stored("d4pg").state)
    assert after.policy.variables.pop("temperature") == 0.5
    assert any(f"networks/{name}" in weights for name in after.policy.variables)
    for name, array in after.policy.variables.items():
        np.testing.assert_equal(array, after.state[f"networks/{name}"])


def test_a_copy_for_another_member_has_its_config_and_updates_and_no_random_stream(tmp_path):
    donor = stored("run")
    config = donor.description.config.with_hyperparameters({"algorithm.learning_rate": 0.125})
    copy = written_and_read(donor.for_member(3, config, updates=77), tmp_path / "copy")
    assert (copy.description.member, copy.description.config.algorithm.learning_rate) == (3, 0.125)
    np.testing.assert_equal(copy.state | {"random/cpu": donor.state["random/cpu"]}, donor.state | {"updates": 77})
    assert "random/cpu" not in copy.state
    np.testing.assert_equal(copy.policy.variables, donor.policy.variables)


def test_labelling_a_checkpoint_leaves_all_that_its_writer_wrote():
    def contents(path):
        with safetensors.safe_open(path, "numpy") as file:
            return json.loads(file.metadata()["covey"]), {key: file.get_tensor(key).tobytes() for key in file.keys()}  # noqa: SIM118

    original = Path(__file__).parents[1] / "stored/0.1/ppo/checkpoints/best.safetensors"
    labelled = Path(shutil.copy(original, "."))
    add_to_description(labelled, {"run": "naïve", "env_steps": 7})
    description, tensors = contents(original)
    assert contents(labelled) == (description | {"run": "naïve", "env_steps": 7}, tensors)

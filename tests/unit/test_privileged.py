"""A single agent whose critic sees more than its policy."""

from pathlib import Path

import numpy as np
import pytest
import torch
from offline import Offline, toy_config

import covey
from common.errors import InputError
from common.policy.runtime import import_onnxruntime
from covey.local.inspection import check_environment
from learner.data.batch import Batch

HIDDEN = {"algorithm__name": "ppo", "algorithm__privileged": "nested"}


def test_only_the_critic_sees_a_privileged_part():
    bench = Offline("Masked", **HIDDEN)
    batch = {name: column[0] for name, column in bench.batches().items()}
    algorithm = bench.member.engine.algorithm

    def outputs(columns):
        whole = Batch(columns, bench.config.needs.window)
        with torch.no_grad():
            current = algorithm.evaluate(whole, algorithm.features(whole))
        return current.log_ratio, current.values

    policy, values = outputs(batch)
    other_policy, other_values = outputs(batch | {"observation/nested/0": -batch["observation/nested/0"]})
    assert torch.equal(policy, other_policy)
    assert not torch.allclose(values, other_values)

    Path("saved.safetensors").write_bytes(bench.member.checkpoint().to_bytes())
    session = import_onnxruntime().InferenceSession(covey.export("saved.safetensors", "policy.onnx"))
    assert {each.name for each in session.get_inputs()} == {"observation/bit", "mask"}
    action = covey.load_policy("saved.safetensors").act({"bit": np.ones(1, np.int8)}, np.array([0, 0, 1, 0, 1, 1]))
    assert action["levers"][0] == 7


@pytest.mark.parametrize(("parts", "message"), [(["nestd"], "did you mean"), (["nested", "bit"], "nothing to see")])
def test_privileged_parts_must_exist_and_leave_the_policy_something(parts, message):
    with pytest.raises(InputError, match=message):
        check_environment(toy_config("Masked", **HIDDEN | {"algorithm__privileged": parts}))

"""`covey export`: one ONNX file, in either form."""

import gymnasium
import numpy as np
import onnx
import pytest
import torch
from offline import SMALL, Offline

from common.config.loading import load_config
from common.data.spaces import Space
from common.data.spec import EnvSpec
from common.errors import InputError
from common.policy.agents import Agents
from common.policy.runtime import OnnxRuntime, import_onnxruntime
from covey.policy import Policy
from learner.assembly import UserCode
from learner.data.tensors import to_tensors
from learner.export.deploy import load_deployed, to_onnx
from learner.training.member import Member


def tuple_of(*parts):
    return Space(kind="tuple", keys=tuple(range(len(parts))), parts=parts)


SCENE = EnvSpec(
    observation=tuple_of(
        Space(kind="box", shape=(12, 16, 3), dtype="uint8", layout="channels_last", low=(0,), high=(255,)),
        Space(kind="box", shape=(7, 3), layout="rays"),
        Space(kind="box", shape=(4,)),
    ),
    action=tuple_of(
        Space(kind="box", shape=(2,), low=(-1, -1), high=(1, 1)),
        Space(kind="categories", shape=(2,), dtype="int32", sizes=(3, 2), starts=(0, 0)),
    ),
    masked=True,
)


def disturbed(member):
    """A checkpoint in which nothing is as it was initialised, the normaliser included."""
    generator = torch.Generator().manual_seed(0)
    for tensor in member.engine.algorithm.state_dict().values():
        if tensor.is_floating_point():
            tensor.add_(0.05 * torch.randn(tensor.shape, generator=generator))
    member.engine.untrained = False
    return member.checkpoint()


def scene_checkpoint(memory):
    config = load_config({"env": {"kind": "unity"}}, SMALL | {"network.memory": memory, "network.memory_size": 8})
    return disturbed(Member(config, SCENE, UserCode(config), torch.device("cpu")))


def run(file, inputs):
    session = import_onnxruntime().InferenceSession(file)
    return dict(zip((node.name for node in session.get_outputs()), session.run(None, inputs), strict=True))


@pytest.mark.parametrize(("memory", "size"), [("none", 0), ("gru", 12), ("lstm", 20)])
def test_the_unity_file_meets_the_contract_and_equals_torch_and_the_trained_policy(memory, size):
    checkpoint, random = scene_checkpoint(memory), np.random.default_rng(0)
    deployed = load_deployed(checkpoint, None, unity=True)
    model = onnx.load_from_string(file := to_onnx(deployed))
    assert 9 <= model.opset_import[0].version <= 15
    assert not any(tensor.external_data for tensor in model.graph.initializer)
    assert not {node.op_type for node in model.graph.node} & {"GRU", "LSTM", "If", "Loop"}
    assert {node.type.tensor_type.elem_type for node in model.graph.input} == {onnx.TensorProto.FLOAT}
    shapes = {node.name: [side.dim_value for side in node.type.tensor_type.shape.dim] for node in model.graph.input}
    wanted = {"obs_0": [0, 3, 12, 16], "obs_1": [0, 21], "obs_2": [0, 4], "action_masks": [0, 5]}
    assert shapes == wanted | ({"recurrent_in": [0, 1, size]} if size else {})

    for rows in (1, 7):
        agents, carried = Agents.of(checkpoint.description.config, SCENE, random), np.zeros((rows, 1, size), np.float32)
        for _ in range(3):
            inputs = deployed.example(rows, random) | ({"recurrent_in": carried} if size else {})
            inputs["action_masks"] = np.float32([[*random.permutation([1, 1, 0]), 0, 1] for _ in range(rows)])
            found = run(file, inputs)
            for name, expected in deployed.outputs(to_tensors(inputs)).items():
                np.testing.assert_allclose(found[name], expected, atol=1e-5, rtol=0)
            observed = {
                "observation/0": (inputs["obs_0"].transpose(0, 2, 3, 1) * 255).round().astype(np.uint8),
                "observation/1": inputs["obs_1"].reshape(rows, 7, 3),
                "observation/2": inputs["obs_2"],
                "mask": inputs["action_masks"] == 1,
            }
            acted = agents.act(OnnxRuntime(checkpoint.policy), np.arange(rows), observed)
            for name in ("continuous_actions", "discrete_actions"):
                for twin in (name, f"deterministic_{name}"):
                    np.testing.assert_allclose(found[twin], acted[name.removesuffix("_actions")], atol=1e-5, rtol=0)
            assert np.take_along_axis(observed["mask"], found["discrete_actions"] + [0, 3], 1).all()
            carried = found.get("recurrent_out")

    constants = {
        "version_number": [3],
        "memory_size": [size],
        "continuous_action_output_shape": [2],
        "discrete_action_output_shape": [[3, 2]],
    }
    assert {name: found[name].tolist() for name in constants} == constants
    assert {found[name].dtype for name in constants} == {np.dtype("float32")}


def test_a_sampling_unity_file_varies_its_legal_actions_but_not_their_deterministic_twins():
    deployed = load_deployed(scene_checkpoint("none"), None, unity=True, sample=True)
    inputs = {name: each.repeat(200, axis=0) for name, each in deployed.example(1, np.random.default_rng(0)).items()}
    inputs["action_masks"][:, 1] = 0
    found = run(to_onnx(deployed, sampled=True), inputs)
    assert set(found["discrete_actions"][:, 0]) == {0, 2}
    assert (
        found["continuous_actions"].std(0).min() > 0.1 > 1e-5 > found["deterministic_continuous_actions"].std(0).max()
    )


@pytest.mark.parametrize(
    ("toy", "memory"), [("Reach", "none"), ("Masked", "gru"), ("Offsets", "lstm"), ("Picture", "none")]
)
def test_the_plain_file_takes_raw_observations_and_gives_the_environments_own_actions(toy, memory):
    checkpoint = disturbed(Offline(toy, network__memory=memory).member)
    deployed, policy, env = (
        load_deployed(checkpoint, None, unity=False),
        Policy(checkpoint),
        gymnasium.make(f"{toy}-v0"),
    )
    file, spec = to_onnx(deployed), policy.spec
    (observation, info), state, done = env.reset(seed=0), np.zeros((1, deployed.memory_size), np.float32), False
    while not done:
        inputs = {
            name: np.array([leaf.pick(observation)], leaf.space.dtype) for name, leaf in spec.observations.items()
        }
        inputs |= {"mask": np.hstack(info["action_mask"]["levers"])[None] == 1} if spec.masked else {}
        found = run(file, inputs | ({"state": state} if state.size else {}))
        action = policy.act(observation, info.get("action_mask"))
        for leaf in spec.action.leaves():
            assert found[leaf.name("action")].dtype == leaf.space.dtype
            np.testing.assert_allclose(found[leaf.name("action")][0], leaf.pick(action), atol=1e-5)
        observation, _, done, _, info = env.step(action)
        state = found.get("next_state", state)


def test_the_unity_form_is_only_for_unity_runs():
    with pytest.raises(InputError, match="trained on toys:Reach-v0"):
        load_deployed(Offline("Reach").member.checkpoint(), None, unity=True)

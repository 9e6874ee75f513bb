"""`covey export --unity`, against a model of what Barracuda's importer keeps."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from offline import small
from standin.barracuda import Barracuda, DroppedError
from standin.inference import Model
from standin.sensors import Buffer, Camera, Vector
from test_deploy import disturbed, tuple_of

import covey
from common.config.algorithms import ALGORITHMS
from common.config.loading import load_config
from common.data.spaces import Space
from common.data.spec import EnvSpec
from common.errors import InputError
from common.policy.agents import Agents
from common.policy.runtime import OnnxRuntime
from learner.assembly import UserCode
from learner.export import deploy
from learner.training.member import Member

VECTOR = Space(kind="box", shape=(4,))
SPACES = {
    "vector": VECTOR,
    "buffer": Space(kind="box", shape=(4, 3)),
    "rays": Space(kind="box", shape=(5, 3), layout="rays"),
    "image": Space(kind="box", shape=(6, 8, 3), dtype="uint8", layout="channels_last", low=(0,), high=(255,)),
}
BOX = Space(kind="box", shape=(2,), low=(-1, -1), high=(1, 1))
BRANCHES = Space(kind="categories", shape=(2,), dtype="int32", sizes=(3, 2), starts=(0, 0))
ACTIONS = {"continuous": BOX, "discrete": BRANCHES, "any": tuple_of(BOX, BRANCHES)}
ROWS = 16
PACKAGE_2 = "2.3.0-exp.3"


def saved(algorithm, sensors=("vector",), package=PACKAGE_2, **overrides):
    """Writes a checkpoint for a Unity scene, as the evolver would have labelled it."""
    overrides = {key.replace("__", "."): value for key, value in overrides.items()}
    config = load_config({"env": {"kind": "unity"}}, small(algorithm) | {"network.memory_size": 8} | overrides)
    action = ACTIONS[ALGORITHMS[algorithm].actions]
    spec = EnvSpec(observation=tuple_of(*(SPACES[name] for name in sensors)), action=action, masked=action != BOX)
    torch.manual_seed(0)
    checkpoint = disturbed(Member(config, spec, UserCode(config), torch.device("cpu")))
    description = checkpoint.description.model_copy(update={"unity_package": package})
    Path("checkpoint").write_bytes(replace(checkpoint, description=description).to_bytes())
    return checkpoint


def exported(**options):
    return covey.export("checkpoint", "model.onnx", unity=True, **options).read_bytes()


def sensor_for(space, rng):
    if space.is_image:
        return Camera("", rng.integers(256, size=space.shape))
    if space.layout == "rays":
        return Vector("", rng.random(space.size))
    # Some are beyond the normaliser's limit, on either side of zero.
    return (Vector if len(space.shape) == 1 else Buffer)("", 8 * rng.normal(size=space.shape))


def play(checkpoint, model, steps=3):
    """Yields the model's outputs, the trained policy's actions and the legal choices, for the same observations."""
    spec, rng = checkpoint.description.spec, np.random.default_rng(0)
    agents, policy = Agents.of(checkpoint.description.config, spec, rng), OnnxRuntime(checkpoint.policy)
    for _ in range(steps):
        sensors = [[sensor_for(leaf.space, rng) for leaf in spec.observations.values()] for _ in range(ROWS)]
        observed = {
            name: np.array([each[index].truth for each in sensors], space.dtype).reshape(ROWS, *space.shape)
            for index, (name, (_, space)) in enumerate(spec.observations.items())
        }
        legal = np.array([[*rng.permutation([1, 1, 0]), 1, rng.integers(2)] for _ in range(ROWS)], bool)
        acted = agents.act(policy, np.arange(ROWS), observed | ({"mask": legal} if spec.masked else {}))
        yield model.decide(sensors, ~legal), acted, legal


def largest_error(checkpoint, file, package=PACKAGE_2):
    return max(
        np.abs(outputs[f"{twin}{kind}_actions"] - acted[kind]).max()
        for outputs, acted, _ in play(checkpoint, Model(file, package))
        for kind in {"continuous", "discrete"} & acted.keys()
        for twin in ("", "deterministic_")
    )


EVERY_ALGORITHM = [
    ("sac", tuple(SPACES), {"network__memory": "lstm"}),
    ("ppo", ("buffer", "vector"), {"network__memory": "gru", "network__activation": "tanh"}),
    ("dqn", ("vector", "image"), {}),
    ("ddpg", ("vector", "rays"), {"network__activation": "gelu"}),
]
THE_REST = [
    ("tqc", ("vector",), {"network__activation": "silu", "rnd__bonus": 0.1, "rnd__candidates": 3}),
    ("apex_sac", ("image", "vector"), {"network__normalize": False}),
    ("bc", ("vector",), {"demonstrations__path": "shown"}),
    ("a2c", ("rays",), {"network__activation": "elu"}),
    ("impala", ("buffer",), {"network__memory": "lstm", "network__activation": "leaky_relu"}),
    ("d4pg", ("vector",), {"network__memory": "gru"}),
    ("dqn", ("vector",), {"algorithm__critic": "categorical", "algorithm__atoms": 5}),
    ("dqn", ("buffer",), {"algorithm__critic": "quantile", "algorithm__critics": 1, "network__memory": "gru"}),
    ("dqn", ("vector",), {"algorithm__critic": "categorical", "algorithm__atoms": 5, "algorithm__dueling": True}),
    ("pqn", ("vector", "image"), {"network__cnn": "minatar", "network__center_images": True}),
    ("ppo", ("image",), {"network__cnn": "board", "network__hidden": []}),
]


@pytest.mark.parametrize(
    ("algorithm", "sensors", "overrides"),
    [*EVERY_ALGORITHM, *(pytest.param(*case, marks=pytest.mark.slow) for case in THE_REST)],
    ids=[case[0] for case in EVERY_ALGORITHM + THE_REST],
)
def test_barracuda_drops_nothing_and_acts_as_the_trained_policy_does(algorithm, sensors, overrides):
    checkpoint = saved(algorithm, sensors, **overrides)
    file = exported()
    assert largest_error(checkpoint, file) < 1e-4
    # Nothing is left of the noise, or of the switch that turns it off.
    operators = [node.op_type for node in onnx.load_from_string(file).graph.node]
    assert not {"RandomNormalLike", "RandomUniformLike", "Log", "Not", "Shape", "ConstantOfShape"} & set(operators)
    assert operators.count("Where") == checkpoint.description.spec.masked


def test_every_algorithm_is_among_those_cases():
    assert {case[0] for case in EVERY_ALGORITHM + THE_REST} == ALGORITHMS.keys()


def test_the_graph_as_it_is_traced_is_one_that_barracuda_would_break(monkeypatch):
    monkeypatch.setattr(deploy, "simplify", lambda model, batches: None)
    saved("dqn", package="3.0.0")
    with pytest.raises(DroppedError, match=r"a bound of Clip is dropped.*the Shape of a constant is dropped"):
        Barracuda(exported())


@pytest.mark.parametrize("algorithm", ["sac", pytest.param("dqn", marks=pytest.mark.slow)])
def test_a_sampling_file_samples_legal_actions_in_barracuda_and_its_twins_do_not(algorithm):
    checkpoint = saved(algorithm)
    for outputs, acted, legal in play(checkpoint, Model(exported(sample=True), PACKAGE_2)):
        np.testing.assert_array_equal(outputs["deterministic_discrete_actions"], acted["discrete"])
        assert np.take_along_axis(legal, outputs["discrete_actions"].astype(int) + np.array([0, 3]), 1).all()
        assert (outputs["discrete_actions"] != acted["discrete"]).any() == (algorithm == "sac")  # DQN is greedy
        if algorithm == "sac":
            np.testing.assert_allclose(outputs["deterministic_continuous_actions"], acted["continuous"], atol=1e-4)
            assert np.abs(outputs["continuous_actions"] - acted["continuous"]).mean() > 0.1


def test_a_buffer_sensor_is_exported_for_the_runs_package_unless_another_is_named():
    checkpoint = saved("ddpg", ("buffer",))
    assert largest_error(checkpoint, exported(), "4.0.1") > 0.1
    file = exported(unity_package=4)
    assert largest_error(checkpoint, file, "4.0.1") < 1e-4
    assert {each.key: each.value for each in onnx.load_from_string(file).metadata_props}["unity_package"] == "4"


def test_a_checkpoint_that_knows_no_package_is_exported_as_before_with_a_warning():
    checkpoint = saved("ddpg", ("buffer",), package=None)
    with pytest.warns(UserWarning, match="for version 2, give --unity-package 2"):
        assert largest_error(checkpoint, exported(), "3.0.0") < 1e-4
    assert largest_error(checkpoint, exported(unity_package="2")) < 1e-4
    for wrong in ("latest", "", "1.9"):
        with pytest.raises(InputError, match="must be a version of ML-Agents from 2 on"):
            exported(unity_package=wrong)
    with pytest.raises(InputError, match="--unity-package needs --unity"):
        covey.export("checkpoint", "model.onnx", unity_package="2")


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("y.cumsum(1)", "lacks the operator CumSum"),
        ("y + y[:, None, None].mean((1, 2, 3))[:, None]", "drops at most two"),
    ],
    ids=["cumsum", "mean"],
)
def test_a_users_network_that_barracuda_cannot_run_is_refused_for_package_2_alone(expression, message):
    Path("network.py").write_text(
        "from torch import nn\n"
        "class Policy(nn.Linear):\n"
        "    def forward(self, x):\n"
        "        y = super().forward(x)\n"
        f"        return {expression}\n"
        "make_policy = lambda inputs, outputs: Policy(inputs, outputs)\n"
    )
    checkpoint = saved("ddpg", network__file="network.py")
    with pytest.raises(InputError, match=f"ML-Agents 2 cannot run this policy.*{message}.*--unity-package 3"):
        exported()
    assert largest_error(checkpoint, exported(unity_package="3"), "3.0.0") < 1e-4

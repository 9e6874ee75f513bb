import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from offline import Offline, toy_config

from actor.environments.gymnasium.spaces import describe
from common.errors import InputError
from common.policy.runtime import OnnxRuntime
from learner.assembly import UserCode
from learner.data.dummy import dummy_batches
from learner.export.graph import ActingStep
from learner.training.member import Member

EVERYTHING = spaces.Dict(
    scalar=spaces.Box(-1, 1, (), np.float64),
    matrix=spaces.Box(-np.inf, np.inf, (2, 3), np.float16),
    counts=spaces.Box(0, 9, (2,), np.uint16),
    discrete=spaces.Box(-1, 1, (7,)),
    flags=spaces.Box(0, 1, (2,), bool),
    cameras=spaces.Tuple(
        [
            spaces.Box(0, 255, (64, 70, 3), np.uint8),
            spaces.Box(0, 1, (2, 9, 7), np.float32),
            spaces.Box(0, 255, (2, 12, 12, 3), np.uint8),
            spaces.Box(0, 65_535, (1, 12, 12), np.uint16),
        ]
    ),
    categories=spaces.Tuple([spaces.Discrete(2, start=10), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(3)]),
)
HYBRID = spaces.Tuple([spaces.Box(-1, 1, (2,)), spaces.MultiDiscrete([3, 2])])


def build(observation=HYBRID, action=HYBRID, source=None, **overrides):
    if source:
        Path("network.py").write_text("import torch\nfrom torch import nn\n" + source)
        overrides["network__file"] = "network.py"
    config = toy_config("Reach", algorithm__batch_size=4, **overrides)
    spec = describe(observation, action, masked=not isinstance(action, spaces.Box))
    return Member(config, spec, UserCode(config), torch.device("cpu"))


def assert_export_follows_training(member):
    algorithm, rng = member.engine.algorithm, np.random.default_rng(1)
    before = member.policy()
    member.engine.update(dummy_batches(algorithm.config, algorithm.spec, 3, rng))
    acting = ActingStep(algorithm)
    for rows in (1, 7):
        inputs = acting.dummy_inputs(rows, rng)
        exported = OnnxRuntime(member.policy()).run(inputs)
        for name, expected in acting.run(inputs).items():
            np.testing.assert_allclose(exported[name], expected, atol=1e-4, err_msg=name)
    assert all(
        (before.variables[name] != array).any() for name, array in member.policy().variables.items() if "weight" in name
    )


@pytest.mark.parametrize(
    ("observation", "action", "overrides"),
    [
        (EVERYTHING, HYBRID, {"network__memory": "lstm", "algorithm__correction": "vtrace"}),
        (HYBRID, HYBRID[0], {"network__memory": "gru", "network__normalize": False, "network__hidden": []}),
        (HYBRID, HYBRID[1], {"algorithm__name": "dqn", "algorithm__critics": 1}),
        (HYBRID, HYBRID, {"learner__precision": "bfloat16", "algorithm__max_gradient_norm": 0.1}),
    ],
    ids=["everything", "continuous", "dqn", "bfloat16"],
)
def test_the_actors_graph_equals_torch_after_training(observation, action, overrides):
    assert_export_follows_training(build(observation, action, **overrides))


OWN_PARTS = """
from learner.networks import Encoder, mlp
class Leaky(nn.Module):
    def __init__(self, inputs, size):
        super().__init__()
        self.linear = nn.Linear(inputs, size)
    def forward(self, sequence, state):
        outputs = []
        for step in sequence.unbind(1):
            outputs.append(state := 0.5 * state + self.linear(step).tanh())
        return torch.stack(outputs, 1), state
def make_encoder(shapes, width):
    return nn.Sequential(Encoder(shapes), nn.LazyLinear(width), nn.Dropout(0.1))
def make_memory(inputs, state_size):
    return Leaky(inputs, state_size)
def make_policy(inputs, outputs):
    return mlp(inputs, [5], outputs, layer_norm=True)
def make_critic(inputs, outputs, width):
    return mlp(inputs, [width], outputs)
"""


def test_a_users_file_supplies_every_part():
    member = build(source=OWN_PARTS, network__memory="gru", network__arguments={"width": 11})
    assert member.engine.algorithm.trunk.size == 11 + 64
    assert_export_follows_training(member)


def policy_that_returns(expression):
    return f"""
class Policy(nn.Linear):
    def forward(self, x):
        y = super().forward(x)
        return {expression}
make_policy = lambda inputs, outputs: Policy(inputs, outputs)
"""


@pytest.mark.parametrize(
    ("source", "overrides", "message"),
    [
        ("def make_policy(:", {}, "cannot load .*SyntaxError"),
        ("x = 1", {}, "defines none of make_encoder"),
        ("make_critic = lambda i, o: nn.Linear(i, 99)", {}, r"critic .* must give \[2, 6\], but gives \[2, 99\]"),
        ("make_policy = lambda i, o: nn.Linear(99, o)", {}, "policy .* fails on its input"),
        ("make_policy = lambda i, o: 1 / 0", {}, r"ZeroDivisionError.*network.py, line 3"),
        (OWN_PARTS, {"network__arguments": {"widht": 3}}, "takes 'widht'; did you mean 'width'"),
        (OWN_PARTS, {}, "set network.memory"),
        (policy_that_returns("y + torch.special.bessel_j0(y)"), {}, "cannot be exported to ONNX.*bessel_j0"),
        (policy_that_returns("y if len(y) == 2 else -y"), {}, "disagrees with torch"),
        (policy_that_returns("y + float(self.bias.abs().sum()) / 4"), {}, "disagrees with torch"),
    ],
    ids=range(10),
)
def test_a_faulty_file_is_refused_with_the_cause(source, overrides, message):
    with pytest.raises(InputError, match=message):
        build(source=source, **overrides)


def test_weights_of_another_network_are_refused():
    with pytest.raises(InputError, match=r"another network: for networks/critics.* it has \[2, 5, 32\]"):
        Offline("Reach", network__hidden=[8]).member.restore(Offline("Reach").member.checkpoint(), weights_only=True)


def test_actors_import_no_torch_and_switch_telemetry_off_before_onnxruntime_loads():
    script = """
import os, sys
seen = []
def watch(event, args):
    if event == "import" and args[0] == "onnxruntime":
        seen.append(os.getenv("ORT_DISABLE_TELEMETRY"))
sys.addaudithook(watch)
import actor.daemon, covey.policy, evolver.daemon, replay.daemon
actor.daemon.import_onnxruntime()
print(seen[0], "torch" in sys.modules)
"""
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) == "1 False\n"

"""Optimisers, periods, the hook, early ends of a round, means of metrics, and batch norm and dropout."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from offline import MODE_DEPENDENT_NETWORK, Offline

from common.policy.runtime import OnnxRuntime
from common.v1 import evolver_pb2 as pb
from learner.algorithms.ddpg import Ddpg
from learner.assembly import UserCode, build_algorithm
from learner.export.deploy import load_deployed, to_onnx
from learner.export.graph import ActingStep
from learner.optimization.groups import Group
from learner.optimization.optimizers import Adam, AdamW, OptimizerState, RmsProp
from learner.training.reports import Reports
from learner.update.engine import Engine


@pytest.mark.parametrize("eager", [True, False])
@pytest.mark.parametrize(
    ("ours", "torchs", "settings"),
    [
        (Adam(betas=(0.5, 0.9), epsilon=1e-3), torch.optim.Adam, {"betas": (0.5, 0.9), "eps": 1e-3}),
        (AdamW(weight_decay=torch.tensor(0.3)), torch.optim.AdamW, {"weight_decay": 0.3}),
    ],
)
def test_an_optimizer_equals_torchs(ours, torchs, settings, eager):
    start, *gradients = torch.randn(6, 4, generator=torch.Generator().manual_seed(0))
    state, expected = OptimizerState.of([start.clone()]), torch.nn.Parameter(start.clone())
    reference, rate = torchs([expected], lr=0.1, **settings), torch.tensor(0.1)
    for gradient in gradients:
        expected.grad = gradient
        reference.step()
        if eager:
            ours.eager_step(state, [gradient], rate)
        else:
            ours.step(state, [gradient], rate, torch.tensor(1.0))
            ours.step(state, [7 * gradient], rate, torch.tensor(0.0))  # a step that is not due changes nothing
    torch.testing.assert_close(state.parameters[0], expected.data)


def moved(before, after, prefix):
    return max(abs(after[name] - before[name]).max() for name in after if name.startswith(f"networks/{prefix}"))


def test_a_group_and_its_targets_move_only_once_a_period():
    offline, pattern = Offline("Reach", algorithm__name="ddpg", algorithm__policy_delay=3).collect(), []
    for _ in range(6):
        before = offline.engine.state()
        offline.engine.update(offline.batches())
        after = offline.engine.state()
        pattern.append([moved(before, after, name) > 0 for name in ("policy", "target_policy", "critics.network")])
    assert pattern == [[False, False, True], [False, False, True], [True, True, True]] * 2
    assert after["optimiser/policy.0.weight/count"] == 2


def test_each_group_takes_its_own_optimizer_and_the_hook_runs_after_each_step():
    class Own(Ddpg):
        def groups(self):
            return super().groups() | {"policy": Group([self.policy], RmsProp(), learning_rate=0.02)}

        def after_step(self):
            self.policy[0].bias.fill_(self.update_count)

    offline = Offline("Reach", algorithm__name="ddpg", algorithm__optimizer="adamw", algorithm__weight_decay=0.5)
    config = offline.collect().config
    engine = Engine(build_algorithm(config, offline.spec, UserCode(config, algorithm=Own)), torch.device("cpu"))
    assert engine.step.groups["critic"].optimizer.weight_decay == 0.5
    before = engine.state()
    engine.update(offline.batches())
    after = engine.state()
    assert moved(before, after, "policy.0.weight") == pytest.approx(0.02, rel=0.01)
    assert not after["optimiser/policy.0.weight/mean"].any(), "RMSProp keeps no mean"
    engine.update(offline.batches(2))
    assert set(engine.algorithm.policy[0].bias.tolist()) == {3}


def test_a_learning_rate_of_zero_stays_zero():
    offline = Offline("Reach", algorithm__policy_learning_rate=0, algorithm__temperature_learning_rate=0).collect()
    before = offline.engine.state()
    offline.train(10)
    after = offline.engine.state()
    assert moved(before, after, "policy") == moved(before, after, "log_temp") == 0 < moved(before, after, "critics.net")


def test_target_kl_ends_a_round_early():
    updates = {}
    for target_kl in (None, 1e-3):
        offline = Offline("Reach", algorithm__name="ppo", algorithm__epochs=50, algorithm__target_kl=target_kl)
        offline.engine.update(offline.batches())
        updates[target_kl] = offline.engine.updates
    assert 2 <= updates[1e-3] < 10 < 50 <= updates[None]


def test_reported_metrics_are_means_over_the_updates_since_the_last_heartbeat():
    offline = Offline("Reach", network__normalize=False).collect()
    offline.train(10)
    batches, start = offline.batches(4), offline.engine.state()
    singly = [offline.engine.update({name: each[[k]] for name, each in batches.items()}).metrics for k in range(4)]
    offline.engine.load(start)
    reports = Reports(SimpleNamespace())
    for part, count in ((slice(1), 1), (slice(1, 4), 3)):
        reports.add(offline.engine.update({name: each[part] for name, each in batches.items()}).metrics, count)
    beats = [pb.Heartbeat() for _ in range(3)]
    reports.fill_heartbeat(beats[0])
    reports.fill_heartbeat(beats[1])
    reports.add(singly[0], 1)
    reports.fill_heartbeat(beats[2])
    losses = [float(each["critic_loss"]) for each in singly]
    assert [beat.gauges["critic_loss"] for beat in beats] == pytest.approx([np.mean(losses)] * 2 + losses[:1])


def test_the_activation_is_that_of_the_policy_and_the_critics_and_exports():
    offline = Offline("Reach", network__activation="gelu").collect()
    assert {type(each) for each in offline.algorithm.modules()} & {torch.nn.ReLU, torch.nn.GELU} == {torch.nn.GELU}
    assert isinstance(offline.algorithm.critics.network.activation, torch.nn.GELU)
    assert to_onnx(load_deployed(offline.member.checkpoint(), None, unity=False))


def with_batch_norm(**overrides):
    Path("network.py").write_text(MODE_DEPENDENT_NETWORK)
    return Offline("Reach", "network.py", **overrides).collect()


@pytest.mark.parametrize("network", ["normalizer", "batch norm and dropout"])
@pytest.mark.parametrize("name", ["ppo", "a2c", "impala"])
def test_the_ratio_is_1_before_a_rounds_first_update(name, network):
    make = with_batch_norm if "batch" in network else lambda **overrides: Offline("Reach", **overrides)
    offline = make(algorithm__name=name)
    first_kls, step = [], offline.engine.step
    offline.engine.step = lambda columns: first_kls.append(step(columns)) or first_kls[-1]
    for _ in range(3):
        first_kls.clear()
        offline.engine.update(offline.batches())
        assert first_kls[0].metrics["kl"] < 1e-6
    state = offline.algorithm.state_dict()
    assert (state["inputs.parts.0.normalizer.mean"] > 100).all()
    assert all(mean.any() for key, mean in state.items() if key.endswith("running_mean"))


def test_batch_norm_sees_only_the_pass_that_trains_it_and_targets_take_its_statistics():
    offline = with_batch_norm()
    offline.train(20)
    state = offline.algorithm.state_dict()
    assert {int(count) for key, count in state.items() if key.endswith("num_batches_tracked")} == {20}
    statistics = [key for key in state if key.startswith("target_") and "running" in key]
    assert len(statistics) == 6
    for key in statistics:
        assert state[key].equal(state[key.removeprefix("target_")])

    batch, sac = offline.first_batch(), offline.algorithm
    ahead, action = sac.features(batch).trained, sac.taken_actions(batch)
    assert sac.target_critics(ahead, action).equal(sac.target_critics(ahead, action)), "targets have no dropout"
    assert not sac.critics(ahead, action).equal(sac.critics(ahead, action)), "the critics train with it"


@pytest.mark.parametrize("name", ["sac", "ppo"])
def test_a_network_with_batch_norm_and_dropout_learns_and_acts_as_it_was_trained(name):
    offline = with_batch_norm(algorithm__name=name, algorithm__gamma=0.5)
    while offline.score() < -0.8:
        assert offline.engine.updates < 2000
        offline.train(100, collecting=3)
    acting = ActingStep(offline.algorithm)
    inputs = acting.dummy_inputs(3, np.random.default_rng(0))
    exported = OnnxRuntime(offline.member.policy()).run(inputs)
    np.testing.assert_allclose(exported["continuous"], acting.run(inputs)["continuous"], atol=1e-4)
    assert to_onnx(load_deployed(offline.member.checkpoint(), offline.code, unity=False))


ATTENTION = """
import torch
from torch import nn
class Tokens(nn.Module):
    def __init__(self, shapes):
        super().__init__()
        self.embed = nn.ModuleDict({name: nn.Linear(shape[0], 8) for name, shape in shapes.items()})
        self.blocks = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2)
    def forward(self, observation):
        return self.blocks(torch.stack([embed(observation[name]) for name, embed in self.embed.items()], 1)).mean(1)
make_encoder = Tokens
"""


@pytest.mark.parametrize("name", ["sac", "ppo"])
def test_a_stock_transformer_trains_and_exports(name):
    Path("network.py").write_text(ATTENTION)
    offline = Offline("Masked", "network.py", algorithm__name=name).collect()
    assert all(metric.isfinite() for metric in offline.train(10).metrics.values())
    assert to_onnx(load_deployed(offline.member.checkpoint(), offline.code, unity=False))

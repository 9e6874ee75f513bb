"""The operators that stand for a GRU's or an LSTM's pass over time in a compiled update, against torch's layers."""

from pathlib import Path

import pytest
import torch
from offline import Offline
from torch import nn

from learner.networks.memory import Memory
from learner.update.compiling.build import trace
from learner.update.compiling.rewrites import WholeSequences
from learner.update.compiling.self_check import check_step

_LENGTH = "algorithm__sequence_length"
OWN_MEMORY = """
from torch import nn
class Own(nn.GRU):
    def forward(self, sequence, state):
        outputs, state = super().forward(sequence, state[None])
        return outputs, state[0]
make_memory = lambda inputs, size: Own(inputs, size, batch_first=True)
"""


@pytest.mark.parametrize(
    ("options", "is_replaced"),
    [
        ({}, True),
        ({"num_layers": 2, "batch_first": True}, True),
        ({"bidirectional": True}, False),
        ({"bias": False}, False),
    ],
)
@pytest.mark.parametrize("steps", [1, 7])
@pytest.mark.parametrize("kind", [nn.GRU, nn.LSTM])
def test_outputs_and_every_gradient_are_torchs_own(kind, steps, options, is_replaced):
    torch.manual_seed(0)
    layer = kind(3, 5, **options)
    sequence = torch.randn((2, steps, 3) if layer.batch_first else (steps, 2, 3), requires_grad=True)
    start = torch.randn(2, layer.num_layers * (1 + layer.bidirectional), 2, 5, requires_grad=True)

    def run():
        outputs, state = layer(sequence, start[0] if kind is nn.GRU else tuple(start))
        results = [outputs, state] if kind is nn.GRU else [outputs, *state]
        loss = sum((each * torch.arange(each.numel()).view(each.shape).sin()).sum() for each in results)
        return [*results, *torch.autograd.grad(loss, [sequence, start, *layer.parameters()])]

    expected = run()
    with WholeSequences():
        found = run()
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)
    assert bool({"_GruBackward", "_LstmBackward"} & set(operations_behind(found[0]))) == is_replaced


def operations_behind(tensor):
    node = tensor.grad_fn
    while node:
        yield node.name()
        node = node.next_functions[0][0] if node.next_functions else None


@pytest.mark.parametrize("kind", ["gru", "lstm"])
@torch.no_grad()
def test_a_warm_up_takes_only_the_active_steps(kind):
    torch.manual_seed(0)
    memory, sequence, start = Memory(3, 8, kind), torch.randn(3, 5, 3), torch.randn(3, 8)
    active = torch.tensor([[1, 1, 1, 1, 1], [0, 0, 1, 0, 1], [0, 0, 0, 0, 0]], dtype=torch.bool)
    found = memory.warm_up(sequence, start, active)
    for window in (0, 1):
        _, expected = memory(sequence[window, active[window]][None], start[window, None])
        torch.testing.assert_close(found[window], expected[0])
    assert found[2].equal(start[2])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "memory", "short", "long"),
    [
        ("dqn", "gru", {"algorithm__burn_in": 2}, {"algorithm__burn_in": 6}),
        pytest.param("ppo", "lstm", {_LENGTH: 17}, {_LENGTH: 32}, marks=pytest.mark.long),
        pytest.param("dqn", "own", {_LENGTH: 6}, {_LENGTH: 12}, marks=pytest.mark.long),
    ],
)
def test_a_traced_update_equals_the_eager_one_and_does_not_grow_with_the_window(name, memory, short, long):
    Path("own.py").write_text(OWN_MEMORY)
    network = {"network__memory": memory}
    if memory == "own":
        network = {"network__memory": "gru", "network__file": "own.py", "algorithm__burn_in": 2}
    sizes = []
    for window in (short, long):
        engine = Offline("Recall", algorithm__name=name, **network, **window).engine
        graph, columns, _, _ = trace(engine)
        sizes.append(len(graph.graph.nodes))
    assert sizes[0] == sizes[1]
    state = [tensor.detach() for tensor in engine.step.tensors()]
    check_step(engine, lambda columns: graph(*state, *columns.values()), columns)

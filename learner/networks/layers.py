"""Small layers that the rest are made of."""

import copy
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

Network = TypeVar("Network", bound=nn.Module)


def mlp(inputs: int, hidden: Sequence[int], outputs: int, layer_norm: bool = False) -> nn.Sequential:
    """[N, inputs] to [N, outputs], with a ReLU after each hidden layer."""
    layers: list[nn.Module] = []
    for before, after in pairwise([inputs, *hidden]):
        layers += [nn.Linear(before, after), *([nn.LayerNorm(after)] if layer_norm else []), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear([inputs, *hidden][-1], outputs))


def frozen_copy(network: Network) -> Network:
    return copy.deepcopy(network).requires_grad_(False)


class StackedMlp(nn.Module):
    """Several MLPs of one shape, run as one: [N, inputs] to [members, N, outputs]."""

    def __init__(self, members: int, inputs: int, hidden: Sequence[int], outputs: int, layer_norm: bool) -> None:
        super().__init__()
        self._members, self._hidden, self._layer_norm = members, hidden, layer_norm
        sizes = list(pairwise([inputs, *hidden, outputs]))

        def initial(before: int, rows: int, after: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(members, rows, after).uniform_(-(before**-0.5), before**-0.5))

        self.weights = nn.ParameterList(initial(before, before, after) for before, after in sizes)
        self.biases = nn.ParameterList(initial(before, 1, after) for before, after in sizes)

    def forward(self, inputs: Tensor) -> Tensor:
        values = inputs.expand(self._members, -1, -1)
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            if depth:
                width = (self._hidden[depth - 1],)
                values = (functional.layer_norm(values, width) if self._layer_norm else values).relu()
            values = torch.baddbmm(bias, values, weight)
        return values


class Ensemble(nn.Module):
    """Like StackedMlp, for members of any kind."""

    def __init__(self, members: int, make: Callable[[], nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(make() for _ in range(members))

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.stack([member(inputs) for member in self.members])


class OneHot(nn.Module):
    """[..., categories] to [..., sum of their sizes]. A value outside its category gives all zeros."""

    owners: Tensor
    values: Tensor

    def __init__(self, sizes: Sequence[int], starts: Sequence[int] | None = None) -> None:
        super().__init__()
        spans = [range(start, start + size) for size, start in zip(sizes, starts or [0] * len(sizes), strict=True)]
        owners = [index for index, span in enumerate(spans) for _ in span]
        self.register_buffer("owners", torch.tensor(owners, dtype=torch.long), persistent=False)
        values = [value for span in spans for value in span]
        self.register_buffer("values", torch.tensor(values, dtype=torch.long), persistent=False)

    def forward(self, indices: Tensor) -> Tensor:
        return (indices.long().index_select(-1, self.owners) == self.values).float()

"""Small layers that the rest are made of."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from common.config.sections import Activation

Network = TypeVar("Network", bound=nn.Module)

_ACTIVATIONS: dict[Activation, Callable[[], nn.Module]] = {
    "relu": partial(nn.ReLU, inplace=True),  # large batches are bound by memory, and this saves a pass over it
    "tanh": nn.Tanh,
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "leaky_relu": nn.LeakyReLU,
}


def mlp(
    inputs: int, hidden: Sequence[int], outputs: int, layer_norm: bool = False, activation: Activation = "relu"
) -> nn.Sequential:
    """Builds a network from [N, inputs] to [N, outputs], with the activation after each hidden layer."""
    layers: list[nn.Module] = []
    for before, after in pairwise([inputs, *hidden]):
        layers.append(nn.Linear(before, after))
        if layer_norm:
            layers.append(nn.LayerNorm(after))
        layers.append(_ACTIVATIONS[activation]())
    return nn.Sequential(*layers, nn.Linear([inputs, *hidden][-1], outputs))


def frozen_copy(network: Network) -> Network:
    """Copies a network for use as a target: it gets no gradients, and always runs in evaluation mode."""
    return copy.deepcopy(network).requires_grad_(False).eval()


class StackedMlp(nn.Module):
    """Several MLPs of one shape, run as one: [N, inputs] to [count, N, outputs]."""

    def __init__(
        self, count: int, inputs: int, hidden: Sequence[int], outputs: int, layer_norm: bool, activation: Activation
    ) -> None:
        super().__init__()
        self._count = count
        self._hidden = hidden
        self._layer_norm = layer_norm
        self.activation = _ACTIVATIONS[activation]()
        sizes = list(pairwise([inputs, *hidden, outputs]))

        def initial(before: int, rows: int, after: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(count, rows, after).uniform_(-(before**-0.5), before**-0.5))

        self.weights = nn.ParameterList(initial(before, before, after) for before, after in sizes)
        self.biases = nn.ParameterList(initial(before, 1, after) for before, after in sizes)

    def forward(self, inputs: Tensor) -> Tensor:
        """Runs every network on the same inputs."""
        is_single = self._count == 1  # plain matrix products are faster than a batch of one
        values = inputs if is_single else inputs.expand(self._count, -1, -1)
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            if depth:
                if self._layer_norm:
                    values = functional.layer_norm(values, (self._hidden[depth - 1],))
                values = self.activation(values)
            if is_single:
                values = torch.addmm(bias.squeeze(0), values, weight.squeeze(0))
            else:
                values = torch.baddbmm(bias, values, weight)
        return values[None] if is_single else values


class Ensemble(nn.Module):
    """Several networks of any kind, run one after another: [N, inputs] to [count, N, outputs]."""

    def __init__(self, count: int, make: Callable[[], nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(make() for _ in range(count))

    def forward(self, inputs: Tensor) -> Tensor:
        """Runs every network on the same inputs."""
        return torch.stack([member(inputs) for member in self.members])


def repeat_rows(rows: Tensor, count: int) -> Tensor:
    """Repeats each of [N, size] rows that many times in a row, in a way that leaves N free in an export."""
    return rows if count == 1 else torch.cat([rows] * count, dim=1).reshape(-1, rows.shape[1])


class OneHot(nn.Module):
    """Encodes [..., categories] as [..., sum of their sizes]. A value outside its category gives all zeros."""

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
        """Encodes each category, and sets the encodings side by side."""
        return (indices.long().index_select(-1, self.owners) == self.values).float()

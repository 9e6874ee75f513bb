"""What a traced update computes differently from the eager one, so that it builds sooner or runs faster."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from learner.networks import recurrence

_THIN = 4


def _thin_product(left: Tensor, right: Tensor) -> Tensor:
    """BLAS is several times slower than a plain loop on very thin matrices, and a loop fuses with its neighbours."""
    if left.shape[-1] <= _THIN:
        terms = [left[..., index, None] * right[..., index, None, :] for index in range(left.shape[-1])]
        return sum(terms[1:], terms[0])
    if right.shape[-1] <= _THIN:
        return torch.stack([(left * column[..., None, :]).sum(-1) for column in right.mT.contiguous().unbind(-2)], -1)
    if left.shape[-2] <= _THIN:
        return torch.stack([(row[..., None] * right).sum(-2) for row in left.unbind(-2)], -2)
    return NotImplemented


def _thin_affine(bias: Tensor, left: Tensor, right: Tensor, **scales: float) -> Tensor:
    product = NotImplemented if scales else _thin_product(left, right)
    return product if product is NotImplemented else product + bias


def _dropout_mask(mask: Tensor, keep_probability: float = 0.5) -> Tensor:
    """Draws what `bernoulli_` draws, but not in place, since the compiler may read the mask before it is filled."""
    _, kept = torch.native_dropout(torch.ones_like(mask), 1 - keep_probability, True)
    return mask.copy_(kept)


DECOMPOSITIONS: dict[Any, Any] = {
    torch.ops.aten.mm.default: _thin_product,
    torch.ops.aten.bmm.default: _thin_product,
    torch.ops.aten.addmm.default: _thin_affine,
    torch.ops.aten.baddbmm.default: _thin_affine,
    torch.ops.aten.bernoulli_.float: _dropout_mask,
}


class WholeSequences(TorchFunctionMode):
    """Within this block, `nn.GRU` and `nn.LSTM` use the operators in `recurrence`, in a user's networks too."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        is_packed = len(args) > 3 and not isinstance(args[3], bool)
        if func in (torch.gru, torch.lstm) and not (kwargs or is_packed) and (found := _recurrent_layers(*args)):
            return found
        return func(*args, **(kwargs or {}))


def _recurrent_layers(
    sequence: Tensor,
    start: Tensor | Sequence[Tensor],
    weights: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    training: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Tensor, ...] | None:
    """Does what `torch.gru` or `torch.lstm` does. Gives None for their rarer forms, which are then unrolled."""
    if not has_biases or bidirectional or (dropout and training) or len(weights) != 4 * layers:
        return None
    sequence = sequence.transpose(0, 1) if batch_first else sequence
    last_states = []
    for layer in range(layers):
        input_weight, weight, input_bias, bias = weights[4 * layer : 4 * layer + 4]
        given = functional.linear(sequence, input_weight, input_bias)
        if isinstance(start, Tensor):
            sequence, *last = recurrence.gru(given, start[layer], weight, bias)
        else:
            sequence, *last = recurrence.lstm(given, start[0][layer], start[1][layer], weight, bias)
        last_states.append(last)
    outputs = sequence.transpose(0, 1) if batch_first else sequence
    return outputs, *(torch.stack(part) for part in zip(*last_states, strict=True))

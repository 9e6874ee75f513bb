"""Arranges a round, which holds any number of windows, into batches of one size, as a compiled update needs.

An order is [updates, batch size] indices of the round's windows, in which -1 is padding.
"""

import math

import torch
from torch import Tensor

from learner.data.batch import Tensors


def whole_round(windows: int, batch_size: int) -> Tensor:
    """Gives the order for one update on all the windows."""
    order = _padded(torch.arange(windows), max(windows, batch_size))
    return order[torch.randperm(len(order))][None]  # shuffled, so that each rank gets its share of the padding


def shuffled_epochs(windows: int, batch_size: int, epochs: int) -> Tensor:
    """Gives the order for several passes, each in shuffled minibatches.

    Windows are dealt out like cards, so that the minibatches are equally full: 5 windows in batches of 4 become
    [a, c, e, -1] and [b, d, -1, -1].
    """
    count = math.ceil(windows / batch_size)
    passes = [_padded(torch.randperm(windows), count * batch_size).view(batch_size, count).T for _ in range(epochs)]
    return torch.cat(passes)


def arranged(round_: Tensors, order: Tensor) -> Tensors:
    """Turns [1, windows, ...] into [updates, batch size, ...]. A window of padding has no valid step."""
    order = order.to(round_["valid"].device)
    batches = {name: column[0][order].contiguous() for name, column in round_.items()}
    batches["valid"] = batches["valid"] & (order >= 0)[..., None]
    return batches


def _padded(indices: Tensor, size: int) -> Tensor:
    return torch.cat([indices, torch.full((size - len(indices),), -1)])

"""Arranges a round, which holds any number of windows, into batches of one size, as a compiled update needs.

An order is [updates, batch size] indices of the round's windows, in which -1 is padding.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from common.errors import InputError
from learner.data.batch import Tensors

# Minibatches are gathered a few at a time, since each gather has a fixed cost. Together they hold at most this much.
_GATHERED_BYTES = 4 << 20


@dataclass(frozen=True)
class Batches:
    """The batches of one message, in the order of their updates. A round's are gathered only as they are read."""

    columns: Tensors
    """[updates, batch size, ...], or with an order, a round's [1, windows, ...]."""
    order: Tensor | None = None

    @classmethod
    def of_round(cls, round_: Tensors, order: Tensor) -> "Batches":
        """Checks the order, which a user's algorithm may have made."""
        windows = round_["valid"].shape[1]
        if order.dim() != 2 or not order.numel() or order.dtype not in (torch.int32, torch.int64):
            raise InputError(f"`minibatches` must give [updates, batch size] integers, not {list(order.shape)}")
        if order.min() < -windows or order.max() >= windows:
            raise InputError(f"`minibatches` gives an index beyond the round's {windows} windows")
        return cls(round_, order.to(round_["valid"].device, torch.int64))

    @property
    def batch_size(self) -> int:
        """The windows in each batch."""
        return (self.columns["valid"] if self.order is None else self.order).shape[1]

    def __len__(self) -> int:
        return len(self.columns["valid"] if self.order is None else self.order)

    def __iter__(self) -> Iterator[Tensors]:
        if self.order is None:
            yield from _each_batch(self.columns)
            return
        window_bytes = sum(column[0, 0].nbytes for column in self.columns.values())
        for order in self.order.split(max(1, _GATHERED_BYTES // (window_bytes * self.batch_size))):
            yield from _each_batch(arranged(self.columns, order))

    def all_at_once(self) -> Tensors:
        """Gives [updates, batch size, ...], which for a round takes its memory again for each epoch."""
        return self.columns if self.order is None else arranged(self.columns, self.order)

    def first(self, count: int | None) -> "Batches":
        """Gives at most this many of them."""
        if count is None:
            return self
        if self.order is None:
            return Batches({name: column[:count] for name, column in self.columns.items()})
        return Batches(self.columns, self.order[:count])

    def part(self, index: int, parts: int) -> "Batches":
        """Gives one of several parts of every batch. Of a round, it holds only the windows that it reads."""
        if self.order is None:
            return Batches({name: column.tensor_split(parts, dim=1)[index] for name, column in self.columns.items()})
        order = self.order.tensor_split(parts, dim=1)[index]
        read, places = order.unique(return_inverse=True)
        columns = {name: column[:, read] for name, column in self.columns.items()}
        return Batches(columns, torch.where(order < 0, -1, places))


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
    chosen = order.flatten() % round_["valid"].shape[1]
    batches = {name: column[0].index_select(0, chosen).unflatten(0, order.shape) for name, column in round_.items()}
    batches["valid"] = batches["valid"] & (order >= 0)[..., None]
    return batches


def _each_batch(batches: Tensors) -> Iterator[Tensors]:
    for batch in zip(*(column.unbind() for column in batches.values()), strict=True):
        yield dict(zip(batches, batch, strict=True))


def _padded(indices: Tensor, size: int) -> Tensor:
    return torch.cat([indices, torch.full((size - len(indices),), -1)])

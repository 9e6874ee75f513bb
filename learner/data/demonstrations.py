"""Puts the windows of demonstrations that come with a message where its updates will read them.

Off-policy they become rows of each batch, and the column `demonstrated` marks them. On-policy they must stay out of
the algorithm's own loss. So each window of a round carries a few, in columns that keep their prefix.
"""

import math

import torch
from torch import Tensor

from common.config import Config
from common.data.extra_windows import DEMONSTRATED, having_prefix, with_prefix
from learner.data.batch import Batch, Tensors


def windows_of(prefix: str, delivered: Tensors) -> Tensors:
    """Gives a message's extra windows of one kind, as [batches, windows, ...], or no columns if it has none."""
    return {name: column for name, column in having_prefix(prefix, delivered).items() if name != "key"}


def demonstrated_rows(config: Config) -> Tensor:
    """Says which rows of an off-policy batch are demonstrations. They are spread out, so each rank gets its share."""
    size = config.needs.batch_size
    return (torch.arange(size + 1) * config.demonstrated_windows // size).diff() > 0


def mixed(own: Tensors, shown: Tensors, is_demonstrated: Tensor) -> Tensors:
    """Joins [batches, windows, ...] of both kinds. Each kind keeps its order. `own` has no columns offline."""
    marks = is_demonstrated.to(shown["valid"].device)
    columns = shown
    if own:
        if "odds" in own:  # they are drawn evenly
            shown = shown | {"odds": own["odds"].new_ones(shown["terminal"].shape)}
        places = torch.where(marks, own["valid"].shape[1] + marks.cumsum(0), (~marks).cumsum(0)) - 1
        columns = {name: torch.cat([own[name], shown[name]], dim=1).index_select(1, places) for name in own}
    return columns | {"demonstrated": marks.repeat(len(shown["valid"]), 1)}


def carrying(round_: Tensors, shown: Tensors, config: Config) -> Tensors:
    """Gives each of a round's [1, windows, ...] enough demonstrations for any minibatch to have its share."""
    windows = round_["valid"].shape[1]
    each = math.ceil(config.demonstrated_windows / config.needs.batch_size)
    chosen = torch.arange(windows * each, device=round_["valid"].device) % shown["valid"].shape[1]
    carried = {name: column.index_select(1, chosen).unflatten(1, (windows, each)) for name, column in shown.items()}
    return round_ | with_prefix(DEMONSTRATED, carried)


def carried_by(batch: Batch, config: Config) -> Batch:
    """Gives the demonstrations of one on-policy minibatch, as a batch of their own."""
    count = math.ceil(len(batch.terminal) * config.demonstrated_windows / config.needs.batch_size)
    carried = having_prefix(DEMONSTRATED, batch.columns)
    return Batch({name: column.flatten(0, 1)[:count] for name, column in carried.items()}, batch.window)

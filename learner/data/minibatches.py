"""Arranges a round of rollouts, which holds any number of windows, into batches of one size."""

import torch

from common.config import Config
from common.config.algorithms import PpoConfig
from learner.data.batch import Tensors


def into_batches(round_: Tensors, config: Config) -> Tensors:
    """[1, windows, ...] to [updates, batch size, ...], padded with windows that have no valid step."""
    windows, size = round_["valid"].shape[1], config.batch_size
    if isinstance(config.algorithm, PpoConfig):
        count = -(-windows // size)
        # Dealt out like cards, so that each batch has its share of the padding.
        deals = (
            _padded(torch.randperm(windows), count * size).view(size, count).T for _ in range(config.algorithm.epochs)
        )
        order = torch.cat(list(deals))
    else:
        order = _padded(torch.arange(windows), max(windows, size))
        order = order[torch.randperm(len(order))][None]  # so that each rank has its share too
    order = order.to(round_["valid"].device)
    batches = {name: column[0][order].contiguous() for name, column in round_.items()}
    batches["valid"] = batches["valid"] & (order >= 0)[..., None]
    return batches


def _padded(indices: torch.Tensor, size: int) -> torch.Tensor:
    return torch.cat([indices, torch.full((size - len(indices),), -1)])

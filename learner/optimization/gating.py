"""Joins an auxiliary loss's gradient with the main one, for the parameters that they share."""

import torch
from torch import Tensor


def auxiliary_multiple(main: list[Tensor], auxiliary: list[Tensor], weight: Tensor, gated: bool) -> Tensor:
    """Gives the multiple of the gradient `auxiliary` to add to the gradient `main`.

    That gives it `weight` times the main gradient's norm, so that no loss's units matter. With the gate it is zero
    whenever the two point apart (Du et al. 2018, "Adapting Auxiliary Losses Using Gradient Similarity").
    """
    multiple = weight * (_dot(main, main) / (_dot(auxiliary, auxiliary) + 1e-20)).sqrt()
    return multiple * (_dot(main, auxiliary) > 0) if gated else multiple


def _dot(first: list[Tensor], second: list[Tensor]) -> Tensor:
    return torch.stack([(one * other).sum() for one, other in zip(first, second, strict=True)]).sum()

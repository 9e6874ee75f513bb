"""A batch of windows, as algorithms see it."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from common.data.window import Window

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Batch:
    """B windows of T steps each, after their burn-in. Steps past an episode's end are padding, and not `valid`.

    In `columns`, row t holds observation t with the action and reward that led to it.
    """

    columns: Tensors
    window: Window

    def steps(self, name: str) -> Tensor:
        """A step column, [B, T, ...]: entry t is what was done at observation t, or the reward for it."""
        return self.columns[name][:, self.window.burn_in + 1 :]

    def observations(self, name: str) -> Tensor:
        """An observation column, [B, T + 1, ...]."""
        return self.columns[name][:, self.window.burn_in :]

    @cached_property
    def valid(self) -> Tensor:
        """[B, T]"""
        return self.steps("valid")

    @property
    def terminal(self) -> Tensor:
        """[B]: whether the last valid step ended the episode for good, rather than at a time limit or not at all."""
        return self.columns["terminal"]

    def trained(self, sequence: Tensor) -> Tensor:
        """[B, T or more, ...] to [N, ...]: one row for each step that the loss covers."""
        return sequence[:, : self.window.trained].flatten(0, 1)

    def mean(self, losses: Tensor, weighted: bool = False) -> Tensor:
        """Averages [N] over valid steps. `weighted` applies prioritised replay's importance weights."""
        losses = losses.view(-1, self.window.trained)
        if weighted and "weight" in self.columns:
            losses = losses * self.columns["weight"][:, None]
        if self.window.trained == 1:  # a window's first step is always valid
            return losses.mean()
        valid = self.valid[:, : self.window.trained]
        return (losses * valid).sum() / valid.sum().clamp(min=1)

    def priorities(self, errors: Tensor) -> Tensor:
        """[N] absolute errors to [B]: mostly each window's largest, as in Kapturowski et al. 2019 (R2D2)."""
        if self.window.trained == 1:
            return errors
        valid = self.valid[:, : self.window.trained]
        errors = errors.view(valid.shape) * valid
        return 0.9 * errors.amax(1) + 0.1 * errors.sum(1) / valid.sum(1)


def pick(sequence: Tensor, positions: Tensor) -> Tensor:
    """[B, T, ...] at [B, M] positions, as [B * M, ...]."""
    windows = torch.arange(len(sequence), device=sequence.device)[:, None]
    return sequence[windows, positions].flatten(0, 1)

"""A batch of windows, as algorithms see it."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from common.data.window import Window
from common.errors import suggest

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Batch:
    """B windows of T steps each, after their burn-in. The first M steps of each are trained on, so N = B M in all.

    Steps past an episode's end are padding, and not `valid`. In `columns`, row t of a window holds observation t with
    the action and reward that led to it. `steps` and `observations` line them up in the usual way.
    """

    columns: Tensors
    window: Window

    def steps(self, name: str) -> Tensor:
        """Gives a step column as [B, T, ...]. Entry t is what was done at observation t, or the reward for it."""
        return self._column(name)[:, self.window.burn_in + 1 :]

    def observations(self, name: str) -> Tensor:
        """Gives an observation column as [B, T + 1, ...]."""
        return self._column(name)[:, self.window.burn_in :]

    @cached_property
    def valid(self) -> Tensor:
        """Whether each step is real, as [B, T]."""
        return self.steps("valid")

    @property
    def terminal(self) -> Tensor:
        """Whether each window's last valid step terminated its episode, as [B]. A time limit does not count."""
        return self.columns["terminal"]

    @property
    def action_mask(self) -> Tensor | None:
        """The legal choices at each trained step, as [N, choices], or None if the environment gives no masks."""
        return self.trained(self.observations("mask")) if "mask" in self.columns else None

    def trained(self, sequence: Tensor) -> Tensor:
        """Takes the trained steps of [B, T or more, ...], as [N, ...]."""
        return sequence[:, : self.window.trained].flatten(0, 1)

    def mean(self, values: Tensor, weighted: bool = False) -> Tensor:
        """Averages [N] over the valid steps. `weighted` applies prioritised replay's importance weights."""
        steps = len(self.terminal) * self.window.trained
        if values.numel() != steps:
            raise ValueError(
                f"batch.mean takes one value for each of the {steps} trained steps, but got the shape "
                f"{list(values.shape)}; combining [N] with [N, 1] gives [N, N]"
            )
        values = values.reshape(-1)
        if weighted and "weight" in self.columns:
            values = (values.view(-1, self.window.trained) * self.columns["weight"][:, None]).view(-1)
        if self.window.trained == 1:  # a window's first step is always valid
            return values.mean()
        return (values * self._trained_validity).sum() / self._valid_count

    def variance(self, values: Tensor) -> Tensor:
        """Gives the variance of [N] over the valid steps."""
        return self.mean((values - self.mean(values)).square())

    def priorities(self, errors: Tensor) -> Tensor:
        """Turns [N] absolute errors into a priority for each window: 0.9 max + 0.1 mean (Kapturowski et al. 2019)."""
        if self.window.trained == 1:
            return errors
        valid = self.valid[:, : self.window.trained]
        errors = errors.view(valid.shape) * valid
        return 0.9 * errors.amax(1) + 0.1 * errors.sum(1) / valid.sum(1)

    @cached_property
    def _trained_validity(self) -> Tensor:
        """1 or 0 for each trained step, as [N]. An eager update takes a dozen means, and pays for each operation."""
        return self.trained(self.valid).float()

    @cached_property
    def _valid_count(self) -> Tensor:
        return self._trained_validity.sum().clamp(min=1)

    def _column(self, name: str) -> Tensor:
        if name not in self.columns:
            raise LookupError(f"the batch has no column {name!r}; {suggest(name, self.columns)}")
        return self.columns[name]


def pick(sequence: Tensor, positions: Tensor) -> Tensor:
    """Takes [B, T, ...] at [B, M] positions along T, as [B * M, ...]."""
    windows = torch.arange(len(sequence), device=sequence.device)[:, None]
    return sequence[windows, positions].flatten(0, 1)


def every_step(steps: Tensor) -> Tensor:
    """Takes all the steps of [B, T, ...], trained on or not, as [B * T, ...]."""
    return steps.flatten(0, 1)

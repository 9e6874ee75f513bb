"""Turns a round of windows into single steps with fixed targets, for an algorithm's `prepare_round`."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from common.data.layout import observed_columns
from common.data.spec import EnvSpec
from learner.data.batch import Batch, Tensors

# A CPU is fastest on pieces that stay in its cache. A GPU needs far larger ones to be kept busy.
_NUMBERS_AT_ONCE = 1 << 20
_MOST_ROWS_AT_ONCE = 512
_TIMES_MORE_ON_A_GPU = 32


def values_of_observations(batch: Batch, spec: EnvSpec, value: Callable[[Tensors], Tensor], wanted: Tensor) -> Tensor:
    """Gives a value for each observation that is `wanted`, as [B, T + 1]. The others get 0, and cost nothing.

    `value` turns the columns of N raw observations, with their mask, into [N].
    """
    columns = {name: batch.observations(name).flatten(0, 1) for name in observed_columns(spec)}
    row_size = sum(column[0].numel() for column in columns.values())
    rows_at_once = min(math.ceil(_NUMBERS_AT_ONCE / row_size), _MOST_ROWS_AT_ONCE)
    if wanted.is_cuda:
        rows_at_once *= _TIMES_MORE_ON_A_GPU
    values = torch.zeros(wanted.numel(), device=wanted.device)
    for rows in wanted.flatten().nonzero()[:, 0].split(rows_at_once):
        values[rows] = value({name: column.index_select(0, rows) for name, column in columns.items()})
    return values.view(wanted.shape)


def shuffled_steps(batch: Batch, spec: EnvSpec, added: Tensors) -> Tensors:
    """Deals a round's valid steps at random into new windows, as [1, windows, ...]. `added` columns are [B, T].

    The steps of such a window are unrelated. `steps` and `observations` still line each action up with the observation
    at which it was taken, but the next row is not what followed, and no window is `terminal`. Only the last window has
    padding, so short episodes waste no work.
    """
    length = batch.window.trained
    device = batch.valid.device
    window, step = batch.valid.nonzero().unbind(1)
    count = len(step)
    windows = math.ceil(count / length)
    # Row t of a new window has the observation of the step in its place t, and row t + 1 has that step's action.
    places = torch.arange(windows, device=device)[:, None] * length + torch.arange(length + 1, device=device)
    order = torch.randperm(count).to(device)
    source_rows = (window * (length + 1) + step)[order]
    observation_rows = source_rows[places.clamp(max=count - 1)].flatten()
    step_rows = source_rows[(places - 1).clamp(0, count - 1)].flatten() + 1

    observed = observed_columns(spec)
    columns = {name: column for name, column in batch.columns.items() if name not in ("valid", "terminal")}
    columns |= {name: torch.cat([column[:, :1], column], dim=1) for name, column in added.items()}
    dealt = {"valid": places <= count, "terminal": batch.terminal.new_zeros(windows)}
    for name, column in columns.items():
        rows = observation_rows if name in observed else step_rows
        dealt[name] = column.flatten(0, 1).index_select(0, rows).unflatten(0, places.shape)
    return {name: column[None] for name, column in dealt.items()}

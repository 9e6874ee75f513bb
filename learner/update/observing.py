"""Shows a message's observations to the normalisers, without ever making a copy of them all."""

import math

import torch

from learner.algorithms.base import Algorithm
from learner.data.batch import Tensors

# The normalisers widen what they are shown. A CPU is fastest on pieces that stay in its cache.
_VALUES_AT_ONCE = 1 << 18
_VALUES_AT_ONCE_ON_A_GPU = 1 << 24


def observe(algorithm: Algorithm, columns: Tensors) -> None:
    """Adds the observation of each trained step to the statistics. Columns are [batches, windows, rows, ...]."""
    window = algorithm.needs.window
    inputs = algorithm.inputs
    if not inputs.normalized:
        return
    valid = columns["valid"]
    rows = torch.arange(valid.numel(), device=valid.device).view(valid.shape)
    rows = rows[..., window.burn_in : window.burn_in + window.trained].flatten()
    if window.trained > 1:  # a window's first trained step is never padding
        # Row t + 1 holds the step that was taken at observation t.
        rows = rows.masked_select(valid[..., window.burn_in + 1 :][..., : window.trained].flatten())
    if not len(rows):
        return
    at_once = _VALUES_AT_ONCE_ON_A_GPU if valid.is_cuda else _VALUES_AT_ONCE
    for name in inputs.normalized:
        column = columns[name].flatten(0, 2)
        if name in inputs.sample_sizes:
            pieces = [rows[:: math.ceil(len(rows) / inputs.sample_sizes[name])]]
        else:
            pieces = list(rows.split(math.ceil(at_once / column[0].numel())))
        for piece in pieces:
            inputs.observe({name: column.index_select(0, piece)})

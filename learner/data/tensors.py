"""NumPy columns as torch tensors."""

from collections.abc import Mapping

import numpy as np
import torch

from common.data.codec import Array
from learner.data.batch import Tensors

# torch can do little with these types, so they are widened on arrival.
WIDER_DTYPES = {"uint16": "int32", "uint32": "int64", "uint64": "int64"}


def to_tensors(columns: Mapping[str, Array], pinned: bool = False) -> Tensors:
    """Copies arrays into tensors. `pinned` memory goes to a GPU faster."""
    tensors = {}
    for name, array in columns.items():
        wider = WIDER_DTYPES.get(array.dtype.name) if array.dtype.kind == "u" else None
        tensor = torch.from_numpy(np.array(array, wider, order="C"))
        tensors[name] = tensor.pin_memory() if pinned else tensor
    return tensors

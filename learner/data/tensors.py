"""NumPy columns as torch tensors."""

from collections.abc import Mapping

import numpy as np
import torch

from common.data.codec import Array
from learner.data.batch import Tensors

# torch can do little with these types, so they are widened on arrival.
WIDER_DTYPES = {"uint16": "int32", "uint32": "int64", "uint64": "int64"}


def to_tensors(columns: Mapping[str, Array], pinned: bool = False, copy: bool = True) -> Tensors:
    """Copies arrays into tensors. `pinned` memory goes to a GPU faster.

    Without `copy`, a tensor shares its array's memory where it can. Nothing else may then write to that array.
    """
    tensors = {}
    for name, array in columns.items():
        wider = WIDER_DTYPES.get(array.dtype.name) if array.dtype.kind == "u" else None
        is_shared = not (copy or wider) and array.flags.carray  # contiguous, aligned and writable
        tensor = torch.from_numpy(array if is_shared else np.array(array, wider, order="C"))
        tensors[name] = tensor.pin_memory() if pinned else tensor
    return tensors

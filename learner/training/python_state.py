"""Finds state that an update keeps in Python, where neither a checkpoint nor a compiled update would follow it."""

import pickle
import random
from collections import deque
from collections.abc import Iterator, Mapping
from types import ModuleType

import numpy as np
import torch
from torch import Tensor, nn

_MODULE_INTERNALS = frozenset(vars(nn.Module()))


class PythonState:
    """A record of an algorithm's attributes at one moment, apart from the values of its parameters and buffers."""

    def __init__(self, algorithm: nn.Module) -> None:
        self._algorithm = algorithm
        self._registered = self._registered_tensors()
        self._values = self._plain_values()

    def first_change(self) -> str | None:
        """Says what has changed since the record was made, if anything has. New attributes count as scratch space."""
        for name, tensor in self._registered_tensors().items():
            if self._registered.get(name, tensor) is not tensor:
                return f"it replaces the tensor self.{name}; change that in place, as with copy_"
        for name, value in self._plain_values().items():
            if self._values.get(name, value) == value:
                continue
            if name.startswith("self."):
                return f"it changes {name}, which no checkpoint holds; use a buffer, or self.update_count"
            return f"it draws numbers from {name}; use torch's, such as torch.rand"
        return None

    def _registered_tensors(self) -> dict[str, Tensor]:
        return dict(self._algorithm.named_parameters()) | dict(self._algorithm.named_buffers())

    def _plain_values(self) -> dict[str, object]:
        seen = {id(tensor) for tensor in self._registered_tensors().values()}
        generators = {"random": random.getstate(), "numpy.random": np.random.get_state()}
        values = dict(_walk("self", self._algorithm, seen))
        return values | {name: _comparable(state) for name, state in generators.items()}


def _walk(name: str, value: object, seen: set[int]) -> Iterator[tuple[str, object]]:
    """Yields each plain value that can be reached from this one, under a name such as `self.schedule.step`."""
    if isinstance(value, int | float | str | np.generic):
        yield name, repr(value)  # so that NaN equals itself
        return
    if id(value) in seen or isinstance(value, type | ModuleType):
        return
    seen.add(id(value))
    if isinstance(value, Tensor):
        if not value.requires_grad:  # otherwise it is a result of the forward pass
            yield name, _comparable(value.detach().cpu().to(torch.float64).numpy())
    elif isinstance(value, np.ndarray):
        yield name, _comparable(value)
    elif isinstance(value, np.random.Generator):
        yield name, _comparable(value.bit_generator.state)
    elif isinstance(value, Mapping | list | tuple | deque):
        yield name, len(value)
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _walk(f"{name}[{key!r}]", item, seen)
    else:
        attributes = getattr(value, "__dict__", {})
        if isinstance(value, nn.Module):
            own = {key: each for key, each in attributes.items() if key not in _MODULE_INTERNALS}
            attributes = own | dict(value.named_children())
        for key, attribute in attributes.items():
            yield from _walk(f"{name}.{key}", attribute, seen)


def _comparable(value: object) -> bytes:
    """Gives bytes that are equal for equal values, which may hold arrays. They are never read back."""
    return pickle.dumps(value)

"""A whole update as one CUDA graph, which removes the cost of launching its kernels one by one."""

import torch

from learner.data.batch import Tensors
from learner.update.step import Result, UpdateStep

_WARM_UP_UPDATES = 3


class GraphedStep:
    """The first updates run eagerly on a side stream, as capture requires. They are real ones, so none is wasted."""

    def __init__(self, step: UpdateStep) -> None:
        self._step = step
        self._warmed = 0
        self._stream = torch.cuda.Stream()
        self._graph = torch.cuda.CUDAGraph()
        self._columns: Tensors = {}
        self._result: Result | None = None

    def __call__(self, columns: Tensors) -> Result:
        """Makes one update on one batch."""
        if self._warmed < _WARM_UP_UPDATES:
            self._warmed += 1
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                result = self._step(columns)
            torch.cuda.current_stream().wait_stream(self._stream)
            return result
        if self._result is None:
            self._columns = {name: column.clone() for name, column in columns.items()}
            # Other threads go on pinning batches and reading metrics meanwhile.
            with torch.cuda.graph(self._graph, capture_error_mode="thread_local"):
                self._result = self._step(self._columns)
        for name, column in columns.items():
            self._columns[name].copy_(column)
        self._graph.replay()
        return Result(*({name: tensor.clone() for name, tensor in part.items()} for part in self._result))

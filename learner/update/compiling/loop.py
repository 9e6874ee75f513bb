"""Makes all the updates of a message, such as every epoch of a round, in one call of compiled code.

`loop.cpp` calls the compiled update again and again, so one build serves any number of windows and of minibatches,
and only one minibatch is gathered at a time. The call does not hold Python's lock, so heartbeats go on meanwhile.
"""

import ctypes
import math
import os
import subprocess
import sys
import weakref
from collections.abc import Callable
from ctypes import c_char_p, c_double, c_int64, c_size_t, c_void_p, py_object
from pathlib import Path
from typing import Any

import torch

from common.errors import RunError
from learner.data.batch import Tensors
from learner.data.minibatches import Batches
from learner.update.compiling.library import LOOP_SUFFIX, Signature
from learner.update.step import Result, UpdateStep

LOAD_ERRORS = (RuntimeError, OSError, AttributeError)
"""What `CompiledLoop` raises for a missing file, or where it cannot reach one of the functions of torch."""

# The call returns this often, since Python handles signals, and so hears of a stop, only between calls.
_SECONDS_IN_A_CALL = 0.25
_TORCH_FUNCTIONS = {
    "run": "AOTInductorModelContainerRun",
    "share": "aoti_torch_new_tensor_handle",
    "data_of": "aoti_torch_get_data_ptr",
    "release": "aoti_torch_delete_tensor_object",
}


class _Column(ctypes.Structure):
    _fields_ = (("windows", c_void_p), ("batch", c_void_p), ("window_bytes", c_int64), ("is_validity", c_int64))


class _Output(ctypes.Structure):
    _fields_ = (("table", c_void_p), ("row_bytes", c_int64), ("limit", c_double))


class _Update(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("container", *_TORCH_FUNCTIONS, "inputs")),
        *((name, c_int64) for name in ("input_count", "column_count", "output_count", "batch_size")),
    )


def cpp_compiler() -> str:
    """Gives the command that torch's compiler uses too."""
    return os.environ.get("CXX") or ("clang++" if sys.platform == "darwin" else "g++")


def build_loop(library: Path) -> None:
    """Compiles the loop into a file beside a compiled update."""
    source = Path(__file__).with_suffix(".cpp")
    options = ["-std=c++17", "-O2", "-shared", "-fPIC"]
    command = [cpp_compiler(), *options, str(source), "-o", str(library.with_suffix(LOOP_SUFFIX))]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode:
        raise RunError(f"{command[0]} failed on {source.name} with status {done.returncode}: {done.stderr.strip()}")


class CompiledLoop:
    """Works in place on the eager step's own tensors, as `CompiledStep` does."""

    def __init__(self, step: UpdateStep, library: Path) -> None:
        self._signature = signature = Signature.read(library)
        self._outputs = [*signature.metrics.items(), *signature.replay_updates.items()]
        self._batch = {name: form.empty() for name, form in signature.columns.items()}
        self._run_updates = ctypes.CDLL(str(library.with_suffix(LOOP_SUFFIX))).run_updates
        self._run_updates.argtypes = (c_void_p, c_void_p, c_void_p, c_void_p, c_int64, c_int64, c_int64, c_double)
        self._run_updates.restype = c_int64

        compiled = ctypes.CDLL(str(library))
        container = c_void_p()
        if compiled.AOTInductorModelContainerCreateWithDevice(ctypes.byref(container), c_size_t(1), b"cpu", None):
            raise RuntimeError("torch cannot start the compiled update")
        inputs = [*(tensor.detach() for tensor in step.tensors()), *self._batch.values()]
        capsules = torch._C._aoti.unsafe_alloc_void_ptrs_from_tensors(inputs)
        weakref.finalize(self, _free, compiled, container, capsules).atexit = False
        address_in = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
        self._handles = (c_void_p * len(inputs))(*(address_in(capsule, None) for capsule in capsules))
        self._update = _Update(
            container=container,
            **{field: ctypes.cast(compiled[name], c_void_p) for field, name in _TORCH_FUNCTIONS.items()},
            inputs=ctypes.addressof(self._handles),
            input_count=len(inputs),
            column_count=len(self._batch),
            output_count=len(self._outputs),
            batch_size=len(self._batch["valid"]),
        )

    def can_watch(self, limits: Tensors) -> bool:
        """Says whether it can end a round by these metrics."""
        metrics = self._signature.metrics
        return all(name in metrics and metrics[name].dtype == "float32" for name in limits)

    def __call__(self, batches: Batches, limits: Tensors, must_stop: Callable[[], bool]) -> Result:
        """Does what `UpdateLoop` describes."""
        windows = {name: column.flatten(0, 1).contiguous() for name, column in batches.columns.items()}
        order = None if batches.order is None else batches.order.contiguous()
        self._check(windows, batches.batch_size)
        columns = (_Column * len(self._batch))()
        for index, (name, batch) in enumerate(self._batch.items()):
            window_bytes = batch.nbytes // len(batch)
            columns[index] = _Column(windows[name].data_ptr(), batch.data_ptr(), window_bytes, name == "valid")

        count = len(batches)
        metric_count = len(self._signature.metrics)
        tables = [form.empty(count) for _, form in self._outputs]
        outputs = (_Output * len(tables))()
        for index, ((name, _), table) in enumerate(zip(self._outputs, tables, strict=True)):
            limit = limits.get(name, math.inf) if index < metric_count else math.inf
            outputs[index] = _Output(table.data_ptr(), table.nbytes // count, float(limit))

        chosen = None if order is None else order.data_ptr()
        arguments = (ctypes.byref(self._update), columns, outputs, chosen, len(windows["valid"]))
        made = 0
        while True:
            made = self._run_updates(*arguments, made, count, _SECONDS_IN_A_CALL)
            if made < 0:
                raise RunError("the compiled update failed, for the reason that torch has printed")
            named = [(name, table[:made]) for (name, _), table in zip(self._outputs, tables, strict=True)]
            metrics = dict(named[:metric_count])
            if made == count or any(metrics[name][-1] > limit for name, limit in limits.items()) or must_stop():
                return Result(metrics, dict(named[metric_count:]))

    def _check(self, windows: Tensors, batch_size: int) -> None:
        """The loop copies bytes, so a column of another shape would have it read beyond the column's end."""
        for name, batch in self._batch.items():
            column = windows[name]
            found = (column.dtype, batch_size, *column.shape[1:])
            if found != (batch.dtype, *batch.shape) or len(column) != len(windows["valid"]):
                raise RunError(f"the update was compiled for {name} as {(batch.dtype, *batch.shape)}, not {found}")


def _free(compiled: ctypes.CDLL, container: c_void_p, capsules: list[Any]) -> None:
    compiled.AOTInductorModelContainerDelete(container)
    torch._C._aoti.alloc_tensors_by_stealing_from_void_ptrs(capsules)

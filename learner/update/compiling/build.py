"""Compiles a whole update (losses, gradients, Adam and targets) ahead of time. It runs as a process of its own."""

import json
import os
import signal
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import torch
import torch._inductor
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

from common.config import Config
from common.data.spec import EnvSpec
from common.errors import RunError
from common.files import write_atomically
from learner.algorithms import build_algorithm
from learner.data.batch import Tensors
from learner.data.dummy import dummy_batches
from learner.update.compiling.library import CompiledStep
from learner.update.engine import Engine
from learner.update.step import BETAS, EPSILON, Group, Step

_KEPT_LIBRARIES = 64
_THIN = 4


class _TraceableStep(Step):
    """The same update in plain operations, which the compiler can fuse with the gradients that feed them."""

    def _descend(self, group: Group, gradients: list[Tensor], rate: Tensor) -> None:
        count = group.counts[0] + 1
        size, correction = rate / (1 - BETAS[0] ** count), (1 - BETAS[1] ** count).rsqrt()
        for parameter, gradient, mean, square in zip(
            group.parameters, gradients, group.means, group.squares, strict=True
        ):
            mean.add_((1 - BETAS[0]) * (gradient - mean))
            square.add_((1 - BETAS[1]) * (gradient * gradient - square))
            parameter.sub_(size * mean / (square.sqrt() * correction + EPSILON))
        group.counts.add_(1)

    def _follow(self, tau: Tensor) -> None:
        for target, followed in zip(self._targets, self._followed, strict=True):
            target.add_(tau * (followed - target))


def _thin_product(left: Tensor, right: Tensor) -> Tensor:
    """BLAS is several times slower than a plain loop on very thin matrices, and a loop fuses with its neighbours."""
    if left.shape[-1] <= _THIN:
        terms = [left[..., index, None] * right[..., index, None, :] for index in range(left.shape[-1])]
        return sum(terms[1:], terms[0])
    if right.shape[-1] <= _THIN:
        return torch.stack([(left * column[..., None, :]).sum(-1) for column in right.mT.contiguous().unbind(-2)], -1)
    if left.shape[-2] <= _THIN:
        return torch.stack([(row[..., None] * right).sum(-2) for row in left.unbind(-2)], -2)
    return NotImplemented


def _thin_affine(bias: Tensor, left: Tensor, right: Tensor, **scales: float) -> Tensor:
    product = NotImplemented if scales else _thin_product(left, right)
    return product if product is NotImplemented else product + bias


def build(config: Config, spec: EnvSpec, network_file: Path | None, library: Path) -> None:
    engine = Engine(build_algorithm(config, spec, network_file), torch.device("cpu"))
    batches = engine.prepare(dummy_batches(config, spec, 1, np.random.default_rng(0)))
    columns = {name: column[0] for name, column in batches.items()}
    step = _TraceableStep(engine.algorithm)
    state, names = step.tensors(), {"columns": list(columns)}

    def update(*tensors: Tensor) -> list[Tensor]:
        metrics, feedback = step(dict(zip(columns, tensors[len(state) :], strict=True)))
        names.update(metrics=list(metrics), feedback=list(feedback))
        return [*metrics.values(), *feedback.values()]

    aten = torch.ops.aten
    thin: dict[Any, Any] = dict.fromkeys([aten.mm.default, aten.bmm.default], _thin_product)
    thin |= dict.fromkeys([aten.addmm.default, aten.baddbmm.default], _thin_affine)
    graph = make_fx(update, decomposition_table=thin)(*state, *columns.values())
    for node in graph.graph.nodes:
        node.meta.clear()  # the compiler would mistake these for the shapes of its own trace
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        built = Path(scratch, library.name)
        options = {
            "aot_inductor.output_path": str(built),
            "aot_inductor.precompile_headers": False,
            "fallback_random": True,  # torch's own generator, which checkpoints hold
            "cpp.threads": 1,
            "compile_threads": 1,
        }
        inputs = tuple(tensor.detach() for tensor in (*state, *columns.values()))
        torch._inductor.aot_compile(graph, inputs, options=options)
        built.with_suffix(".json").write_text(json.dumps(names))
        with torch.enable_grad():
            _compare(engine, CompiledStep(engine.step, built), columns)
        write_atomically(library.with_suffix(".json"), json.dumps(names))
        write_atomically(library, built.read_bytes())


def _compare(engine: Engine, compiled: CompiledStep, columns: Tensors) -> None:
    """The optimiser's moments are the gradient and its square, so these cover the whole backward pass."""
    start = engine.state()
    engine.step(columns)
    expected = engine.state()
    engine.load(start)
    compiled(columns)
    tolerance = 1e-2 if engine.algorithm.config.learner.precision == "float32" else 0.3
    for name, found in engine.state().items():
        if (
            name.endswith(("/mean", "/square"))
            and not np.abs(found - expected[name]).max() <= tolerance * np.abs(expected[name]).max() + 1e-6
        ):
            raise RunError(f"the compiled update disagrees with the eager one on {name}")


def _exit_with_parent() -> None:
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)  # with the C++ compiler


def _main() -> None:
    config, spec, network_file, name = json.loads(Path(sys.argv[1]).read_text())
    library = Path(name)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    torch.set_num_threads(1)
    with filelock.FileLock(library.with_suffix(".lock")):  # the members of a population need only one build
        if not library.exists():
            build(
                Config.model_validate_json(config),
                EnvSpec.from_json(spec),
                network_file and Path(network_file),
                library,
            )
    for old in sorted(library.parent.glob("*.so"), key=lambda path: path.stat().st_mtime)[:-_KEPT_LIBRARIES]:
        for suffix in (".so", ".json", ".lock"):
            old.with_suffix(suffix).unlink(missing_ok=True)


if __name__ == "__main__":
    _main()

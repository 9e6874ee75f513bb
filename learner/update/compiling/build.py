"""Compiles a whole update (losses, gradients, optimisers and targets) ahead of time, in a process of its own."""

import json
import os
import sys
import tempfile
import threading
from pathlib import Path

import filelock
import numpy as np
import torch
import torch._inductor
import torch._inductor.config
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

from common.config import Config
from common.data.spec import EnvSpec
from common.errors import RunError
from common.files import write_atomically
from common.process.resources import keep_freed_memory
from common.process.signals import ignore_console_signals
from common.process.streams import take_input
from common.process.tree import exit_with_descendants
from learner.assembly import UserCode, build_algorithm
from learner.data.batch import Tensors
from learner.data.dummy import dummy_batches
from learner.update.compiling.library import (
    CALLS_SUFFIX,
    LOOP_SUFFIX,
    SIGNATURE_SUFFIX,
    CompiledStep,
    Form,
    Signature,
    source_digest,
)
from learner.update.compiling.loop import LOAD_ERRORS, CompiledLoop, build_loop
from learner.update.compiling.rewrites import DECOMPOSITIONS, WholeSequences
from learner.update.compiling.self_check import check_loop, check_step, measure_speed_up
from learner.update.devices import useful_threads
from learner.update.engine import Engine
from learner.update.step import UpdateStep

_KEPT_LIBRARIES = 64
_COMPANIONS = (SIGNATURE_SUFFIX, LOOP_SUFFIX, CALLS_SUFFIX)


def trace(engine: Engine) -> tuple[torch.fx.GraphModule, Tensors, list[Tensor], Signature]:
    """Records one update on made-up data as a graph. It fails if the algorithm branches on a tensor's value.

    Gives the graph, that batch, the graph's inputs, and its signature.
    """
    algorithm = engine.algorithm
    delivered = dummy_batches(algorithm.config, algorithm.spec, 1, np.random.default_rng(0))
    columns = {name: column.contiguous() for name, column in next(iter(engine.batches_of(delivered))).items()}
    step = UpdateStep(algorithm, eager=False)
    state = step.tensors()
    signature = Signature(columns=Form.of_each(columns), metrics={}, replay_updates={})

    def update(*tensors: Tensor) -> list[Tensor]:
        with WholeSequences():
            metrics, replay_updates = step(dict(zip(columns, tensors[len(state) :], strict=True)))
        signature.metrics = Form.of_each(metrics)
        signature.replay_updates = Form.of_each(replay_updates)
        return [*metrics.values(), *(each.contiguous() for each in replay_updates.values())]

    inputs = [*state, *columns.values()]
    graph = make_fx(update, decomposition_table=DECOMPOSITIONS)(*inputs)
    for node in graph.graph.nodes:
        node.meta.clear()  # the compiler would mistake these for the shapes of its own trace
    return graph, columns, [tensor.detach() for tensor in inputs], signature


def build(config: Config, spec: EnvSpec, code: UserCode, library: Path) -> None:
    """Compiles the update, and writes it to `library` only if it agrees with the eager one."""
    engine = Engine(build_algorithm(config, spec, code), torch.device("cpu"))
    graph, columns, inputs, signature = trace(engine)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        built = Path(scratch, library.name)
        _compile(graph, inputs, built, is_threaded=useful_threads(engine.algorithm) > 1)
        signature.write(built)
        compiled = CompiledStep(engine.step, built)
        check_step(engine, compiled, columns)
        signature.why_no_loop = add_loop(engine, compiled, built, columns)
        signature.speed_up = measure_speed_up(engine, compiled, columns)
        signature.write(built)
        for suffix in (*_COMPANIONS, library.suffix):  # the library last, since learners take it for the whole
            if built.with_suffix(suffix).exists():
                write_atomically(library.with_suffix(suffix), built.with_suffix(suffix).read_bytes())


def add_loop(engine: Engine, compiled: CompiledStep, library: Path, columns: Tensors) -> str | None:
    """Builds and checks the loop over a library. If that fails it gives the reason, and the library works without."""
    if library.with_suffix(CALLS_SUFFIX).exists():
        return "it calls operators by name, as a memory does, and only torch's own runner can serve those calls"
    try:
        build_loop(library)
        check_loop(engine, compiled, CompiledLoop(engine.step, library), columns)
    except (RunError, *LOAD_ERRORS) as error:
        return str(error)[:300]
    return None


def _compile(graph: torch.fx.GraphModule, inputs: list[Tensor], built: Path, is_threaded: bool) -> None:
    """A threaded library uses as many threads as torch has at each call. Matrix products do so in any library."""
    options = {
        "aot_inductor.output_path": str(built),
        "fallback_random": True,  # torch's own generator, which checkpoints hold
        "cpp.threads": 2 if is_threaded else 1,
        "cpp.dynamic_threads": is_threaded,
        "compile_threads": 1,
    }
    if hasattr(torch._inductor.config.aot_inductor, "precompile_headers"):  # torch 2.7 has no such option
        options["aot_inductor.precompile_headers"] = False
    with torch.no_grad():
        torch._inductor.aot_compile(graph, tuple(inputs), options=options)
    for path in list(built.parent.rglob("*.json")):  # torch names the list of calls after its C++ source
        written = json.loads(path.read_bytes())
        if isinstance(written, dict) and written.get("nodes"):
            path.replace(built.with_suffix(CALLS_SUFFIX))


def _exit_with_parent(from_parent: int) -> None:
    os.read(from_parent, 1)
    exit_with_descendants(1)  # with the C++ compiler


def _main() -> None:
    ignore_console_signals()  # the learner decides when to stop
    job = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
    library = Path(job["library"])
    threading.Thread(target=_exit_with_parent, args=(take_input(),), daemon=True).start()
    keep_freed_memory()  # as in the learner, so that the two updates are timed as they will run
    torch.set_flush_denormal(True)
    torch.set_num_threads(1)
    with filelock.FileLock(library.with_suffix(".lock")):  # the members of a population need only one build
        if not library.exists():
            if job["source"] != source_digest():  # the learner would call this build with the arguments of another
                raise RunError("Covey itself was changed after this learner had started")
            config = Config.model_validate_json(job["config"])
            code = UserCode(config, {part: Path(path) for part, path in job["paths"].items()})
            for part, file in code.files.items():
                if file.digest != job["digests"][part]:
                    raise RunError(f"{code.paths[part]} was edited after this learner had loaded it")
            build(config, EnvSpec.from_json(job["spec"]), code, library)
    for old in sorted(library.parent.glob("*.so"), key=lambda path: path.stat().st_mtime)[:-_KEPT_LIBRARIES]:
        for suffix in (".so", ".lock", *_COMPANIONS):
            old.with_suffix(suffix).unlink(missing_ok=True)


if __name__ == "__main__":
    _main()

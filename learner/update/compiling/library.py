"""A whole update as a shared library: how it is named in the cache, and how it is called."""

import hashlib
import json
import os
import platform
import sys
from pathlib import Path

import torch

from common.config import Config
from common.config.auxiliaries import AUXILIARIES
from common.data.spec import EnvSpec
from learner.data.batch import Tensors
from learner.networks.parts import imported_by_user
from learner.update.step import Result, Step

_MATHS = (
    "algorithms/*.py",
    "auxiliaries/*.py",
    "networks/*.py",
    "update/compiling/build.py",
    "data/batch.py",
    "update/gating.py",
    "losses/*.py",
    "update/step.py",
)


def cache_folder() -> Path:
    fallback = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "covey")
    return Path(os.environ.get("COVEY_CACHE_DIR") or fallback, "updates")


def library_path(config: Config, spec: EnvSpec, network_file: Path | None) -> Path:
    """Named by all that the code depends on. Settings such as the learning rate are inputs, so they do not count."""

    def is_input(name: str, value: object) -> bool:
        is_schedule = name == "anneal_updates" and value is not None
        return isinstance(value, float) or is_schedule or config.is_whole(f"algorithm.{name}")

    structure = {
        "algorithm": {name: "number" if is_input(name, value) else value for name, value in config.algorithm},
        "auxiliaries": [
            {name: value > 0 if isinstance(value, float) else value for name, value in getattr(config, section)}
            for section in AUXILIARIES
        ],
        "network": config.network.model_dump(exclude={"file"}),
        "replay": [config.replay.sampler == "uniform", config.replay.refresh_states],
        "window": config.window,
        "precision": config.learner.precision,
        "spec": spec.to_json(),
        "torch": [torch.__version__, _processor()],
    }
    digest = hashlib.sha256(json.dumps(structure).encode())
    sources = [path for pattern in _MATHS for path in sorted(Path(__file__).parents[2].glob(pattern))]
    for path in [*sources, *(_user_sources(network_file) if network_file else [])]:
        digest.update(path.read_bytes())
    return cache_folder() / f"{digest.hexdigest()[:32]}.so"


class CompiledStep:
    """Works in place on the eager step's own tensors, so the two can take turns."""

    def __init__(self, step: Step, library: Path) -> None:
        names = json.loads(library.with_suffix(".json").read_text())
        self._columns, self._metrics, self._feedback = names["columns"], names["metrics"], names["feedback"]
        self._state = [tensor.detach() for tensor in step.tensors()]
        # This class loads in milliseconds. The public loader first imports the whole compiler.
        self._runner = torch._C._aoti.AOTIModelContainerRunnerCpu(str(library), 1)

    def __call__(self, columns: Tensors) -> Result:
        outputs = self._runner.run(self._state + [columns[name] for name in self._columns])
        metrics, feedback = outputs[: len(self._metrics)], outputs[len(self._metrics) :]
        return Result(dict(zip(self._metrics, metrics, strict=True)), dict(zip(self._feedback, feedback, strict=True)))


def _user_sources(network_file: Path) -> list[Path]:
    """The file, and every module that loading it brought in."""
    files = (getattr(sys.modules.get(name), "__file__", None) for name in sorted(imported_by_user))
    return [network_file, *(Path(file) for file in files if file and file.endswith(".py") and Path(file).is_file())]


def _processor() -> str:
    """The library is built for this processor's instructions, and a home directory may be shared with others."""
    information = Path("/proc/cpuinfo")
    lines = information.read_text().splitlines() if information.exists() else []
    return next((line for line in lines if line.startswith(("flags", "Features"))), platform.machine())

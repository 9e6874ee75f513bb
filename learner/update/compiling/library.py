"""A whole update as a shared library: how it is named in the cache, and how it is called."""

import hashlib
import json
import os
import platform
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch
from pydantic import BaseModel
from torch import Tensor

from common.config import Config
from common.config.layers import flatten
from common.data.spec import EnvSpec
from common.files import path_from_variable
from learner.assembly import UserCode
from learner.data.batch import Tensors
from learner.update.step import Result, UpdateStep

_MATHS = ("algorithms", "auxiliaries", "data", "losses", "networks", "optimization", "update")
LOOP_SUFFIX = ".loop"
SIGNATURE_SUFFIX = ".signature"
CALLS_SUFFIX = ".json"  # torch looks here for the operators that a library calls by name


class Form(NamedTuple):
    """A tensor's type and shape."""

    dtype: str
    shape: tuple[int, ...]

    @classmethod
    def of_each(cls, tensors: Tensors) -> dict[str, "Form"]:
        """Describes some tensors."""
        return {name: cls(str(each.dtype).removeprefix("torch."), tuple(each.shape)) for name, each in tensors.items()}

    def empty(self, *count: int) -> Tensor:
        """Allocates such a tensor, or `count` of them as one."""
        return torch.empty((*count, *self.shape), dtype=getattr(torch, self.dtype))


class Signature(BaseModel):
    """What a library takes after the update's state, and what it gives, in order. It is kept beside the library."""

    columns: dict[str, Form]
    metrics: dict[str, Form]
    replay_updates: dict[str, Form]
    why_no_loop: str | None = None
    """Why `loop.cpp` cannot run it, so that Python must call it for each batch. None if it can."""
    speed_up: float = 1
    """How many times as fast as the eager update it was, when it was built."""

    @classmethod
    def read(cls, library: Path) -> "Signature":
        """Gives a library's signature."""
        return cls.model_validate_json(library.with_suffix(SIGNATURE_SUFFIX).read_bytes())

    def write(self, library: Path) -> None:
        """Puts this beside a library."""
        library.with_suffix(SIGNATURE_SUFFIX).write_text(self.model_dump_json(), encoding="utf-8")


def cache_folder() -> Path:
    """Gives the folder in which compiled updates are kept."""
    fallback = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "covey")
    return (path_from_variable("COVEY_CACHE_DIR") or fallback) / "updates"


def library_path(config: Config, spec: EnvSpec, code: UserCode) -> Path:
    """Gives the path of a compiled update, which is named by a hash of all that its code depends on."""
    structure = {
        "keys": _readable_values(config) if config.algorithm.file else _structural_values(config),
        "network": config.network.model_dump(exclude={"file"}),
        "hidden_parts": config.prediction.hidden_parts,
        "replay": [config.replay.sampler == "uniform", config.replay.refresh_states],
        "demonstrations": [config.demonstrated_windows, config.is_offline, bool(config.demonstrations.cloning_weight)],
        "window": config.needs.window,
        "precision": config.learner.precision,
        "spec": spec.to_json(),
        "covey": source_digest(),
        "torch": [torch.__version__, _processor()],
        "files": {part: file.digest for part, file in code.files.items()},
    }
    digest = hashlib.sha256(json.dumps(structure).encode())
    for path in (path for file in code.files.values() for path in file.imports):
        digest.update(path.read_bytes())
    return cache_folder() / f"{digest.hexdigest()[:32]}.so"


@cache
def source_digest() -> str:
    """Gives a hash of Covey's own part of an update, as this process first found it."""
    learner = Path(__file__).parents[2]
    sources = [path for package in _MATHS for path in sorted((learner / package).rglob("*.py"))]
    sources.append(Path(__file__).with_name("loop.cpp"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


class CompiledStep:
    """Works in place on the eager step's own tensors, so the two can take turns."""

    def __init__(self, step: UpdateStep, library: Path) -> None:
        self._signature = Signature.read(library)
        self._state = [tensor.detach() for tensor in step.tensors()]
        # This class loads in milliseconds. The public loader first imports the whole compiler.
        self._runner = torch._C._aoti.AOTIModelContainerRunnerCpu(str(library), 1)

    def __call__(self, columns: Tensors) -> Result:
        """Makes one update on one batch."""
        signature = self._signature
        outputs = self._runner.run(self._state + [columns[name].contiguous() for name in signature.columns])
        count = len(signature.metrics)
        metrics = dict(zip(signature.metrics, outputs[:count], strict=True))
        return Result(metrics, dict(zip(signature.replay_updates, outputs[count:], strict=True)))


def _structural_values(config: Config) -> dict[str, object]:
    """The algorithm's and auxiliaries' values, without the numbers that the library takes as inputs."""
    facts, written = config.key_facts(), config.as_written()
    values: dict[str, object] = {}
    for section in ("algorithm", *config.auxiliaries()):
        for name, value in written[section].items():
            key = f"{section}.{name}"
            is_input = facts[key].searchable or name in ("anneal_updates", "round_seconds")
            if is_input and value is not None:
                values[key] = "off" if facts[key].zero_is_off and not value else "input"
            elif not (facts[key].path or facts[key].is_refinement):  # the evolver applies those, through the inputs
                values[key] = value
    return values


def _readable_values(config: Config) -> dict[str, object]:
    """A user's algorithm may build any value of the config into its code, or the contents of a file that it names."""
    values = dict(flatten(config.as_written()))
    for key in (*config.evolution.search, "algorithm.file", "network.file"):
        values.pop(key, None)
    for key, facts in config.key_facts().items():
        path = values.get(key)
        if key.startswith("algorithm.") and facts.path and isinstance(path, str) and Path(path).is_file():
            with Path(path).open("rb") as file:
                values[key] = hashlib.file_digest(file, "sha256").hexdigest()
    return values


def _processor() -> str:
    """The library is built for this processor's instructions, and a home directory may be shared with others."""
    information = Path("/proc/cpuinfo")
    lines = information.read_text(encoding="utf-8").splitlines() if information.exists() else []
    return next((line for line in lines if line.startswith(("flags", "Features"))), platform.machine())

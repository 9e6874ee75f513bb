"""Implements `covey export`, which writes a policy as one ONNX file."""

import warnings
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

from common.data.unity_package import UnityPackage, is_buffer
from common.errors import InputError, shorten, suggest
from common.files import write_atomically
from common.policy.estimates import ESTIMATES
from common.runs.checkpoint import Checkpoint, Description
from covey.origins import AnyPath, AnyRun, as_path, describe_origin, files_as_trained, locate


def export(
    run: AnyRun,
    out: AnyPath,
    checkpoint: str | int = "best",
    unity: bool = False,
    sample: bool | None = None,
    *,
    include: str | Iterable[str] | None = None,
    which: str | int | None = None,
    unity_package: str | int | None = None,
    policy: str | None = None,
) -> Path:
    """Writes a policy to the ONNX file `out`, and returns its path. The metadata says which run and step it is.

    `run` is a run directory, a checkpoint file, or what `open_run` or `train` returned. `checkpoint` is "best",
    "latest" or a step, and `which` is another name for it. `policy` is needed only if the run has trained several.
    `sample` says whether the file samples its actions, in place of what the run says.
    `include` adds outputs: any of "probabilities", "value" and "q_values", or "all" that the algorithm has.
    With `unity`, the file has the form that ML-Agents loads.
    It suits the version of ML-Agents that the run trained with, or the one in `unity_package`, such as "2" or "4.0.1".
    """
    path = locate(run, checkpoint if which is None else which, with_state=True, policy=policy)
    file = as_path(out, "out")
    if file.suffix.lower() != ".onnx":
        raise InputError(f"cannot export to {file}: the name must end in .onnx")
    outputs = _named_outputs(include)
    saved = Checkpoint.read(path)
    sample = saved.description.samples if sample is None else sample
    metadata = describe_origin(saved.description, path) | {"covey_version": version("covey")}
    if unity_package is not None and not unity:
        raise InputError("--unity-package needs --unity")
    package = _package_to_export_for(saved.description, unity_package) if unity else None
    if package:
        metadata["unity_package"] = package.version
    try:
        from learner.assembly import UserCode
        from learner.export.deploy import load_deployed, to_onnx
    except ModuleNotFoundError as error:
        raise InputError(
            f"exporting needs {error.name}, but this is an install for actors; run: pip install {error.name}"
        ) from error
    code = UserCode(saved.description.config, files_as_trained(saved.description, path))
    content = to_onnx(load_deployed(saved, code, unity, sample, outputs, package), sample, metadata)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(file, content)
    except OSError as error:
        raise InputError(f"cannot write {file}: {error.strerror}") from error
    return file


def _package_to_export_for(description: Description, chosen: str | int | None) -> UnityPackage | None:
    """Gives the version that the user chose, or else the run's. Release 0.1 recorded none."""
    if chosen is not None:
        package = UnityPackage(str(chosen).strip())
        if package.numbers < (2,):
            raise InputError(
                f"--unity-package must be a version of ML-Agents from 2 on, such as 2 or 4.0.1, not "
                f"{shorten(package.version)!r}"
            )
        return package
    package = UnityPackage(description.unity_package or "")
    if package.numbers:
        return package
    has_buffer = any(is_buffer(leaf.space) for leaf in description.spec.observations.values())
    if has_buffer and description.config.env.abilities.loads_unity_models:
        warnings.warn(
            "this checkpoint does not say which version of ML-Agents it was trained with, so its buffer sensor is "
            "exported for version 3 and later; for version 2, give --unity-package 2",
            stacklevel=3,
        )
    return None


def _named_outputs(include: str | Iterable[str] | None) -> list[str]:
    """Each entry may be several names with commas between them, as on the command line."""
    entries = include if isinstance(include, Iterable) and not isinstance(include, str) else [include or ""]
    names = [name for entry in entries for name in str(entry).lower().replace("-", "_").replace(",", " ").split()]
    choices = (*ESTIMATES, "all")
    for name in names:
        if name not in choices:
            raise InputError(f"--include: there is no output {shorten(name)!r}; {suggest(name, choices)}")
    return names

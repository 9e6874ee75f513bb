"""Implements `covey export`, which writes a policy as one ONNX file."""

from pathlib import Path

from common.errors import InputError
from common.files import write_atomically
from common.runs.checkpoint import Checkpoint
from common.runs.directory import RunDirectory, find_checkpoint


def export(run: Path, out: Path, which: str = "best", unity: bool = False, sample: bool = False) -> None:
    """Writes the policy of a run's checkpoint to `out`. With `unity`, it has the form that ML-Agents loads."""
    path = find_checkpoint(run, which)
    if out.suffix.lower() != ".onnx":
        raise InputError(f"--out {out}: the name must end in .onnx")
    checkpoint = Checkpoint.read(path)
    try:
        from learner.export.deploy import load_deployed, to_onnx
    except ModuleNotFoundError as error:
        raise InputError(f"exporting needs {error.name}, but this is an install for actors") from error
    network_file = _find_network_file(checkpoint, path)
    file = to_onnx(load_deployed(checkpoint, network_file, unity, sample), sample)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(out, file)
    except OSError as error:
        raise InputError(f"cannot write {out}: {error.strerror}") from error


def _find_network_file(checkpoint: Checkpoint, path: Path) -> Path | None:
    """Prefers the run's own copy of `network.file`, since the original may have been edited after training."""
    named = checkpoint.description.config.network.file
    if named is None:
        return None
    own_copy = RunDirectory(path.absolute().parents[1]).network
    return own_copy if own_copy.exists() else Path(named)

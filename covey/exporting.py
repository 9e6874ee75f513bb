"""Implements `covey export`, which writes a policy as one ONNX file."""

from pathlib import Path

from common.errors import InputError
from common.files import write_atomically
from common.runs.checkpoint import Checkpoint
from common.runs.directory import RunDirectory, find_checkpoint
from common.runs.user_files import PARTS


def export(run: Path, out: Path, which: str = "best", unity: bool = False, sample: bool = False) -> None:
    """Writes the policy of a run's checkpoint to `out`. With `unity`, it has the form that ML-Agents loads."""
    path = find_checkpoint(run, which)
    if out.suffix.lower() != ".onnx":
        raise InputError(f"--out {out}: the name must end in .onnx")
    checkpoint = Checkpoint.read(path)
    try:
        from learner.assembly import UserCode
        from learner.export.deploy import load_deployed, to_onnx
    except ModuleNotFoundError as error:
        raise InputError(f"exporting needs {error.name}, but this is an install for actors") from error
    # The run's own copies come first, since the originals may have been edited after training.
    directory = RunDirectory(path.absolute().parents[1])
    copies = {part: directory.user_file(part) for part in PARTS if directory.user_file(part).exists()}
    code = UserCode(checkpoint.description.config, copies if directory.config.exists() else None)
    file = to_onnx(load_deployed(checkpoint, code, unity, sample), sample)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(out, file)
    except OSError as error:
        raise InputError(f"cannot write {out}: {error.strerror}") from error

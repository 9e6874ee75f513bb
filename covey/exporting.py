"""Implements `covey export`, which writes a policy as one ONNX file."""

from pathlib import Path

from common.errors import InputError
from common.files import write_atomically
from common.runs.checkpoint import Checkpoint
from common.runs.directory import RunDirectory, find_checkpoint
from common.runs.user_files import Part, UserFiles, named_files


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
    code = UserCode(checkpoint.description.config, _files_as_trained(checkpoint, path))
    file = to_onnx(load_deployed(checkpoint, code, unity, sample), sample)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(out, file)
    except OSError as error:
        raise InputError(f"cannot write {out}: {error.strerror}") from error


def _files_as_trained(checkpoint: Checkpoint, path: Path) -> dict[Part, Path]:
    """Finds the versions of the user's files that made this checkpoint. Any other might act differently."""
    directory = RunDirectory(path.absolute().parents[1])
    found = {}
    for part, original in named_files(checkpoint.description.config).items():
        copies = directory.user_file_versions(part) if directory.config.exists() else []
        candidates = [*copies, original]
        digest = checkpoint.description.files.get(part)
        if digest:  # release 0.1 recorded none
            candidates = [each for each in candidates if each.is_file() and UserFiles.read(each, part).matches(digest)]
        if not candidates:
            raise InputError(
                f"{path} was trained with a version of {original} that is no longer there; export it from within its "
                "run directory, which keeps a copy"
            )
        found[part] = candidates[0]
    return found

"""Writes the file that a command's --out names."""

from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path

from common.errors import InputError
from common.files import replacing


def save(path: Path, pieces: Iterable[bytes]) -> None:
    """Writes a file whole or not at all, and makes its folder if need be. Raises InputError if it cannot."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        is_stream = path.exists() and not path.is_file()  # a pipe or a device must be written to, and not replaced
        with nullcontext(path) if is_stream else replacing(path.resolve()) as target, target.open("wb") as file:
            file.writelines(pieces)
    except BrokenPipeError:
        raise  # the reader has had enough, and the command line ends quietly
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error

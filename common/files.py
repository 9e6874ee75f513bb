"""Checks the paths and files that users give, and writes files so that a crash or a full disk cannot tear them."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from common.errors import InputError, shorten

PARTIAL = ".partial"
_LONGEST_NAME = 255
_LONGEST_PATH = 3800  # Linux takes 4,096 bytes, and Covey adds its own file names to a folder's path


def user_path(given: str | Path) -> Path:
    """Returns a path that a user typed, with `~` expanded. Raises InputError if the system cannot even look it up."""
    shown = repr(shorten(str(given)))
    try:
        path = Path(given).expanduser()
        # Looking up a path stops at its first missing folder, so a later name that is too long would go unseen.
        if any(len(os.fsencode(name)) > _LONGEST_NAME for name in path.parts):
            raise InputError(f"the path {shown} has a name of more than {_LONGEST_NAME} bytes")
        if len(os.fsencode(path.absolute())) > _LONGEST_PATH:
            raise InputError(f"the path {shown} is longer than {_LONGEST_PATH:,} bytes")
        with suppress(FileNotFoundError, NotADirectoryError):
            path.stat()
    except RuntimeError:
        raise InputError(f"the path {shown} starts with the home folder of an unknown user") from None
    except OSError as error:
        raise InputError(f"cannot use the path {shown}: {error.strerror}") from None
    except ValueError:
        raise InputError(f"the path {shown} holds a character that no path can have") from None
    return path


def path_from_variable(name: str) -> Path | None:
    """Returns the path in an environment variable as `user_path` would, or None if the variable is unset or empty."""
    given = os.environ.get(name)
    if not given:
        return None
    try:
        return user_path(given)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def decode_text(raw: bytes, name: str) -> str:
    """Returns the text of a user's file, which `name` describes in the error message.

    PyYAML's reader does the decoding. It takes UTF-8, and UTF-16 with a byte order mark, which PowerShell writes.
    """
    from yaml.reader import Reader, ReaderError  # here, so that `covey --help` does not load it

    try:
        text = Reader(raw).buffer
    except ReaderError as error:
        raise InputError(f"cannot read {name} as text; save it as UTF-8, without control characters") from error
    return text.removeprefix("\ufeff").removesuffix("\0")  # the reader keeps the mark, and ends the text with a null


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path, which takes `path`'s place only if the block succeeds."""
    scratch = path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    try:
        yield scratch
        _sync(scratch)
        scratch.replace(path)
        _sync(path.parent)
    finally:
        scratch.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes | str) -> None:
    """Writes a file so that readers see either all of the old content or all of the new."""
    with replacing(path) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)


def check_writable(path: Path) -> None:
    """Refuses a file that could not be written, so that a run does not find that out only at its end."""
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"cannot write the file {path}")


def check_format(path: Path, found: int, newest: int) -> None:
    """Refuses a stored file whose format number is newer than this release can read."""
    if found > newest:
        raise InputError(f"{path} has format {found}, but this Covey reads up to {newest}; upgrade it")


def link_atomically(path: Path, original: Path) -> None:
    """Gives the file `original` the second name `path`, in place of any file that had that name."""
    with replacing(path) as scratch:
        try:
            scratch.hardlink_to(original)
        except OSError:  # some file systems have no hard links
            shutil.copyfile(original, scratch)


def remove_partial_files(folder: Path) -> None:
    """Deletes the scratch files that a crash during `replacing` left in a folder."""
    for path in folder.glob(f".*{PARTIAL}"):
        path.unlink()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

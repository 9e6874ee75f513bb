"""Imports a user's module from the current directory or PYTHONPATH."""

import importlib
import itertools
import sys
import sysconfig
import traceback
from pathlib import Path
from types import ModuleType

from common.errors import InputError

OUR_PACKAGES = ("actor", "common", "configs", "covey", "evolver", "learner", "replay")


def import_user_module(name: str, key: str) -> ModuleType:
    """Imports the module that the config key `key` names. Any failure becomes an InputError about that key."""
    # Last, so that nothing in the directory can stand in for a library.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    package = name.partition(".")[0]
    if package in OUR_PACKAGES:
        raise InputError(f"{key}: the module name {package!r} clashes with one of Covey's own; rename your module")
    try:
        return importlib.import_module(name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise InputError(
                f"{key}: there is no module {name!r} in {Path.cwd()}, on PYTHONPATH or installed"
            ) from None
        raise InputError(f"{key}: importing {name} failed: {describe_error(error)}") from error


def describe_error(error: BaseException) -> str:
    """Describes an error in a user's code on one line: what it was, where, and any name clash that may explain it."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith("<")]
    covey_root = Path(__file__).parents[2]
    libraries = (
        sysconfig.get_path("purelib"),
        sysconfig.get_path("stdlib"),
        *(f"{covey_root / package}/" for package in OUR_PACKAGES),
    )
    user_frames = [frame for frame in frames if not frame.filename.startswith(libraries)]
    text = f"{type(error).__name__}: {error}"
    if user_frames and not isinstance(error, SyntaxError):  # a SyntaxError names its own line
        text += f" ({user_frames[-1].filename}, line {user_frames[-1].lineno})"
    if isinstance(error, ImportError | AttributeError):
        folders = {Path.cwd(), *(Path(frame.filename).absolute().parent for frame in user_frames)} - {covey_root}
        for package, folder in itertools.product(OUR_PACKAGES, folders):
            if f"'{package}" in str(error) and ((folder / f"{package}.py").exists() or (folder / package).is_dir()):
                return f"{text}; your module {package!r} clashes with one of Covey's own, so rename it"
    return text

"""Imports a user's module from the current directory or PYTHONPATH."""

import importlib
import sys
import sysconfig
import traceback
from pathlib import Path
from types import ModuleType

from common.errors import InputError

OUR_PACKAGES = ("actor", "common", "configs", "covey", "evolver", "learner", "replay")


def import_user_module(name: str, key: str) -> ModuleType:
    """`key` is the config key that named it."""
    # Last, so that nothing in the directory can stand in for a library.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    if (package := name.partition(".")[0]) in OUR_PACKAGES:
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
    """An error in a user's code, on one line: what it was, where, and any name clash that may explain it."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith("<")]
    ours = Path(__file__).parents[2]
    libraries = (
        sysconfig.get_path("purelib"),
        sysconfig.get_path("stdlib"),
        *(f"{ours / package}/" for package in OUR_PACKAGES),
    )
    theirs = [frame for frame in frames if not frame.filename.startswith(libraries)]
    where = (
        f" ({theirs[-1].filename}, line {theirs[-1].lineno})" if theirs and not isinstance(error, SyntaxError) else ""
    )
    text = f"{type(error).__name__}: {error}{where}"
    if isinstance(error, ImportError | AttributeError) and Path.cwd() != ours:
        for package in OUR_PACKAGES:
            if f"'{package}" in str(error) and (Path(f"{package}.py").exists() or Path(package).is_dir()):
                return f"{text}; your module {package!r} clashes with one of Covey's own, so rename it"
    return text

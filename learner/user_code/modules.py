"""Runs a user's Python file as a module that can import its neighbours."""

import importlib
import sys
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from common.errors import InputError
from common.process.user_modules import OUR_PACKAGES, describe_error
from common.runs.user_files import Part, UserFiles, import_folder


class LoadedFile(NamedTuple):
    """A user's file that has been run."""

    module: ModuleType
    digest: str
    """The hash of it and its neighbours, as they were then."""
    imports: list[Path]
    """The source of every module that running it brought in."""


def load_file(path: Path, part: Part, original: Path | None = None) -> LoadedFile:
    """Runs the file as it is now, even if it or its neighbours were imported before.

    A copy has no data files beside it. So for as long as its `original` is the same, that is run in its place.
    """
    files = UserFiles.read(path, part)
    if original and files.are_at(original, part):
        path = original
    for package in OUR_PACKAGES:
        importlib.import_module(package)  # now, so that nothing in the user's folder can stand in for it
    name, folder = f"covey_{part}_file", str(import_folder(path).absolute())
    _forget({name, *(Path(neighbour).parts[0].removesuffix(".py") for neighbour in files.neighbours)})
    # First on the path, as the folder of a script is.
    sys.path[:] = [folder, *(entry for entry in sys.path if entry != folder)]
    importlib.invalidate_caches()

    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    module.__path__ = [folder]  # as a package, so that `from . import neighbour` works too
    module.__package__ = name
    before = set(sys.modules)
    # Cached bytecode is trusted by its source's time in whole seconds, so it would hide a quick edit.
    wrote_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        exec(compile(files.main, path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot load {path}: {describe_error(error)}") from error
    finally:
        sys.dont_write_bytecode = wrote_bytecode
    sources = (getattr(sys.modules[new], "__file__", None) or "" for new in sorted(sys.modules.keys() - before))
    imports = [Path(source) for source in sources if source.endswith(".py") and Path(source).is_file()]
    return LoadedFile(module, files.digest, imports)


def _forget(packages: set[str]) -> None:
    for name in [name for name in sys.modules if name.partition(".")[0] in packages]:
        del sys.modules[name]

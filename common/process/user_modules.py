"""Imports a user's module, and says where in it something went wrong."""

import importlib
import itertools
import sys
import sysconfig
import traceback
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from common.errors import InputError, shorten

OUR_PACKAGES = ("actor", "common", "configs", "covey", "evolver", "learner", "replay")

_added_folders: list[str] = []


def module_name(source: str) -> str:
    """Gives the module that stands before the colon in a name such as `shop:Shop` or `games/shop.py:Shop`."""
    return Path(source).stem if source.endswith(".py") else source


def import_user_module(source: str, key: str, folders: Sequence[str] = ()) -> ModuleType:
    """Imports the module or file that the config key `key` names. Any failure becomes an InputError about that key.

    It is looked for on PYTHONPATH and among installed packages, then in `folders`, and then in the current directory.
    """
    name = module_name(source)
    package = name.partition(".")[0]
    if package in OUR_PACKAGES:
        raise InputError(f"{key}: the module name {package!r} clashes with one of Covey's own; rename your module")
    _search_in([*folders, str(Path.cwd())])
    try:
        module = importlib.import_module(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            places = ", ".join(dict.fromkeys([*folders, str(Path.cwd())]))
            raise InputError(
                f"{key}: there is no module {shorten(name)!r} in {places}, on PYTHONPATH or installed"
            ) from None
        raise InputError(f"{key}: importing {name} failed: {describe_error(error)}") from error
    _refuse_a_namesake(module, key, folders, is_a_file=source.endswith(".py"))
    return module


def _search_in(folders: list[str]) -> None:
    """Puts the folders last on the path, so that nothing in them can stand in for a library.

    They replace the last config's folders. Its modules are forgotten too, since this config's may have the same names.
    """
    for folder in set(_added_folders) - set(folders):
        if folder in sys.path:
            sys.path.remove(folder)
        for name, module in list(sys.modules.items()):
            file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
            top = Path(folder, name.partition(".")[0])
            if file and (Path(file).is_relative_to(top) or file == f"{top}.py") and top.name not in OUR_PACKAGES:
                del sys.modules[name]
    kept = [folder for folder in _added_folders if folder in folders]
    added = [folder for folder in dict.fromkeys(folders) if folder not in sys.path]
    _added_folders[:] = dict.fromkeys([*kept, *added])
    sys.path += added
    importlib.invalidate_caches()


def _refuse_a_namesake(module: ModuleType, key: str, folders: Sequence[str], is_a_file: bool) -> None:
    """Refuses a module that was found elsewhere, if the user's file of that name cannot be what it is a copy of."""
    found = getattr(module, "__file__", None)
    own = next((file for folder in folders if (file := Path(folder, f"{module.__name__}.py")).is_file()), None)
    if own is None or (found and Path(found).read_bytes() == own.read_bytes()):
        return
    if is_a_file or module.__name__ in sys.stdlib_module_names or own.parent != Path.cwd():
        raise InputError(f"{key}: {own} has the same name as {found or 'a built-in module'}; rename your file")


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
    if isinstance(error, SystemExit):
        text = f"SystemExit from sys.exit({'' if error.code is None else repr(error.code)})"
    # An installed environment has no frame of the user's, and an error without a message says little by itself.
    located = user_frames or ([] if str(error) else frames)
    if located and not isinstance(error, SyntaxError):  # a SyntaxError names its own line
        text += f" ({located[-1].filename}, line {located[-1].lineno})"
    if isinstance(error, ImportError | AttributeError):
        folders = {Path.cwd(), *(Path(frame.filename).absolute().parent for frame in user_frames)} - {covey_root}
        for package, folder in itertools.product(OUR_PACKAGES, folders):
            if f"'{package}" in str(error) and ((folder / f"{package}.py").exists() or (folder / package).is_dir()):
                return f"{text}; your module {package!r} clashes with one of Covey's own, so rename it"
    return text

"""Hashes the code of a Python environment, so that the evolver can tell when two actors run different versions."""

import hashlib
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import gymnasium

from actor.environments.gymnasium.lookup import entry_module
from common.config.environments import PythonEnvConfig
from common.config.import_path import named_modules
from common.process.user_modules import OUR_PACKAGES, module_name

_MOST_MODULES = 256
_LEFT_OUT = (*OUR_PACKAGES, "gymnasium", "__main__")  # the ids of Gymnasium's own environments carry their versions
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}


def code_fingerprint(config: PythonEnvConfig) -> dict[str, str]:
    """Gives a hash for each imported module that belongs with the environment or its wrappers, by the module's name.

    Those are the rest of an installed package, or else all that was imported from the same folder. Call this once the
    environment has been made.
    """
    names = [module_name(source) for source in named_modules(config.model_dump())]
    if registration := gymnasium.registry.get(config.id.rpartition(":")[2]):
        names.append(entry_module(registration))
    packages = {name.partition(".")[0] for name in names} - {*_LEFT_OUT, *sys.stdlib_module_names}
    files = dict(_module_files())
    folders = {_import_folder(package, files[package]) for package in packages & files.keys()}
    folders = {folder for folder in folders if folder.name not in _LIBRARY_FOLDERS}
    hashes: dict[str, str] = {}
    for name, file in sorted(files.items()):
        is_own = name.partition(".")[0] in packages or _import_folder(name, file) in folders
        if is_own and len(hashes) < _MOST_MODULES:
            with suppress(OSError):  # a module in an archive has no file of its own
                hashes[name] = hashlib.sha256(b"\n".join(file.read_bytes().splitlines())).hexdigest()[:16]
    return hashes


def _module_files() -> Iterator[tuple[str, Path]]:
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and file.endswith(".py") and name.partition(".")[0] not in _LEFT_OUT:
            yield name, Path(file)


def _import_folder(name: str, file: Path) -> Path:
    """Gives the entry of the import path through which this module was found."""
    depth = name.count(".") + (1 if file.name == "__init__.py" else 0)
    return file.parents[min(depth, len(file.parents) - 1)]

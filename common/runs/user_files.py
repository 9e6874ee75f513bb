"""The user's `network.file` or `algorithm.file`, together with the neighbouring modules that it imports."""

import ast
import hashlib
import shutil
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from common.config import Config
from common.errors import InputError
from common.files import write_atomically
from common.process.user_modules import OUR_PACKAGES, describe_error

Part = Literal["network", "algorithm"]
"""The config section whose `file` it is."""
PARTS: tuple[Part, ...] = ("network", "algorithm")


def named_files(config: Config) -> dict[Part, Path]:
    """Gives the paths in `network.file` and `algorithm.file`, where they are set."""
    named = {part: getattr(config, part).file for part in PARTS}
    return {part: Path(file) for part, file in named.items() if file is not None}


def kept_neighbours(file: Path) -> Path:
    """Gives the folder in which a copy of a file keeps its neighbours. That of `network.py` is `network-modules`."""
    return file.with_name(f"{file.stem}-modules")


def import_folder(file: Path) -> Path:
    """Gives the folder from which a file imports its neighbours."""
    return kept_neighbours(file) if kept_neighbours(file).is_dir() else file.parent


@dataclass(frozen=True)
class UserFiles:
    """The contents of one file and of its neighbours. They are found by reading imports, so no code is run."""

    main: bytes
    neighbours: dict[str, bytes]
    """By their paths, relative to the file's folder."""

    @classmethod
    def read(cls, file: Path, part: Part) -> "UserFiles":
        """Reads a file and every module beside it that it imports, directly or through another."""
        folder = import_folder(file)
        main = _read(file, f"{part}.file")
        return cls(main, _with_their_imports(list(_imported_files(main, file, folder, folder)), folder, f"{part}.file"))

    @property
    def digest(self) -> str:
        """A hash of it all. Line endings do not count, since a checkout on another system may change them."""
        contents = [self.main, *(f"\0{name}\0".encode() + text for name, text in self.neighbours.items())]
        return hashlib.sha256(b"".join(contents).replace(b"\r\n", b"\n")).hexdigest()

    def matches(self, digest: str) -> bool:
        """Says whether these are the files that a run has. A run of release 0.1 kept no neighbours."""
        return digest in (self.digest, UserFiles(self.main, {}).digest)

    def are_at(self, file: Path, part: Part) -> bool:
        """Says whether `file` and its neighbours are these very files."""
        try:
            return UserFiles.read(file, part).digest == self.digest
        except InputError:
            return False  # it is gone, or no longer parses

    def write(self, file: Path) -> None:
        """Writes a copy that imports its own copies of the neighbours."""
        folder = kept_neighbours(file)
        if folder.exists():
            shutil.rmtree(folder)
        for name, text in self.neighbours.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            write_atomically(folder / name, text)
        write_atomically(file, self.main)


def has_changed(original: Path, copy: Path, part: Part) -> bool:
    """Says whether a file or one of its neighbours differs from a run's copy. A file that is gone has not changed."""
    if not original.is_file():
        return False
    kept = UserFiles.read(copy, part).digest
    try:
        return not UserFiles.read(original, part).matches(kept)
    except InputError:
        return True  # it no longer parses, as the run's copy does


def read_modules(names: Iterable[str], folder: Path) -> dict[str, bytes]:
    """Reads those of an environment's modules that are in a folder, with every module there that they import."""
    return _with_their_imports([path for name in names for path in _absolute_import(name, folder)], folder, "env.id")


def _with_their_imports(unread: list[Path], folder: Path, key: str) -> dict[str, bytes]:
    sources: dict[str, bytes] = {}
    while unread:
        path = unread.pop()
        name = path.relative_to(folder).as_posix()
        if name not in sources:
            sources[name] = _read(path, key)
            unread += _imported_files(sources[name], path, path.parent, folder)
    return dict(sorted(sources.items()))


def _read(path: Path, key: str) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{key}: cannot read {path}: {error.strerror}") from error


def _imported_files(source: bytes, path: Path, package: Path, root: Path) -> Iterator[Path]:
    """The files under `root` that a module's import statements load. Its relative imports start from `package`."""
    try:
        nodes = list(ast.walk(ast.parse(source, path)))
    except (SyntaxError, ValueError) as error:
        advice = "; save it as UTF-8" if b"\0" in source else ""
        raise InputError(f"cannot load {path}: {describe_error(error)}{advice}") from error
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _absolute_import(alias.name, root)
        elif isinstance(node, ast.ImportFrom):
            # In `from a import b`, b may be a module too.
            names = [f"{node.module}.{alias.name}" if node.module else alias.name for alias in node.names]
            start = [package, *package.parents][node.level - 1 : node.level]
            for name in names:
                if not node.level:
                    yield from _absolute_import(name, root)
                elif start and start[0].is_relative_to(root):
                    yield from _files_along(name, start[0])


def _absolute_import(name: str, root: Path) -> Iterator[Path]:
    top = name.partition(".")[0]
    if top not in OUR_PACKAGES and top not in sys.stdlib_module_names:
        yield from _files_along(name, root)


def _files_along(name: str, folder: Path) -> Iterator[Path]:
    """Importing a.b runs a's `__init__.py` and then b."""
    for piece in name.split("."):
        for path in (folder / piece / "__init__.py", folder / f"{piece}.py"):
            if path.is_file():
                yield path
                break
        folder /= piece

"""The text that names a fixed player: `random`, `zero`, a script such as `bots.py:chase`, or a saved run."""

import re
from pathlib import Path, PureWindowsPath
from typing import Literal

from common.files import user_path

BUILT_IN_PLAYERS = ("zero", "random")

PlayerKind = Literal["zero", "random", "script", "saved"]

_SCRIPT = re.compile(r".{2,}:[^\W\d][\w.<>]*")
_CHECKPOINT = re.compile(r"(.+)@(best|latest|\d[\d_,]*)", re.IGNORECASE)


def player_kind(source: str) -> PlayerKind:
    """Says what a source names. Anything that is neither built in nor `MODULE:NAME` is a run or a checkpoint."""
    if source.lower() == "zero":
        return "zero"
    if source.lower() == "random":
        return "random"
    return "script" if _SCRIPT.fullmatch(source) else "saved"


def split_checkpoint(source: str) -> tuple[str, str]:
    """Splits `runs/a@latest` into the run and its checkpoint. A path that exists, or has no `@`, means the best."""
    found = _CHECKPOINT.fullmatch(source)
    return (found[1], found[2]) if found and not user_path(source).exists() else (source, "best")


def absolute_source(source: str, folder: Path) -> str:
    """Makes a source independent of the current directory. A module that lies in `folder` becomes its file."""
    source = source.strip()
    kind = player_kind(source)
    if kind in BUILT_IN_PLAYERS:
        return kind
    if not source or PureWindowsPath(source).drive:
        return source
    if kind == "saved":
        return str(user_path(folder / user_path(source)).absolute())
    module, _, name = source.rpartition(":")
    file = user_path(folder / user_path(module if module.endswith(".py") else f"{module}.py"))
    return f"{file.absolute()}:{name}" if file.is_file() else source

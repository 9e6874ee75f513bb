"""Hashes a class or factory from a script, so that a resume notices when it has changed. It has no file to hash."""

import dis
import functools
import hashlib
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec as Registration


def fingerprint(value: Any) -> str:
    """Covers the script's own code, and the plain values that the code refers to. Line numbers do not count."""
    digest = hashlib.sha256()
    for piece in _pieces(value, {}):
        digest.update(piece + b"\0")
    return digest.hexdigest()[:12]


def _pieces(value: Any, seen: dict[int, Any]) -> Iterator[bytes]:
    if isinstance(value, str | bytes | int | float | np.generic | None):
        yield repr(value).encode()
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield value.tobytes()
    elif id(value) not in seen:
        seen[id(value)] = value  # held, so that its id is not used again
        for part in _parts(value):
            yield from _pieces(part, seen)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, Registration):
        # Release 0.1 hashed no vector entry point, and its runs, which all have the other, must still resume.
        return [value.entry_point or value.vector_entry_point, value.kwargs, value.max_episode_steps]
    is_own = getattr(value, "__module__", None) == "__main__" or "<" in getattr(value, "__qualname__", "")
    if isinstance(value, FunctionType) and is_own:
        named = [value.__globals__[name] for name in _names(value.__code__) if name in value.__globals__]
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, cells, named]
    if isinstance(value, type) and is_own:
        return [value.__bases__, [each for name, each in vars(value).items() if callable(each) or name[:1] != "_"]]
    if is_own:
        return [type(value), getattr(value, "__dict__", None)]
    return [getattr(value, "__qualname__", type(value).__qualname__)]


def _names(code: CodeType) -> list[str]:
    """Gives the global names that the code reads. `co_names` has attributes too, such as `seed` in `self.seed`."""
    read = {each.argval for each in dis.get_instructions(code) if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    inner = (name for each in code.co_consts if isinstance(each, CodeType) for name in _names(each))
    return [*(name for name in code.co_names if name in read), *inner]

"""A worker's `--allow` patterns, which limit what the evolver's config may make it import or start."""

import glob
import os
import re
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from fnmatch import fnmatch, fnmatchcase
from itertools import takewhile
from pathlib import Path

from common.config import Config
from common.config.environments import PythonEnvConfig, UnityConfig
from common.config.players import player_kind
from common.config.tasks import Task
from common.errors import InputError, shorten
from common.process.resources import PLATFORM
from common.process.user_modules import module_name, names_in_arguments
from common.runs.user_files import Part, named_files

_WILDCARD = re.compile(r"[*?[]")


def restrict_environment(config: Config, patterns: Sequence[str], has_own_build: bool = False) -> None:
    """Raises InputError unless the patterns allow all that the environment needs. No patterns allow everything.

    It imports nothing. Folders that this machine lacks are removed from `env.import_path`, in case one appears later.
    `has_own_build` says that --unity-path or --editor takes the place of `env.path`.
    """
    env = config.env
    if not patterns:
        return
    _restrict_players(config, patterns)
    if isinstance(env, UnityConfig):
        build = env.path.get(PLATFORM) if isinstance(env.path, Mapping) else env.path
        if build and not (has_own_build or env.editor):
            _require_path("start the program", build, "env.path", patterns)
        for argument in env.args:
            if not any(fnmatchcase(argument, pattern) for pattern in patterns):
                raise _refusal("give its player the argument", argument, "env.args")
        return
    env.import_path = [folder for folder in env.import_path if os.path.exists(folder)]  # noqa: PTH110 (never raises)
    for folder in env.import_path:
        if Path(folder).resolve() not in _searched_anyway():
            _require_path("import from the folder", folder, "env.import_path", patterns)
    lessons = range(config.last_lesson + 1)
    for task in (Task(env=env), *map(config.training_task, lessons), *map(config.evaluation_task, lessons)):
        for key, name in _names(task):
            if not any(_allows_name(pattern, name) for pattern in patterns):
                raise _refusal("load", name, key)


def restrict_files(config: Config, patterns: Sequence[str], own_copies: Collection[Part]) -> None:
    """Raises InputError unless the patterns allow the `network.file` and `algorithm.file` that a learner would run.

    No patterns allow everything. The copies that its own command line names are always allowed.
    """
    for part, path in named_files(config).items():
        if patterns and part not in own_copies:
            _require_path("run the file", str(path), f"{part}.file", patterns)


def _restrict_players(config: Config, patterns: Sequence[str]) -> None:
    for key, source in config.player_sources.items():
        if player_kind(source) != "script":
            continue
        if not any(_allows_name(pattern, source) for pattern in patterns):
            raise _refusal("load", source, key)
        file = source.rpartition(":")[0]
        if file.endswith(".py") and _resolved(file, key).parent not in _searched_anyway():
            _require_path("import from the folder", str(Path(file).parent), key, patterns)


def _searched_anyway() -> set[Path]:
    return {Path.cwd().resolve(), *(Path(folder).resolve() for folder in sys.path)}


def _names(task: Task) -> Iterator[tuple[str, str]]:
    """Yields the key and the name of each id, class and function that a task names, but for Gymnasium's wrappers."""
    env = task.env
    assert isinstance(env, PythonEnvConfig)
    yield "env.id", env.id
    for wrapper in env.wrappers:
        source, _, name = wrapper.name.rpartition(":" if ":" in wrapper.name else ".")
        if source not in ("", "gymnasium.wrappers"):
            yield "env.wrappers", f"{source}:{name}"
        yield from (("env.wrappers", each) for each in names_in_arguments(wrapper.kwargs, env.import_path))
    arguments = [env.kwargs, *(bounds.extremes for _, bounds in task.ranges)]
    yield from (("env.kwargs", each) for each in names_in_arguments(arguments, env.import_path))


def _allows_name(pattern: str, full_name: str) -> bool:
    """A name with a module is judged by the module that would be imported, so `ALE/*` never allows `ALE/x.py:f`."""
    source, _, name = full_name.rpartition(":")
    if not source:
        return fnmatchcase(name, pattern)
    allowed_source, allowed_name = pattern.rsplit(":", 1) if ":" in pattern else (pattern, "*")
    module = module_name(source)
    allowed = module_name(allowed_source)
    if allowed_source.endswith(".py") and _WILDCARD.search(allowed):
        return False  # it is a pattern of paths, and `games/*.py` would otherwise stand for every module
    return fnmatchcase(name, allowed_name) and (fnmatchcase(module, allowed) or fnmatchcase(module, f"{allowed}.*"))


def _require_path(action: str, given: str, key: str, patterns: Sequence[str]) -> None:
    """A pattern allows the paths that it matches and all within them, once links and `..` are followed."""
    path = _resolved(given, key)
    for pattern in patterns:
        parts = Path(pattern).parts
        plain = list(takewhile(lambda part: not _WILDCARD.search(part), parts))
        whole = Path(glob.escape(str(_resolved(str(Path(*plain)), "--allow"))), *parts[len(plain) :])
        if pattern == "*" or (parts and any(fnmatch(str(each), str(whole)) for each in (path, *path.parents))):
            return
    raise _refusal(action, given, key)


def _resolved(path: str, key: str) -> Path:
    try:
        return Path(path).expanduser().resolve()
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(f"{key}: {shorten(path, 200)!r} is not a usable path: {error}") from error


def _refusal(action: str, what: str, key: str) -> InputError:
    return InputError(
        f"the evolver asks this worker to {action} {shorten(what, 200)!r} ({key}), which no --allow pattern matches; "
        "if you trust it, add it with --allow"
    )

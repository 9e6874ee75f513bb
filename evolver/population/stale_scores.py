"""Forgets a resumed run's scores if its environment has changed, since a score belongs to what was played."""

import ast
import hashlib
from pathlib import Path
from typing import Any

from common.config import Config
from common.config.import_path import named_modules
from common.config.layers import flatten
from common.errors import InputError, shorten
from common.process.user_modules import module_name
from common.runs.checkpoint import read_description
from common.runs.summary import show_return
from common.runs.user_files import read_modules
from evolver.storage.best import forget_best, keep_for_good
from evolver.storage.checkpoints import CheckpointStore
from evolver.storage.state import RunState


def forget_stale_scores(state: RunState, config: Config, checkpoints: CheckpointStore) -> str | None:
    """Forgets the best and all other scores if they were earned elsewhere, and gives the words for that.

    The old best checkpoint stays on disk under another name.
    """
    digest = _code_digest(config)
    code_changed = bool(digest and state.environment_digest and digest != state.environment_digest)
    state.environment_digest = digest or state.environment_digest
    best = state.best
    if best is None or (path := checkpoints.path(best.checkpoint)) is None:
        return None
    change = _first_change(read_description(path).config, config)
    if not (change or code_changed):
        return None
    kept = keep_for_good(checkpoints, path)
    for partner in filter(None, map(checkpoints.path, best.partners.values())):
        keep_for_good(checkpoints, partner)
    forget_best(state, checkpoints.directory)
    change = change or "the environment's code has changed"
    return (
        f"{change}, so the old best (return {show_return(best.overall)}) is "
        f"forgotten; its weights are kept as checkpoints/{kept.name}"
    )


def _first_change(before: Config, after: Config) -> str | None:
    old, new = what_is_scored(before), what_is_scored(after)
    key = next((key for key in new | old if old.get(key) != new.get(key)), None)
    return key and shorten(f"evaluations now have {key} {new.get(key)}, where they had {old.get(key)}", 300)


def what_is_scored(config: Config) -> dict[str, Any]:
    """Gives the values that decide which task evaluations play, by dotted key."""
    evaluation = config.evaluation.model_dump(include={"max_steps", "success_return"})
    players = {key: source for key, source in config.player_sources.items() if key.endswith(".player")}
    return dict(flatten({"env": config.evaluation_task().identity(), "evaluation": evaluation})) | players


def _code_digest(config: Config) -> str:
    """Hashes the user's modules that make the environment, without comments or layout. It is empty if none is here."""
    env = config.evaluation_task().env.model_dump()
    names = [module_name(source) for source in named_modules(env)]
    try:
        sources = [text for folder in env.get("import_path", ()) for text in read_modules(names, Path(folder)).values()]
    except InputError:
        return ""  # actors report a module that does not parse
    plain = [ast.unparse(ast.parse(source)) for source in sources]
    return hashlib.sha256("\0".join(plain).encode()).hexdigest() if plain else ""

"""Opens what a run has stored, and repairs what is damaged. A damaged file is set aside, and never deleted."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from common.checksums import DamagedError
from common.config import Config
from common.errors import InputError
from common.files import link_atomically, remove_partial_files
from common.runs.checkpoint import read_description
from common.runs.directory import RunDirectory
from common.runs.small_files import Listing, change_listing
from evolver.storage.best import publish_best, settle_best
from evolver.storage.checkpoints import CheckpointStore, is_same_file, problem_with
from evolver.storage.connections import connect
from evolver.storage.database import Database, read_once
from evolver.storage.rebuilding import catch_up, recover_best, skip_lost_numbers
from evolver.storage.salvage import replace_database
from evolver.storage.state import RunState
from evolver.storage.state_copies import StateCopies, age_of


class Storage(NamedTuple):
    """A run's database, the state that it holds and its checkpoints, with what the user should be told of them."""

    database: Database
    state: RunState
    checkpoints: CheckpointStore
    warnings: list[str]


def open_storage(directory: RunDirectory, config: Config, thorough: bool = False) -> Storage:
    """Opens the storage of a new or a resumed run. The caller must hold the run's lock.

    Of most checkpoints only the policy is checked, and no point of a metric is, unless this is `thorough`.
    """
    try:
        return _open(directory, config, thorough)
    except (OSError, sqlite3.DatabaseError) as error:
        raise InputError(f"cannot open the run in {directory.path}: {error}") from error


def database_damage(directory: RunDirectory, with_points: bool) -> list[str]:
    """Describes what is wrong with the run's database, and changes nothing. One that is not there yet is not wrong."""
    path = directory.database
    has_started = directory.saved_checkpoints() or any(copy.exists() for copy in directory.state_copies)
    if not path.exists() or not path.stat().st_size:  # SQLite would delete the log of an empty file
        return [f"it is {'empty' if path.exists() else 'missing'}"] if has_started else []
    try:
        found = read_once(path, lambda database: database.damage(with_points))
    except DamagedError as error:
        return [error.reason]
    return ["it has no tables"] if found is None and has_started else found or []


def _open(directory: RunDirectory, config: Config, thorough: bool) -> Storage:
    remove_partial_files(directory.path)
    store = CheckpointStore(directory)
    problems = _check_checkpoints(store, thorough)
    copies = StateCopies(directory)
    copied, damaged_copies = copies.read()
    warnings = [f"{damage}; it is written again" for damage in damaged_copies]
    damage = database_damage(directory, with_points=thorough)
    aside = _salvage(directory.database) if damage else None
    database = Database(directory.database, copies=copies)
    try:
        if damage:
            warnings.append(_describe_rebuild(database, f"{directory.database} is damaged: {damage[0]}", aside))
        stored = database.load() if database.document("state") else None
        state = stored or copied or RunState(offline=config.is_offline)
        if stored and copied and (copied.id != stored.id or age_of(copied) > age_of(stored)):
            state = copied
            warnings.append(f"{directory.database} had lost its latest changes, so the state's copy is used")
        _refuse_to_start_again(state, store, problems)
        warnings += [store.discard(checkpoint, problem) for checkpoint, problem in problems.items()]

        # A crash can leave one checkpoint that no state knows of. Beyond that, terms and jobs may have been lost too.
        is_behind = store.last_id > state.last_checkpoint
        is_exact = copied is not None and not (damaged_copies and (state is copied or is_behind or damage))
        has_lost_state = not is_exact and (is_behind or state is copied or bool(damage and stored))
        catch_up(state, config, store)
        state.last_checkpoint = max(state.last_checkpoint, store.last_id)
        if has_lost_state:
            warnings.append(f"the run's state was rebuilt from its checkpoints, at step {state.steps:,}")
            warnings += recover_best(state, store)
        warnings += _mend_checkpoints(state, config, store)
        if has_lost_state:
            skip_lost_numbers(state, store)
    except BaseException:
        database.close()
        raise
    return Storage(database, state, store, [*_take_repairs(directory, keep_summary=thorough), *warnings])


def _describe_rebuild(database: Database, damage: str, aside: Path | None) -> str:
    points = sum(series.points for series in database.series())
    history = f"with the {points:,} points of its metrics that could be read" if points else "without its metrics"
    kept = f"; the old file is now {aside}" if aside else ""
    return f"{damage}; it was rebuilt, {history}{kept}"


def _salvage(path: Path) -> Path | None:
    """Reads the damaged file through a connection that cannot write, so that what is set aside is what was found."""
    if not path.exists() or not path.stat().st_size:
        return replace_database(path, None)
    with closing(connect(path, "mode=ro")) as old:
        return replace_database(path, old)


def _check_checkpoints(store: CheckpointStore, thorough: bool) -> dict[int, InputError]:
    """Checks each member's checkpoints in full, from its newest back to the first that is whole."""
    problems = {}
    has_whole: set[int] = set()
    for saved in reversed(store.saved.values()):
        if problem := problem_with(saved.path, with_state=thorough or saved.member not in has_whole):
            problems[saved.id] = problem
        else:
            has_whole.add(saved.member)
    return problems


def _refuse_to_start_again(state: RunState, store: CheckpointStore, problems: dict[int, InputError]) -> None:
    """With no weights left, the run could only go on from nothing. That is for its owner to decide."""
    directory = store.directory
    if len(store.saved) > len(problems):
        return
    twins = (directory.named_checkpoint("best"), directory.named_checkpoint("latest"), directory.best_copy)
    if state.has_checkpoints or problems:
        if not state.members or all(map(problem_with, twins)):
            example = f" ({next(iter(problems.values()))})" if problems else ""
            raise InputError(f"cannot resume {directory.path}: its checkpoints are missing or damaged{example}")
    elif directory.initial_weights.exists() and (problem := problem_with(directory.initial_weights)):
        raise InputError(f"cannot resume {directory.path}: {problem}; it has saved nothing, so start a new run")


def _mend_checkpoints(state: RunState, config: Config, store: CheckpointStore) -> Iterator[str]:
    directory = store.directory
    best = store.saved.get(state.best.checkpoint) if state.best else None
    if best and (problem := problem_with(best.path)):
        yield store.discard(best.id, problem)
    was_best = state.best
    yield from settle_best(state, config, store)
    yield from _adopt_latest(state, store)
    links = (directory.named_checkpoint("best"), directory.named_checkpoint("latest"), *directory.policy_links())
    for path in (*links, directory.initial_weights):
        is_checked = any(is_same_file(path, saved.path) for saved in store.saved.values())
        if path.exists() and not is_checked and isinstance(problem := problem_with(path), DamagedError):
            yield store.put_aside(problem)
    with suppress(OSError):  # on a full disk, the running evolver makes these links once it can
        if state.best is not was_best or state.has_several_policies:
            publish_best(state, config, store)
        elif state.best and not store.is_named(store.saved[state.best.checkpoint], "best"):
            store.name(state.best.checkpoint, "best")
        if store.saved and not directory.named_checkpoint("latest").exists():
            leading = store.latest(state.best.member) if state.best else None
            store.name(leading.id if leading else max(store.saved), "latest")


def _adopt_latest(state: RunState, store: CheckpointStore) -> Iterator[str]:
    """`latest` outlives a numbered file that was deleted, and in a directory that was copied, one that was damaged."""
    latest = store.directory.named_checkpoint("latest")
    if any(is_same_file(latest, saved.path) for saved in store.saved.values()) or problem_with(latest):
        return
    description = read_description(latest)
    newest = store.latest(description.member)
    if description.member >= len(state.members) or (newest and store.is_named(newest, "latest")):
        return
    if newest:
        known = read_description(newest.path).version
        is_newer = (description.version.epoch, description.version.update) > (known.epoch, known.update)
        if not is_newer or (description.env_steps or newest.env_steps) < newest.env_steps:
            return
    state.last_checkpoint += 1
    steps = description.env_steps or state.steps
    saved = store.directory.new_checkpoint(state.last_checkpoint, description.member, steps)
    link_atomically(saved.path, latest)
    store.add(saved)
    yield f"the newest checkpoint was restored from {latest.name}"


def _take_repairs(directory: RunDirectory, keep_summary: bool) -> list[str]:
    """Returns the warnings of `repair_small_files`. A run that goes on deletes its summary, so that is unlisted."""
    repairs = []

    def take(listing: Listing) -> None:
        repairs.extend(listing.repairs)
        listing.repairs = []
        if not keep_summary:
            listing.files.pop(directory.summary.name, None)

    with suppress(OSError):  # on a full disk, they are shown again next time
        change_listing(directory, take)
    return repairs

"""`covey.verify`: checks every file that a run has stored, and can repair the run."""

import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from pydantic import BaseModel

from common.checksums import BLANK, DamagedError, check_tensors, read_metadata
from common.errors import InputError, RunError
from common.process.locks import is_locked
from common.runs.checkpoint import check_checkpoint
from common.runs.directory import RunDirectory
from common.runs.small_files import read_listing
from common.runs.stored_config import read_config
from common.runs.summary import Summary
from covey.saved_run import RunSource, open_run, path_of
from evolver.reporting.summaries import summarise
from evolver.storage.best import keep_copy
from evolver.storage.checkpoints import CheckpointStore, problem_with
from evolver.storage.database import Database, read_once
from evolver.storage.opening import database_damage, open_storage
from evolver.storage.planning import locked
from evolver.storage.small_repairs import find_faults, repair_small_files
from evolver.storage.state import RunState
from evolver.storage.state_copies import StateCopies, age_of
from replay.persistence.snapshot import MANIFESTS, Manifest, segment_path

_SETTLE_SECONDS = 1.5  # an evolver saves once a second


class Problem(BaseModel, frozen=True):
    """One thing that is wrong with a run."""

    path: Path
    text: str
    """A sentence that names the file."""


class Verification(BaseModel):
    """What `covey.verify` found."""

    run_dir: Path
    files: int
    """How many files were checked."""
    without_checksum: list[Path]
    """The files whose form alone could be checked, such as those of release 0.1."""
    problems: list[Problem]
    """What is wrong now, after any repairs."""
    repairs: list[str] = []
    """What `rebuild` did."""

    @property
    def ok(self) -> bool:
        """Whether no problem was found."""
        return not self.problems


def verify(run: RunSource, rebuild: bool = False) -> Verification:
    """Checks a run's checkpoints, database, small files and replay snapshots against their checksums.

    The run may be live or read-only, and nothing is changed. With `rebuild`, which a live run refuses, it is first
    repaired as a resume would: damaged files go to `damaged/`, and a damaged database is rebuilt from the checkpoints.
    """
    directory = RunDirectory(path_of(run))
    if not (directory.checksums.is_file() or directory.saved_checkpoints()):
        open_run(run)  # which explains why this is no run
    repairs = _rebuild(directory) if rebuild else []
    found = _Check(directory)
    problems = found.problems
    if problems and is_locked(directory.path / ".lock"):
        # A file that is being pruned or written looks wrong for a moment.
        time.sleep(_SETTLE_SECONDS)
        problems = [problem for problem in _Check(directory).problems if problem in problems]
    return Verification(
        run_dir=directory.path,
        files=len(found.files),
        without_checksum=sorted(path for path, has_checksum in found.files.items() if not has_checksum),
        problems=problems,
        repairs=repairs,
    )


class _Check:
    """One pass over a run's files."""

    def __init__(self, directory: RunDirectory) -> None:
        self.files: dict[Path, bool] = {}
        """Whether each file that was checked has a checksum."""
        self.problems: list[Problem] = []
        self._directory = directory
        self._attempt(directory.checksums, self._small_files)
        for path in sorted(
            [*directory.checkpoints.glob("*.safetensors"), *directory.players.glob("[!.]*/*.safetensors")]
        ):
            self._attempt(path, partial(self._tensors, path, check_checkpoint))
        self._attempt(directory.database, self._state)
        for folder in sorted(directory.path.glob("state/replay-*/*/table-*")):
            if not folder.suffix:
                self._attempt(folder, partial(self._snapshot, folder))
        for path in sorted(directory.path.glob("state/replay-*/*/departed-writers")):
            self._attempt(path, partial(self._compressed, path))

    def _attempt(self, path: Path, check: Callable[[], object]) -> None:
        try:
            check()
        except InputError as error:
            self._add(path, str(error))
        except OSError as error:
            self._add(path, f"cannot read {error.filename or path}: {error.strerror}")

    def _add(self, path: Path, text: str) -> None:
        self.problems.append(Problem(path=path, text=" ".join(text.splitlines())))

    def _small_files(self) -> None:
        directory = self._directory
        faults = list(find_faults(directory))
        for fault in faults:
            self._add(fault.path, str(fault))
        usual = (directory.config, directory.source, directory.summary, directory.declaration, directory.best_config)
        self.files |= {path: False for path in (*usual, directory.video, *directory.path.glob("*.py")) if path.exists()}
        if directory.checksums.exists() and not any(fault.path == directory.checksums for fault in faults):
            listed = [directory.path / name for name in read_listing(directory).files]
            self.files |= dict.fromkeys([directory.checksums, *listed], True)
        if not any(fault.path in (directory.config, directory.declaration) for fault in faults):
            self._attempt(directory.config, partial(read_config, directory))

    def _tensors(self, path: Path, check: Callable[[Path], object]) -> None:
        self.files[path] = True
        check(path)
        self.files[path] = BLANK.keys() <= read_metadata(path).keys()

    def _state(self) -> None:
        directory = self._directory
        path = directory.database
        copied, damaged_copies = StateCopies(directory).read()
        saved = directory.saved_checkpoints()  # before the database, which a live run's then cannot be behind
        self.files |= {copy: True for copy in directory.state_copies if copy.exists()}
        for error in damaged_copies:
            self._add(error.path, str(error))
        if path.exists():
            self.files[path] = directory.checksums.exists()
        damage = database_damage(directory, with_points=True)
        for reason in damage:
            self._add(path, f"{path} is damaged: {reason}")
        stored = None if damage else read_once(path, Database.load)
        state = max(filter(None, (stored, copied)), key=age_of, default=RunState())
        is_behind = bool(saved) and saved[-1].id > state.last_checkpoint + bool(copied)  # a crash can leave one more
        # A live evolver still has what it could not write, and warns of that itself.
        if not damage and (is_behind or (copied and state is copied)) and not is_locked(directory.path / ".lock"):
            self._add(path, f"{path} has lost its latest changes, and is older than the checkpoints")
        for expected in () if is_behind else self._expected_checkpoints(state):
            if not expected.exists():
                self._add(expected, f"{expected} is missing")

    def _expected_checkpoints(self, state: RunState) -> Iterator[Path]:
        directory = self._directory
        if best := state.best:
            yield directory.new_checkpoint(best.checkpoint, best.member, best.env_steps).path
            yield directory.named_checkpoint("best")
        for policy in state.best_checkpoints() if state.has_several_policies else ():
            yield directory.named_checkpoint("best", policy)
        for score in state.league.scores_in_pool().values():
            yield directory.new_checkpoint(score.checkpoint, score.member, score.env_steps).path
        if state.has_checkpoints:
            yield directory.named_checkpoint("latest")

    def _snapshot(self, folder: Path) -> None:
        manifests: list[Manifest] = []
        for path in (folder / name for name in MANIFESTS):
            if path.exists() or (path.name == MANIFESTS[0] and any(folder.glob("rows-*"))):
                self.files[path] = (folder / MANIFESTS[1]).exists()
                self._attempt(path, lambda: manifests.append(Manifest.read(path)))  # noqa: B023 (it is called at once)
        paths = {segment_path(folder, segment) for each in manifests[:1] for segment in each.segments()}
        for path in sorted(paths or folder.glob("rows-*.safetensors")):
            self._attempt(path, partial(self._tensors, path, check_tensors))

    def _compressed(self, path: Path) -> None:
        self.files[path] = True
        try:
            zlib.decompress(path.read_bytes())
        except zlib.error as error:
            raise DamagedError(path) from error


def _rebuild(directory: RunDirectory) -> list[str]:
    try:
        with locked(directory):
            repair_small_files(directory, list(find_faults(directory)))
            database, state, store, repairs = open_storage(directory, read_config(directory), thorough=True)
            with closing(database):
                repairs += _mend_copy(state, store)
                for text in repairs:
                    database.add_event("warning", "evolver", text)
                if not database.save(state, final=True):
                    raise RunError(f"cannot write {directory.database}: {database.failure}")
            _correct_summary(directory, state)
    except OSError as error:
        raise InputError(f"cannot rebuild {directory.path}: {error.strerror}") from error
    return repairs


def _mend_copy(state: RunState, store: CheckpointStore) -> Iterator[str]:
    copy = store.directory.best_copy
    if state.best:
        if damage := keep_copy(store.directory, state.best, store.saved[state.best.checkpoint].path):
            yield f"{damage}; it has been written again"
    elif copy.exists() and isinstance(problem := problem_with(copy), DamagedError):
        yield store.put_aside(problem)


def _correct_summary(directory: RunDirectory, state: RunState) -> None:
    """The summary must not give a score whose weights are lost."""
    if not directory.summary.exists():
        return
    summary = Summary.read(directory)
    best = state.best
    if (summary.eval_return, summary.best_env_steps) != ((best.overall, best.env_steps) if best else (None, None)):
        summarise(state, directory, summary.status, summary.error).write()

"""Finds the checkpoint that a caller means, and traces it to its run and to the user's files that trained it."""

import logging
import os
import reprlib
from numbers import Integral
from pathlib import Path
from typing import TypeAlias

from common.config.players import split_checkpoint
from common.errors import InputError
from common.files import user_path
from common.runs.checkpoint import Checkpoint, Description
from common.runs.directory import RunDirectory, SavedCheckpoint
from common.runs.policy_checkpoints import find_policies, find_policy
from common.runs.summary import Summary
from common.runs.user_files import Part, UserFiles, named_files

AnyPath: TypeAlias = str | os.PathLike[str]
AnyRun: TypeAlias = AnyPath | Summary | SavedCheckpoint

log = logging.getLogger(__name__)


def as_path(given: AnyPath, argument: str) -> Path:
    """Gives a path that was passed from Python, checked as the commands check theirs."""
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"{argument} must be a path, not {reprlib.repr(given)}")
    return user_path(os.fspath(given))


def locate(run: AnyRun, checkpoint: object, with_state: bool = False, policy: str | None = None) -> Path:
    """Gives the file of a run's checkpoint. With `with_state`, all of it must be whole, and not only its policy."""
    return find_policy(*_named(run, checkpoint), policy, with_state)


def locate_all(run: AnyRun, checkpoint: object) -> list[Path]:
    """Gives that checkpoint of each policy that the run has trained."""
    return find_policies(*_named(run, checkpoint))


def _named(run: AnyRun, checkpoint: object) -> tuple[Path, str]:
    if isinstance(checkpoint, SavedCheckpoint):
        return checkpoint.path, "best"
    if isinstance(run, SavedCheckpoint):
        return run.path, "best"
    if not isinstance(checkpoint, str | Integral):
        raise InputError(f'checkpoint must be "best", "latest" or a step, not {reprlib.repr(checkpoint)}')
    path = run.run_dir if isinstance(run, Summary) else as_path(run, "run")
    if checkpoint == "best":  # it may name its checkpoint, as runs/a@latest does
        folder, checkpoint = split_checkpoint(str(path))
        path = Path(folder)
    return path, str(checkpoint)


def describe_origin(description: Description, path: Path | None) -> dict[str, str | int]:
    """Says which run and step a checkpoint is. What neither it nor its run directory can tell is left out."""
    facts = description.model_dump(include={"run", "run_id", "env_steps"})
    if path and None in facts.values():
        facts = _from_directory(description, path.resolve()) | {key: it for key, it in facts.items() if it is not None}
    facts |= {
        "updates": description.version.update,
        "member": description.member,
        "algorithm": description.config.algorithm.name,
        "env": description.config.env.id,
        "policy": description.policy,
    }
    return {name: value for name, value in facts.items() if value is not None}


def files_as_trained(description: Description, path: Path | None) -> dict[Part, Path]:
    """Finds the versions of the user's files that made this checkpoint. Any other might act differently."""
    directory = path and RunDirectory(path.resolve().parent.parent)
    found = {}
    for part, original in named_files(description.config).items():
        copies = directory.user_file_versions(part) if directory and directory.config.exists() else []
        candidates = [*copies, original]
        digest = description.files.get(part)
        if digest:  # release 0.1 recorded none
            candidates = [each for each in candidates if each.is_file() and UserFiles.read(each, part).matches(digest)]
        if not candidates:
            raise InputError(
                f"{path or 'the checkpoint'} was trained with a version of {original} that is no longer there; use it "
                "from within its run directory, which keeps a copy"
            )
        found[part] = candidates[0]
    return found


def _from_directory(description: Description, path: Path) -> dict[str, str | int | None]:
    directory = RunDirectory(path.parent.parent)
    numbered = {saved.path: saved.env_steps for saved in directory.saved_checkpoints()}
    is_own = path in (*numbered, directory.named_checkpoint("best"), directory.named_checkpoint("latest"))
    if not (is_own and directory.config.is_file()):
        return {}
    steps = numbered[path] if path in numbered else _steps_of_twin(description, path, numbered)
    return {"run": directory.path.name, "run_id": _run_id(directory), "env_steps": steps}


def _steps_of_twin(description: Description, path: Path, numbered: dict[Path, int]) -> int | None:
    """`best` and `latest` are links to a numbered file or, once the directory has been copied, copies of one."""
    twins: set[int] = set()
    links: set[int] = set()
    for other, steps in numbered.items():
        try:
            described = Checkpoint.read(other, with_state=False).description
            if (described.member, described.version) == (description.member, description.version):
                (links if other.samefile(path) else twins).add(steps)
        except (InputError, OSError) as error:
            log.warning("%s; it is passed over", error)
    found = links or twins
    if len(found) < 2 or path.stem == "latest":
        return max(found, default=None)
    # The same weights were saved more than once, so only the summary can tell which was scored.
    try:
        scored = Summary.read(RunDirectory(path.parent.parent)).best_env_steps
    except (OSError, ValueError):
        return None
    return scored if scored in found else None


def _run_id(directory: RunDirectory) -> str | None:
    from evolver.storage.database import read_once

    try:
        return read_once(directory.database, lambda stored: stored.load().id if stored.document("state") else None)
    except (InputError, ValueError) as error:
        log.warning("the run's id is left out: %s", error)
        return None

"""Names the files in a run directory, and finds its checkpoints."""

import json
import logging
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from common.checksums import DamagedError, check_tensors
from common.errors import InputError, shorten
from common.files import user_path

_CHECKPOINT_NAME = re.compile(r"(\d+)-member(\d+)-step(\d+)\.safetensors")
_LONGEST_RUN_PATH = 480  # SQLite opens no file whose whole path is longer than about 500 bytes

log = logging.getLogger(__name__)


class SavedCheckpoint(NamedTuple):
    """A checkpoint on disk, with what its file name says about it."""

    id: int
    """A number that rises with each checkpoint of the run."""
    member: int
    env_steps: int
    path: Path


@dataclass(frozen=True)
class RunDirectory:
    """Gives the path of each file that a run keeps. It creates none of them."""

    path: Path

    @property
    def config(self) -> Path:
        """The file that holds the run's config, with every default filled in."""
        return self.path / "config.yaml"

    @property
    def source(self) -> Path:
        """The file that holds the config as given, without overrides. A resume compares with it to find edits."""
        return self.path / "source.json"

    @property
    def best_config(self) -> Path:
        """The file that holds the winning member's hyperparameters, as a config of one member."""
        return self.path / "best.yaml"

    @property
    def declaration(self) -> Path:
        """The file that holds what an `algorithm.file` declared, so that the config can be read without running it."""
        return self.path / "algorithm.json"

    @property
    def database(self) -> Path:
        """The SQLite file that holds the run's metrics, events and the evolver's state."""
        return self.path / "run.sqlite"

    @property
    def summary(self) -> Path:
        """The JSON file that says how the run ended."""
        return self.path / "summary.json"

    @property
    def checksums(self) -> Path:
        """The JSON file that holds the checksums of the run's small files, and a copy of those that are text."""
        return self.path / "checksums.json"

    @property
    def damaged(self) -> Path:
        """The folder to which damaged files are moved. Covey never deletes from it."""
        return self.path / "damaged"

    @property
    def video(self) -> Path:
        """The animated picture of the latest evaluation, which a run with `evaluation.video` keeps."""
        return self.path / "evaluation.webp"

    @property
    def logs(self) -> Path:
        """The folder that holds each process's log."""
        return self.path / "logs"

    @property
    def tensorboard(self) -> Path:
        """The folder that holds TensorBoard's event files."""
        return self.path / "tensorboard"

    @property
    def checkpoints(self) -> Path:
        """The folder that holds the checkpoints."""
        return self.path / "checkpoints"

    @property
    def players(self) -> Path:
        """The folder that holds the run's copies of the saved policies that play in its game."""
        return self.path / "players"

    @property
    def demonstrations(self) -> Path:
        """The run's own copy of the episodes that `demonstrations.path` named."""
        return self.path / "demonstrations.safetensors"

    @property
    def initial_weights(self) -> Path:
        """The run's own copy of the checkpoint that `checkpoint.start_from` named."""
        return self.checkpoints / "initial.safetensors"

    @property
    def best_copy(self) -> Path:
        """The spare copy of the best checkpoint, with its score. It shares no bytes with any other file."""
        return self.checkpoints / "best-copy.safetensors"

    @property
    def state_copies(self) -> tuple[Path, Path]:
        """The two files that hold spare copies of the evolver's state."""
        return self.checkpoints / "state-0.json", self.checkpoints / "state-1.json"

    def user_file(self, part: str) -> Path:
        """Returns the path of the run's own copy of `network.file` or `algorithm.file`."""
        return self.path / f"{part}.py"

    def user_file_versions(self, part: str) -> list[Path]:
        """Returns that copy, if it exists, and then those that reloading has set aside, the newest first."""
        return [*self.path.glob(f"{part}.py"), *sorted(self.path.glob(f"{part}-until-*.py"), reverse=True)]

    def named_checkpoint(self, name: str, policy: str = "") -> Path:
        """Returns the path of the checkpoint with this name, such as "best" or "latest".

        A run that trains several policies also has those two for each `policy`.
        """
        return self.checkpoints / (f"{name}@{policy}.safetensors" if policy else f"{name}.safetensors")

    def policy_links(self, name: str = "*") -> list[Path]:
        """Lists the files that name one of several policies' "best" or "latest" checkpoint, or by default both."""
        return sorted(self.checkpoints.glob(f"{name}@*.safetensors"))

    def new_checkpoint(self, number: int, member: int, env_steps: int) -> SavedCheckpoint:
        """Names the file for a checkpoint that is about to be written."""
        path = self.named_checkpoint(f"{number:06}-member{member}-step{env_steps}")
        return SavedCheckpoint(number, member, env_steps, path)

    def saved_checkpoints(self) -> list[SavedCheckpoint]:
        """Lists the numbered checkpoints on disk, oldest first."""
        saved = []
        for path in self.checkpoints.glob("*.safetensors"):
            if match := _CHECKPOINT_NAME.fullmatch(path.name):
                number, member, env_steps = map(int, match.groups())
                saved.append(SavedCheckpoint(number, member, env_steps, path))
        return sorted(saved)


def user_run_path(given: str | Path) -> Path:
    """Returns `user_path` of a folder that is to hold a run, which must also be short enough for its database."""
    path = user_path(given)
    if len(os.fsencode(path.resolve())) > _LONGEST_RUN_PATH:
        raise InputError(
            f"the path {shorten(str(given))!r} is too long for a run directory, "
            f"which may have {_LONGEST_RUN_PATH} bytes from the root"
        )
    return path


def find_checkpoint(run: str | Path, which: str | int = "best", with_state: bool = False) -> Path:
    """Returns the file of one of a run's checkpoints.

    `run` is a run directory, or a checkpoint file itself. `which` is "best", "latest" or a number of steps.
    If the best or the latest is damaged, this warns and gives the file that stands in for it. `with_state` says whether
    the caller needs more than the policy to be whole.
    """
    directory = RunDirectory(user_path(run))
    which = str(which).strip().lower()
    if directory.path.is_file():
        return directory.path
    if not directory.path.exists():
        raise InputError(f"{run} is not a run directory: it does not exist")
    if not (directory.config.is_file() or directory.checksums.is_file()):
        inner = next(directory.path.glob("trial-*/seed-*"), None) or next(directory.path.glob("seed-*"), None)
        advice = f"; it holds runs, such as {inner}" if inner else ""
        raise InputError(f"{run} is not a run directory{advice}")
    if which in ("best", "latest"):
        # Until something has been evaluated, the latest is the best there is.
        has_best = directory.named_checkpoint("best").exists() or directory.best_copy.exists()
        if found := _first_whole(directory, "best" if which == "best" and has_best else "latest", with_state):
            if which == "best" and not has_best and _was_evaluated(directory):
                log.warning("%s has lost its best checkpoint, so the latest is used; see `covey verify`", run)
            return found
        if _was_evaluated(directory):
            raise InputError(f"{run} has lost its checkpoints; `covey verify {run}` lists what is missing")
        raise InputError(f"{run} has no checkpoint yet")
    by_step = {str(saved.env_steps): saved.path for saved in directory.saved_checkpoints()}
    found = by_step.get(re.sub(r"[,_]", "", which))
    if found is None:
        raise InputError(f"{run} has no checkpoint {which!r}; choose from {', '.join(['best', 'latest', *by_step])}")
    return found


def _was_evaluated(directory: RunDirectory) -> bool:
    try:
        return json.loads(directory.summary.read_bytes())["eval_return"] is not None
    except (OSError, ValueError, KeyError, TypeError):
        return False  # a run that has not ended has no summary


def _first_whole(directory: RunDirectory, name: str, with_state: bool) -> Path | None:
    named = directory.named_checkpoint(name)
    newest_first = [saved.path for saved in reversed(directory.saved_checkpoints())]
    # No other checkpoint may pass for the best, whose score people rely on.
    stand_ins = [directory.best_copy] if name == "best" else [*newest_first, directory.best_copy]
    problem = _problem_with(named, with_state)
    if problem is None:
        return named
    for path in stand_ins:
        if _problem_with(path, with_state) is None:
            log.warning("%s; %s is used instead", problem, path.name)
            return path
    if not named.exists() and not any(path.exists() for path in stand_ins):
        return None
    advice = f"`covey verify {directory.path}` checks the others"
    if name == "best":
        advice += ", and with --rebuild makes the next best of them the best"
    raise InputError(f"{problem}; {advice}")


def _problem_with(path: Path, with_state: bool) -> str | None:
    try:
        check_tensors(path, with_state)
    except DamagedError as error:
        return str(error)
    except OSError as error:
        return f"cannot read the checkpoint {path}: {error.strerror}"
    return None

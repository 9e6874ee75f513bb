"""Where a run's files are."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from common.errors import InputError, shorten
from common.files import user_path

_CHECKPOINT_NAME = re.compile(r"(\d+)-member(\d+)-step(\d+)\.safetensors")
_LONGEST_RUN_PATH = 480  # SQLite opens no file whose whole path is longer than about 500 bytes


class SavedCheckpoint(NamedTuple):
    id: int
    """Rises with each checkpoint of the run."""
    member: int
    env_steps: int
    path: Path


@dataclass(frozen=True)
class RunDirectory:
    path: Path

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def source(self) -> Path:
        """The config as it was given, without overrides. A resume compares with it to find what was edited."""
        return self.path / "source.json"

    @property
    def best_config(self) -> Path:
        """The winning member's settings, as a config of one member."""
        return self.path / "best.yaml"

    @property
    def network(self) -> Path:
        return self.path / "network.py"

    @property
    def database(self) -> Path:
        return self.path / "run.sqlite"

    @property
    def summary(self) -> Path:
        return self.path / "summary.json"

    @property
    def logs(self) -> Path:
        return self.path / "logs"

    @property
    def tensorboard(self) -> Path:
        return self.path / "tensorboard"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def initial_weights(self) -> Path:
        return self.checkpoints / "initial.safetensors"

    def named_checkpoint(self, name: str) -> Path:
        return self.checkpoints / f"{name}.safetensors"

    def new_checkpoint(self, number: int, member: int, env_steps: int) -> SavedCheckpoint:
        return SavedCheckpoint(
            number, member, env_steps, self.named_checkpoint(f"{number:06}-member{member}-step{env_steps}")
        )

    def saved_checkpoints(self) -> list[SavedCheckpoint]:
        """Oldest first."""
        matches = ((_CHECKPOINT_NAME.fullmatch(path.name), path) for path in self.checkpoints.glob("*.safetensors"))
        return sorted(SavedCheckpoint(int(at[1]), int(at[2]), int(at[3]), path) for at, path in matches if at)


def user_run_path(given: str | Path) -> Path:
    """Returns `user_path` of a folder that is to hold a run, which must also be short enough for its database."""
    path = user_path(given)
    if len(os.fsencode(path.resolve())) > _LONGEST_RUN_PATH:
        raise InputError(
            f"the path {shorten(str(given))!r} is too long for a run directory, "
            f"which may have {_LONGEST_RUN_PATH} bytes from the root"
        )
    return path


def find_checkpoint(run: str | Path, which: str | int = "best") -> Path:
    """Returns the file of one of a run's checkpoints.

    `run` is a run directory, or a checkpoint file itself. `which` is "best", "latest" or a number of steps.
    """
    directory = RunDirectory(user_path(run))
    which = str(which).strip().lower()
    if directory.path.is_file():
        return directory.path
    if not directory.path.exists():
        raise InputError(f"{run} is not a run directory: it does not exist")
    if not directory.config.is_file():
        raise InputError(f"{run} is not a run directory")
    if which in ("best", "latest"):
        # Until something has been evaluated, the latest is the best there is.
        for path in (directory.named_checkpoint(which), directory.named_checkpoint("latest")):
            if path.exists():
                return path
        raise InputError(f"{run} has no checkpoint yet")
    by_step = {str(saved.env_steps): saved.path for saved in directory.saved_checkpoints()}
    found = by_step.get(re.sub(r"[,_]", "", which))
    if found is None:
        raise InputError(f"{run} has no checkpoint {which!r}; choose from {', '.join(['best', 'latest', *by_step])}")
    return found

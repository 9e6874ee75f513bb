"""The run's checkpoint files: adding, naming the best and latest, and pruning."""

import logging
from collections.abc import Collection
from pathlib import Path

from common.errors import InputError
from common.files import link_atomically, remove_partial_files
from common.runs.checkpoint import Checkpoint
from common.runs.directory import RunDirectory, SavedCheckpoint

INITIAL = 0  # the id of the weights that a run was started from

log = logging.getLogger(__name__)


class CheckpointStore:
    """The index of the run's checkpoint files, by id. It leaves out any that cannot be read."""

    def __init__(self, directory: RunDirectory) -> None:
        self.directory = directory
        directory.checkpoints.mkdir(exist_ok=True)
        remove_partial_files(directory.checkpoints)
        found = directory.saved_checkpoints()
        self.saved = {checkpoint.id: checkpoint for checkpoint in found if _is_readable(checkpoint.path)}
        self.last_id = max((checkpoint.id for checkpoint in found), default=0)

    def path(self, checkpoint: int) -> Path | None:
        """Returns the file of the checkpoint with this id, or None if there is none."""
        if checkpoint == INITIAL and self.directory.initial_weights.exists():
            return self.directory.initial_weights
        return self.saved[checkpoint].path if checkpoint in self.saved else None

    def latest(self, member: int) -> SavedCheckpoint | None:
        """Returns a member's newest checkpoint, or None if it has none."""
        return next((checkpoint for checkpoint in reversed(self.saved.values()) if checkpoint.member == member), None)

    def add(self, checkpoint: SavedCheckpoint) -> None:
        """Indexes a checkpoint whose file is already in place."""
        self.saved[checkpoint.id] = checkpoint

    def name(self, checkpoint: int, name: str) -> None:
        """Links a checkpoint under a fixed name, such as `best` or `latest`."""
        link_atomically(self.directory.named_checkpoint(name), self.saved[checkpoint].path)

    def prune(self, member: int, keep: int, in_use: Collection[int | None]) -> None:
        """Deletes a member's checkpoints, except for the newest `keep` and those whose ids are `in_use`."""
        own = [checkpoint for checkpoint in self.saved.values() if checkpoint.member == member]
        for checkpoint in own[: max(0, len(own) - keep)]:
            if checkpoint.id not in in_use:
                del self.saved[checkpoint.id]
                checkpoint.path.unlink(missing_ok=True)


def _is_readable(path: Path) -> bool:
    try:
        Checkpoint.read(path, with_state=False)
    except InputError as error:
        log.warning("%s; it is passed over", error)
        return False
    return True

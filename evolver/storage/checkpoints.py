"""The run's checkpoint files: adding, naming the best and latest, setting damaged ones aside, and pruning."""

import logging
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from common.checksums import DamagedError, read_metadata
from common.errors import InputError
from common.files import Stamp, link_atomically, remove_partial_files, set_aside, stamp_of
from common.runs.checkpoint import Checkpoint, check_checkpoint
from common.runs.directory import RunDirectory, SavedCheckpoint

INITIAL = 0  # the id of the weights that a run was started from

log = logging.getLogger(__name__)


class CheckpointStore:
    """The index of the run's checkpoint files, by id. A file that is not in it is never pruned."""

    def __init__(self, directory: RunDirectory) -> None:
        self.directory = directory
        directory.checkpoints.mkdir(exist_ok=True)
        remove_partial_files(directory.checkpoints)
        found = directory.saved_checkpoints()
        self.saved = {checkpoint.id: checkpoint for checkpoint in found}
        self.last_id = max(self.saved, default=0)
        self._stamps: dict[int, Stamp | None] = {}
        self._digests: dict[int, str] = {}

    def path(self, checkpoint: int) -> Path | None:
        """Returns the file of the checkpoint with this id, or None if there is none."""
        if checkpoint == INITIAL and self.directory.initial_weights.exists():
            return self.directory.initial_weights
        return self.saved[checkpoint].path if checkpoint in self.saved else None

    def latest(self, member: int) -> SavedCheckpoint | None:
        """Returns a member's newest checkpoint, or None if it has none."""
        return next((checkpoint for checkpoint in reversed(self.saved.values()) if checkpoint.member == member), None)

    def digest(self, checkpoint: int) -> str | None:
        """Returns the hash of a checkpoint's policy, or None if it cannot be read."""
        if checkpoint not in self.saved:
            return None
        if checkpoint not in self._digests:
            try:
                self._digests[checkpoint] = Checkpoint.read(self.saved[checkpoint].path, with_state=False).policy.digest
            except InputError:
                return None  # whoever is sent that file reports its damage
        return self._digests[checkpoint]

    def add(self, checkpoint: SavedCheckpoint, digest: str | None = None) -> None:
        """Indexes a checkpoint whose file is already in place. Giving its policy's `digest` saves reading it again."""
        self._digests = {known: each for known, each in self._digests.items() if known in self.saved}
        if digest:
            self._digests[checkpoint.id] = digest
        self.saved = dict(sorted((self.saved | {checkpoint.id: checkpoint}).items()))
        self._stamps[checkpoint.id] = stamp_of(checkpoint.path)

    def has_changed(self, checkpoint: SavedCheckpoint) -> bool:
        """Says whether a file has been written to, replaced or deleted since it was added."""
        return checkpoint.id in self._stamps and self._stamps[checkpoint.id] != stamp_of(checkpoint.path)

    def name(self, checkpoint: int, name: str, policy: str = "") -> None:
        """Links a checkpoint under a fixed name, such as `best` or `latest`. It does nothing for one that is gone."""
        if checkpoint in self.saved and self.saved[checkpoint].path.exists():
            link_atomically(self.directory.named_checkpoint(name, policy), self.saved[checkpoint].path)

    def is_named(self, checkpoint: SavedCheckpoint, name: str) -> bool:
        """Says whether `name` is a link to a checkpoint or, as in a directory that was copied, a whole copy of it."""
        named = self.directory.named_checkpoint(name)
        try:
            if is_same_file(named, checkpoint.path):
                return True
            return read_metadata(named) == read_metadata(checkpoint.path) and problem_with(named) is None
        except (DamagedError, OSError):
            return False

    def discard(self, checkpoint: int, problem: InputError) -> str:
        """Stops using a checkpoint, and returns the words for that. A damaged file is moved to `damaged/`."""
        path = self.saved.pop(checkpoint).path
        self._stamps.pop(checkpoint, None)
        if not isinstance(problem, DamagedError):
            return f"{problem}; it is passed over"
        for named in (*map(self.directory.named_checkpoint, ("best", "latest")), *self.directory.policy_links()):
            if is_same_file(named, path):
                with suppress(OSError):  # the next link replaces it
                    named.unlink()
        return self.put_aside(problem)

    def put_aside(self, damage: DamagedError) -> str:
        """Moves a damaged file to `damaged/` if it can, and returns the words for that."""
        try:
            return f"{damage}; it is now {set_aside(damage.path, self.directory.damaged)}"
        except OSError:  # it is missing, or the disk is too full for a new folder
            return f"{damage}; it is passed over"

    def prune(self, member: int, keep: int, in_use: Collection[int | None]) -> None:
        """Deletes a member's checkpoints, except for the newest `keep` and those whose ids are `in_use`."""
        own = [checkpoint for checkpoint in self.saved.values() if checkpoint.member == member]
        for checkpoint in own[: max(0, len(own) - keep)]:
            if checkpoint.id in in_use:
                continue
            try:
                checkpoint.path.unlink(missing_ok=True)
            except OSError as error:  # Windows deletes no file that someone is reading
                log.info("%s is kept for now: %s", checkpoint.path, error.strerror)
            else:
                del self.saved[checkpoint.id]
                self._stamps.pop(checkpoint.id, None)


def problem_with(path: Path, with_state: bool = True) -> InputError | None:
    """Checks a checkpoint's file. The error is a DamagedError if it is damaged or missing, and not just unreadable."""
    try:
        check_checkpoint(path, with_state)
    except InputError as error:
        return DamagedError(path, "it is missing") if isinstance(error.__cause__, FileNotFoundError) else error
    return None


def is_same_file(one: Path, other: Path) -> bool:
    """Says whether two names are links to one file."""
    try:
        return one.samefile(other)
    except OSError:
        return False

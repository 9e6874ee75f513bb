"""The table of an offline run."""

from common.data.chunks import Chunks
from common.data.codec import Columns
from common.errors import MessageError
from replay.base_table import BaseTable, Origin


class OfflineTable(BaseTable):
    """Has no steps of its own, so its batches are all demonstrations. Nothing limits how fast they are read."""

    @property
    def rows(self) -> int:
        """Returns 0."""
        return 0

    @property
    def size(self) -> int:
        """Returns how many windows of demonstrations can be read."""
        return self.demonstrations.size if self.demonstrations else 0

    def may_insert(self) -> bool:
        """Says yes, so that a writer is refused at once and does not wait."""
        return True

    def may_sample(self, reader: int) -> bool:
        """Says whether the demonstrations are there."""
        return self.size > 0

    def batches_due(self, reader: int) -> int:
        """Returns the most that a reply can hold."""
        return self.most_batches

    def sample(self, reader: int, batches: int) -> Columns:
        """Returns no columns."""
        self.counters["sampled_steps"] += batches * self._batch_size * self._window.trained
        return {}

    def close_episodes(self, name: str) -> None:
        """Does nothing, since it has no writers."""

    def _store(self, name: str, chunks: Chunks, origin: Origin) -> None:
        raise MessageError("an offline run stores no steps")

"""The first-in, first-out table of on-policy algorithms, in which each step is read once."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from common.config import Config
from common.data.chunks import Chunks
from common.data.codec import Columns
from common.data.layout import Layout
from common.data.sizes import MAX_MESSAGE_BYTES, PIECE_BYTES, most_rollout_rows
from common.errors import MessageError
from replay.base_table import BaseTable, Origin
from replay.rollouts.cutting import RolloutCutter

_BATCHES_HELD = 2  # more would only be staler


@dataclass
class Rollout:
    """The windows that were cut from one rollout, with the writer that sent it and the policy that played it."""

    writer: str
    origin: Origin
    windows: Columns
    was_read: bool = False

    def __len__(self) -> int:
        return len(self.windows["terminal"])


class Queue(BaseTable):
    """Delivers windows in the order of their arrival, one batch at a time.

    A rollout that falls more than `max_lag` updates behind the reader is discarded, and its steps are counted.
    """

    def __init__(self, config: Config, layout: Layout, max_lag: int) -> None:
        super().__init__(config, layout)
        self._max_lag = max_lag
        self._most_rollout_rows = most_rollout_rows(config, layout)
        self._size = 0
        self._rollouts: deque[Rollout] = deque()
        self._pieces: dict[str, list[Columns]] = {}  # by writer, the windows of a rollout that has not all arrived
        self._cutter = RolloutCutter(layout, self._window)

    @property
    def rows(self) -> int:
        """Returns the rows of all queued windows, their padding included."""
        return self._size * self._window.rows

    @property
    def size(self) -> int:
        """Returns how many windows are queued."""
        return self._size

    def may_insert(self) -> bool:
        """Says whether there is room, which there is until two batches are waiting."""
        return self._size < _BATCHES_HELD * self._batch_size

    def may_sample(self, reader: int) -> bool:
        """Says whether a whole batch is waiting."""
        return self._size >= self._batch_size

    def batches_due(self, reader: int) -> int:
        """Returns how many whole batches are waiting."""
        return self._size // self._batch_size

    def hear_reader(self, origin: Origin) -> None:
        """Notes the version that the reader has reached, and discards the rollouts that are now too old."""
        if origin > self.reader:
            self.reader = origin
            self._discard_stale()

    def sample(self, reader: int, batches: int) -> Columns:
        """Removes and returns the oldest windows. It gives one batch, however many were asked for."""
        taken = []
        wanted = self._batch_size
        while wanted:
            rollout = self._rollouts[0]
            count = min(wanted, len(rollout))
            taken.append({name: column[:count] for name, column in rollout.windows.items()})
            rollout.windows = {name: column[count:] for name, column in rollout.windows.items()}
            wanted -= count
            self._size -= count
            if not rollout:
                self._rollouts.popleft()
        return self._as_batch(taken)

    def close_episodes(self, name: str) -> None:
        """Forgets the episodes of a writer that is gone. Its queued rollouts stay."""
        self._cutter.forget(name)
        self.counters["stale_steps"] += sum(map(count_steps, self._pieces.pop(name, ())))

    def is_mid_rollout(self, writer: str) -> bool:
        """Says whether some pieces of a writer's rollout are here, and its last is not."""
        return writer in self._pieces

    def pieces_of(self, batches: Columns, reader_joins_them: bool) -> list[Columns]:
        """Splits a batch by its windows. A learner of release 0.1 gets only those that fit in one message."""
        if reader_joins_them:
            return _split(batches, PIECE_BYTES)
        first, *rest = _split(batches, MAX_MESSAGE_BYTES - (1 << 19))
        left_out = sum(count_steps({"valid": piece["valid"][0]}) for piece in rest)
        self.counters["stale_steps"] += left_out
        self.counters["sampled_steps"] -= left_out
        return [first]

    def _store_piece(self, name: str, chunks: Chunks) -> None:
        pieces = self._pieces.get(name, [])
        if sum(piece["valid"].size for piece in pieces) > self._most_rollout_rows:
            raise MessageError(
                f"a rollout may have at most {self._most_rollout_rows:,} rows, with the padding after each episode; "
                "lower algorithm.sequence_length or algorithm.rollout_steps, or raise replay.capacity"
            )
        windows = self._cutter.cut(name, chunks)
        self._pieces[name] = [*pieces, windows] if windows else pieces

    def _store(self, name: str, chunks: Chunks, origin: Origin) -> None:
        self._store_piece(name, chunks)
        if pieces := self._pieces.pop(name):
            self._add(Rollout(name, origin, _joined(pieces)))

    def _add(self, rollout: Rollout) -> None:
        self._rollouts.append(rollout)
        self._size += len(rollout)
        self._discard_stale()

    def _discard_stale(self) -> None:
        oldest = self.reader._replace(update=self.reader.update - self._max_lag)
        stale = [rollout for rollout in self._rollouts if rollout.origin < oldest]
        if not stale:
            return
        self._size -= sum(len(rollout) for rollout in stale)
        self.counters["stale_steps"] += sum(count_steps(rollout.windows) for rollout in stale)
        self._rollouts = deque(each for each in self._rollouts if each.origin >= oldest)

    def _as_batch(self, parts: list[Columns]) -> Columns:
        windows = dict(_joined(parts))
        self.counters["sampled_steps"] += count_steps(windows)
        windows["key"] = np.zeros(len(windows["terminal"]), np.int64)
        return {name: column[None] for name, column in windows.items()}


def _joined(parts: list[Columns]) -> Columns:
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _split(batch: Columns, most_bytes: int) -> list[Columns]:
    """Returns views of [1, windows, ...] that hold its windows in order, at least one each."""
    windows = batch["valid"].shape[1]
    count = max(1, most_bytes * windows // sum(column.nbytes for column in batch.values()))
    starts = range(0, windows, count)
    return [{name: column[:, start : start + count] for name, column in batch.items()} for start in starts]


def count_steps(windows: Columns) -> int:
    """Returns how many real steps the windows hold. Their first rows and their padding are not steps."""
    return int(np.count_nonzero(windows["valid"][:, 1:]))

"""What the service needs of a table. A table has one owner, the service's event loop, so it takes no locks."""

import secrets
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from common.config import Config
from common.data.chunks import Chunks
from common.data.codec import Columns
from common.data.layout import Layout
from common.data.sizes import MAX_MESSAGE_BYTES, batch_bytes, table_capacity
from common.errors import MessageError

MAX_OPEN_EPISODES = 1 << 16


class Origin(NamedTuple):
    """A policy. Of two that use one table, the later is the greater."""

    member: int = 0
    epoch: int = 0
    update: int = 0


@dataclass
class Writer:
    sequence: int = 0
    """The last message stored."""
    open_episodes: dict[int, tuple[int, int]] = field(default_factory=dict)
    """For each: the id of its last row, and the step that should come next."""


class BaseTable(ABC):
    def __init__(self, config: Config, layout: Layout) -> None:
        self.layout, self.most_batches = layout, min(1024, MAX_MESSAGE_BYTES // batch_bytes(config, layout))
        self.capacity, self.instance = table_capacity(config, layout), secrets.randbits(64)
        self.writers: dict[str, Writer] = {}
        self.connected: Counter[str] = Counter()
        """The open streams of each writer."""
        self.counters: Counter[str] = Counter()
        self._window, self._batch_size = config.window, config.batch_size

    def has_stored(self, writer: str, sequence: int) -> bool:
        return writer in self.writers and sequence <= self.writers[writer].sequence

    def insert(self, name: str, sequence: int, chunks: Chunks, origin: Origin | None = None) -> int:
        """Returns how many steps were new."""
        if self.has_stored(name, sequence):
            self.counters["duplicate_messages"] += 1
            return 0
        self._store(name, chunks, origin or Origin())
        self.writers.setdefault(name, Writer()).sequence = sequence
        return chunks.steps

    @property
    @abstractmethod
    def rows(self) -> int: ...

    @property
    @abstractmethod
    def size(self) -> int:
        """The windows that can be read."""

    @abstractmethod
    def may_insert(self) -> bool: ...

    @abstractmethod
    def may_sample(self, reader: int) -> bool: ...

    @abstractmethod
    def sample(self, reader: int, batches: int) -> Columns:
        """Each column as [batches, windows, ...]."""

    @abstractmethod
    def close_episodes(self, name: str) -> None:
        """For a writer that is gone."""

    @abstractmethod
    def _store(self, name: str, chunks: Chunks, origin: Origin) -> None: ...

    def set_readers(self, readers: Iterable[int]) -> None:  # noqa: B027 (a queue has one, whichever asks)
        pass

    def hear_reader(self, origin: Origin) -> None:  # noqa: B027 (replay takes steps of any age)
        """The policy that a reader has reached."""

    def may_acknowledge(self, writer: str) -> bool:
        return True

    def patience(self) -> float | None:
        """The seconds after which a reader may be let through, though nothing else has changed."""
        return None

    def take_feedback(self, instance: int, feedback: Columns) -> None:
        raise MessageError("this table takes no feedback")

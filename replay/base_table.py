"""What the service needs of a table. A table has one owner, the service's event loop, so it takes no locks."""

import secrets
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from common.config import Config
from common.data.chunks import Chunks
from common.data.codec import Columns
from common.data.layout import Layout
from common.data.sizes import MAX_MESSAGE_BYTES, batch_bytes, table_capacity
from common.errors import MessageError

MAX_OPEN_EPISODES = 1 << 16


class Origin(NamedTuple):
    """Identifies the policy that took some steps. Of two that use one table, the later compares greater."""

    member: int = 0
    epoch: int = 0
    """The member's term, as in a policy's version."""
    update: int = 0


@dataclass
class Writer:
    """What a table remembers of one actor's writer, so that it can drop duplicates and continue episodes."""

    sequence: int = 0
    """The number of the last message that was stored."""
    open_episodes: dict[int, tuple[int, int]] = field(default_factory=dict)
    """For each episode under way, this holds the id of its last row and the step that should come next."""


class DemonstrationSource(Protocol):
    """The demonstrations that go with one table's batches."""

    @property
    def size(self) -> int:
        """How many windows are trained on."""

    def beside(self, own: Columns, batches: int) -> Columns:
        """Draws the windows that go with what the table gave for that many batches."""

    def refresh_states(self, update: Columns) -> None:
        """Takes a learner's recurrent states."""


class BaseTable(ABC):
    """Holds experience between the actors that write it and the learners that read it.

    No method blocks. The service asks `may_insert` and `may_sample`, and makes a stream wait until they say yes. A
    reader is known by its member's number.
    """

    def __init__(self, config: Config, layout: Layout) -> None:
        self.layout = layout
        self.most_batches = max(1, min(1024, MAX_MESSAGE_BYTES // batch_bytes(config, layout)))
        self.capacity = table_capacity(config, layout)
        self.instance = secrets.randbits(64)
        """Tells this table from one before a restart, whose keys named other rows."""
        self.writers: dict[str, Writer] = {}
        self.connected: Counter[str] = Counter()
        """How many streams each writer has open."""
        self.counters: Counter[str] = Counter()
        self.reader = Origin()
        """The version that the learner has reached, which only on-policy tables follow."""
        self.demonstrations: DemonstrationSource | None = None
        needs = config.needs
        self._window = needs.window
        self._batch_size = needs.batch_size

    def has_stored(self, writer: str, sequence: int) -> bool:
        """Says whether this message is a duplicate, as when a writer sends it again after a reconnect."""
        return writer in self.writers and sequence <= self.writers[writer].sequence

    def insert(self, name: str, sequence: int, chunks: Chunks, origin: Origin | None = None, more: bool = False) -> int:
        """Stores a message from the writer `name`, unless it is a duplicate. Returns how many steps were new.

        `more` says that further pieces of the same rollout follow.
        """
        if self.has_stored(name, sequence):
            self.counters["duplicate_messages"] += 1
            return 0
        if self.is_mid_rollout(name) and sequence > self.writers[name].sequence + 1:
            self.close_episodes(name)  # the writer has given up the rest of that rollout
        if more:
            self._store_piece(name, chunks)
        else:
            self._store(name, chunks, origin or Origin())
        self.writers.setdefault(name, Writer()).sequence = sequence
        return chunks.steps

    @property
    @abstractmethod
    def rows(self) -> int:
        """Returns how many rows are held, which is at most about `capacity`."""

    @property
    @abstractmethod
    def size(self) -> int:
        """Returns how many windows can be read."""

    @abstractmethod
    def may_insert(self) -> bool:
        """Says whether a writer's next message should be stored now."""

    @abstractmethod
    def may_sample(self, reader: int) -> bool:
        """Says whether this reader's next request should be answered now."""

    @abstractmethod
    def batches_due(self, reader: int) -> int:
        """Returns how many batches this reader can have before anything more is inserted, whatever the time."""

    @abstractmethod
    def sample(self, reader: int, batches: int) -> Columns:
        """Returns batches of windows, with each column as [batches, windows, ...]."""

    def sample_packed(self, reader: int, batches: int, bootstrap_steps: int) -> tuple[Columns, int]:
        """Samples for a reader that takes Stacks, and that skips to the row `bootstrap_steps` after a window's start.

        It also returns `bootstrap_steps` if it may have replaced the skipped rows, and otherwise 0.
        """
        return self.sample(reader, batches), 0

    @abstractmethod
    def close_episodes(self, name: str) -> None:
        """Ends the episodes under way of a writer that is gone."""

    @abstractmethod
    def _store(self, name: str, chunks: Chunks, origin: Origin) -> None: ...

    def _store_piece(self, name: str, chunks: Chunks) -> None:
        raise MessageError("only an on-policy rollout may come in pieces")

    def is_mid_rollout(self, writer: str) -> bool:
        """Says whether some pieces of a writer's rollout are here. The rest are then let in, room or not."""
        return False

    def pieces_of(self, batches: Columns, reader_joins_them: bool) -> list[Columns]:
        """Returns what `sample` gave as the contents of one reply or, if it may be too large for that, of several."""
        return [batches]

    def set_readers(self, readers: Iterable[int]) -> None:  # noqa: B027 (a queue has one, whichever asks)
        """Tells the table which members read from it."""

    def set_ratios(self, ratios: Mapping[int, float]) -> None:  # noqa: B027 (a queue delivers each step once)
        """Tells the table the `samples_per_insert` of the readers that have their own."""

    def set_actors(self, actors: Collection[str], is_training: bool) -> None:  # noqa: B027 (only rounds wait for them)
        """Tells the table the incarnations of the live actors that write to it, and whether they should be playing."""

    def name_actor(self, writer: str, actor: str) -> None:  # noqa: B027 (as above)
        """Tells the table the incarnation of the actor that a writer belongs to."""

    def hear_reader(self, origin: Origin) -> None:  # noqa: B027 (replay takes steps of any age)
        """Tells the table which version of the policy a reader has reached."""

    def may_acknowledge(self, writer: str) -> bool:
        """Says whether this writer may be told that its stored messages need not be sent again."""
        return True

    def seconds_to_deadline(self) -> float | None:
        """Returns the time after which `may_sample` may turn true by itself, or None if it will not."""
        return None

    def apply_priority_update(self, instance: int, update: Columns) -> None:
        """Takes a learner's new priorities, and any refreshed recurrent states, for windows that it sampled."""
        raise MessageError("this table takes no priority updates")

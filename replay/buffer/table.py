"""The replay buffer as the service sees it: storage, a sampler and a rate limiter, joined."""

import logging
import math
import weakref
from collections.abc import Callable, Iterable, Mapping
from itertools import chain, repeat

import numpy as np

from common.config import Config
from common.data.chunks import RUNNING, Chunks
from common.data.codec import Array, Columns
from common.data.layout import Column, Layout, check_shapes, find_bad_value
from common.data.sizes import assured_rows, buffer_bytes, frame_room, pool_bytes, show_bytes
from common.errors import MessageError
from common.process.resources import available_memory
from replay.base_table import MAX_OPEN_EPISODES, BaseTable, Origin, Writer
from replay.buffer.hindsight import relabel
from replay.buffer.limiter import RateLimiter
from replay.buffer.samplers import make_sampler
from replay.buffer.storage import NO_ROW, Storage

_GROWTH = 1.25

log = logging.getLogger(__name__)


class Table(BaseTable):
    """Keeps the newest steps in a ring, and samples windows of them for off-policy algorithms."""

    def __init__(self, config: Config, layout: Layout, seed: int) -> None:
        super().__init__(config, layout)
        self.warn: Callable[[str], None] = log.warning
        self.spare_memory: Callable[[], int] = available_memory
        """Gives the free memory that is not promised to another table."""
        self.promised_bytes = buffer_bytes(layout, self.capacity)
        self.compress = config.replay.compress
        self._most_frames = frame_room(layout, assured_rows(config, layout), stacked=False)
        self._warns_of_growth = config.replay.capacity is not None  # a default one stays within its usual memory
        self._is_cramped = False
        table = weakref.proxy(self)  # a cycle would keep a closed table's memory
        self.storage = Storage(layout, self._window, self.capacity, lambda name: table.grow(name))
        self._random = np.random.default_rng(seed)
        self._has_hindsight = config.replay.hindsight
        self._own_windows = self._batch_size - config.demonstrated_windows
        self.sampler = make_sampler(config.replay, self.capacity, self._random, self.storage)
        self.limiter = RateLimiter(config.replay.samples_per_insert, config.replay.min_size, config.replay.slack)

    @property
    def rows(self) -> int:
        """Returns how many rows the storage holds."""
        return self.storage.rows

    @property
    def size(self) -> int:
        """Returns how many windows can be sampled."""
        return self.sampler.size

    @property
    def unfilled_bytes(self) -> int:
        """Returns about how much of the promised memory has yet to be touched."""
        framed = self.storage.framed.values()
        frame_bytes = sum(column.size * column.cut.frame_bytes for column in framed)
        untouched = sum((column.size - column.touched) * column.cut.frame_bytes for column in framed)
        return untouched + int((self.promised_bytes - frame_bytes) * (1 - self.rows / self.capacity))

    def grow(self, name: str) -> bool:
        """Makes room for more frames of images that share fewer than stacks do, and says whether it has.

        It does so until `assured_rows` fit, or memory runs out. After that the table holds fewer steps than its
        capacity, and the user is told.
        """
        if self._is_cramped:
            return False
        column = self.storage.framed[name]
        size = min(math.ceil(_GROWTH * column.size), self._most_frames[name])
        further = pool_bytes(column.cut, max(0, size - column.size))
        promised = show_bytes(self.promised_bytes)
        most = show_bytes(buffer_bytes(self.layout, self.capacity, stacked=False))
        cause = f"{name} repeats fewer frames from step to step than a frame stack does"
        if further and further + self.unfilled_bytes <= self.spare_memory():
            if self._warns_of_growth:
                self._warns_of_growth = False
                self.warn(f"{cause}, so the replay table may take up to {most} of memory in place of {promised}")
            column.grow(size)
            self.promised_bytes += further
            return True
        self._is_cramped = True
        remedy = "free more memory" if further else "set replay.capacity"
        self.warn(
            f"{cause}, so in its {promised} the replay table holds about {self.rows:,} steps in place of "
            f"{self.capacity:,}; all of them may take up to {most}, so to keep more, {remedy}"
        )
        return False

    def set_readers(self, readers: Iterable[int]) -> None:
        """Tells the rate limiter which members read from this table."""
        self.limiter.set_readers(readers)

    def set_ratios(self, ratios: Mapping[int, float]) -> None:
        """Tells the rate limiter the `samples_per_insert` of the readers that have their own."""
        self.limiter.own_ratios = dict(ratios)

    def resume(self, first: int, written: int, inserted: int, writers: dict[str, Writer]) -> None:
        """Takes up the rows from `first` to `written`, which a snapshot has loaded. All priorities start equal."""
        self.writers = writers
        self.limiter.inserted = inserted if written > first else 0
        tails = [tail for writer in writers.values() for tail, _ in writer.open_episodes.values()]
        self.sampler.add(self.storage.relink(first, written, np.array(tails, np.int64)))

    def may_insert(self) -> bool:
        """Says whether the rate limiter lets the actors go on."""
        # Until some window is whole, only more inserts can make one so.
        return self.limiter.may_insert() or not self.sampler.size

    def may_sample(self, reader: int) -> bool:
        """Says whether there is a window to sample, and the rate limiter lets this reader go on."""
        return self.limiter.may_sample(reader) and self.sampler.size > 0

    def batches_due(self, reader: int) -> int:
        """Returns the batches that the reader owes for the steps stored so far."""
        batch_steps = self._batch_size * self._window.trained
        return math.ceil(self.limiter.steps_due(reader) / batch_steps) if self.sampler.size else 0

    def _store(self, name: str, chunks: Chunks, origin: Origin) -> None:
        if chunks.steps + len(chunks.length) > self.storage.capacity:
            raise MessageError(f"a message of {chunks.steps} steps does not fit in a table of {self.storage.capacity}")
        writer = self.writers.setdefault(name, Writer())
        if len(writer.open_episodes) > MAX_OPEN_EPISODES:
            raise MessageError(f"a writer may have at most {MAX_OPEN_EPISODES:,} episodes under way")
        known = map(writer.open_episodes.pop, chunks.episode.tolist(), repeat((NO_ROW, 0)))
        tails, expected_steps = np.fromiter(chain.from_iterable(known), np.int64).reshape(-1, 2).T
        follows = expected_steps == chunks.first_step
        if not follows.all():  # steps went missing in between, so what came before them ends there
            self._admit(self.storage.close(tails[~follows]))

        appended = self.storage.append(chunks, np.where(follows, tails, NO_ROW))
        self.sampler.remove(appended.slots)
        self._admit(appended.ready)
        running = chunks.ending == RUNNING
        ends = zip(appended.tails[running].tolist(), (chunks.first_step + chunks.length)[running].tolist(), strict=True)
        writer.open_episodes.update(zip(chunks.episode[running].tolist(), ends, strict=True))
        self.limiter.count_insert(chunks.steps)

    def close_episodes(self, name: str) -> None:
        """Treats a departed writer's unfinished episodes as truncated, so that their tails are trained on."""
        if writer := self.writers.get(name):
            tails = np.array([tail for tail, _ in writer.open_episodes.values()], np.int64)
            self._admit(self.storage.close(tails))
            writer.open_episodes.clear()

    def sample(self, reader: int, batches: int, packed: bool = False, bootstrap_steps: int = 0) -> Columns:
        """Draws batches of windows, with each column as [batches, windows, ...].

        The column `key` names each window for a later priority update. A prioritised sampler adds `odds`, which is each
        window's sampling probability divided by the uniform one. `Storage.windows` explains the last two arguments.
        """
        slots, relative_probabilities = self.sampler.draw(batches, self._own_windows)
        windows = self.storage.windows(slots.ravel(), packed, bootstrap_steps)
        if self._has_hindsight:
            relabel(windows, slots.ravel(), self.storage, self._window.burn_in, self._random)
        first = self._window.burn_in + 1
        trained = int(np.count_nonzero(windows["valid"][:, first : first + self._window.trained]))
        # The demonstrations count too, so that they leave the number of updates for each step as it is.
        self.limiter.count_sample(reader, trained * self._batch_size / self._own_windows)
        self.counters["sampled_steps"] += trained
        columns = {name: column.reshape(*slots.shape, *column.shape[1:]) for name, column in windows.items()}
        columns["key"] = self.storage.ids(slots)
        if relative_probabilities is not None:
            columns["odds"] = relative_probabilities.astype(np.float32)
        return columns

    def sample_packed(self, reader: int, batches: int, bootstrap_steps: int) -> tuple[Columns, int]:
        """Draws batches with each frame once, and without the large observations that the reader skips."""
        return self.sample(reader, batches, packed=True, bootstrap_steps=bootstrap_steps), bootstrap_steps

    def apply_priority_update(self, instance: int, update: Columns) -> None:
        """Takes a learner's new priorities and recurrent states for the windows named by `key`.

        Those for windows that have since been overwritten, or that came from another instance, are counted and ignored.
        """
        self._check_priority_update(update)
        keys = update["key"]
        slots = keys % self.storage.capacity
        current = (keys >= self.storage.oldest_id) & (keys < self.storage.written) & self.sampler.holds[slots]
        current &= instance == self.instance
        self.counters["stale_feedback"] += len(keys) - int(np.count_nonzero(current))
        if "priority" in update:
            self.sampler.update(slots[current], update["priority"][current])
        if "state" in update:
            self.storage.refresh_states(slots[current], update["state"][current])

    def _admit(self, starts: Array) -> None:
        """Lets the sampler draw the windows that start at these slots."""
        self.sampler.add(starts)
        if "priority" in self.layout.per_step:
            self.sampler.update(starts, self.storage.first_priorities(starts))

    def _check_priority_update(self, update: Columns) -> None:
        allowed = {"key": Column((), "int64"), "priority": Column((), "float32")}
        if "state" in self.layout.per_observation:
            allowed["state"] = self.layout.per_observation["state"]
        if "key" not in update or update.keys() - allowed.keys():
            raise MessageError(f"a priority update holds key, and may hold only {', '.join(allowed)}")
        check_shapes(update, {name: allowed[name] for name in update}, update["key"].size)
        if problem := find_bad_value(update, self.layout.spec):
            raise MessageError(problem)

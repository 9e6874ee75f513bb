"""Storage, a sampler and a limiter, joined. A table has one owner, the service's event loop, so it takes no locks."""

import secrets
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from common.budget import MAX_MESSAGE_BYTES, batch_bytes, table_capacity
from common.chunks import RUNNING, Chunks
from common.codec import Columns
from common.config import Config
from common.errors import MessageError
from common.layout import Column, Layout, check_shapes, find_bad_value
from replay.limiter import RateLimiter
from replay.samplers import make_sampler
from replay.storage import NO_ROW, Storage

MAX_OPEN_EPISODES = 1 << 16


@dataclass
class Writer:
    sequence: int = 0
    """The last message stored."""
    open_episodes: dict[int, tuple[int, int]] = field(default_factory=dict)
    """For each: the id of its last row, and the step that should come next."""


class Table:
    def __init__(self, config: Config, layout: Layout, seed: int) -> None:
        capacity = table_capacity(config, layout)
        self.layout, self.most_batches = layout, min(1024, MAX_MESSAGE_BYTES // batch_bytes(config, layout))
        self.instance = secrets.randbits(64)
        self.storage = Storage(layout, config.window, capacity)
        self.sampler = make_sampler(config.replay, capacity, np.random.default_rng(seed))
        self.limiter = RateLimiter(config.replay.samples_per_insert, config.replay.min_size, config.replay.slack)
        self.writers: dict[str, Writer] = {}
        self.counters: Counter[str] = Counter()
        self._window, self._batch_size = config.window, config.batch_size

    def resume(self, first: int, written: int, inserted: int, writers: dict[str, Writer]) -> None:
        """After the rows from `first` to `written` were loaded into its storage. Priorities start level."""
        self.writers, self.limiter.inserted = writers, inserted if written > first else 0
        tails = [tail for writer in writers.values() for tail, _ in writer.open_episodes.values()]
        self.sampler.add(self.storage.relink(first, written, np.array(tails, np.int64)))

    def has_stored(self, writer: str, sequence: int) -> bool:
        return writer in self.writers and sequence <= self.writers[writer].sequence

    def may_insert(self) -> bool:
        # Until some window is whole, only more inserts can make one so.
        return self.limiter.may_insert() or not self.sampler.size

    def may_sample(self, reader: int) -> bool:
        return self.limiter.may_sample(reader) and self.sampler.size > 0

    def insert(self, name: str, sequence: int, chunks: Chunks) -> None:
        if self.has_stored(name, sequence):
            self.counters["duplicate_messages"] += 1
            return
        if chunks.steps + len(chunks.length) > self.storage.capacity:
            raise MessageError(f"a message of {chunks.steps} steps does not fit in a table of {self.storage.capacity}")
        writer = self.writers.setdefault(name, Writer())
        if len(writer.open_episodes) > MAX_OPEN_EPISODES:
            raise MessageError(f"a writer may have at most {MAX_OPEN_EPISODES:,} episodes under way")
        episodes, first_steps = chunks.episode.tolist(), chunks.first_step.tolist()
        known = [writer.open_episodes.pop(episode, (NO_ROW, 0)) for episode in episodes]
        tails, expected_steps = np.array(known).T
        follows = expected_steps == first_steps
        if not follows.all():  # steps went missing in between, so what came before them ends there
            self.sampler.add(self.storage.close(tails[~follows]))

        appended = self.storage.append(chunks, np.where(follows, tails, NO_ROW))
        self.sampler.remove(appended.slots)
        self.sampler.add(appended.ready)
        next_steps = (chunks.first_step + chunks.length).tolist()
        for index in np.flatnonzero(chunks.ending == RUNNING).tolist():
            writer.open_episodes[episodes[index]] = (int(appended.tails[index]), next_steps[index])
        writer.sequence = sequence
        self.limiter.count_insert(chunks.steps)

    def close_episodes(self, name: str) -> None:
        """For a writer that is gone: its unfinished episodes count as truncated, so that their tails are trained on."""
        if writer := self.writers.get(name):
            tails = np.array([tail for tail, _ in writer.open_episodes.values()], np.int64)
            self.sampler.add(self.storage.close(tails))
            writer.open_episodes.clear()

    def sample(self, reader: int, batches: int) -> Columns:
        """Each column as [batches, batch size, ...]."""
        slots, odds = self.sampler.draw(batches, self._batch_size)
        windows = self.storage.windows(slots.ravel())
        first = self._window.burn_in + 1
        trained = int(np.count_nonzero(windows["valid"][:, first : first + self._window.trained]))
        self.limiter.count_sample(reader, trained)
        self.counters["sampled_steps"] += trained
        columns = {name: column.reshape(*slots.shape, *column.shape[1:]) for name, column in windows.items()}
        columns["key"] = self.storage.ids(slots)
        if odds is not None:
            columns["odds"] = odds.astype(np.float32)
        return columns

    def take_feedback(self, instance: int, feedback: Columns) -> None:
        self._check_feedback(feedback)
        keys = feedback["key"]
        slots = keys % self.storage.capacity
        current = (keys >= self.storage.oldest_id) & (keys < self.storage.written) & self.sampler.holds[slots]
        current &= instance == self.instance
        self.counters["stale_feedback"] += len(keys) - int(np.count_nonzero(current))
        if "priority" in feedback:
            self.sampler.update(slots[current], feedback["priority"][current])
        if "state" in feedback:
            self.storage.refresh_states(slots[current], feedback["state"][current])

    def _check_feedback(self, feedback: Columns) -> None:
        allowed = {"key": Column((), "int64"), "priority": Column((), "float32")}
        if "state" in self.layout.per_observation:
            allowed["state"] = self.layout.per_observation["state"]
        if "key" not in feedback or feedback.keys() - allowed.keys():
            raise MessageError(f"feedback holds key, and may hold only {', '.join(allowed)}")
        check_shapes(feedback, {name: allowed[name] for name in feedback}, feedback["key"].size)
        if problem := find_bad_value(feedback, self.layout.spec):
            raise MessageError(problem)
        if "priority" in feedback and (feedback["priority"] < 0).any():
            raise MessageError("priority holds a negative value")

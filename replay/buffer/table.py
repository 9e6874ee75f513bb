"""Replay proper: storage, a sampler and a limiter, joined."""

from collections.abc import Iterable

import numpy as np

from common.config import Config
from common.data.chunks import RUNNING, Chunks
from common.data.codec import Array, Columns
from common.data.layout import Column, Layout, check_shapes, find_bad_value
from common.errors import MessageError
from replay.base_table import MAX_OPEN_EPISODES, BaseTable, Origin, Writer
from replay.buffer.limiter import RateLimiter
from replay.buffer.samplers import make_sampler
from replay.buffer.storage import NO_ROW, Storage


class Table(BaseTable):
    def __init__(self, config: Config, layout: Layout, seed: int) -> None:
        super().__init__(config, layout)
        self.storage = Storage(layout, config.window, self.capacity)
        self.sampler = make_sampler(config.replay, self.capacity, np.random.default_rng(seed))
        self.limiter = RateLimiter(config.replay.samples_per_insert, config.replay.min_size, config.replay.slack)

    @property
    def rows(self) -> int:
        return self.storage.rows

    @property
    def size(self) -> int:
        return self.sampler.size

    def set_readers(self, readers: Iterable[int]) -> None:
        self.limiter.set_readers(readers)

    def resume(self, first: int, written: int, inserted: int, writers: dict[str, Writer]) -> None:
        """After the rows from `first` to `written` were loaded into its storage. Priorities start level."""
        self.writers, self.limiter.inserted = writers, inserted if written > first else 0
        tails = [tail for writer in writers.values() for tail, _ in writer.open_episodes.values()]
        self.sampler.add(self.storage.relink(first, written, np.array(tails, np.int64)))

    def may_insert(self) -> bool:
        # Until some window is whole, only more inserts can make one so.
        return self.limiter.may_insert() or not self.sampler.size

    def may_sample(self, reader: int) -> bool:
        return self.limiter.may_sample(reader) and self.sampler.size > 0

    def _store(self, name: str, chunks: Chunks, origin: Origin) -> None:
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
            self._admit(self.storage.close(tails[~follows]))

        appended = self.storage.append(chunks, np.where(follows, tails, NO_ROW))
        self.sampler.remove(appended.slots)
        self._admit(appended.ready)
        next_steps = (chunks.first_step + chunks.length).tolist()
        for index in np.flatnonzero(chunks.ending == RUNNING).tolist():
            writer.open_episodes[episodes[index]] = (int(appended.tails[index]), next_steps[index])
        self.limiter.count_insert(chunks.steps)

    def close_episodes(self, name: str) -> None:
        """Its unfinished episodes count as truncated, so that their tails are trained on."""
        if writer := self.writers.get(name):
            tails = np.array([tail for tail, _ in writer.open_episodes.values()], np.int64)
            self._admit(self.storage.close(tails))
            writer.open_episodes.clear()

    def sample(self, reader: int, batches: int) -> Columns:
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

    def _admit(self, starts: Array) -> None:
        self.sampler.add(starts)
        if "priority" in self.layout.per_step:
            self.sampler.update(starts, self.storage.first_priorities(starts))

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

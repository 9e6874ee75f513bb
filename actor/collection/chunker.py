"""Turns ticks, which hold one step of many agents, into chunks, which hold many steps of one."""

import numpy as np

from actor.collection.priorities import first_priorities
from actor.environments.interface import Rows, Tick
from common.config import Config
from common.data.chunks import RUNNING, TERMINATED, TRUNCATED, Chunks
from common.data.codec import Columns
from common.data.layout import Layout


class Chunker:
    """A tick only appends its arrays to a log. Sorting that by episode is done once for each message."""

    def __init__(self, config: Config, layout: Layout) -> None:
        self.steps = 0
        """About how many `take` would give: the newest action of each agent still awaits its result."""
        self._config, self._layout = config, layout
        self._decided = layout.decided | {
            name: each for name, each in layout.per_observation.items() if name == "state"
        }
        self._log: list[tuple[Rows, Columns]] = []
        self._endings: dict[int, int] = {}
        self._next_steps: dict[int, int] = {}

    def add_decisions(self, rows: Rows, decisions: Columns) -> None:
        self._log.append((rows, decisions))
        self.steps += len(rows.episodes)

    def add_endings(self, tick: Tick, final: Columns) -> None:
        """`final` is what the policy makes of the final observations, if anything is needed."""
        if tick.ended:
            self.add_last_observations(tick.ended, final)
            self._endings |= {
                outcome.episode: TERMINATED if outcome.terminated else TRUNCATED for outcome in tick.outcomes
            }
        for episode in tick.lost:
            self._endings[episode] = TRUNCATED

    def add_last_observations(self, rows: Rows, known: Columns | None = None) -> None:
        blank = {name: column.zeros(len(rows.episodes)) for name, column in self._decided.items()}
        self._log.append((rows, blank | (known or {})))

    def take(self, closing: bool = False, undecided: Rows | None = None) -> Chunks | None:
        """All whole steps so far, if there are any. `closing` truncates every episode under way.

        `undecided` completes the newest steps with observations that have yet to be acted on.
        """
        if undecided:
            self.add_last_observations(undecided)
        if not self._log:
            return None
        rows = Rows.joined([rows for rows, _ in self._log])
        decisions = {name: np.concatenate([decided[name] for _, decided in self._log]) for name in self._decided}
        order = np.argsort(rows.episodes, kind="stable")
        episodes, firsts, counts = np.unique(rows.episodes[order], return_index=True, return_counts=True)
        numbers, lengths = episodes.tolist(), (counts - 1).astype(np.int32)
        endings = np.array(
            [self._endings.get(number, TRUNCATED if closing else RUNNING) for number in numbers], np.int8
        )
        first_steps = np.array([self._next_steps.get(number, 0) for number in numbers], np.int64)

        # Each running episode's last row is also the first of its next chunk.
        running = endings == RUNNING
        awaited = running & ~np.isin(episodes, undecided.episodes) if undecided else running
        carried = order[(firsts + lengths)[awaited]]
        self._log = [(rows.select(carried), {name: array[carried] for name, array in decisions.items()})]
        self._next_steps = dict(zip(episodes[running].tolist(), (first_steps + lengths)[running].tolist(), strict=True))
        self._endings, self.steps = {}, 0

        sent = (lengths > 0) | (~running & (first_steps > 0))
        if not sent.any():
            return None
        endings[sent & (lengths == 0)] = TRUNCATED
        position = np.arange(len(order)) - np.repeat(firsts, counts)
        observed, acted, rewarded = (
            order[np.repeat(sent, counts)],
            order[position < np.repeat(lengths, counts)],
            order[position > 0],
        )
        arrays = rows.observed | decisions
        columns = {name: arrays[name][observed] for name in self._layout.per_observation}
        columns |= {name: decisions[name][acted] for name in self._layout.per_step if name in decisions}
        columns["reward"] = rows.reward[rewarded].astype(np.float32)
        chunks = Chunks(episodes[sent], first_steps[sent], lengths[sent], endings[sent], columns)
        if "value" in decisions:
            config, values = self._config, decisions["value"][observed]
            gamma, n = config.algorithm.gamma, config.window.lookahead
            columns["priority"] = first_priorities(chunks, values, gamma, n, config.env.reward_scale)
        return chunks

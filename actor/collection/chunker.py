"""Turns ticks, which hold one step of many agents, into chunks, which hold many steps of one."""

from typing import NamedTuple

import numpy as np

from actor.collection.priorities import first_priorities
from actor.environments.interface import Rows, Tick
from common.config import Config
from common.data.chunks import RUNNING, TERMINATED, TRUNCATED, Chunks
from common.data.codec import Array, Columns
from common.data.episode_rows import EpisodeRows
from common.data.layout import Layout


class _Episodes(NamedTuple):
    """The log, grouped by episode. Every array but `order` has one entry for each episode."""

    order: Array
    """The log's row numbers, sorted by episode and then by time."""
    numbers: Array
    starts: Array
    """Where each episode begins in `order`."""
    lengths: Array
    """Its whole steps, which are one fewer than its rows."""
    first_steps: Array
    """How many of its steps were taken out of the log before."""
    endings: Array


class Chunker:
    """Keeps a log of what agents saw and did, and cuts it into one chunk for each episode.

    A row of the log holds an observation, the reward that came with it and the action that was then chosen. Adding
    a tick only appends references to its arrays, so they must not change afterwards. Sorting and copying are done
    once for each message, in `take`. Only the acting thread uses a chunker, so it takes no locks.
    """

    def __init__(self, config: Config, layout: Layout) -> None:
        self.steps = 0
        """About how many steps `take` would give. Each agent's newest action still awaits its result."""
        needs = config.needs
        self._layout = layout
        self._priority_discount = needs.priority_discount
        self._n_step = needs.window.lookahead
        self._reward_scale = config.env.reward_scale
        self._reward_limit = config.env.clip_rewards or np.inf
        self._decided = layout.decided
        if "state" in layout.per_observation:
            self._decided["state"] = layout.per_observation["state"]
        self._log: list[tuple[Rows, Columns]] = []
        self._ended: list[tuple[Array, Array]] = []  # episodes, and whether each terminated
        self._taken = EpisodeRows()  # how many `steps` of each running episode were taken out before

    def add_decisions(self, rows: Rows, decisions: Columns) -> None:
        """Logs what some agents observed, with the policy's outputs for them."""
        self._log.append((rows, decisions))
        self.steps += len(rows.episodes)

    def add_endings(self, tick: Tick, final: Columns) -> None:
        """Logs the episodes that ended or were lost. `final` holds any policy outputs for the final observations."""
        if tick.ended:
            ended = tick.ended
            terminated = tick.terminated()
            if tick.lost:  # where the last observation is unknown, the step that led to it is left out
                known = ~np.isin(ended.episodes, tick.lost)
                ended = ended.select(known)
                terminated = terminated[known]
                final = {name: array[known] for name, array in final.items()}
            self.add_last_observations(ended, final)
            self._ended.append((ended.episodes, terminated))
        if tick.lost:
            self._ended.append((np.array(tick.lost, np.int64), np.zeros(len(tick.lost), bool)))

    def add_last_observations(self, rows: Rows, known: Columns | None = None) -> None:
        """Logs observations that were not acted on. Policy outputs that are not `known` are logged as zeros."""
        blank = {name: column.zeros(len(rows.episodes)) for name, column in self._decided.items()}
        self._log.append((rows, blank | (known or {})))

    def take(self, closing: bool = False, undecided: Rows | None = None) -> Chunks | None:
        """Removes all whole steps from the log, and returns them as chunks, or None if there are none.

        `closing` truncates every episode under way. `undecided` holds observations that have yet to be acted on, and
        completes the newest steps with them.

        For example, episode 7 has chosen three actions, and episode 8 terminated after one:

            log row        0  1  2  3  4
            its episode    7  8  8  7  7

                           episode 7   episode 8
            observations   0  3  4     1  2         every row
            actions        0  3        1            all but the last row
            rewards           3  4        2         all but the first row

        So the chunks have 2 steps and 1. Row 4's action has no result yet, so that row stays in the log, and will
        also be the first of episode 7's next chunk. The cost is one sort, and two copies of each column.
        """
        if undecided:
            self.add_last_observations(undecided)
        if not self._log:
            return None
        rows = Rows.joined([rows for rows, _ in self._log])
        decisions = {name: np.concatenate([decided[name] for _, decided in self._log]) for name in self._decided}
        episodes = self._group_by_episode(rows, closing)
        self._restart_log(rows, decisions, episodes, undecided)
        return self._gather_chunks(rows, decisions, episodes)

    def _group_by_episode(self, rows: Rows, closing: bool) -> _Episodes:
        order = np.argsort(rows.episodes, kind="stable")
        by_episode = rows.episodes[order]
        starts = np.flatnonzero(np.diff(by_episode, prepend=by_episode[:1] - 1))
        counts = np.diff(starts, append=len(order))
        numbers = by_episode[starts]
        endings = np.full(len(numbers), TRUNCATED if closing else RUNNING, np.int8)
        if self._ended:
            ended, terminated = map(np.concatenate, zip(*self._ended, strict=True))
            known = EpisodeRows()
            known.write(ended, {"ending": np.where(terminated, TERMINATED, TRUNCATED)})
            known.read(numbers, into={"ending": endings})
        first_steps = np.zeros(len(numbers), np.int64)
        self._taken.read(numbers, into={"steps": first_steps})
        return _Episodes(order, numbers, starts, (counts - 1).astype(np.int32), first_steps, endings)

    def _restart_log(self, rows: Rows, decisions: Columns, episodes: _Episodes, undecided: Rows | None) -> None:
        """Empties the log but for each running episode's last row, with which its next chunk begins."""
        running = episodes.endings == RUNNING
        carries_over = running
        if undecided:  # these rows will be logged again when they are acted on
            carries_over = running & ~np.isin(episodes.numbers, undecided.episodes)
        kept = episodes.order[(episodes.starts + episodes.lengths)[carries_over]]
        self._log = [(rows.select(kept), {name: array[kept] for name, array in decisions.items()})]
        self._taken = EpisodeRows()
        self._taken.write(episodes.numbers[running], {"steps": (episodes.first_steps + episodes.lengths)[running]})
        self._ended = []
        self.steps = 0

    def _gather_chunks(self, rows: Rows, decisions: Columns, episodes: _Episodes) -> Chunks | None:
        order, numbers, starts, lengths, first_steps, endings = episodes
        # An episode with no new step is sent only to tell replay, which holds its earlier steps, that it is over.
        sent = (lengths > 0) | ((endings != RUNNING) & (first_steps > 0))
        if not sent.any():
            return None
        endings[sent & (lengths == 0)] = TRUNCATED

        counts = lengths + 1
        position = np.arange(len(order)) - np.repeat(starts, counts)  # of each row within its episode
        observation_rows = order[np.repeat(sent, counts)]
        action_rows = order[position < np.repeat(lengths, counts)]
        reward_rows = order[position > 0]

        arrays = rows.observed | decisions
        columns = {name: arrays[name].take(observation_rows, axis=0) for name in self._layout.per_observation}
        for name in self._layout.per_step:
            if name in decisions:
                columns[name] = decisions[name].take(action_rows, axis=0)
        columns["reward"] = rows.reward[reward_rows].astype(np.float32)
        chunks = Chunks(numbers[sent], first_steps[sent], lengths[sent], endings[sent], columns)
        if self._priority_discount is not None:
            values = decisions["value"][observation_rows]
            rewards = columns["reward"].clip(-self._reward_limit, self._reward_limit) * self._reward_scale
            columns["priority"] = first_priorities(chunks, rewards, values, self._priority_discount, self._n_step)
        return chunks

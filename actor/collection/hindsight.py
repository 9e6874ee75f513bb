"""Gives each step other goals, which its episode went on to achieve (Andrychowicz et al. 2017).

`common/data/goals.py` describes the columns that this adds.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from common.config import Config
from common.data.chunks import RUNNING, TERMINATED, Chunks
from common.data.codec import Array, Columns
from common.data.goals import ACHIEVED, DESIRED, GOALS, LENGTHS, REWARDS
from common.data.layout import Layout

# A step of a longer episode is sent once this many steps follow it, so that its goals come from those.
_LOOKS_AHEAD = 256


class GoalTask(Protocol):
    """What is needed of the environment. Goals are [N, *goal], and `infos` is [N] objects."""

    def rewards(self, achieved: Array, desired: Array, infos: Array) -> Array:
        """Gives the reward of each step that achieved one goal where the other was desired, as [N]."""

    def terminations(self, achieved: Array, desired: Array, infos: Array) -> Array | None:
        """Says whether each such step would terminate its episode, or gives None if the environment cannot say."""

    def compare(self, achieved: Array, desired: Array, infos: Array, given: Array) -> None:
        """Checks `rewards` against those that the environment gave for steps with their real goals."""

    def take_infos(self, episode: int, steps: int) -> list[Mapping[str, Any]]:
        """Gives the infos of an episode's next steps."""


@dataclass
class _Episode:
    """The steps of one episode that have not been sent."""

    first_step: int
    columns: Columns
    infos: list[Mapping[str, Any]]


class _Sent(NamedTuple):
    episode: int
    first_step: int
    length: int
    ending: int
    columns: Columns


class Hindsight:
    """Holds back each episode's steps until their future is known."""

    def __init__(self, config: Config, layout: Layout, task: GoalTask, random: np.random.Generator) -> None:
        self._layout = layout.without_hindsight
        self._goals = config.replay.hindsight_goals
        self._window_steps = config.needs.window.steps
        self._stride = config.needs.window.trained
        self._ahead = max(_LOOKS_AHEAD, self._window_steps)
        self._task = task
        self._random = random
        self._held: dict[int, _Episode] = {}
        self.steps = 0
        """How many steps it is holding back."""

    def pass_on(self, chunks: Chunks | None) -> Chunks | None:
        """Takes in chunks as they were played, and gives those steps that now have their goals, if there are any."""
        sent = []
        step = 0
        for index in range(len(chunks.length)) if chunks else ():
            assert chunks is not None
            episode, length, ending = (int(each[index]) for each in (chunks.episode, chunks.length, chunks.ending))
            held = self._extend(episode, chunks, index, step)
            step += length
            count = len(held.infos)
            if ending != RUNNING:
                sent.append(self._release(episode, count, ending))
                del self._held[episode]
            elif count >= 2 * self._ahead:
                sent.append(self._release(episode, count - self._ahead, ending))
        self.steps = sum(len(held.infos) for held in self._held.values())
        return _joined(sent) if sent else None

    def _extend(self, episode: int, chunks: Chunks, index: int, step: int) -> _Episode:
        """Adds the chunk at `index`, whose first step is row `step` of the step columns."""
        length = int(chunks.length[index])
        observations = slice(step + index, step + index + length + 1)
        columns = {name: chunks.columns[name][observations] for name in self._layout.per_observation}
        columns |= {name: chunks.columns[name][step : step + length] for name in self._layout.per_step}
        infos = self._task.take_infos(episode, length)
        if held := self._held.get(episode):
            for name, column in columns.items():
                repeated = int(name in self._layout.per_observation)
                held.columns[name] = np.concatenate([held.columns[name], column[repeated:]])
            held.infos += infos
            return held
        return self._held.setdefault(episode, _Episode(int(chunks.first_step[index]), columns, infos))

    def _release(self, episode: int, steps: int, ending: int) -> _Sent:
        """Takes an episode's first steps out of those that are held, and adds their goals."""
        held = self._held[episode]
        columns = {
            name: column[: steps + (name in self._layout.per_observation)] for name, column in held.columns.items()
        }
        columns |= self._other_goals(held, steps + 1, ending == TERMINATED)
        self._held[episode] = _Episode(
            held.first_step + steps, {name: column[steps:] for name, column in held.columns.items()}, held.infos[steps:]
        )
        return _Sent(episode, held.first_step, steps, ending, columns)

    def _other_goals(self, held: _Episode, rows: int, terminated: bool) -> Columns:
        """Gives the columns of hindsight for the first `rows` observations.

        Step t leads to observation t + 1, so the goals of observation t are drawn from t + 1 to the last. What is
        given to an observation that starts no window is never read.
        """
        count = len(held.infos)
        achieved = held.columns[ACHIEVED][1:]  # by step
        desired = held.columns[DESIRED][:-1]
        infos = np.empty(count, object)
        infos[:] = held.infos
        self._task.compare(achieved, desired, infos, held.columns["reward"])

        starts = np.minimum(np.arange(rows), count - 1)[:, None]
        goals = achieved[self._random.integers(starts, count, (rows, self._goals))].astype(desired.dtype)
        shape = (rows, self._goals, self._window_steps)
        steps = np.broadcast_to(starts[..., None] + np.arange(self._window_steps), shape)
        starts_a_window = (held.first_step + np.arange(rows)) % self._stride == 0
        is_real = (steps < count) & starts_a_window[:, None, None]
        row, choice, _ = is_real.nonzero()
        asked = (achieved[steps[is_real]], goals[row, choice], infos[steps[is_real]])
        rewards = np.zeros(shape, np.float32)
        rewards[is_real] = self._task.rewards(*asked)

        ends = np.zeros(shape, bool)
        if (recomputed := self._task.terminations(*asked)) is not None:
            ends[is_real] = recomputed
            by_its_goal = self._task.terminations(achieved[-1:], desired[-1:], infos[-1:])
            terminated = terminated and not np.all(by_its_goal)
        if terminated:  # whatever the goal
            ends |= steps == count - 1
        lengths = np.where(ends.any(2), ends.argmax(2) + 1, 0).astype(np.int32)
        return {GOALS: goals, REWARDS: rewards, LENGTHS: lengths}


def _joined(sent: list[_Sent]) -> Chunks:
    episodes, first_steps, lengths, endings, columns = zip(*sent, strict=True)
    return Chunks(
        np.array(episodes, np.int64),
        np.array(first_steps, np.int64),
        np.array(lengths, np.int32),
        np.array(endings, np.int8),
        {name: np.concatenate([each[name] for each in columns]) for name in columns[0]},
    )

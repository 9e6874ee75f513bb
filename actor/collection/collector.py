"""The acting loop, without a network: observe, act, step, and keep a record."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from actor.collection.chunker import Chunker
from actor.collection.hindsight import Hindsight
from actor.environments.interface import Environment, Outcome, Rows, Tick
from common.config import Config
from common.config.tasks import Task
from common.data.chunks import Chunks
from common.data.codec import Columns
from common.data.layout import Layout, check_shapes, extra_columns
from common.errors import InputError, MessageError
from common.policy.agents import Agents
from common.policy.exported import Version
from common.policy.runtime import LearnerAwayError, Runtime

if TYPE_CHECKING:
    from actor.environments.gymnasium.goals import Goals

_REPORTED_EPISODES = 1000  # for curves, the newest of each heartbeat are enough


@dataclass(eq=False)
class Lane:
    """One environment, with its agents and its last tick. There is no tick until it has been reset."""

    environment: Environment
    agents: Agents
    tick: Tick | None = None

    @property
    def is_deciding(self) -> bool:
        """Whether some agent is waiting for an action."""
        return self.tick is not None and len(self.tick.deciding.episodes) > 0


class Collector:
    """Plays a policy in an environment with exploration, and logs every step in its `chunker`."""

    def __init__(
        self,
        environment: Environment,
        config: Config,
        seed: int,
        copies: int | None = None,
        goals: "Goals | None" = None,
    ) -> None:
        """`copies` is how many the environment has, if that is not `env.copies`. `goals` is for `replay.hindsight`."""
        self._random = np.random.default_rng(seed)
        self.agents = Agents.exploring(config, environment.spec, self._random)
        layout = Layout.of(config, environment.spec)
        self.chunker = Chunker(config, layout.without_hindsight)
        self._goals = goals
        self._hindsight = goals and Hindsight(config, layout, goals, np.random.default_rng([seed, 2]))
        needs = config.needs
        self._gives_priorities = needs.priority_discount is not None
        self._extra_columns = extra_columns(needs)
        self.oldest_version = Version()
        """The version of the policy that took the first of the steps in the chunker."""
        self._outcomes: deque[tuple[int, Sequence[Outcome]]] = deque(maxlen=_REPORTED_EPISODES)  # by tick, with lesson
        self.lesson = 0
        self._config = config
        self._task: Task | None = None  # until a lesson is begun, the environment is played as it was opened
        # Whole episodes are played in waves, so that none is started until the actor can see it through.
        self._wave = (copies or config.env.copies) if config.env.abilities.whole_episodes else None
        self._lanes = [Lane(environment, self.agents)]

    @property
    def in_episode(self) -> bool:
        """Whether some agent is waiting for an action."""
        return any(lane.is_deciding for lane in self._lanes)

    @property
    def unsent_steps(self) -> int:
        """About how many steps have been played and not yet taken."""
        return self.chunker.steps + (self._hindsight.steps if self._hindsight else 0)

    def begin_lesson(self, lesson: int) -> None:
        """Plays this lesson from the next reset on. Call `cut_off` first, if episodes are under way."""
        self.lesson = lesson
        self._task = self._config.training_task(lesson)

    def advance(self, policy: Runtime) -> Tick:
        """Acts for the agents that are waiting, steps the environment once and returns its tick.

        The first call, and the first after `cut_off`, resets the environment instead.
        """
        return self._advance(self._lanes[0], policy)

    def take_outcomes(self) -> list[tuple[int, Outcome]]:
        """Returns the newest episodes that have ended since the last call, each with its lesson.

        One other thread than the acting one may call this.
        """
        ticks = [self._outcomes.popleft() for _ in range(len(self._outcomes))]
        newest_first = ((lesson, each) for lesson, outcomes in reversed(ticks) for each in reversed(outcomes))
        return list(islice(newest_first, _REPORTED_EPISODES))[::-1]

    def take(self, closing: bool = False) -> Chunks | None:
        """Returns the steps that are ready to be sent, or None. `closing` truncates every episode under way."""
        chunks = self.chunker.take(closing)
        if not (self._hindsight and self._goals):
            return chunks
        chunks = self._hindsight.pass_on(chunks)
        self._goals.keep_only(
            {each for lane in self._lanes if lane.tick for each in lane.tick.deciding.episodes.tolist()}
        )
        return chunks

    def take_rollout(self) -> Chunks | None:
        """Returns every step so far, the newest too, so that the next rollout has none of this policy's."""
        undecided = [lane.tick.deciding for lane in self._lanes if lane.tick]
        return self.chunker.take(undecided=Rows.joined(undecided) if undecided else None)

    def cut_off(self) -> Chunks | None:
        """Truncates the episodes under way and returns all unsent steps. The next `advance` starts new ones."""
        for lane in self._lanes:
            if lane.tick is not None:
                self.chunker.add_last_observations(lane.tick.deciding)
            lane.tick = None
            lane.agents.forget_all()
        return self.take(closing=True)

    def _advance(self, lane: Lane, policy: Runtime) -> Tick:
        if lane.tick is None or (self._wave and not lane.is_deciding):
            lane.tick = lane.environment.reset(int(self._random.integers(2**63)), self._wave, self._task)
            return lane.tick
        rows = lane.tick.deciding
        decisions = {}
        if len(rows.episodes):
            decisions = self._decide(lane, policy, rows)
            if not self.chunker.steps:
                self.oldest_version = policy.version
                self._check_extra_columns(decisions, len(rows.episodes))
            self.chunker.add_decisions(rows, decisions)
        lane.tick = None  # if the step raises, these rows are already in the chunker
        tick = lane.environment.step(decisions)
        lane.tick = tick
        if tick.ended or tick.lost:
            self.chunker.add_endings(tick, self._final_values(lane.agents, policy, tick))
            lane.agents.forget(tick.lost)
        if tick.ended:
            lane.agents.forget(tick.ended.episodes)
            self._outcomes.append((self.lesson, tick.outcomes))
        return tick

    def _decide(self, lane: Lane, policy: Runtime, rows: Rows) -> Columns:
        return lane.agents.act(policy, rows.episodes, rows.observed)

    def _check_extra_columns(self, decisions: Columns, rows: int) -> None:
        """Checks once for each message that the graph gives what its algorithm declared."""
        try:
            check_shapes(decisions, self._extra_columns, rows)
        except MessageError as error:
            raise InputError(f"the policy's outputs do not match the algorithm's extra columns: {error}") from None

    def _final_values(self, agents: Agents, policy: Runtime, tick: Tick) -> Columns:
        """Returns the value of each final observation, if a truncated episode's priorities must bootstrap from it."""
        if self._gives_priorities and tick.ended and not tick.terminated().all():
            with suppress(LearnerAwayError):  # they only set first priorities
                return {"value": agents.act(policy, tick.ended.episodes, tick.ended.observed)["value"]}
        return {}

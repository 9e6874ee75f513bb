"""The acting loop, without a network: observe, act, step, and keep a record."""

from collections import deque
from contextlib import suppress

import numpy as np

from actor.collection.chunker import Chunker
from actor.environments.interface import Environment, Outcome, Tick
from common.config import Config
from common.data.chunks import Chunks
from common.data.codec import Columns
from common.data.layout import Layout
from common.policy.agents import Agents
from common.policy.exported import Version
from common.policy.runtime import LearnerAwayError, Runtime


class Collector:
    def __init__(self, environment: Environment, config: Config, seed: int) -> None:
        self._random = np.random.default_rng(seed)
        self.agents = Agents.exploring(config, environment.spec, self._random)
        layout = Layout.of(config, environment.spec)
        self.chunker, self._needs_values = Chunker(config, layout), "value" in layout.decided
        self.oldest_version = Version()
        """Of the policy that took the first of the steps in the chunker."""
        self.outcomes: deque[Outcome] = deque(maxlen=1000)  # for curves, the newest of a heartbeat are enough
        self._environment = environment
        self._tick: Tick | None = None

    def advance(self, policy: Runtime) -> Tick:
        if self._tick is None:
            self._tick = self._environment.reset(int(self._random.integers(2**63)))
            return self._tick
        rows, decisions = self._tick.deciding, {}
        if len(rows.episodes):
            decisions = self.agents.act(policy, rows.episodes, rows.observed)
            if not self.chunker.steps:
                self.oldest_version = policy.version
            self.chunker.add_decisions(rows, decisions)
        self._tick = None  # if the step raises, these rows are already in the chunker
        tick = self._tick = self._environment.step(decisions)
        if tick.ended or tick.lost:
            self.chunker.add_endings(tick, self._final_values(policy, tick) if self._needs_values else {})
            self.agents.forget([*tick.lost, *(outcome.episode for outcome in tick.outcomes)])
            self.outcomes.extend(tick.outcomes)
        return tick

    def take_rollout(self) -> Chunks | None:
        """Every step so far, the newest too, so that the next rollout holds none of this policy's."""
        return self.chunker.take(undecided=self._tick.deciding if self._tick else None)

    def cut_off(self) -> Chunks | None:
        """Truncates the episodes under way and gives all that is unsent. The next `advance` starts new ones."""
        if self._tick is not None:
            self.chunker.add_last_observations(self._tick.deciding)
        self._tick = None
        self.agents.forget_all()
        return self.chunker.take(closing=True)

    def _final_values(self, policy: Runtime, tick: Tick) -> Columns:
        if tick.ended and not all(outcome.terminated for outcome in tick.outcomes):
            with suppress(LearnerAwayError):  # they only set first priorities
                return {"value": self.agents.act(policy, tick.ended.episodes, tick.ended.observed)["value"]}
        return {}

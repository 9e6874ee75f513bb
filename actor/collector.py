"""The acting loop, without a network: observe, act, step, and keep a record."""

from collections import deque

import numpy as np

from actor.chunker import Chunker
from actor.environments.interface import Environment, Outcome, Tick
from common.agents import Agents, Noise
from common.chunks import Chunks
from common.config import Config
from common.layout import Layout
from common.policy import Runtime


class Collector:
    def __init__(self, environment: Environment, config: Config, seed: int) -> None:
        self._random = np.random.default_rng(seed)
        noise = Noise(environment.spec, self._random, config.actor.noise_correlation or 0)
        self.agents = Agents(environment.spec, config.network.state_size, noise, deterministic=False)
        self.chunker = Chunker(Layout.of(config, environment.spec))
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
            self.chunker.add_decisions(rows, decisions)
        self._tick = None  # if the step raises, these rows are already in the chunker
        tick = self._tick = self._environment.step(decisions)
        if tick.ended or tick.lost:
            self.chunker.add_endings(tick)
            self.agents.forget([*tick.lost, *(outcome.episode for outcome in tick.outcomes)])
            self.outcomes.extend(tick.outcomes)
        return tick

    def cut_off(self) -> Chunks | None:
        """Truncates the episodes under way and gives all that is unsent. The next `advance` starts new ones."""
        if self._tick is not None:
            self.chunker.add_last_observations(self._tick.deciding)
        self._tick = None
        self.agents.forget_all()
        return self.chunker.take(closing=True)

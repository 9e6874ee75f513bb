"""Scores one policy, a tick at a time, so that an actor can fit it between its other work."""

import numpy as np

from actor.environments.interface import Environment, Outcome, Tick
from common.agents import Agents, Noise
from common.policy import Runtime


class Evaluation:
    """Counts the first episodes to start. Counting the first to finish would favour short ones."""

    def __init__(
        self, environment: Environment, policy: Runtime, state_size: int, episodes: int, seed: int, sample: bool = False
    ) -> None:
        self.outcomes: list[Outcome] = []
        self._environment, self._policy, self._wanted = environment, policy, episodes
        noise = Noise(environment.spec, np.random.default_rng([seed, 1]))
        self._agents = Agents(environment.spec, state_size, noise, deterministic=not sample)
        self._counted: set[int] = set()
        self._tick = environment.reset(seed, episodes)
        self._seen: set[int] = set()
        self._lost = 0

    @property
    def done(self) -> bool:
        return len(self.outcomes) >= self._wanted

    @property
    def is_hopeless(self) -> bool:
        return self._lost > 10 + 3 * self._wanted

    def advance(self) -> Tick:
        rows = self._tick.deciding
        for episode in rows.episodes.tolist():
            if episode not in self._seen and len(self._counted) < self._wanted:
                self._counted.add(episode)
            self._seen.add(episode)
        actions = self._agents.act(self._policy, rows.episodes, rows.observed) if len(rows.episodes) else {}
        tick = self._tick = self._environment.step(actions)
        self.outcomes += [outcome for outcome in tick.outcomes if outcome.episode in self._counted]
        self._counted.difference_update(tick.lost)
        self._lost += len(tick.lost)
        self._agents.forget([*tick.lost, *(outcome.episode for outcome in tick.outcomes)])
        return tick

"""Scores one policy, a tick at a time, so that an actor can fit it between its other work."""

import numpy as np

from actor.collection.statistics import Statistics
from actor.environments.interface import Environment, Outcome, Tick
from common.config import Config
from common.policy.agents import Agents
from common.policy.runtime import Runtime


class Evaluation:
    """Plays a policy until it has the outcomes of `episodes` episodes.

    It counts the first episodes to start, since counting the first to finish would favour short ones.

    In a Unity scene, agents that end early start again at once. So it is played in waves:
    after each reset, one episode counts for each agent. There may then be more episodes than were asked for.
    """

    def __init__(
        self,
        environment: Environment,
        policy: Runtime,
        config: Config,
        episodes: int,
        seed: int,
        sample: bool = False,
        lesson: int | None = None,
    ) -> None:
        """`lesson` is the one to play, if that is not the last."""
        self.outcomes: list[Outcome] = []
        self.statistics = Statistics()
        self.steps = 0
        self.lost = 0
        """Episodes that would have counted, had the environment not failed. Others are played in their place."""
        self._task = config.evaluation_task(lesson)
        self._environment = environment
        self._policy = policy
        self._wanted = episodes
        self._seed = seed
        self._in_waves = not config.env.abilities.starts_on_demand
        self._agents = Agents.of(config, environment.spec, np.random.default_rng([seed, 1]), sample)
        self._all_lost = 0
        self._most_under_way = 0
        self._tick: Tick
        self._begin_wave()

    @property
    def done(self) -> bool:
        """Says whether enough episodes have finished, and none that counts is still under way."""
        return len(self.outcomes) >= self._wanted and not self._counting

    @property
    def is_playing(self) -> bool:
        """Says whether an agent awaits an action, which none does while a failed environment is rebuilt."""
        return len(self._tick.deciding.episodes) > 0

    @property
    def is_hopeless(self) -> bool:
        """Says whether so many episodes were lost to failures that it should be given up."""
        return self._all_lost > 10 + 3 * max(self._wanted, self._most_under_way)

    def advance(self) -> Tick:
        """Acts for the agents that are waiting, steps the environment once and returns its tick."""
        rows = self._tick.deciding
        for episode in rows.episodes.tolist():
            if episode not in self._under_way and self._counts_next():
                self._counting.add(episode)
            self._under_way.add(episode)
        if self._in_waves:
            self._most_under_way = max(self._most_under_way, len(self._under_way))
        actions = self._agents.act(self._policy, rows.episodes, rows.observed) if len(rows.episodes) else {}
        tick = self._environment.step(actions)
        self._tick = tick
        self.steps += len(rows.episodes)
        if tick.outcomes or tick.statistics:
            counted = [outcome for outcome in tick.outcomes if outcome.episode in self._counting]
            self.outcomes += counted
            self.statistics.add(tick._replace(outcomes=counted).all_statistics())
        if tick.problems:  # without one, the lost are agents that have left a Unity scene
            self.lost += len(self._counting.intersection(tick.lost))
        over = [*tick.lost, *(outcome.episode for outcome in tick.outcomes)]
        self._counting.difference_update(over)
        self._under_way.difference_update(over)
        self._agents.forget(over)
        self._all_lost += len(tick.lost)
        self._vacancies += len(over)
        if self._in_waves and over and not (self._counting or self.done):
            self._begin_wave()
        return tick

    def _begin_wave(self) -> None:
        self._counting: set[int] = set()
        self._under_way: set[int] = set()
        self._vacancies = 0
        self._agents.forget_all()
        self._tick = self._environment.reset(self._seed, self._wanted, self._task)

    def _counts_next(self) -> bool:
        """Decides whether an episode that has just started counts towards the score."""
        if not self._in_waves:
            return len(self.outcomes) + len(self._counting) < self._wanted
        # Ids change, so an episode that starts after another has ended is taken to be the same agent's.
        is_successor = self._vacancies > 0
        self._vacancies = max(0, self._vacancies - 1)
        return not is_successor and len(self.outcomes) < self._wanted


def successes(outcomes: list[Outcome], config: Config) -> list[bool]:
    """Returns whether each episode succeeded, or nothing if neither config nor environment defines success."""
    if (threshold := config.evaluation.success_return) is not None:
        return [outcome.total_reward >= threshold for outcome in outcomes]
    if all(outcome.success is None for outcome in outcomes):
        return []
    return [bool(outcome.success) for outcome in outcomes]

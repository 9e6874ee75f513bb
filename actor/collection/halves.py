"""Opens an actor's training copies: as two environments where central inference is pipelined, or else as one."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

import numpy as np

from actor.environments import open_environment
from actor.environments.group import renumbered
from actor.environments.interface import Environment, Launch, Tick
from common.config import Config
from common.config.environments import GymnasiumConfig
from common.config.tasks import Task
from common.data.codec import Columns
from common.errors import InputError


@contextmanager
def open_halves(config: Config, copies: int, fallback_limit: int | None, launch: Launch) -> Iterator[list[Environment]]:
    """Yields one environment with all the copies, or two that share them."""
    env = config.training_task().env
    if config.replay.hindsight:
        from actor.environments.gymnasium.goals import as_ordinary_copies

        env = as_ordinary_copies(env)
    is_split = _should_split(config) and copies > 1
    first_copies = copies - copies // 2 if is_split else copies
    with ExitStack() as stack:
        first = stack.enter_context(closing(open_environment(env, first_copies, fallback_limit, launch)))
        if not is_split or _chose_its_own_size(config, first, first_copies):
            yield [first]
            return
        launch = replace(launch, seed=int(np.random.default_rng([launch.seed, 1]).integers(2**63)))
        second = stack.enter_context(closing(open_environment(env, copies // 2, fallback_limit, launch)))
        first.spec.require_same(second.spec, "the two halves of this actor's copies differ")
        said: set[str] = set()
        yield [_Half(first, 0, said), _Half(second, 1, said)]


def _should_split(config: Config) -> bool:
    """The halves step one after the other. `auto` splits where that should take no longer than stepping them at once.

    Copies in other processes wait side by side. What exists only as a vector environment may hold a whole GPU.
    """
    env = config.training_task().env
    choice = config.actor.pipeline
    if config.actor.inference != "central" or choice == "never" or config.replay.hindsight:
        return False
    if not isinstance(env, GymnasiumConfig) or env.abilities.whole_episodes:
        if choice == "always":
            raise InputError("actor.pipeline is always, but this environment cannot be opened twice; set it to auto")
        return False
    if choice == "always" or env.subprocess:
        return choice == "always"
    from actor.environments.vector.making import find_form

    form = find_form(env)
    return form is None or form.single is not None


def _chose_its_own_size(config: Config, environment: Environment, asked: int) -> bool:
    """Says whether this is a vector environment that did not take the number of copies, and so has them all."""
    from actor.environments.vector.choice import Chosen
    from actor.environments.vector.making import find_form

    env = config.training_task().env
    assert isinstance(env, GymnasiumConfig)
    return isinstance(environment, Chosen) and (environment.copies != asked or find_form(env) is None)


class _Half:
    """Gives one half the even episode numbers and the other the odd. What both have to say is said once."""

    def __init__(self, environment: Environment, index: int, said: set[str]) -> None:
        self.spec = environment.spec
        self._environment = environment
        self._index = index
        self._said = said

    def reset(self, seed: int, episodes: int | None = None, task: Task | None = None) -> Tick:
        return self._own(self._environment.reset(seed, episodes, task))

    def step(self, actions: Columns) -> Tick:
        return self._own(self._environment.step(actions))

    def close(self) -> None:
        self._environment.close()

    def _own(self, tick: Tick) -> Tick:
        if tick.notes or tick.doubts:
            notes = [text for text in tick.notes if text not in self._said]
            doubts = [text for text in tick.doubts if text not in self._said]
            self._said.update(notes, doubts)
            tick = tick._replace(notes=notes, doubts=doubts)
        return renumbered(tick, 2, self._index)

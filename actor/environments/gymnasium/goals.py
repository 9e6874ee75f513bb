"""Calls a goal-conditioned environment's `compute_reward` and `compute_terminated`, for hindsight replay."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

import numpy as np

from actor.environments.gymnasium.copies import GymnasiumCopies
from actor.environments.gymnasium.factory import GaveVectorError
from actor.environments.gymnasium.wrappers import layers
from actor.environments.interface import Environment
from common.config.environments import AnyEnvironment, GymnasiumConfig
from common.data.codec import Array
from common.data.layout import LARGEST_VALUE
from common.errors import InputError
from common.process.user_modules import describe_error

log = logging.getLogger(__name__)


def find_method(copies: GymnasiumCopies, name: str) -> Callable[..., Any] | None:
    """Gives the method of the outermost wrapper that has one of this name, or None."""
    env = copies.any_instance()
    return next((getattr(layer, name) for layer in layers(env) if callable(getattr(layer, name, None))), None)


class Goals:
    """Recomputes rewards with one of the `copies`. It keeps the infos of their steps, which those may depend on."""

    def __init__(self, copies: GymnasiumCopies, report: Callable[[str], None]) -> None:
        """Raises InputError if the environment has no `compute_reward`."""
        if not find_method(copies, "compute_reward"):
            raise InputError(
                "replay.hindsight needs the environment to have the method "
                "compute_reward(achieved_goal, desired_goal, info)"
            )
        self._copies = copies
        self._report = report
        self._infos: defaultdict[int, list[Mapping[str, Any]]] = defaultdict(list)
        self._one_by_one: set[str] = set()
        self._missing: set[str] = set()
        self._has_warned = False
        copies.on_observation = lambda episode, _, info: self._infos[episode].append(dict(info))

    def take_infos(self, episode: int, steps: int) -> list[Mapping[str, Any]]:
        """Gives the infos of an episode's next steps. They are empty if it was played in another process."""
        if episode not in self._infos:
            return [{}] * steps
        kept = self._infos[episode]  # its first is that of the reset, or of the last step that was taken from it
        self._infos[episode] = kept[steps:]
        return kept[1 : steps + 1]

    def keep_only(self, episodes: Collection[int]) -> None:
        """Forgets the infos of all other episodes."""
        for episode in self._infos.keys() - episodes:
            del self._infos[episode]

    def rewards(self, achieved: Array, desired: Array, infos: Array) -> Array:
        """Gives `compute_reward` for N steps."""
        rewards = self._call("compute_reward", achieved, desired, infos)
        if not (np.abs(rewards) < LARGEST_VALUE).all():
            raise InputError(f"compute_reward gave {rewards[~(np.abs(rewards) < LARGEST_VALUE)][0]}")
        return rewards

    def terminations(self, achieved: Array, desired: Array, infos: Array) -> Array | None:
        """Gives `compute_terminated` for N steps, or None if the environment has no such method."""
        if "compute_terminated" in self._missing or not find_method(self._copies, "compute_terminated"):
            return None
        try:
            return self._call("compute_terminated", achieved, desired, infos) != 0
        except NotImplementedError:  # Gymnasium-Robotics' base class declares it
            self._missing.add("compute_terminated")
            return None

    def compare(self, achieved: Array, desired: Array, infos: Array, given: Array) -> None:
        """Warns once if `compute_reward` does not give the rewards that `step` gave."""
        if self._has_warned:
            return
        computed = self.rewards(achieved, desired, infos)
        differs = ~np.isclose(computed, given, rtol=1e-3, atol=1e-4)
        if differs.any():
            self._has_warned = True
            self._report(
                f"compute_reward gives {computed[differs][0]:g} for a step whose reward was {given[differs][0]:g}, so "
                "rewards in hindsight are not the task's; if a wrapper changes rewards, give it a compute_reward too"
            )

    def _call(self, name: str, achieved: Array, desired: Array, infos: Array) -> Array:
        """Asks for all the steps at once, unless the method has once failed at that. A few are asked again singly."""
        method = find_method(self._copies, name)
        assert method is not None

        def singly(rows: Any) -> Array:
            try:
                return np.array(
                    [np.asarray(method(achieved[row], desired[row], infos[row])).item() for row in rows], float
                )
            except NotImplementedError:
                raise
            except Exception as error:
                cause = describe_error(error) + ("" if any(infos) else "; with env.subprocess, `info` is always empty")
                raise InputError(f"{name}(achieved_goal, desired_goal, info) fails: {cause}") from error

        if name not in self._one_by_one:
            try:
                answers = np.asarray(method(achieved, desired, infos), float).reshape(len(infos))
            except Exception:  # noqa: BLE001 (it takes one step at a time, or else it fails again below)
                self._one_by_one.add(name)
            else:
                checked = np.array([answers.argmin(), answers.argmax(), len(infos) - 1])
                if np.allclose(answers[checked], singly(checked), rtol=1e-4, atol=1e-6):
                    return answers
                self._one_by_one.add(name)
        return singly(range(len(infos)))


def as_ordinary_copies(config: AnyEnvironment) -> AnyEnvironment:
    """Gives the `env` section with `vector: auto` settled against the vector form, which has no `compute_reward`."""
    is_open = isinstance(config, GymnasiumConfig) and config.vector == "auto"
    return config.model_copy(update={"vector": "never"}) if is_open else config


@contextmanager
def open_goals(
    environment: Environment, config: AnyEnvironment, report: Callable[[str], None] = log.warning
) -> Iterator[Goals]:
    """Yields the goals of an open environment. If its copies are in other processes, it opens one more in this one."""
    if isinstance(environment, GymnasiumCopies):
        yield Goals(environment, report)
        return
    assert isinstance(config, GymnasiumConfig)
    try:
        spare = GymnasiumCopies(config, 1, None)
    except GaveVectorError as error:
        error.made.close()
        raise InputError("replay.hindsight needs an ordinary environment, and not a vector one") from None
    with closing(spare):
        yield Goals(spare, report)

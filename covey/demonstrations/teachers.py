"""The policies that `covey record` can play: a checkpoint's, or any function."""

import inspect
import os
import reprlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from actor.environments.gymnasium.copies import GymnasiumCopies
from actor.environments.interface import Environment, Rows
from actor.games.players import find_script
from common.config.players import absolute_source, player_kind
from common.data.codec import Columns
from common.errors import InputError
from common.policy.agents import Agents
from common.policy.batches import read_actions
from common.policy.estimates import nest
from common.policy.noise import Noise, random_actions
from common.policy.runtime import OnnxRuntime
from common.process.user_modules import describe_error
from common.runs.checkpoint import Checkpoint
from common.runs.directory import SavedCheckpoint
from common.runs.summary import Summary
from covey.demonstrations.episodes import check_legal

_RANDOM = "random"


class Teacher(Protocol):
    """Acts for any number of agents, which it knows by their episodes' numbers."""

    def act(self, rows: Rows, place: Callable[[int], str]) -> Columns:
        """Gives an action for each row. `place` names an episode and its step, for messages."""

    def forget(self, episodes: Sequence[int]) -> None:
        """Drops what it remembers of episodes that are over."""


def find_function(policy: Any) -> Any:
    """Gives the function, object or "random" that a policy stands for, or None if it is a run."""
    if isinstance(policy, str):
        kind = player_kind(policy.strip())
        if kind == "script":
            return find_script(absolute_source(policy, Path()))
        if policy.strip().endswith(".py"):
            raise InputError(f"name the function in that file too, as in {policy.strip()}:NAME")
        return _RANDOM if kind == _RANDOM else None
    if isinstance(policy, os.PathLike | Summary | SavedCheckpoint):
        return None
    if not (callable(policy) or hasattr(policy, "act")):
        raise InputError(f"policy must be a run, or a function of the observation, not {reprlib.repr(policy)}")
    return policy


class SavedTeacher:
    """Plays a checkpoint's policy."""

    def __init__(self, saved: Checkpoint, environment: Environment, random: np.random.Generator, sample: bool) -> None:
        description = saved.description
        trained = description.spec.for_environment(description.config, environment.spec)
        trained.require_same(environment.spec, "the environment is not the one that this policy was trained on")
        self._runtime = OnnxRuntime(saved.policy)
        self._agents = Agents.of(description.config, environment.spec, random, sample)

    def act(self, rows: Rows, place: Callable[[int], str]) -> Columns:
        """Gives an action for each row."""
        return self._agents.act(self._runtime, rows.episodes, rows.observed)

    def forget(self, episodes: Sequence[int]) -> None:
        """Drops the memory of these episodes."""
        self._agents.forget(episodes)


class FunctionTeacher:
    """Calls a function, or an object's `act`, on each observation. A class gets one instance for each episode."""

    def __init__(self, function: Any, environment: Environment, random: np.random.Generator) -> None:
        self._function = function
        self._spec = environment.spec
        self._noise = Noise(self._spec, random)
        self._calls: dict[int, Callable[[Any, Any], Any]] = {}
        self._observations: dict[int, Any] = {}
        if isinstance(environment, GymnasiumCopies) and self._spec.observation.parts:
            # It may read parts that no policy sees, such as text.
            environment.on_observation = lambda episode, observation, _: self._observations.update(
                {episode: observation}
            )

    def act(self, rows: Rows, place: Callable[[int], str]) -> Columns:
        """Gives an action for each row. Raises InputError if the function fails, or gives one that is not allowed."""
        spec, masks = self._spec, rows.observed.get("mask")
        if self._function is _RANDOM:
            return random_actions(spec, self._noise.draw(len(rows.episodes)), masks)
        chosen = []
        for row, episode in enumerate(rows.episodes.tolist()):
            try:
                if episode not in self._calls:
                    self._calls[episode] = self._begin_episode()
                action = self._calls[episode](
                    self._observation(rows, row, episode), None if masks is None else masks[row].copy()
                )
            except Exception as error:
                raise InputError(f"{place(episode)}: the policy failed: {describe_error(error)}") from error
            try:
                chosen.append(read_actions(spec, [action], 1))
                if masks is not None:
                    check_legal(spec, chosen[-1]["discrete"], masks[row : row + 1])
            except InputError as error:
                raise InputError(f"{place(episode)}: the policy's {str(error).removeprefix('the ')}") from None
        actions = {name: np.concatenate([each[name] for each in chosen]) for name in chosen[0]}
        if spec.continuous:  # as a policy's graph gives them
            actions["continuous"] = np.nan_to_num(actions["continuous"]).astype(np.float32)
        return actions

    def forget(self, episodes: Sequence[int]) -> None:
        """Drops the instances and observations of these episodes."""
        for episode in episodes:
            self._calls.pop(episode, None)
            self._observations.pop(episode, None)

    def _observation(self, rows: Rows, row: int, episode: int) -> Any:
        if episode in self._observations:
            return self._observations[episode]
        names = iter(self._spec.observations)
        return nest(self._spec.observation, lambda _: rows.observed[next(names)][row].copy())

    def _begin_episode(self) -> Callable[[Any, Any], Any]:
        player = self._function() if inspect.isclass(self._function) else self._function
        if callable(reset := getattr(player, "reset", None)):
            reset()
        act: Any = getattr(player, "act", player)
        if inspect.isbuiltin(act) or "action_mask" not in inspect.signature(act).parameters:
            return lambda observation, _: act(observation)
        return lambda observation, mask: act(observation, action_mask=mask)

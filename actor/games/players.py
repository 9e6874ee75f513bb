"""Players, which choose actions for the agents that are not being trained."""

import inspect
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from actor.environments.game_interface import Report
from actor.environments.gymnasium import callables, handover
from actor.environments.gymnasium.lookup import attribute
from actor.environments.interface import Rows
from actor.environments.watchdog import watchdog
from common.config.players import player_kind
from common.data.codec import Columns
from common.data.spec import EnvSpec
from common.errors import InputError, shorten, suggest
from common.policy.agents import Agents
from common.policy.batches import read_actions
from common.policy.noise import Noise, random_actions
from common.policy.runtime import Runtime
from common.process.user_modules import describe_error, import_user_module

_SCRIPT_ARGUMENTS = ("action_mask", "agent", "info", "env", "rng")


class Asked(NamedTuple):
    """One agent that needs an action."""

    report: Report
    env: Any
    """The copy of the environment that it plays in."""


class Player:
    """A player that stands still: it takes zeros, and each branch's first legal choice. The others build on it."""

    def __init__(self, spec: EnvSpec) -> None:
        self.spec = spec

    def act(self, rows: Rows, asked: Sequence[Asked]) -> Columns:
        """Returns an action for each row."""
        sizes = {"normal": self.spec.continuous, "gumbel": sum(self.spec.branches)}
        no_noise = {name: np.zeros((len(asked), size), np.float32) for name, size in sizes.items() if size}
        return random_actions(self.spec, no_noise, rows.observed.get("mask"))

    def forget(self, episodes: Sequence[int]) -> None:
        """Drops what it remembers of these episodes."""


class RandomPlayer(Player):
    """Takes random legal actions."""

    def __init__(self, spec: EnvSpec, random: np.random.Generator) -> None:
        super().__init__(spec)
        self._noise = Noise(spec, random)

    def act(self, rows: Rows, asked: Sequence[Asked]) -> Columns:
        """Returns a random action for each row."""
        return random_actions(self.spec, self._noise.draw(len(asked)), rows.observed.get("mask"))


class NetworkPlayer(Player):
    """Plays a policy graph."""

    def __init__(self, spec: EnvSpec, agents: Agents, runtime: Callable[[], Runtime | None]) -> None:
        """`runtime` gives the version to play now. It may give None only until the first has arrived."""
        super().__init__(spec)
        self.runtime = runtime
        self._agents = agents

    def act(self, rows: Rows, asked: Sequence[Asked]) -> Columns:
        """Returns the policy's action for each row."""
        runtime = self.runtime()
        assert runtime is not None
        return self._agents.act(runtime, rows.episodes, rows.observed)

    def forget(self, episodes: Sequence[int]) -> None:
        """Drops the recurrent states of these episodes."""
        self._agents.forget(episodes)


class ScriptedPlayer(Player):
    """Calls the user's function of an observation. For a class, it calls an instance of its own for each episode.

    The function also gets those of `action_mask`, `agent`, `info`, `env` and `rng` that it names as parameters.
    """

    def __init__(self, spec: EnvSpec, name: str, script: Callable[..., Any], random: np.random.Generator) -> None:
        super().__init__(spec)
        self._name = shorten(name, 200)
        self._script = script
        self._random = random
        self._instances: dict[int, Callable[..., Any]] = {}
        method = getattr(script, "act", script.__call__) if inspect.isclass(script) else script
        parameters = list(inspect.signature(method).parameters.values())[2 if inspect.isclass(script) else 1 :]
        self._arguments = [each.name for each in parameters if each.name in _SCRIPT_ARGUMENTS]
        for each in parameters:
            is_required = each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
            if is_required and each.name not in _SCRIPT_ARGUMENTS:
                known = ", ".join(_SCRIPT_ARGUMENTS)
                raise InputError(f"the player {self._name} needs {each.name}, but can be given only {known}")

    def act(self, rows: Rows, asked: Sequence[Asked]) -> Columns:
        """Returns the script's action for each row. Raises InputError if it fails, or if an action is illegal."""
        chosen = [self._call(episode, each) for episode, each in zip(rows.episodes.tolist(), asked, strict=True)]
        try:
            actions = read_actions(self.spec, chosen, len(chosen))
        except InputError as error:
            raise InputError(f"the player {self._name} gave a bad action: {error}") from None
        if self.spec.masked:
            places = actions["discrete"] + np.cumsum((0, *self.spec.branches[:-1]))
            if not (legal := np.take_along_axis(rows.observed["mask"], places, 1).all(1)).all():
                raise InputError(f"the player {self._name} chose {chosen[legal.argmin()]}, which the mask forbids")
        if self.spec.continuous:  # as a policy's graph gives them
            actions["continuous"] = np.nan_to_num(actions["continuous"]).astype(np.float32)
        return actions

    def forget(self, episodes: Sequence[int]) -> None:
        """Drops the instances of these episodes."""
        for episode in episodes:
            self._instances.pop(episode, None)

    def _call(self, episode: int, asked: Asked) -> Any:
        report = asked.report
        agent = report.key if asked.env else report.agent
        values = (report.observed.get("mask"), agent, report.info, asked.env, self._random)
        known = dict(zip(_SCRIPT_ARGUMENTS, values, strict=True))
        try:
            with watchdog.watching():
                function = self._function(episode)
                return function(report.observation, **{name: known[name] for name in self._arguments})
        except Exception as error:
            raise InputError(f"the player {self._name} failed: {describe_error(error)}") from error

    def _function(self, episode: int) -> Callable[..., Any]:
        if not inspect.isclass(self._script):
            return self._script
        if episode not in self._instances:
            instance: Any = self._script()
            self._instances[episode] = getattr(instance, "act", instance)
        return self._instances[episode]


def make_player(source: str, spec: EnvSpec, random: np.random.Generator, folders: Sequence[str] = ()) -> Player:
    """Makes `zero`, `random` or a script. `folders` may hold the script's module."""
    kind = player_kind(source)
    if kind == "zero":
        return Player(spec)
    if kind == "random":
        return RandomPlayer(spec, random)
    return ScriptedPlayer(spec, source, find_script(source, folders), random)


def find_script(source: str, folders: Sequence[str] = ()) -> Callable[..., Any]:
    """Gives the function or class that a source such as `bots.py:chase` names."""
    if source in handover.handed:
        return handover.handed[source]
    file, _, name = source.rpartition(":")
    if file == "__main__" and not callable(attribute(sys.modules[file], name)):
        raise InputError(
            f"the player {name} was defined in the script or notebook that trained with it, and is not saved with the "
            "run; put it in a file, and name that with --set, as in policies.NAME.player=bots.py:chase"
        )
    beside = [str(Path(file).parent)] if file.endswith(".py") else []
    module = import_user_module(file, "the player", [*beside, *folders])
    script = attribute(module, name)
    if not callable(script):
        own = [key for key, it in vars(module).items() if getattr(it, "__module__", None) == module.__name__]
        raise InputError(f"the player {source}: there is no function or class {name!r}; {suggest(name, own)}")
    callables.require_own(script, source, "the player")
    return script

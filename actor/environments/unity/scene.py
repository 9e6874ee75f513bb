"""A Unity scene as an environment: one behaviour's agents are trained, and the rest are acted for."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from actor.environments.interface import Launch, Rows, Tick
from actor.environments.unity.behaviors import Behavior, is_named
from actor.environments.unity.bystanders import Bystanders
from actor.environments.unity.connection import Connection
from actor.environments.unity.episodes import Episodes, Report
from common.codec import Columns
from common.config.environments import UnityConfig
from common.errors import InputError, suggest

# Behaviours show themselves only when one of their agents first decides, so a scene is watched for a while.
_SURVEY_TICKS, _LONGEST_SURVEY = 25, 2000

log = logging.getLogger(__name__)


class Scene:
    def __init__(
        self,
        config: UnityConfig,
        fallback_limit: int | None,
        launch: Launch,
        seeds: np.random.Generator,
        log: Path | None,
    ) -> None:
        self._config, self._fallback_limit, self._random = config, fallback_limit, seeds
        self._behaviors: dict[str, Behavior] = {}
        self._bystanders: dict[str, Bystanders] = {}
        self._teams: dict[str, Behavior] = {}
        self._actions: dict[str, list[dict[str, Any]]] = {}
        self._connection = Connection(config, launch, int(seeds.integers(2**31)), log)
        try:
            self._trained = self._survey()
            self._cast()
        except BaseException:
            self.close()
            raise
        self._episodes = Episodes(self.spec)

    def reset(self, seed: int, episodes: int | None = None) -> Tick:
        """A player takes a seed only as it starts, and all of its agents always play."""
        self._episodes.reset(self._config.max_steps or (None if episodes is None else self._fallback_limit))
        for bystanders in self._bystanders.values():
            bystanders.reset()
        return self._tick(self._connection.reset())

    def step(self, actions: Columns) -> Tick:
        if len(self._positions):
            team = next(iter(self._teams.values()))
            for position, action in zip(self._positions, team.encode(actions, len(self._positions)), strict=True):
                self._slots[position].update(action)
        return self._tick(self._connection.step(self._actions))

    def close(self) -> None:
        self._connection.close()

    def _survey(self) -> str:
        """The name of the behaviour to train."""
        wanted, output = self._config.behavior, self._connection.reset()
        for tick in range(_LONGEST_SURVEY):
            self._meet(output)
            found = any(is_named(name, wanted) for name in self._behaviors)
            if found or (wanted is None and self._behaviors and tick >= _SURVEY_TICKS):
                break
            deciding = {name: _split(output, name)[1] for name in self._behaviors}
            output = self._connection.step({name: self._idle(name, agents) for name, agents in deciding.items()})
        self._connection.take_statistics()
        names = sorted({name.partition("?")[0] for name in self._behaviors})
        if not names:
            raise InputError("no agent in the scene asks for a decision; give one a Decision Requester")
        if wanted is None and len(names) > 1:
            raise InputError(f"the scene has the behaviours {', '.join(names)}; name the one to train in env.behavior")
        if wanted is not None and not found:
            raise InputError(
                f"env.behavior: the scene has no {wanted!r}; {suggest(wanted, [*names, *self._behaviors])}"
            )
        return wanted or names[0]

    def _meet(self, output: Any) -> None:
        for parameters in output.rl_initialization_output.brain_parameters:
            agents = output.rl_output.agentInfos[parameters.brain_name].value
            if agents and parameters.brain_name not in self._behaviors:
                behavior = Behavior(parameters, agents[0], self._config, self._connection.channels_first)
                self._behaviors[behavior.name] = behavior

    def _cast(self) -> list[str]:
        """Gives each new behaviour its part. Returns what the user should hear of that."""
        notes = []
        for name, behavior in self._behaviors.items():
            if name in self._teams or name in self._bystanders:
                continue
            if not is_named(name, self._trained):
                self._bystanders[name] = Bystanders(behavior, self._config, self._random)
                if self._config.behavior is None:
                    notes.append(f"the behaviour {name} appeared late; only {self._trained} is trained (env.behavior)")
                continue
            if not self._teams:
                self.spec = behavior.describe()
                self._check_sensors(behavior)
            elif differences := self.spec.differences(behavior.describe()):
                raise InputError(f"{name} cannot share a policy with its other teams: its {'; its '.join(differences)}")
            self._teams[name] = behavior
        return notes

    def _check_sensors(self, behavior: Behavior) -> None:
        config = self._config
        known = sorted(name for each in self._behaviors.values() for sensor in each.sensors for name in sensor.aliases)
        for key, names in (("rays", config.rays), ("plain_sensors", config.plain_sensors)):
            for name in sorted(set(names).difference(known)):
                raise InputError(f"env.{key}: {behavior.name} has no sensor {name!r}; {suggest(name, known)}")
        if not (config.graphics or config.editor) and any(sensor.space.is_image for sensor in behavior.sensors):
            log.warning("%s observes images, but cameras are blind unless env.graphics is true", behavior.name)

    def _tick(self, output: Any) -> Tick:
        notes = []
        if output.rl_initialization_output.brain_parameters:
            self._meet(output)
            notes = self._cast()
        self._actions = {}
        for name, bystanders in self._bystanders.items():
            ended, deciding = _split(output, name)
            self._actions[name] = self._behaviors[name].encode(bystanders.act(ended, deciding), len(deciding))

        reports, parts, self._slots = [], [], list[dict[str, Any]]()
        for name, team in self._teams.items():
            ended, deciding = _split(output, name)
            self._actions[name] = self._idle(name, deciding)  # which an agent with a bad value is left with
            self._slots += [*({} for _ in ended), *self._actions[name]]
            agents, share = [*ended, *deciding], self._config.group_reward
            reports += [
                Report((name, agent.id), agent.reward + share * agent.group_reward, agent.done, agent.max_step_reached)
                for agent in agents
            ]
            parts.append(Rows.blank(self.spec)._replace(observed=team.observe(agents)))
        tick, self._positions = self._episodes.advance(reports, Rows.joined(parts).observed)
        return tick._replace(problems=[*tick.problems, *notes], statistics=self._connection.take_statistics())

    def _idle(self, name: str, agents: list[Any]) -> list[dict[str, Any]]:
        return self._behaviors[name].encode(self._behaviors[name].idle(agents), len(agents))


def _split(output: Any, behavior: str) -> tuple[list[Any], list[Any]]:
    """The agents that ended an episode, and those that need an action."""
    agents = output.rl_output.agentInfos[behavior].value
    return [agent for agent in agents if agent.done], [agent for agent in agents if not agent.done]

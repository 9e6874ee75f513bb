"""Translates between one behaviour's agents, as the protocol has them, and rows of columns."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from pydantic import ValidationError

from actor.environments.unity.sensors import Sensor
from common.config.environments import UnityConfig
from common.data.codec import Array, Columns
from common.data.spaces import Space
from common.data.spec import EnvSpec
from common.data.unity_package import UnityPackage
from common.errors import InputError, suggest

log = logging.getLogger(__name__)


def is_named(behavior: str, name: str | None) -> bool:
    """Says whether `name` refers to this behaviour. A name without its `?team=N` stands for all of its teams."""
    return name in (behavior, behavior.partition("?")[0])


class BehaviorSpec(NamedTuple):
    """What the first message about a behaviour says."""

    parameters: Any
    example: Any
    """The AgentInfoProto of one of its agents."""
    package: UnityPackage


class Behavior:
    """Reads the observations and writes the actions of one behaviour, which is Unity's word for a kind of agent."""

    def __init__(self, behavior_spec: BehaviorSpec, config: UnityConfig) -> None:
        parameters, example, package = behavior_spec
        self._package = package
        self.name: str = parameters.brain_name
        self.sensors = [Sensor(index, each, config, package) for index, each in enumerate(example.observations)]
        self.continuous, self.branches = _action_sizes(parameters)
        self._starts = np.cumsum((0, *self.branches[:-1]))

    def describe(self) -> EnvSpec:
        """Returns the spec of a policy for this behaviour. Raises InputError if there can be none."""
        size = self.continuous
        count = len(self.branches)
        box = Space(kind="box", shape=(size,), low=(-1,) * size, high=(1,) * size)
        choices = Space(kind="categories", shape=(count,), dtype="int32", sizes=self.branches, starts=(0,) * count)
        if size and count:
            action = _tuple_of([box, choices])
        elif size:
            action = box
        else:
            action = choices
        try:
            observation = _tuple_of([sensor.space for sensor in self.sensors])
            return EnvSpec(
                observation=observation,
                action=action,
                masked=bool(count),
                corrected_sensors=any(sensor.corrected for sensor in self.sensors),
                unity_package=self._package.version,
            )
        except ValidationError as error:
            cause = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise InputError(f"the behaviour {self.name} cannot have a policy: {cause}") from None

    def observe(self, agents: Sequence[Any]) -> Columns:
        """Returns the observation and mask columns, with one row for each AgentInfoProto."""
        if any(len(agent.observations) != len(self.sensors) for agent in agents):
            raise InputError(f"the agents of {self.name} do not all have the same sensors")
        observed = {
            f"observation/{index}": sensor.read([agent.observations[index] for agent in agents])
            for index, sensor in enumerate(self.sensors)
        }
        return observed | {"mask": self.legal(agents)} if self.branches else observed

    def legal(self, agents: Sequence[Any]) -> Array:
        """Returns each agent's mask of legal choices. Unity sends what is forbidden, and nothing while none is.

        An episode's last observation has no mask of its own: Unity repeats that of the decision before it.
        """
        legal = np.ones((len(agents), sum(self.branches)), bool)
        for row, agent in enumerate(agents):
            if len(agent.action_mask) == legal.shape[1] and not agent.done:
                legal[row] = np.logical_not(agent.action_mask)
        return legal

    def idle(self, agents: Sequence[Any]) -> Columns:
        """Returns the actions of agents that stand still: zeros, and each branch's first legal choice."""
        actions = {"continuous": np.zeros((len(agents), self.continuous), np.float32)}
        branches = np.split(self.legal(agents), self._starts[1:], axis=1) if self.branches else []
        discrete = np.array([branch.argmax(1) for branch in branches], np.int32)
        return actions | {"discrete": discrete.reshape(len(branches), len(agents)).T}

    def idle_messages(self, agents: Sequence[Any]) -> list[dict[str, Any]]:
        """Returns the encoded actions of agents that stand still."""
        return self.encode(self.idle(agents), len(agents))

    def encode(self, actions: Columns, rows: int) -> list[dict[str, Any]]:
        """Returns the fields of each AgentActionProto. Players before protocol 1.3 read only the deprecated one."""
        continuous = actions["continuous"].clip(-1, 1).tolist() if self.continuous else [[]] * rows
        discrete = actions["discrete"].tolist() if self.branches else [[]] * rows
        return [
            {"continuous_actions": first, "discrete_actions": second, "vector_actions_deprecated": first + second}
            for first, second in zip(continuous, discrete, strict=True)
        ]


def new_behaviors(output: Any, package: UnityPackage) -> dict[str, BehaviorSpec]:
    """Returns the behaviours that a message introduces, by name."""
    return {
        parameters.brain_name: BehaviorSpec(parameters, agents[0], package)
        for parameters in output.rl_initialization_output.brain_parameters
        if (agents := output.rl_output.agentInfos[parameters.brain_name].value)
    }


def split_agents(output: Any, behavior: str) -> tuple[list[Any], list[Any]]:
    """Returns a behaviour's agents that ended an episode, and those that need an action."""
    agents = output.rl_output.agentInfos[behavior].value
    return [agent for agent in agents if agent.done], [agent for agent in agents if not agent.done]


def check_sensors(behaviors: Sequence[Behavior], config: UnityConfig) -> list[str]:
    """Refuses a config that names a sensor which none of the behaviours has. Returns what the user should look into."""
    sensors = [sensor for behavior in behaviors for sensor in behavior.sensors]
    owners = " or ".join(behavior.name for behavior in behaviors)
    known = sorted(name for sensor in sensors for name in sensor.aliases)
    grids = config.grid_sensors if isinstance(config.grid_sensors, list) else []
    for key, names in (("rays", config.rays), ("plain_sensors", config.plain_sensors), ("grid_sensors", grids)):
        if unknown := set(names).difference(known):
            name = min(unknown)
            raise InputError(f"env.{key}: {owners} has no sensor {name!r}; {suggest(name, known)}")
    has_camera = any(sensor.space.is_image and not sensor.is_grid for sensor in sensors)
    if has_camera and not (config.graphics or config.editor):
        log.warning("%s observes images, but cameras are blind unless env.graphics is true", owners)
    return list(dict.fromkeys(doubt for sensor in sensors for doubt in sensor.doubts))


def _action_sizes(parameters: Any) -> tuple[int, tuple[int, ...]]:
    spec = parameters.action_spec
    old_sizes = tuple(parameters.vector_action_size_deprecated)
    if spec.num_continuous_actions or spec.num_discrete_actions:
        return spec.num_continuous_actions, tuple(spec.discrete_branch_sizes)
    return (sum(old_sizes), ()) if parameters.vector_action_space_type_deprecated else (0, old_sizes)


def _tuple_of(parts: list[Space]) -> Space:
    return Space(kind="tuple", keys=tuple(range(len(parts))), parts=tuple(parts))

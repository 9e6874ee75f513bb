"""Translates between one behaviour's agents, as the protocol has them, and rows of columns."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from pydantic import ValidationError

from actor.environments.unity.sensors import Sensor
from common.config.environments import UnityConfig
from common.data.codec import Array, Columns
from common.data.spaces import Space
from common.data.spec import EnvSpec
from common.errors import InputError


def is_named(behavior: str, name: str | None) -> bool:
    """A name without its `?team=N` stands for all of its teams."""
    return name in (behavior, behavior.partition("?")[0])


class BehaviorSpec(NamedTuple):
    """What the first message about a behaviour says."""

    parameters: Any
    example: Any
    """The AgentInfoProto of one of its agents."""
    channels_first: bool


class Behavior:
    def __init__(self, behavior_spec: BehaviorSpec, config: UnityConfig) -> None:
        parameters, example, channels_first = behavior_spec
        self.name: str = parameters.brain_name
        self.sensors = [Sensor(index, each, config, channels_first) for index, each in enumerate(example.observations)]
        self.continuous, self.branches = _action_sizes(parameters)
        self._starts = np.cumsum((0, *self.branches[:-1]))

    def describe(self) -> EnvSpec:
        size, count = self.continuous, len(self.branches)
        box = Space(kind="box", shape=(size,), low=(-1,) * size, high=(1,) * size)
        choices = Space(kind="categories", shape=(count,), dtype="int32", sizes=self.branches, starts=(0,) * count)
        try:
            return EnvSpec(
                observation=_tuple_of([sensor.space for sensor in self.sensors]),
                action=_tuple_of([box, choices]) if size and count else box if size else choices,
                masked=bool(count),
            )
        except ValidationError as error:
            cause = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise InputError(f"the behaviour {self.name} cannot have a policy: {cause}") from None

    def observe(self, agents: Sequence[Any]) -> Columns:
        if any(len(agent.observations) != len(self.sensors) for agent in agents):
            raise InputError(f"the agents of {self.name} do not all have the same sensors")
        observed = {
            f"observation/{index}": sensor.read([agent.observations[index] for agent in agents])
            for index, sensor in enumerate(self.sensors)
        }
        return observed | {"mask": self.legal(agents)} if self.branches else observed

    def legal(self, agents: Sequence[Any]) -> Array:
        """Unity's masks say what is forbidden, and it sends none while nothing is."""
        legal = np.ones((len(agents), sum(self.branches)), bool)
        for row, agent in enumerate(agents):
            if len(agent.action_mask) == legal.shape[1] and not (agent.done and not agent.max_step_reached):
                legal[row] = np.logical_not(agent.action_mask)
        return legal

    def idle(self, agents: Sequence[Any]) -> Columns:
        """Zeros, and each branch's first legal choice."""
        actions = {"continuous": np.zeros((len(agents), self.continuous), np.float32)}
        branches = np.split(self.legal(agents), self._starts[1:], axis=1) if self.branches else []
        discrete = np.array([branch.argmax(1) for branch in branches], np.int32)
        return actions | {"discrete": discrete.reshape(len(branches), len(agents)).T}

    def encode(self, actions: Columns, rows: int) -> list[dict[str, Any]]:
        """The fields of each AgentActionProto. Players from before protocol 1.3 read only the deprecated one."""
        continuous = actions["continuous"].clip(-1, 1).tolist() if self.continuous else [[]] * rows
        discrete = actions["discrete"].tolist() if self.branches else [[]] * rows
        return [
            {"continuous_actions": first, "discrete_actions": second, "vector_actions_deprecated": first + second}
            for first, second in zip(continuous, discrete, strict=True)
        ]


def _action_sizes(parameters: Any) -> tuple[int, tuple[int, ...]]:
    spec, old_sizes = parameters.action_spec, tuple(parameters.vector_action_size_deprecated)
    if spec.num_continuous_actions or spec.num_discrete_actions:
        return spec.num_continuous_actions, tuple(spec.discrete_branch_sizes)
    return (sum(old_sizes), ()) if parameters.vector_action_space_type_deprecated else (0, old_sizes)


def _tuple_of(parts: list[Space]) -> Space:
    return Space(kind="tuple", keys=tuple(range(len(parts))), parts=tuple(parts))

"""Fixed opponents, which act for the behaviours in a scene that are not being trained."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from actor.environments.unity.behaviors import Behavior, BehaviorSpec
from common.config.environments import UnityConfig
from common.data.codec import Columns
from common.policy.agents import Agents
from common.policy.noise import Noise, random_actions
from common.policy.runtime import OnnxRuntime
from common.runs.checkpoint import Checkpoint
from common.runs.directory import find_checkpoint


class Idle:
    """A fixed opponent that stands still. The other kinds build on it."""

    def __init__(self, behavior_spec: BehaviorSpec, sensors: UnityConfig | None = None) -> None:
        self.behavior = Behavior(behavior_spec, sensors or UnityConfig())

    def act(self, ended: Sequence[Any], deciding: Sequence[Any]) -> Columns:
        """Returns an action for each deciding agent. `ended` holds the agents whose episodes have just ended."""
        return self.behavior.idle(deciding)

    def reset(self) -> None:
        """Forgets every agent, because the scene was reset."""


class Random(Idle):
    """A fixed opponent that takes random legal actions."""

    def __init__(self, behavior_spec: BehaviorSpec, random: np.random.Generator) -> None:
        super().__init__(behavior_spec)
        self._spec = self.behavior.describe()
        self._noise = Noise(self._spec, random)

    def act(self, ended: Sequence[Any], deciding: Sequence[Any]) -> Columns:
        """Returns a random action for each deciding agent."""
        if not deciding:
            return self.behavior.idle(deciding)
        return random_actions(self._spec, self._noise.draw(len(deciding)), self.behavior.legal(deciding))


class Trained(Idle):
    """A fixed opponent that plays a checkpoint's policy. Its sensors are read as they were when it was trained."""

    def __init__(self, behavior_spec: BehaviorSpec, source: str, random: np.random.Generator) -> None:
        saved = Checkpoint.read(find_checkpoint(source), with_state=False)
        config = saved.description.config
        spec = saved.description.spec
        super().__init__(behavior_spec, config.env if isinstance(config.env, UnityConfig) else None)
        spec.require_same(self.behavior.describe(), f"env.others: {source} cannot play {self.behavior.name}")
        self._agents = Agents.of(config, spec, random)
        self._policy = OnnxRuntime(saved.policy)

    def act(self, ended: Sequence[Any], deciding: Sequence[Any]) -> Columns:
        """Returns the policy's action for each deciding agent, and forgets the agents that ended."""
        self._agents.forget([agent.id for agent in ended])
        if not deciding:
            return self.behavior.idle(deciding)
        return self._agents.act(self._policy, np.array([each.id for each in deciding]), self.behavior.observe(deciding))

    def reset(self) -> None:
        """Forgets every agent's recurrent state."""
        self._agents.forget_all()


def make_fixed_opponent(behavior_spec: BehaviorSpec, source: str, random: np.random.Generator) -> Idle:
    """Returns the opponent that an entry of `env.others` names: `zero`, `random`, a run or a checkpoint."""
    if source == "zero":
        return Idle(behavior_spec)
    if source == "random":
        return Random(behavior_spec, random)
    return Trained(behavior_spec, source, random)

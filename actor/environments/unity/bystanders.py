"""Acts for the behaviours that are not being trained."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from actor.environments.unity.behaviors import Behavior, is_named
from common.agents import Agents, Noise, random_actions
from common.checkpoint import Checkpoint
from common.codec import Columns
from common.config.environments import UnityConfig
from common.errors import InputError
from common.policy import OnnxRuntime
from common.run_directory import find_checkpoint


class Bystanders:
    def __init__(self, behavior: Behavior, config: UnityConfig, random: np.random.Generator) -> None:
        self._behavior = behavior
        names = sorted((name for name in config.others if is_named(behavior.name, name)), key=len)
        source = config.others[names[-1]] if names else "zero"
        self._noise = None if source == "zero" else Noise(behavior.describe(), random)
        self._spec = behavior.describe() if self._noise else None
        self._policy: tuple[Agents, OnnxRuntime] | None = None
        if self._spec and source != "random":
            saved = Checkpoint.read(find_checkpoint(source), with_state=False)
            if differences := saved.description.spec.differences(self._spec):
                raise InputError(f"env.others: {source} cannot play {behavior.name}: its {'; its '.join(differences)}")
            self._policy = Agents.of(saved.description.config, self._spec, random), OnnxRuntime(saved.policy)

    def act(self, ended: Sequence[Any], deciding: Sequence[Any]) -> Columns:
        if self._policy:
            self._policy[0].forget([agent.id for agent in ended])
        if not (deciding and self._noise and self._spec):
            return self._behavior.idle(deciding)
        if self._policy:
            agents, runtime = self._policy
            return agents.act(runtime, np.array([agent.id for agent in deciding]), self._behavior.observe(deciding))
        return random_actions(self._spec, self._noise.draw(len(deciding)), self._behavior.legal(deciding))

    def reset(self) -> None:
        if self._policy:
            self._policy[0].forget_all()

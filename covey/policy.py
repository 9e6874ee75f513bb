"""Loads a trained policy for use in your own code. It needs neither torch nor the environment."""

from pathlib import Path
from typing import Any

import numpy as np

from common.data.layout import find_bad_value, observed_columns
from common.data.observing import check_observation, write_row
from common.data.spaces import ActionTranslator
from common.errors import InputError
from common.policy.agents import Agents
from common.policy.runtime import OnnxRuntime
from common.runs.checkpoint import Checkpoint
from common.runs.directory import find_checkpoint

_EPISODE = np.zeros(1, np.int64)


class Policy:
    """A trained policy that acts in one episode at a time. `load_policy` makes one."""

    def __init__(self, checkpoint: Checkpoint, sample: bool = False, seed: int | None = None) -> None:
        self.config = checkpoint.description.config
        self.spec = checkpoint.description.spec
        self._runtime = OnnxRuntime(checkpoint.policy)
        self._agents = Agents.of(self.config, self.spec, np.random.default_rng(seed), sample)
        self._translate = ActionTranslator(self.spec.action)
        self._columns = observed_columns(self.spec)

    def reset(self) -> None:
        """Clears the policy's memory. Call it at the start of each episode."""
        self._agents.forget_all()

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """Returns the action for one observation. Both are in the environment's own spaces.

        If the environment masks actions, pass its `info["action_mask"]` as `action_mask`.
        """
        check_observation(self.spec, observation)
        observed = {name: column.zeros(1) for name, column in self._columns.items()}
        write_row(self.spec, observed, 0, observation, action_mask)
        if problem := find_bad_value(observed, self.spec):
            raise InputError(problem)
        return self._translate(self._agents.act(self._runtime, _EPISODE, observed))[0]


def load_policy(
    run: str | Path, checkpoint: str | int = "best", *, sample: bool = False, seed: int | None = None
) -> Policy:
    """Loads the policy from a run directory or a checkpoint file.

    `checkpoint` is "best", "latest" or a step. The policy is deterministic, unless `sample` is set.
    """
    return Policy(Checkpoint.read(find_checkpoint(run, checkpoint), with_state=False), sample, seed)

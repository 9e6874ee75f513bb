"""Loads a trained policy for use in your own code. It needs neither torch nor the environment."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from common.data.layout import find_bad_value, observed_columns
from common.data.observing import pick, write_row
from common.data.spaces import ActionTranslator, Leaf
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

        If the environment masks actions, pass the mask as `action_mask`, unless it is a part of the observation.
        """
        observed = {name: column.zeros(1) for name, column in self._columns.items()}
        write_row(self.spec, observed, 0, observation, self._mask(observation, action_mask))
        if problem := find_bad_value(observed, self.spec):
            raise InputError(problem)
        return self._translate(self._agents.act(self._runtime, _EPISODE, observed))[0]

    def _mask(self, observation: Any, given: Any) -> Any:
        spec = self.spec
        if given is not None or not spec.masked:
            return given
        if isinstance(spec.mask_from, tuple):
            return pick(spec.mask_name, Leaf(spec.mask_from, spec.observation), observation)
        warnings.warn(
            f"this policy was trained with action masks, and may choose an illegal action without one; pass "
            f"{spec.mask_name} as action_mask",
            stacklevel=3,
        )
        return None


def load_policy(
    run: str | Path, checkpoint: str | int = "best", *, sample: bool = False, seed: int | None = None
) -> Policy:
    """Loads the policy from a run directory or a checkpoint file.

    `checkpoint` is "best", "latest" or a step. The policy is deterministic, unless `sample` is set.
    """
    return Policy(Checkpoint.read(find_checkpoint(run, checkpoint), with_state=False), sample, seed)

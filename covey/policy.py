"""Loads a trained policy for use in your own code. Acting needs neither torch nor the environment."""

import reprlib
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from common.config import Config
from common.data.codec import Array, Columns
from common.data.spaces import ActionTranslator
from common.data.spec import EnvSpec
from common.errors import InputError
from common.policy import estimates
from common.policy.agents import Agents
from common.policy.batches import is_listed, read_actions, read_observations, row_of, stack
from common.policy.runtime import OnnxRuntime
from common.process.learner_call import has_torch
from common.runs.checkpoint import Checkpoint
from covey.origins import AnyRun, describe_origin, files_as_trained, locate

if TYPE_CHECKING:
    from learner.export.estimates import Inspector


class Policy:
    """A trained policy, which acts and can be inspected. `load_policy` makes one.

    Observations and actions are in the environment's own spaces. If the environment masks actions, pass the mask too,
    unless it is a part of the observation.

    The methods whose names end in `_batch` take a list of observations, or the stacked arrays of a Gymnasium vector
    environment. They give arrays with a row for each observation. Where one observation's answer is a dict or a
    tuple, a list gives a list of those, and stacked arrays give one dict or tuple of arrays.

    Inspecting needs torch, and changes nothing. A recurrent policy answers with the memory that its next action will
    use, so inspect an observation before acting on it.
    """

    def __init__(
        self, checkpoint: Checkpoint, sample: bool = False, seed: int | None = None, *, path: Path | None = None
    ) -> None:
        self.config: Config = checkpoint.description.config
        """The config that it was trained with."""
        self.spec: EnvSpec = checkpoint.description.spec.for_acting(self.config)
        """The observations that it takes, and the actions that it gives."""
        # Kept, since a live run may replace or delete the file before the policy is inspected.
        weights = {name: array for name, array in checkpoint.state.items() if not name.startswith("optimiser/")}
        self._checkpoint = replace(checkpoint, state=weights)
        self._path = path and path.absolute()
        self._runtime = OnnxRuntime(checkpoint.policy)
        self._should_sample = checkpoint.description.samples and not sample
        self._agents = Agents.of(self.config, self.spec, np.random.default_rng(seed), sample)
        self._translate = ActionTranslator(self.spec.action)
        self._remembered_rows = 0

    def __repr__(self) -> str:
        updates = self._checkpoint.description.version.update
        return f"<covey.Policy: {self.config.algorithm.name} on {self.config.env.id}, after {updates:,} updates>"

    @cached_property
    def origin(self) -> dict[str, str | int]:
        """Which run and step this is: `run`, `run_id`, `env_steps`, `updates`, `member`, `algorithm` and `env`.

        An old checkpoint that has left its run directory lacks the first three. That of a game also has `policy`.
        """
        return describe_origin(self._checkpoint.description, self._path)

    @property
    def estimates(self) -> tuple[str, ...]:
        """Those of `probabilities`, `value` and `q_values` that this policy's algorithm has."""
        return self._inspector.available()

    def reset(self, rows: int | Sequence[int] | Array | None = None) -> None:
        """Clears the policy's memory. Call it at the start of each episode.

        With `rows`, it clears only those rows of a batch. Give their indices, or a boolean for every row.
        """
        if rows is None:
            self._agents.forget_all()
            self._remembered_rows = 0
        else:
            self._agents.forget(self._indices(rows))

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """Returns the action for one observation."""
        return self._act(self._observe([observation], _one(action_mask)))[0]

    def act_batch(self, observations: Any, action_masks: Any = None) -> Any:
        """Returns an action for each observation. A recurrent policy keeps a memory for each row."""
        actions = self._act(self._observe(observations, action_masks))
        if self.spec.action.parts and is_listed(self.spec.observation, observations):
            return actions
        return stack(self.spec.action, actions)

    def probabilities(self, observation: Any, action_mask: Any = None) -> Any:
        """Returns the distribution from which the policy samples, in the form of the action space.

        A Discrete action has an array, with 0 for an illegal choice. A MultiDiscrete or MultiBinary one has a tuple of
        such arrays. A Box has a `BoxDistribution`.
        """
        return row_of(self._probabilities(self._observe([observation], _one(action_mask))), 0)

    def probabilities_batch(self, observations: Any, action_masks: Any = None) -> Any:
        """Returns `probabilities` for each observation."""
        return self._like(observations, self._probabilities(self._observe(observations, action_masks)))

    def log_probability(self, observation: Any, action: Any, action_mask: Any = None) -> float:
        """Returns the log-probability of a whole action. For a Box that is a density, in the action's own units."""
        return float(self._log_probability(self._observe([observation], _one(action_mask)), [action])[0])

    def log_probability_batch(self, observations: Any, actions: Any, action_masks: Any = None) -> Array:
        """Returns `log_probability` for each observation and its action."""
        return self._log_probability(self._observe(observations, action_masks), actions)

    def value(self, observation: Any, action_mask: Any = None) -> float:
        """Returns the discounted return that the algorithm expects from here, in the environment's own rewards.

        It includes any bonus that training added to them, such as SAC's for entropy.
        """
        return float(self._value(self._observe([observation], _one(action_mask)))[0])

    def value_batch(self, observations: Any, action_masks: Any = None) -> Array:
        """Returns `value` for each observation."""
        return self._value(self._observe(observations, action_masks))

    def q_values(self, observation: Any, action: Any = None, action_mask: Any = None) -> Any:
        """Returns the critics' mean Q for an action, as one number in the unit of `value`.

        Without `action`, it returns the Q of every discrete choice in the form of `probabilities`, with None for a Box.
        The rest of the action is then the one that the policy takes when it does not sample. So a purely continuous
        policy gives one number, for its own action. An illegal choice has a Q of minus infinity.
        """
        q = row_of(self._q_values(self._observe([observation], _one(action_mask)), _one(action)), 0)
        return float(q) if isinstance(q, np.floating) else q

    def q_values_batch(self, observations: Any, actions: Any = None, action_masks: Any = None) -> Any:
        """Returns `q_values` for each observation, and for its action if `actions` are given."""
        return self._like(observations, self._q_values(self._observe(observations, action_masks), actions))

    def _observe(self, observations: Any, masks: Any) -> Columns:
        spec = self.spec
        if masks is None and spec.masked and not isinstance(spec.mask_from, tuple):
            warnings.warn(
                f"this policy was trained with action masks, and may choose an illegal action without one; pass "
                f"{spec.mask_name} as action_mask",
                stacklevel=3,
            )
        observed = read_observations(spec, observations, masks)
        if self._remembered_rows not in (0, _count(observed)):
            raise InputError(
                f"this policy has a memory for each of {self._remembered_rows} rows, but was given {_count(observed)}; "
                "call reset() before changing the size of the batch"
            )
        return observed

    def _act(self, observed: Columns) -> Any:
        if self._should_sample:
            self._should_sample = False
            warnings.warn(
                "this policy was scored with sampled actions, and its likeliest ones may be easy to exploit; to play "
                "it as it was scored, load it with sample=True",
                stacklevel=3,
            )
        decided = self._agents.act(self._runtime, np.arange(_count(observed)), observed)
        if self.config.network.state_size:
            self._remembered_rows = _count(observed)
        return self._translate(decided)

    def _indices(self, rows: Any) -> list[int]:
        given = np.atleast_1d(rows)
        if given.ndim > 1 or (given.size and given.dtype.kind not in "biu"):
            raise InputError(f"reset takes the indices of rows, or a boolean for each, not {reprlib.repr(rows)}")
        count = self._remembered_rows
        if not count:
            return []
        is_boolean = given.dtype == bool
        if (len(given) != count) if is_boolean else ((given < -count) | (given >= count)).any():
            raise InputError(f"the batch has {count} rows, which {reprlib.repr(given.tolist())} does not fit")
        return (np.flatnonzero(given) if is_boolean else given.astype(int) % count).tolist()

    def _probabilities(self, observed: Columns) -> Any:
        return estimates.as_probabilities(self.spec, self._estimate("probabilities", observed))

    def _log_probability(self, observed: Columns, actions: Any) -> Array:
        columns = self._estimate("probabilities", observed)
        return estimates.log_probabilities(self.spec, columns, read_actions(self.spec, actions, _count(observed)))

    def _value(self, observed: Columns) -> Array:
        return self._estimate("value", observed)["value"].astype(float)

    def _q_values(self, observed: Columns, actions: Any) -> Any:
        if actions is None:
            return estimates.as_q_values(self.spec, self._estimate("q_values", observed)["q_values"])
        taken = read_actions(self.spec, actions, _count(observed))
        return estimates.q_of_actions(self.spec, self._estimate("q_values", observed | taken)["q_values"], taken)

    def _estimate(self, name: str, inputs: Columns) -> Columns:
        return self._inspector.run(name, inputs | self._agents.memory(np.arange(_count(inputs))))

    def _like(self, observations: Any, answers: Any) -> Any:
        if isinstance(answers, dict | tuple) and is_listed(self.spec.observation, observations):
            return [row_of(answers, row) for row in range(len(observations))]
        return answers

    @cached_property
    def _inspector(self) -> "Inspector":
        try:
            from learner.assembly import UserCode
            from learner.export.estimates import Inspector
            from learner.export.graph import load_acting_step
        except ModuleNotFoundError as error:
            raise InputError(
                f"inspecting a policy needs {error.name}, though acting does not; run: pip install {error.name}"
            ) from error
        if not self._checkpoint.state:
            raise InputError("this policy was loaded without its critics; load it again with covey.load_policy")
        code = UserCode(self.config, files_as_trained(self._checkpoint.description, self._path))
        return Inspector(load_acting_step(self._checkpoint, code))


def load_policy(
    run: AnyRun,
    checkpoint: str | int = "best",
    *,
    sample: bool = False,
    seed: int | None = None,
    policy: str | None = None,
) -> Policy:
    """Loads the policy from a run directory, a checkpoint file, or what `open_run` or `train` returned.

    `checkpoint` is "best", "latest" or a step. `policy` is needed only if the run has trained several.
    The policy is deterministic, unless `sample` is set. If its run was scored with sampled actions, as after self-play
    with hidden moves, acting without `sample` gives a warning.
    """
    path = locate(run, checkpoint, with_state=has_torch(), policy=policy)
    return Policy(Checkpoint.read(path, with_state=has_torch()), sample, seed, path=path)


def _one(value: Any) -> list[Any] | None:
    return None if value is None else [value]


def _count(columns: Columns) -> int:
    return len(next(iter(columns.values())))

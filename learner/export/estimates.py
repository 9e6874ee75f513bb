"""What an algorithm makes of an observation, beside its action: probabilities, a value and Q-values."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from common.data.codec import Columns
from common.errors import InputError
from common.policy.estimates import ESTIMATES
from common.process.user_modules import describe_error
from learner.algorithms.base import Algorithm
from learner.data.batch import Tensors
from learner.data.tensors import to_tensors
from learner.export.graph import ActingStep
from learner.networks.heads import Action, Distribution, Scaled

_ROWS_AT_ONCE = 256  # a soft value runs the critics on 64 times as many
_HOOKS = {"probabilities": "inspect_policy", "value": "inspect_value", "q_values": "inspect_q"}


def estimate(algorithm: Algorithm, inputs: Mapping[str, Tensor], names: Sequence[str]) -> Tensors:
    """Gives the columns of the named estimates, for the policy graph's inputs with the noise switched off.

    An estimate that the algorithm lacks has no columns. Q is that of the policy's own action, unless the inputs also
    hold an action as `continuous` and `discrete`.
    """
    step = _Step(algorithm, inputs)
    makers = {"probabilities": step.probabilities, "value": step.value, "q_values": step.q_values}
    return {column: values for name in ESTIMATES if name in names for column, values in makers[name]().items()}


def value_unit(algorithm: Algorithm) -> float:
    """Gives the usual size of a critic's outputs, in the environment's rewards."""
    scales = [float(module.scale) for module in algorithm.modules() if isinstance(module, Scaled)]
    return max(scales, default=1) / _reward_multiplier(algorithm)


class Inspector:
    """Works out a trained policy's estimates, in torch."""

    def __init__(self, acting: ActingStep) -> None:
        self._acting = acting
        self._has: dict[str, bool] = {}

    def has(self, name: str) -> bool:
        """Says whether the algorithm gives this estimate."""
        if name not in self._has:
            self._has[name] = bool(self._run(name, self._acting.dummy_inputs(3, np.random.default_rng(0))))
        return self._has[name]

    def available(self) -> tuple[str, ...]:
        """Names the estimates that the algorithm gives."""
        return tuple(name for name in ESTIMATES if self.has(name))

    def require(self, name: str) -> None:
        """Raises InputError unless the algorithm gives this estimate."""
        if self.has(name):
            return
        section = self._acting.networks.config.algorithm
        others = " and ".join(self.available()) or "only actions"
        hook = f"; to add it, define `{_HOOKS[name]}` in algorithm.file" if getattr(section, "file", None) else ""
        if name == "value" and self._acting.networks.inputs.privileged_shapes:
            raise InputError(f"this policy has no value, since its critic sees more than it does; it gives {others}")
        raise InputError(f"{section.name} has no {name}; this policy gives {others}{hook}")

    def run(self, name: str, inputs: Columns) -> Columns:
        """Gives one estimate's columns, for rows of observations, masks and memory, and perhaps of actions."""
        self.require(name)
        rows = len(next(iter(inputs.values())))
        pieces = [
            self._run(name, {column: array[start : start + _ROWS_AT_ONCE] for column, array in inputs.items()})
            for start in range(0, rows, _ROWS_AT_ONCE)
        ]
        return {column: np.concatenate([piece[column] for piece in pieces]) for column in pieces[0]}

    def _run(self, name: str, inputs: Columns) -> Columns:
        rows = len(next(iter(inputs.values())))
        noise = {key: column.zeros(rows) for key, column in self._acting.input_columns.items() if key not in inputs}
        tensors = to_tensors(noise | inputs | {"deterministic": np.ones((rows, 1), bool)})
        with torch.no_grad():
            outputs = estimate(self._acting.networks, tensors, [name])
        return {column: values.numpy() for column, values in outputs.items()}


class _Step:
    """Asks an algorithm about N states, checks its answers, and brings values into the environment's own unit."""

    def __init__(self, algorithm: Algorithm, inputs: Mapping[str, Tensor]) -> None:
        self._algorithm = algorithm
        self._spec = algorithm.spec
        self._inputs = inputs
        self._mask = inputs.get("mask")
        self._features, _ = algorithm.trunk.step(algorithm.inputs(inputs), inputs)

    def probabilities(self) -> Tensors:
        policy = self._ask(self._algorithm.inspect_policy, self._mask)
        if policy is None:
            return {}
        wanted = [bool(self._spec.continuous), bool(self._spec.branches)]
        if not isinstance(policy, Distribution) or [part is not None for part in policy] != wanted:
            raise InputError(
                f"{self._algorithm.config.algorithm.name}: `inspect_policy` must give a Distribution over "
                f"{self._spec.action_kind} actions"
            )
        columns = {}
        if policy.discrete:
            columns["probabilities"] = self._checked("inspect_policy", policy.discrete.probs, sum(self._spec.branches))
        if policy.continuous:
            mean = self._checked("inspect_policy", policy.continuous.mean, self._spec.continuous)
            columns["pre_squash_mean"] = mean
            columns["pre_squash_std"] = policy.continuous.log_std.exp().expand_as(mean)
        return columns

    def value(self) -> Tensors:
        value = self._ask(self._algorithm.inspect_value, self._mask)
        if value is not None:
            return {"value": self._checked("inspect_value", value) / _reward_multiplier(self._algorithm)}
        q = self._q(self._own_action)
        if q is None:
            return {}
        if self._own_action.choices is not None:  # every branch holds the whole action's Q, at the choice that it took
            first = self._spec.branches[0]
            q = torch.where(self._own_action.choices > 0, q, 0)[:, :first].sum(1)
        return {"value": q}

    def q_values(self) -> Tensors:
        continuous, choices = self._own_action
        if continuous is not None and (given := self._inputs.get("continuous")) is not None:
            continuous = torch.where(given.isnan(), continuous, given.float())
        if "discrete" in self._inputs:
            choices = self._algorithm.trunk.one_hot(self._inputs["discrete"])
        q = self._q(Action(continuous, choices))
        if q is None:
            return {}
        return {"q_values": q if self._mask is None else torch.where(self._mask, q, -torch.inf)}

    @cached_property
    def _own_action(self) -> Action:
        decided = self._algorithm.decide(self._features, self._inputs)
        choices = self._algorithm.trunk.one_hot(decided["discrete"]) if self._spec.branches else None
        return Action(decided.get("continuous"), choices)

    def _q(self, action: Action) -> Tensor | None:
        q = self._ask(self._algorithm.inspect_q, action)
        if q is None:
            return None
        sizes = [sum(self._spec.branches)] if self._spec.branches else []
        return self._checked("inspect_q", q, *sizes) / _reward_multiplier(self._algorithm)

    def _ask(self, hook: Callable[..., Any], argument: object) -> Any:
        try:
            return hook(self._features, argument)
        except Exception as error:
            name = self._algorithm.config.algorithm.name
            raise InputError(f"{name}: `{hook.__name__}` fails: {describe_error(error)}") from error

    def _checked(self, hook: str, given: object, *sizes: int) -> Tensor:
        wanted = [self._features.shape[0], *sizes]
        if not isinstance(given, Tensor) or list(given.shape) != wanted:
            found = list(given.shape) if isinstance(given, Tensor) else type(given).__name__
            name = self._algorithm.config.algorithm.name
            raise InputError(f"{name}: for {wanted[0]} states, `{hook}` must give {wanted}, but gives {found}")
        return given.float()


def _reward_multiplier(algorithm: Algorithm) -> float:
    """Gives all that the learner multiplies the environment's rewards by."""
    factor = float(algorithm.reward_scaler.factor) if algorithm.reward_scaler else 1
    return algorithm.config.env.reward_scale * factor

"""The checks of the contract. Each raises ContractError if the algorithm fails it."""

import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from common.config import Config
from common.config.algorithms.rollouts import RolloutsConfig
from common.config.layers import Layer
from common.config.loading import OwnAlgorithm, validate
from common.data.codec import Columns
from common.errors import CoveyError, InputError
from common.policy.runtime import OnnxRuntime
from common.process.user_modules import describe_error
from common.runs.checkpoint import Checkpoint
from covey.contract.bench import Bench
from covey.contract.tasks import CONSTANT, MATCH
from learner.algorithms.base import Algorithm
from learner.assembly import UserCode
from learner.export.deploy import load_deployed, to_onnx
from learner.export.graph import ActingStep
from learner.training.checks import check_update
from learner.update.compiling.build import trace
from learner.update.engine import Engine
from learner.user_code.algorithms import algorithm_name

_SMALL = {"network.hidden": [32, 32], "replay.capacity": 20_000, "replay.min_size": 200}
_QUICK = {"batch_size": 64, "learning_rate": 3e-3}
# At the higher rate, one update can move a narrow Gaussian off the actions in a rollout that lags.
_QUICK_ON_POLICY = {"batch_size": 32, "sequence_length": 4, "rollout_steps": 96, "learning_rate": 1e-3}
_SOLVED = 0.8
_MOST_UPDATES = 2000


class ContractError(CoveyError, AssertionError):
    """An algorithm does not do what every algorithm must."""


class NotApplicableError(Exception):
    """A check cannot be made on this algorithm."""


class Subject:
    """An algorithm under test, with the user's overrides of its config."""

    def __init__(self, algorithm: type[Algorithm], overrides: Mapping[str, Any]) -> None:
        self._algorithm = algorithm
        self._overrides = overrides
        self._own = OwnAlgorithm(algorithm_name(algorithm), algorithm.config_class())

    def bench(self, task: str = MATCH, memory: str = "none", terminates: bool | None = None, **keys: Any) -> Bench:
        """Sets the algorithm up on a task. `keys` are set where it has them, unless the user's overrides do that."""
        config_class = self._own.config_class
        keys = _QUICK | (_QUICK_ON_POLICY if issubclass(config_class, RolloutsConfig) else {}) | keys
        kwargs = {"actions": config_class.actions} | ({} if terminates is None else {"terminates": terminates})
        suited = _SMALL | {f"algorithm.{key}": value for key, value in keys.items() if key in config_class.model_fields}
        fixed = {"env": {"id": task, "kwargs": kwargs}, "network.memory": memory}
        config = validate([Layer.of(values, {}) for values in (suited, self._overrides, fixed)], self._own)
        return Bench(config, UserCode(config, algorithm=self._algorithm)).collect()


def learns(subject: Subject) -> None:
    """It learns a one-step task, with masks and with bounds that are not [-1, 1]."""
    bench = subject.bench()
    while bench.engine.updates < _MOST_UPDATES:
        bench.train(100, collecting=3)
        if bench.score() > _SOLVED:
            return
    raise ContractError(f"its return is {bench.score():.2f} after {_MOST_UPDATES:,} updates, where {_SOLVED} is easy")


def bootstraps(subject: Subject) -> None:
    """It bootstraps through a time limit, but not through a termination."""
    keys: dict[str, Any] = {"gamma": 0.9, "learning_rate": 0.01, "tau": 0.2, "entropy_weight": 0, "temperature": 0}
    values = []
    for terminates in (False, True):
        metrics = subject.bench(CONSTANT, terminates=terminates, **keys).train(400).metrics
        value = metrics.get("q", metrics.get("value"))
        if value is None:
            raise NotApplicableError("it reports no metric named q or value")
        values.append(float(value))
    endless, ending = values
    if not (7 < endless < 13 and 1.5 < ending < 5):
        raise ContractError(
            f"with a reward of 1 and gamma 0.9, its value is {endless:.1f} under a time limit of 5 steps, and "
            f"{ending:.1f} if the fifth step terminates; they should be about 10 and 3"
        )


def resumes(subject: Subject) -> None:
    """After a checkpoint, another learner makes exactly the same updates, with and without memory."""
    for memory in ("none", "lstm"):
        bench = subject.bench(memory=memory)
        bench.train(10)
        bench.engine.update(bench.batches())  # so that the count is no multiple of a usual period
        messages = [bench.batches(3) for _ in range(2)]
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "checkpoint.safetensors")
            path.write_bytes(bench.member.checkpoint().to_bytes())
            saved = Checkpoint.read(path)
        for message in messages:
            bench.engine.update(message)
        unbroken = bench.engine.state()
        other = bench.new_member(number=1)
        other.restore(saved, weights_only=False)
        for message in messages:
            other.engine.update(message)
        differing = _differing(unbroken, other.engine.state())
        if differing:
            raise ContractError(f"{differing} differs after a resume; keep all state in parameters or buffers")


def exports(subject: Subject) -> None:
    """What actors run, and what `covey export` writes, act as the trained networks do."""
    for memory in ("none", "gru"):
        bench = subject.bench(memory=memory)
        bench.train(10)
        acting = ActingStep(bench.algorithm)
        inputs = acting.dummy_inputs(7, np.random.default_rng(0))
        differing = _differing(acting.run(inputs), OnnxRuntime(bench.member.policy()).run(inputs), tolerance=1e-4)
        if differing:
            raise ContractError(f"the exported policy's {differing!r} is not what `decide` gives after training")
        to_onnx(load_deployed(bench.member.checkpoint(), bench.code, unity=False))


def evolves(subject: Subject) -> None:
    """A member can take another's whole state, and keep a learning rate of its own."""
    donor = subject.bench()
    donor.train(10)
    config: Config = donor.config.with_hyperparameters({"algorithm.learning_rate": 8e-4})
    heir = donor.new_member(number=1)
    heir.begin_term(2, config, donor.member.checkpoint().for_member(1, config, donor.engine.updates))
    given = {name: array for name, array in donor.engine.state().items() if not name.startswith("random/")}
    differing = _differing(given, heir.engine.state())
    if differing or heir.engine.algorithm.hyperparameters["learning_rate"] != torch.tensor(8e-4):
        raise ContractError(f"{differing or 'the learning rate'} is wrong after taking another member's state")


def compiles(subject: Subject) -> None:
    """Its update can be recorded as one graph, which is what compiling needs."""
    bench = subject.bench()
    if python_state := check_update(bench.algorithm, torch.device("cpu")):
        raise ContractError(f"its update would stay eager, since {python_state}")
    try:
        trace(Engine(bench.algorithm, torch.device("cpu")))
    except InputError:
        raise
    except Exception as error:
        raise ContractError(
            "its update would stay eager. Use torch.where in place of `if` on a tensor, and avoid .item(), float() "
            f"and shapes that depend on values: {describe_error(error)[-300:]}"
        ) from error


CHECKS: list[Callable[[Subject], None]] = [learns, bootstraps, resumes, exports, evolves, compiles]


def _differing(expected: Columns, found: Columns, tolerance: float = 0) -> str | None:
    return next((name for name in expected if not np.allclose(found[name], expected[name], 0, tolerance)), None)

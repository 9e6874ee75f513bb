"""One member's training state in this learner. It uses no network, threads or files."""

from collections.abc import Mapping

import numpy as np
import torch

from common.config import Config
from common.data.codec import Columns
from common.data.layout import LARGEST_VALUE
from common.data.sizes import check_message_fits
from common.data.spec import EnvSpec
from common.errors import DIVERGED, RunError
from common.policy.exported import ExportedPolicy, Version
from common.runs.checkpoint import Checkpoint, Description
from learner.algorithms.base import Algorithm
from learner.assembly import UserCode, build_algorithm
from learner.export.graph import Exporter
from learner.training.checks import check_search, check_update
from learner.update.cloned_weights import state_from_clone
from learner.update.engine import Engine
from learner.update.ranks import Ranks, SharedEngine


class DivergedError(RunError):
    """Training has produced numbers that are not finite."""

    def __init__(self, what: str, update: int) -> None:
        super().__init__(
            f"{DIVERGED} by update {update:,}: {what} is no longer finite, or nearly so. Nothing since the "
            "last checkpoint was kept; try a lower algorithm.learning_rate or env.reward_scale"
        )


class Member:
    """An engine and an exporter, which last from one term to the next. A term starts from a checkpoint, or afresh."""

    def __init__(
        self, config: Config, spec: EnvSpec, code: UserCode, device: torch.device | Ranks, number: int = 0
    ) -> None:
        self.number = number
        self.term = 0
        self.divergence: str | None = None
        self._config = config
        self._spec = spec
        self._code = code
        algorithm = self._fresh_algorithm()
        algorithm.hyperparameters.names_read.clear()  # what was built from them then does not follow a change
        self.python_state: str | None = None
        """What the user's update changes outside its parameters and buffers, if anything."""
        if code:
            self.python_state = check_update(algorithm, device.device if isinstance(device, Ranks) else device)
        self.engine = SharedEngine(algorithm, device) if isinstance(device, Ranks) else Engine(algorithm, device)
        self._exporter = Exporter(algorithm)
        check_search(algorithm)
        size = sum(array.nbytes for array in self.policy().variables.values())
        check_message_fits("the policy", size, "make the network smaller")

    @property
    def version(self) -> Version:
        """The version of the policy as it is now."""
        return Version(self.term, self.engine.updates)

    def begin_term(self, term: int, config: Config, start: Checkpoint | None, weights_only: bool = False) -> None:
        """Starts over from `start`. It loads in place, so the exported graph and a compiled update stay good."""
        if self.term and (start is None or weights_only):
            self.engine.load(Engine(self._fresh_algorithm(), self.engine.device).state())
        if start:
            self.restore(start, weights_only)
        self.term = term
        self.divergence = None
        self.retune(config, {})

    def retune(self, config: Config, current: Mapping[str, float]) -> None:
        """Trains on with this config's hyperparameters, and the `current` values of some keys laid over them."""
        self._config = config
        self.engine.reward_scale = config.env.reward_scale
        self.engine.algorithm.hyperparameters.change_to(config, current)

    def restore(self, checkpoint: Checkpoint, weights_only: bool) -> None:
        """Takes a checkpoint's whole state, or only its networks. Those of `bc` suit any algorithm."""
        is_clone = checkpoint.description.config.algorithm.only_imitates
        if weights_only and is_clone and not self._config.algorithm.only_imitates:
            self.engine.load_weights(state_from_clone(self.engine, checkpoint.state))
        elif weights_only:
            self.engine.load_weights(checkpoint.state)
        else:
            self.engine.load(checkpoint.state)

    def policy(self) -> ExportedPolicy:
        """Takes a snapshot of the policy, for actors."""
        warm_up = self.engine.untrained and not self.engine.algorithm.needs.on_policy
        policy = self._exporter.snapshot(self.version, warm_up)
        self.check_finite(policy.variables, LARGEST_VALUE)  # finite ones that large would still give NaN actions
        return policy

    def checkpoint(self) -> Checkpoint:
        """Takes a snapshot of the policy and of all the training state."""
        policy = self.policy()
        state = self.engine.state()
        self.check_finite(state)
        description = Description(
            config=self._config,
            spec=self._spec,
            member=self.number,
            version=self.version,
            trained=self.engine.trained_keys(),
            files={part: file.digest for part, file in self._code.files.items()},
        )
        return Checkpoint(description, policy, state)

    def check_finite(self, arrays: Columns, limit: float = np.inf) -> None:
        """Raises DivergedError unless every value is smaller than the limit."""
        for name, array in arrays.items():
            if not (np.abs(array) < limit).all():
                raise DivergedError(name, self.engine.updates)

    def _fresh_algorithm(self) -> Algorithm:
        """CEM averages its members' weights, which makes sense only if they all started from the same ones."""
        own_seed = self._config.seed + 1_000_003 * self.number
        torch.manual_seed(self._config.seed if self._config.evolution.method == "cem" else own_seed)
        algorithm = build_algorithm(self._config, self._spec, self._code)
        torch.manual_seed(own_seed + 1)
        return algorithm

"""One member's training state in this learner, from epoch to epoch. No network, threads or files."""

from pathlib import Path

import numpy as np
import torch

from common.config import Config
from common.data.codec import Columns
from common.data.layout import LARGEST_VALUE
from common.data.sizes import check_message_fits
from common.data.spec import EnvSpec
from common.errors import RunError
from common.policy.exported import ExportedPolicy, Version
from common.runs.checkpoint import Checkpoint, Description
from learner.algorithms import build_algorithm
from learner.algorithms.base import Algorithm
from learner.export.graph import Exporter
from learner.update.engine import Engine
from learner.update.ranks import Ranks, SharedEngine


class DivergedError(RunError):
    def __init__(self, what: str, update: int) -> None:
        super().__init__(
            f"training diverged by update {update:,}: {what} is no longer finite, or nearly so. Nothing since the "
            "last checkpoint was kept; try a lower algorithm.learning_rate or env.reward_scale"
        )


class Member:
    def __init__(
        self, config: Config, spec: EnvSpec, network_file: Path | None, device: torch.device | Ranks, number: int = 0
    ) -> None:
        self.number, self.epoch = number, 0
        self.divergence: str | None = None
        self._config, self._spec, self._network_file = config, spec, network_file
        algorithm = self._fresh_algorithm()
        self.engine = SharedEngine(algorithm, device) if isinstance(device, Ranks) else Engine(algorithm, device)
        self._exporter = Exporter(self.engine.algorithm)
        size = sum(array.nbytes for array in self.policy().variables.values())
        check_message_fits("the policy", size, "make the network smaller")

    @property
    def version(self) -> Version:
        return Version(self.epoch, self.engine.updates)

    def begin_epoch(self, epoch: int, config: Config, start: Checkpoint | None, weights_only: bool = False) -> None:
        """Everything is loaded in place, so the exported graph and a compiled update stay good."""
        if self.epoch and (start is None or weights_only):
            self.engine.load(Engine(self._fresh_algorithm(), self.engine.device).state())
        if start:
            self.restore(start, weights_only)
        self.epoch, self._config, self.divergence = epoch, config, None
        self.engine.algorithm.settings.change_to(config)

    def restore(self, checkpoint: Checkpoint, weights_only: bool) -> None:
        if weights_only:
            self.engine.load_weights(checkpoint.state)
        else:
            self.engine.load(checkpoint.state)

    def policy(self) -> ExportedPolicy:
        policy = self._exporter.snapshot(self.version, warm_up=self.engine.untrained and not self._config.on_policy)
        self.check_finite(policy.variables, LARGEST_VALUE)  # finite ones that large would still give NaN actions
        return policy

    def checkpoint(self) -> Checkpoint:
        policy, state = self.policy(), self.engine.state()
        self.check_finite(state)
        description = Description(config=self._config, spec=self._spec, member=self.number, version=self.version)
        return Checkpoint(description, policy, state)

    def _fresh_algorithm(self) -> Algorithm:
        """CEM averages its members' weights, which makes sense only if they all started from the same ones."""
        seed, own = self._config.seed, self._config.seed + 1_000_003 * self.number
        torch.manual_seed(seed if self._config.evolution.method == "cem" else own)
        algorithm = build_algorithm(self._config, self._spec, self._network_file)
        torch.manual_seed(own + 1)
        return algorithm

    def check_finite(self, arrays: Columns, limit: float = np.inf) -> None:
        for name, array in arrays.items():
            if not (np.abs(array) < limit).all():
                raise DivergedError(name, self.engine.updates)

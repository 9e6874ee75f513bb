"""One member's training state in this learner, for one epoch. No network, threads or files."""

from pathlib import Path

import numpy as np
import torch

from common.budget import check_message_fits
from common.checkpoint import Checkpoint, Description
from common.codec import Columns
from common.config import Config
from common.errors import RunError
from common.policy import ExportedPolicy, Version
from common.spec import EnvSpec
from learner.algorithms import build_algorithm
from learner.engine import Engine
from learner.export import Exporter


class DivergedError(RunError):
    def __init__(self, what: str, update: int) -> None:
        super().__init__(
            f"training diverged by update {update:,}: {what} is no longer finite. Nothing since the last checkpoint "
            "was kept; try a lower algorithm.learning_rate or env.reward_scale"
        )


class Member:
    def __init__(self, config: Config, spec: EnvSpec, network_file: Path | None, device: torch.device) -> None:
        self.number = self.epoch = 0
        self._config, self._spec, self.network_file = config, spec, network_file
        torch.manual_seed(config.seed)
        self.engine = Engine(build_algorithm(config, spec, network_file), device)
        self._exporter = Exporter(self.engine.algorithm)
        size = sum(array.nbytes for array in self.policy().variables.values())
        check_message_fits("the policy", size, "make the network smaller")

    @property
    def version(self) -> Version:
        return Version(self.epoch, self.engine.updates)

    def restore(self, checkpoint: Checkpoint, weights_only: bool) -> None:
        if weights_only:
            self.engine.load_weights(checkpoint.state)
        else:
            self.engine.load(checkpoint.state)

    def policy(self) -> ExportedPolicy:
        policy = self._exporter.snapshot(self.version, warm_up=self.engine.untrained)
        self.check_finite(policy.variables)
        return policy

    def checkpoint(self) -> Checkpoint:
        policy, state = self.policy(), self.engine.state()
        self.check_finite(state)
        description = Description(config=self._config, spec=self._spec, member=self.number, version=self.version)
        return Checkpoint(description, policy, state)

    def check_finite(self, arrays: Columns) -> None:
        for name, array in arrays.items():
            if not np.isfinite(array).all():
                raise DivergedError(name, self.engine.updates)

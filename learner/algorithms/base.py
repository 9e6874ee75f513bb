"""What the update engine and the exporter need of an algorithm."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from common.config import Config
from common.config.algorithms import AlgorithmConfig
from common.spec import EnvSpec
from learner.batch import Batch, Tensors
from learner.networks.inputs import Inputs
from learner.networks.parts import Parts
from learner.networks.trunk import Features, Trunk


class Losses(NamedTuple):
    by_group: Tensors
    """Each moves only the parameters of its own group."""
    metrics: Tensors
    feedback: Tensors
    """For replay, by window: a new `priority`, a refreshed `state`, or both."""


class Settings(nn.Module):
    """An algorithm's numbers as tensors, so that changing one reaches the optimiser and a compiled update at once."""

    def __init__(self, config: AlgorithmConfig) -> None:
        super().__init__()
        for name, value in self._numbers(config).items():
            self.register_buffer(name, torch.tensor(value), persistent=False)

    def __getitem__(self, name: str) -> Tensor:
        value: Tensor = getattr(self, name)
        return value

    def change_to(self, config: AlgorithmConfig) -> None:
        for name, value in self._numbers(config).items():
            self[name].fill_(value)

    @staticmethod
    def _numbers(config: AlgorithmConfig) -> dict[str, float]:
        values = {
            name: config.learning_rate if name.endswith("_rate") and value is None else value for name, value in config
        }
        return {name: float(value) for name, value in values.items() if isinstance(value, int | float)}


class Algorithm(nn.Module, ABC):
    def __init__(self, config: Config, spec: EnvSpec, parts: Parts) -> None:
        super().__init__()
        self.config, self.spec = config, spec
        self.settings = Settings(config.algorithm)
        self.inputs = Inputs(spec, config.network.normalize)
        self.trunk = Trunk(spec, self.inputs, parts, recurrent=config.network.memory != "none")

    @abstractmethod
    def forward(self, batch: Batch) -> Losses: ...

    @abstractmethod
    def decide(self, features: Tensor, inputs: Mapping[str, Tensor]) -> Tensors:
        """The acting step after the trunk. `inputs` are the policy graph's, with the mask and the noise."""

    @abstractmethod
    def groups(self) -> dict[str, list[nn.Module]]:
        """What each loss trains. A group's step size is the setting `<group>_learning_rate`, or `learning_rate`."""

    def features(self, batch: Batch, trunk: Trunk | None = None) -> Features:
        return Features(trunk or self.trunk, self.inputs, batch, self.settings["burn_in"])

    def calibrate(self, reward: Tensor, terminations: Tensor) -> None:
        """Called once, before a fresh network's first update, with its first batches' rewards and terminations."""

    def targets(self) -> list[tuple[nn.Module, nn.Module]]:
        """Each target network, with the network that it follows."""
        return []

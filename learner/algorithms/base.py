"""What the update engine and the exporter need of an algorithm."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from common.config import Config
from common.config.auxiliaries import AUXILIARIES
from common.data.spec import EnvSpec
from learner.data.batch import Batch, Tensors
from learner.networks.heads import Action, Scaled
from learner.networks.inputs import Inputs
from learner.networks.parts import Parts
from learner.networks.trunk import Features, Trunk

_ANNEALED_SHARE = 0.05


class Shaping(NamedTuple):
    """How a loss also trains the trunk, besides its own group."""

    weight: Tensor
    gated: bool


class Losses(NamedTuple):
    by_group: Tensors
    """Each moves only the parameters of its own group, unless it is among `shaping`."""
    metrics: Tensors
    feedback: Tensors
    """For replay, by window: a new `priority`, a refreshed `state`, or both."""
    shaping: Mapping[str, Shaping] = {}


class Settings(nn.Module):
    """An algorithm's numbers as tensors, so that changing one reaches the optimiser and a compiled update at once.

    Those of an auxiliary are named after its section, as `rnd_bonus` is.
    """

    def __init__(self, config: Config) -> None:
        super().__init__()
        self._given = self._numbers(config)
        for name, value in self._given.items():
            self.register_buffer(name, torch.tensor(value), persistent=False)

    def __getitem__(self, name: str) -> Tensor:
        value: Tensor = getattr(self, name)
        return value

    def change_to(self, config: Config) -> None:
        self._given = self._numbers(config)
        for name, value in self._given.items():
            self[name].fill_(value)

    def anneal(self, updates: int) -> None:
        if length := self._given.get("anneal_updates"):
            share = 1 - (1 - _ANNEALED_SHARE) * min(1, updates / length)
            for name in (name for name in self._given if name.endswith("learning_rate")):
                self[name].fill_(share * self._given[name])

    @staticmethod
    def _numbers(config: Config) -> dict[str, float]:
        values = {"burn_in": 0, **dict(config.algorithm)}
        for section in (section for section in AUXILIARIES if getattr(config, section).is_on):
            values |= {f"{section}_{name}": value for name, value in getattr(config, section)}
        values |= {name: value or values["learning_rate"] for name, value in values.items() if name.endswith("_rate")}
        return {name: float(value) for name, value in values.items() if type(value) in (int, float)}


class Algorithm(nn.Module, ABC):
    def __init__(self, config: Config, spec: EnvSpec, parts: Parts) -> None:
        super().__init__()
        self.config, self.spec = config, spec
        self.settings = Settings(config)
        self.inputs = Inputs(spec, config.network.normalize)
        seen = {name: shape for name, shape in self.inputs.shapes.items() if name not in config.prediction.hidden_parts}
        self.trunk = Trunk(spec, seen, parts, recurrent=config.network.memory != "none")

    @abstractmethod
    def forward(self, batch: Batch) -> Losses: ...

    @abstractmethod
    def decide(self, features: Tensor, inputs: Mapping[str, Tensor]) -> Tensors:
        """The acting step after the trunk. `inputs` are the policy graph's, with the mask and the noise."""

    @abstractmethod
    def groups(self) -> dict[str, list[nn.Module]]:
        """What each loss trains. A group's step size is the setting `<group>_learning_rate`, or `learning_rate`."""

    def act(self, inputs: Mapping[str, Tensor]) -> Tensors:
        """The whole acting step, which is what gets exported."""
        observation = self.inputs(inputs)
        features, state = self.trunk.step(observation, inputs)
        return self.explore(observation, features, inputs) | ({} if state is None else {"next_state": state})

    def explore(self, observation: Tensors, features: Tensor, inputs: Mapping[str, Tensor]) -> Tensors:
        return self.decide(features, inputs)

    def features(self, batch: Batch, trunk: Trunk | None = None) -> Features:
        return Features(trunk or self.trunk, self.inputs, batch, self.settings["burn_in"])

    def taken(self, batch: Batch, rows: Callable[[Tensor], Tensor]) -> Action:
        """The stored actions. `rows` picks them from [B, T, ...], and flattens them."""
        return Action(
            rows(batch.steps("continuous")) if self.spec.continuous else None,
            self.trunk.one_hot(rows(batch.steps("discrete"))) if self.spec.branches else None,
        )

    def calibrate(self, reward: Tensor, terminations: Tensor) -> None:
        """Called once, before a fresh network's first update, with its first batches' rewards and terminations.

        Adam moves a weight by about its rate whatever the error, so values in the hundreds would take thousands of
        updates just to reach. In units of a tenth of the likely return they take a few dozen.
        """
        # A trained policy may last ten times as long as a random one.
        horizon = 1 / torch.maximum(1 - self.settings["gamma"], terminations / len(reward) / 10).clamp(min=0.01)
        unit = (self.as_learned(reward.abs().mean() * horizon) / 10).clamp(min=1)
        for module in self.modules():
            if isinstance(module, Scaled):
                module.scale.copy_(unit)

    def as_learned(self, returns: Tensor) -> Tensor:
        """What its networks are trained to give for these returns."""
        return returns

    def targets(self) -> list[tuple[nn.Module, nn.Module]]:
        """Each target network, with the network that it follows."""
        return []

    def concern(self, metrics: Mapping[str, float]) -> str | None:
        """What the user should be told, if these metrics show that a setting is wrong."""
        return None

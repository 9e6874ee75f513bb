"""What the algorithms that use replay share: an ensemble of critics that regress on bootstrapped targets."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from common.config import Config
from common.config.algorithms import CriticConfig
from common.data.spec import EnvSpec
from learner.algorithms.base import Algorithm, Losses
from learner.auxiliaries import Auxiliaries
from learner.data.batch import Batch, Tensors, pick
from learner.losses import returns
from learner.networks.heads import Critics
from learner.networks.layers import frozen_copy
from learner.networks.parts import Parts
from learner.networks.trunk import Features


class Ahead(NamedTuple):
    """Where each trained step's target bootstraps. All have N rows."""

    total: Tensor
    discount: Tensor
    features: Tensor
    target_features: Tensor
    mask: Tensor | None


class Regression(NamedTuple):
    loss: Tensor
    error: Tensor
    """Both are [members, N]."""
    metrics: Tensors


class QLearning(Algorithm):
    def __init__(self, config: Config, spec: EnvSpec, parts: Parts) -> None:
        super().__init__(config, spec, parts)
        assert isinstance(config.algorithm, CriticConfig)
        self.options: CriticConfig = config.algorithm
        self.critics = self.make_critics(parts)
        self.target_trunk, self.target_critics = frozen_copy(self.trunk), frozen_copy(self.critics)
        self.auxiliaries = Auxiliaries(self, parts)
        self._rescaled = bool(getattr(self.options, "rescale_values", False))

    @abstractmethod
    def losses(self, batch: Batch, online: Features) -> Losses: ...

    @abstractmethod
    def value(self, features: Tensor, target_features: Tensor, mask: Tensor | None) -> Tensor:
        """[N]: what a target bootstraps from."""

    def make_critics(self, parts: Parts) -> Critics:
        return Critics(self.spec, parts, self.trunk.size, self.options.critics)

    def groups(self) -> dict[str, list[nn.Module]]:
        return {"critic": [self.trunk, self.critics]} | self.auxiliaries.groups()

    def targets(self) -> list[tuple[nn.Module, nn.Module]]:
        return [(self.target_trunk, self.trunk), (self.target_critics, self.critics), *self.auxiliaries.targets()]

    def as_learned(self, values: Tensor) -> Tensor:
        return returns.rescale(values) if self._rescaled else values

    def forward(self, batch: Batch) -> Losses:
        return self.auxiliaries.losses(self, batch, self.features(batch))

    def explore(self, observation: Tensors, features: Tensor, inputs: Mapping[str, Tensor]) -> Tensors:
        return self.auxiliaries.explore(self, observation, features, inputs)

    def critic_losses(self, batch: Batch, online: Features) -> Losses:
        with torch.no_grad():
            lagging = self.features(batch, self.target_trunk) if self.trunk.learns else online
        loss, error, metrics = self.regress(batch, online, lagging)
        feedback = {}
        if self.config.replay.sampler != "uniform":
            feedback["priority"] = batch.priorities(error.detach().abs().mean(0))
        if self.config.replay.refresh_states and online.refreshed_state is not None:
            feedback["state"] = online.refreshed_state
        return Losses({"critic": batch.mean(loss.mean(0), weighted=True)}, metrics, feedback)

    def regress(self, batch: Batch, online: Features, lagging: Features) -> Regression:
        taken = self.taken(batch, batch.trained)
        with torch.no_grad():
            target = self.target(batch, online, lagging)
        q = self.critics(online.trained, taken)
        error = q - target
        loss = error.square()
        if self.options.clip_q is not None:
            with torch.no_grad():
                anchor = self.target_critics(lagging.trained, taken)
            limit = self.settings["clip_q"]
            loss = torch.maximum(loss, (anchor + (q - anchor).clamp(-limit, limit) - target).square())
        return Regression(loss, error, {"q": batch.mean(returns.unscale(target) if self._rescaled else target)})

    def target(self, batch: Batch, online: Features, lagging: Features) -> Tensor:
        """[N]"""
        ahead = self.look_ahead(batch, online, lagging)
        value = self.value(ahead.features, ahead.target_features, ahead.mask)
        return self.as_learned(ahead.total.addcmul(ahead.discount, returns.unscale(value) if self._rescaled else value))

    def look_ahead(self, batch: Batch, online: Features, lagging: Features) -> Ahead:
        gamma, n = self.settings["gamma"], self.settings["n_step"]
        total, discount, position = returns.n_step(
            batch.steps("reward"), batch.valid, batch.terminal, gamma, n, batch.window.trained
        )
        features = online.at(position)
        mask = pick(batch.observations("mask"), position) if self.spec.masked else None
        target_features = features if lagging is online else lagging.at(position)
        return Ahead(total.flatten(), discount.flatten(), features, target_features, mask)

    def subset(self, by_member: Tensor) -> Tensor:
        """A random `target_critics` of the members (Chen et al. 2021, REDQ)."""
        if self.options.target_critics == len(by_member):
            return by_member
        return by_member[torch.rand(len(by_member), device=by_member.device).argsort()[: self.options.target_critics]]

    def pessimistic(self, q: Tensor) -> Tensor:
        """[members, N] to [N]"""
        return self.subset(q).amin(0)

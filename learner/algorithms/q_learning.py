"""What SAC and DQN share: an ensemble of critics that regress on bootstrapped targets."""

import copy
from abc import abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor, nn

from common.config import Config
from common.spec import EnvSpec
from learner import returns
from learner.algorithms.base import Algorithm, Losses
from learner.batch import Batch, pick
from learner.networks.heads import Action, Critics
from learner.networks.parts import Parts
from learner.networks.trunk import Features


class QLearning(Algorithm):
    def __init__(self, config: Config, spec: EnvSpec, parts: Parts) -> None:
        super().__init__(config, spec, parts)
        self.critics = Critics(spec, parts, self.trunk.size, config.algorithm.critics)
        self.target_trunk = copy.deepcopy(self.trunk).requires_grad_(False)
        self.target_critics = copy.deepcopy(self.critics).requires_grad_(False)
        self._trunk_learns = any(True for _ in self.trunk.parameters())

    @abstractmethod
    def value(self, features: Tensor, target_features: Tensor, mask: Tensor | None) -> Tensor:
        """[N]: what a target bootstraps from."""

    def groups(self) -> dict[str, list[nn.Module]]:
        return {"critic": [self.trunk, self.critics]}

    def targets(self) -> list[tuple[nn.Module, nn.Module]]:
        return [(self.target_trunk, self.trunk), (self.target_critics, self.critics)]

    def calibrate(self, reward: Tensor, terminations: Tensor) -> None:
        """Adam moves a weight by about its rate whatever the error, so values in the hundreds would take thousands of
        updates just to reach. In units of a tenth of the likely return they take a few dozen.
        """
        # A trained policy may last ten times as long as a random one.
        horizon = 1 / torch.maximum(1 - self.settings["gamma"], terminations / len(reward) / 10).clamp(min=0.01)
        for critics in (self.critics, self.target_critics):
            critics.scale.copy_((reward.abs().mean() * horizon / 10).clamp(min=1))

    def critic_losses(self, batch: Batch, online: Features) -> Losses:
        taken = self.taken(batch, batch.trained)
        with torch.no_grad():
            lagging = self.features(batch, self.target_trunk) if self._trunk_learns else online
            target = self.target(batch, online, lagging)
        q = self.critics(online.trained, taken)
        error = q - target
        loss = error.square()
        if self.config.algorithm.clip_q is not None:
            with torch.no_grad():
                anchor = self.target_critics(lagging.trained, taken)
            limit = self.settings["clip_q"]
            loss = torch.maximum(loss, (anchor + (q - anchor).clamp(-limit, limit) - target).square())
        feedback = {}
        if self.config.replay.sampler != "uniform":
            feedback["priority"] = batch.priorities(error.detach().abs().mean(0))
        if self.config.replay.refresh_states and online.refreshed_state is not None:
            feedback["state"] = online.refreshed_state
        return Losses({"critic": batch.mean(loss.mean(0), weighted=True)}, {"q": batch.mean(target)}, feedback)

    def target(self, batch: Batch, online: Features, lagging: Features) -> Tensor:
        """[N]"""
        gamma, n = self.settings["gamma"], self.settings["n_step"]
        ahead = returns.n_step(batch.steps("reward"), batch.valid, batch.terminal, gamma, n, batch.window.trained)
        features = online.at(ahead.position)
        mask = pick(batch.observations("mask"), ahead.position) if self.spec.masked else None
        value = self.value(features, features if lagging is online else lagging.at(ahead.position), mask)
        return torch.addcmul(ahead.total.flatten(), ahead.discount.flatten(), value)

    def taken(self, batch: Batch, rows: Callable[[Tensor], Tensor]) -> Action:
        return Action(
            rows(batch.steps("continuous")) if self.spec.continuous else None,
            self.trunk.one_hot(rows(batch.steps("discrete"))) if self.spec.branches else None,
        )

    def pessimistic(self, q: Tensor) -> Tensor:
        """[members, N] to [N]: the minimum over a random subset (Chen et al. 2021, REDQ)."""
        subset = self.config.algorithm.target_critics
        if subset != len(q):
            q = q[torch.rand(len(q), device=q.device).argsort()[:subset]]
        return q.amin(0)

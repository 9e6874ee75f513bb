"""Soft actor-critic (Haarnoja et al. 2018), for continuous, discrete and hybrid actions."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from common.config import Config
from common.config.algorithms import SoftConfig
from common.data.spec import EnvSpec
from learner.algorithms.base import Losses
from learner.algorithms.q_learning import QLearning
from learner.data.batch import Batch, Tensors
from learner.losses import returns
from learner.networks.heads import Action, Distribution, StochasticPolicy
from learner.networks.parts import Parts
from learner.networks.trunk import Features


class _Proposal(NamedTuple):
    action: Action
    entropies: Tensors
    """[N], for the continuous part and for the discrete, whichever exist."""
    bonus: Tensor
    """[N]: the entropies, each weighted by its own temperature."""


class Sac(QLearning):
    def __init__(self, config: Config, spec: EnvSpec, parts: Parts) -> None:
        super().__init__(config, spec, parts)
        assert isinstance(config.algorithm, SoftConfig)
        self._corrected = config.algorithm.needs_log_probs
        self.policy = StochasticPolicy(spec, parts, self.trunk.size)
        initial = math.log(config.algorithm.initial_temperature)
        kinds = [kind for kind, present in (("continuous", spec.continuous), ("discrete", spec.branches)) if present]
        self.log_temperatures = nn.ParameterDict({kind: nn.Parameter(torch.tensor(initial)) for kind in kinds})

    def groups(self) -> dict[str, list[nn.Module]]:
        return super().groups() | {"policy": [self.policy], "temperature": [self.log_temperatures]}

    def losses(self, batch: Batch, online: Features) -> Losses:
        losses, metrics, feedback, _ = self.critic_losses(batch, online)

        features = online.trained.detach()  # only the critics shape the trunk
        policy = self.policy(features, batch.trained(batch.observations("mask")) if self.spec.masked else None)
        proposal = self._propose(policy)
        q = self.critics(features, proposal.action)
        q = q.amin(0) if len(q) == self.options.target_critics else q.mean(0)
        losses |= self.policy_losses(batch, features, q + proposal.bonus)

        temperature_losses = []
        for kind, entropy in proposal.entropies.items():
            entropy, log_temperature = entropy.detach(), self.log_temperatures[kind]
            excess = batch.mean(entropy - self._target_entropy(kind, policy))
            if kind == "discrete":  # until a reward tells choices apart, cooling would only commit the policy to noise
                at_floor = log_temperature.detach().exp() < self.settings["lowest_temperature"] * self.critics.scale
                excess = torch.where(at_floor, excess.clamp(max=0), excess)
            temperature_losses.append(log_temperature * excess)
            metrics |= {f"{kind}_entropy": batch.mean(entropy), f"{kind}_temperature": log_temperature.detach().exp()}
        losses["temperature"] = sum(temperature_losses[1:], temperature_losses[0])
        return Losses(losses, metrics, feedback)

    def policy_losses(self, batch: Batch, features: Tensor, soft_value: Tensor) -> Tensors:
        return {"policy": -batch.mean(soft_value)}

    def value(self, features: Tensor, target_features: Tensor, mask: Tensor | None) -> Tensor:
        return self._soft_value(self.policy(features, mask), target_features)

    def target(self, batch: Batch, online: Features, lagging: Features) -> Tensor:
        if not self._corrected:
            return super().target(batch, online, lagging)

        def rows(steps: Tensor) -> Tensor:  # the last observation has no action, so it borrows one, then is dropped
            return torch.cat([steps, steps[:, -1:]], dim=1).flatten(0, 1)

        def by_window(values: Tensor) -> Tensor:
            return values.view(len(batch.valid), -1)

        features = online.everywhere()
        target_features = features if lagging is online else lagging.everywhere()
        policy = self.policy(features, batch.observations("mask").flatten(0, 1) if self.spec.masked else None)
        taken = self.taken(batch, rows)
        q = by_window(self.target_critics(target_features, taken).mean(0))[:, :-1]
        next_value = by_window(self._soft_value(policy, target_features))[:, 1:]
        gamma, n, decay = self.settings["gamma"], self.settings["n_step"], self.settings["trace_lambda"]
        error = batch.steps("reward") + returns.step_discounts(batch.valid, batch.terminal, gamma) * next_value - q

        log_prob = policy.log_prob(rows(batch.steps("pre_squash")) if self.spec.continuous else None, taken.choices)
        ratio = (by_window(log_prob)[:, :-1] - batch.steps("log_prob")).exp()
        rho, c = (decay * torch.minimum(ratio, self.settings[cap]) for cap in ("rho_bar", "c_bar"))
        return returns.corrected_n_step(q, error, batch.valid, rho, c, gamma, n, batch.window.trained).flatten()

    def decide(self, features: Tensor, inputs: Mapping[str, Tensor]) -> Tensors:
        policy: Distribution = self.policy(features, inputs.get("mask"))
        return policy.act(inputs)

    def _soft_value(self, policy: Distribution, target_features: Tensor) -> Tensor:
        proposal = self._propose(policy)
        return self.pessimistic(self.target_critics(target_features, proposal.action)) + proposal.bonus

    def _propose(self, policy: Distribution) -> _Proposal:
        """Samples the continuous part. The discrete part needs no sample, since its expectation is exact."""
        continuous, choices, entropies = None, None, {}
        if policy.continuous:
            continuous, log_prob = policy.continuous.sample()
            entropies["continuous"] = -log_prob
        if policy.discrete:
            choices, entropies["discrete"] = policy.discrete.probs, policy.discrete.entropy()
        bonuses = [self.log_temperatures[kind].detach().exp() * entropy for kind, entropy in entropies.items()]
        return _Proposal(Action(continuous, choices), entropies, sum(bonuses[1:], bonuses[0]))

    def _target_entropy(self, kind: str, policy: Distribution) -> Tensor:
        if kind == "discrete" and policy.discrete:
            return self.settings["discrete_entropy"] * policy.discrete.most_entropy()
        return self.settings["target_entropy"] * self.spec.continuous

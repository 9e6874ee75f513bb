"""Soft actor-critic (Haarnoja et al. 2018), for continuous, discrete and hybrid actions."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from common.config import Config
from common.config.algorithms.off_policy import SacConfig, SoftConfig, TqcConfig
from common.data.spec import EnvSpec
from learner.algorithms.q_learning import QLearning
from learner.data.batch import Batch, Tensors
from learner.losses import returns
from learner.losses.distribution import ReturnDistribution
from learner.losses.policy import soft_policy_loss, temperature_loss
from learner.networks.heads import Action, Distribution, StochasticPolicy, total
from learner.networks.layers import repeat_rows
from learner.networks.parts import Parts
from learner.networks.trunk import Features
from learner.optimization.groups import Group, Losses
from learner.optimization.optimizers import Adam

_VALUE_POINTS = 64  # the continuous actions over which an inspected value is averaged


class Sample(NamedTuple):
    """Actions from the current policy. Only the continuous part is drawn; the discrete part is its probabilities."""

    action: Action
    entropies: Tensors
    """[N] for the `continuous` part and for the `discrete` part, whichever exist."""
    entropy_bonus: Tensor
    """[N]: the sum of the entropies, each times its own temperature."""


class SoftActorCritic(QLearning):
    """The update that `sac`, `tqc` and `apex_sac` share."""

    options: SoftConfig

    def __init__(self, config: Config, spec: EnvSpec, parts: Parts) -> None:
        super().__init__(config, spec, parts)
        self.policy = StochasticPolicy(spec, parts, self.trunk.size)
        self.tunes_temperature = self.options.temperature is None
        self.log_temperatures = nn.ParameterDict()
        for kind, is_present in (("continuous", spec.continuous), ("discrete", spec.branches)):
            if is_present and self.tunes_temperature:
                self.log_temperatures[kind] = nn.Parameter(torch.tensor(math.log(self.options.initial_temperature)))

    def losses(self, batch: Batch, features: Features) -> Losses:
        """Gives the three losses of SAC: the critics', the policy's and the temperature's."""
        # 1. The critics regress on the soft Bellman target.
        with torch.no_grad(), self.evaluation_mode():
            target = self.soft_target(batch, features)
        losses = self.critic_losses(batch, features, target)

        # 2. The policy maximises Q plus its entropy bonus. Only the critics train the trunk.
        state = features.trained.detach()
        policy = self.policy(state, batch.action_mask)
        sample = self.sample(policy)
        with self.evaluation_mode():
            q = self.critics.policy_value(state, sample.action)
        losses.by_group |= self.policy_losses(batch, state, q, sample)

        # 3. Each temperature moves so that its entropy nears the target.
        if self.tunes_temperature:
            losses.by_group["temperature"] = self.temperature_loss(batch, policy, sample)

        for kind, entropy in sample.entropies.items():
            losses.metrics[f"{kind}_entropy"] = batch.mean(entropy.detach())
            losses.metrics[f"{kind}_temperature"] = self.temperature(kind)
        return losses

    def soft_target(self, batch: Batch, features: Features) -> ReturnDistribution | Tensor:
        """Gives R + gamma^k (min Q'(s', a') + alpha H(s')), with a' from the current policy and Q' the targets."""
        ahead = self.bootstrap(batch, features)
        sample = self.sample(self.policy(ahead.features, ahead.mask))
        next_return = self.target_critics.pessimistic(ahead.target_features, sample.action)
        return ahead.target(next_return + sample.entropy_bonus)

    def policy_losses(self, batch: Batch, state: Tensor, q: Tensor, sample: Sample) -> Tensors:
        """Gives the loss of the group `policy`. `q` is [N], for the sampled actions."""
        return {"policy": batch.mean(soft_policy_loss(q, sample.entropy_bonus))}

    def temperature_loss(self, batch: Batch, policy: Distribution, sample: Sample) -> Tensor:
        """Gives the sum of the continuous and the discrete temperature's losses."""
        excess = {}
        if policy.continuous:
            wanted = self.hyperparameters["target_entropy"] * self.spec.continuous
            excess["continuous"] = batch.mean(sample.entropies["continuous"].detach() - wanted)
        if policy.discrete:
            wanted = self.hyperparameters["discrete_entropy"] * policy.discrete.most_entropy()
            above = batch.mean(sample.entropies["discrete"].detach() - wanted)
            # Until a reward tells the choices apart, cooling further would only commit the policy to noise.
            at_floor = self.temperature("discrete") < self.hyperparameters["lowest_temperature"] * self.critics.scale
            excess["discrete"] = torch.where(at_floor, above.clamp(max=0), above)
        return total([temperature_loss(self.log_temperatures[kind], excess[kind]) for kind in excess])

    def sample(self, policy: Distribution) -> Sample:
        """Draws the continuous part, with gradients. The discrete part needs no draw, as its expectation is exact."""
        continuous = choices = None
        entropies = {}
        if policy.continuous:
            continuous, log_prob = policy.continuous.sample()
            entropies["continuous"] = -log_prob
        if policy.discrete:
            choices = policy.discrete.probs
            entropies["discrete"] = policy.discrete.entropy()
        bonus = total([self.temperature(kind) * entropy for kind, entropy in entropies.items()])
        return Sample(Action(continuous, choices), entropies, bonus)

    def temperature(self, kind: str) -> Tensor:
        """Gives alpha for the `continuous` or the `discrete` part, without a gradient."""
        if self.tunes_temperature:
            return self.log_temperatures[kind].detach().exp()
        return self.hyperparameters["temperature"].clone()

    def groups(self) -> dict[str, Group]:
        """Adds the groups `policy` and `temperature` to the critics'."""
        period = self.hyperparameters.get("policy_delay")
        groups = super().groups() | {"policy": Group([self.policy], period=period)}
        if self.tunes_temperature:
            groups["temperature"] = Group([self.log_temperatures], Adam(), period=period)  # never with weight decay
        return groups

    def decide(self, features: Tensor, inputs: Mapping[str, Tensor]) -> Tensors:
        """Samples the policy."""
        policy: Distribution = self.policy(features, inputs.get("mask"))
        return policy.act(inputs)

    def inspect_policy(self, features: Tensor, mask: Tensor | None) -> Distribution | None:
        """Gives the policy's distribution."""
        return self.policy(features, mask)

    def inspect_value(self, features: Tensor, mask: Tensor | None) -> Tensor | None:
        """Gives the soft value, E[Q(s, a)] + alpha H(s). The expectation is over fixed points, so it never varies."""
        points = _VALUE_POINTS if self.spec.continuous else 1
        features = repeat_rows(features, points)
        policy: Distribution = self.policy(features, None if mask is None else repeat_rows(mask, points))
        continuous = choices = None
        bonuses = []
        if policy.continuous:
            pre_squash = policy.continuous.evenly_spread(points)
            continuous = pre_squash.tanh()
            bonuses.append(-self.temperature("continuous") * policy.continuous.log_prob(pre_squash))
        if policy.discrete:
            choices = policy.discrete.probs
            bonuses.append(self.temperature("discrete") * policy.discrete.entropy())
        q = self.critics.expected_returns(features, Action(continuous, choices)).mean(0)
        return (q + total(bonuses)).reshape(-1, points).mean(1)


class Tqc(SoftActorCritic):
    """Truncated quantile critics (Kuznetsov et al. 2020), which is SAC with quantile critics."""

    options: TqcConfig


class Sac(SoftActorCritic):
    """SAC, whose n-step targets may be corrected for the policy having changed since it acted."""

    options: SacConfig

    def soft_target(self, batch: Batch, features: Features) -> ReturnDistribution | Tensor:
        """Gives the plain soft target, or with `correction: vtrace` the corrected one."""
        if self.options.correction == "none":
            return super().soft_target(batch, features)
        return self._corrected_target(batch, features)

    def _corrected_target(self, batch: Batch, features: Features) -> Tensor:
        hyperparameters, windows = self.hyperparameters, len(batch.valid)

        def at_every_observation(steps: Tensor) -> Tensor:
            """The last observation has no action, so it borrows one. What comes of that is dropped below."""
            return torch.cat([steps, steps[:, -1:]], dim=1).flatten(0, 1)

        # The one-step soft TD error of every step in the window.
        online = features.everywhere()
        for_targets = self.target_features(batch, features).everywhere()
        policy = self.policy(online, batch.observations("mask").flatten(0, 1) if self.spec.masked else None)
        taken = self.taken_actions(batch, at_every_observation)
        q = self.target_critics(for_targets, taken).mean(0).view(windows, -1)[:, :-1]
        sample = self.sample(policy)
        soft_value = self.target_critics.pessimistic(for_targets, sample.action).mean() + sample.entropy_bonus
        discounts = returns.step_discounts(batch.valid, batch.terminal, hyperparameters["gamma"])
        error = batch.steps("reward") + discounts * soft_value.view(windows, -1)[:, 1:] - q

        # The truncated importance weights with which those errors add up.
        pre_squash = at_every_observation(batch.steps("pre_squash")) if self.spec.continuous else None
        log_prob = policy.log_prob(pre_squash, taken.choices).view(windows, -1)[:, :-1]
        ratio = (log_prob - batch.steps("log_prob")).exp()
        rho = hyperparameters["trace_lambda"] * torch.minimum(ratio, hyperparameters["rho_bar"])
        c = hyperparameters["trace_lambda"] * torch.minimum(ratio, hyperparameters["c_bar"])
        gamma, n = hyperparameters["gamma"], hyperparameters["n_step"]
        return returns.corrected_n_step(q, error, batch.valid, rho, c, gamma, n, batch.window.trained).flatten()

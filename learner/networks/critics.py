"""Ensembles of Q networks, of three kinds: scalar, categorical and quantile. Any Q-learning algorithm takes any kind.

E is the number of critics, and N the number of steps.
"""

import itertools
import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn

from common.config.algorithms.off_policy import QLearningConfig
from common.data.spec import EnvSpec
from common.errors import InputError
from learner.losses import returns
from learner.losses.critic import (
    categorical_td_loss,
    clipped_td_loss,
    quantile_huber_loss,
    td_loss,
    truncated_quantiles,
)
from learner.losses.distribution import ReturnDistribution
from learner.networks.distributions import Categoricals
from learner.networks.dueling import Dueling
from learner.networks.heads import Action, Scaled
from learner.networks.parts import Parts
from learner.optimization.hyperparameters import Hyperparameters

_REACH = 7.0  # sinh(7) is 548 of the critics' units
_MOST_JOINT_ACTIONS = 256


class CriticLoss(NamedTuple):
    """How far an ensemble is from its targets."""

    loss: Tensor
    """[E, N]"""
    error: Tensor
    """[E, N]: the TD error of the expected values, which sets priorities."""
    metrics: dict[str, Tensor]
    """Each is [N]. `q` is the target's mean."""


class Critics(Scaled, ABC):
    """Each critic gives a base output, and one more for each discrete choice, which is added if that is chosen.

    So discrete branches cost the sum of their sizes, and not the product.
    """

    def __init__(self, spec: EnvSpec, parts: Parts, features: int, config: QLearningConfig, width: int) -> None:
        """`width` is the size of one output: 1, the number of atoms or the number of quantiles."""
        super().__init__()
        inputs = features + spec.continuous
        choices = sum(spec.branches)
        self.network: nn.Module
        if getattr(config, "dueling", False):
            value = parts.critics(config.critics, inputs, width)
            advantage = parts.critics(config.critics, inputs, width * choices)
            self.network = Dueling(value, advantage, spec.branches, width)
        else:
            self.network = parts.critics(config.critics, inputs, width * (1 + choices))
        self._width = width
        self._branches = spec.branches
        self._has_one_branch = len(spec.branches) == 1 and not spec.continuous
        self._target_critics = config.target_critics
        self._rescaled = bool(getattr(config, "rescale_values", False))

    @abstractmethod
    def forward(self, features: Tensor, action: Action) -> Tensor:
        """Gives each critic's expected Q, as [E, N]. With `rescale_values` it may be h(Q)."""

    @abstractmethod
    def pessimistic(self, features: Tensor, action: Action) -> ReturnDistribution:
        """Gives the return for a target to bootstrap from, combined over the critics so as not to overestimate."""

    @abstractmethod
    def loss(
        self,
        features: Tensor,
        action: Action,
        target: ReturnDistribution,
        hyperparameters: Hyperparameters,
        old_q: Tensor | None = None,
    ) -> CriticLoss:
        """Compares the critics with a target, for actions that were taken. `old_q` is for the clipped Q loss."""

    def policy_value(self, features: Tensor, action: Action) -> Tensor:
        """Gives the Q that a stochastic policy maximises, as [N]: the minimum, or the mean of a larger ensemble."""
        q: Tensor = self(features, action)
        return q.amin(0) if len(q) == self._target_critics else q.mean(0)

    def choice_scores(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        """Gives [N, choices] scores, highest in each branch for the greedy choice. Actions must be purely discrete."""
        scores = self.network(features).float().mean(0)[:, self._width :]
        return scores if self._width == 1 else scores.reshape(-1, scores.shape[1] // self._width, self._width).mean(2)

    def per_choice(self, features: Tensor) -> Tensor:
        """Gives each critic's expected Q for every choice of one Discrete action, as [E, N, choices]."""
        if not self._has_one_branch:
            raise InputError("critics.per_choice needs an action space that is one Discrete")
        return self._per_choice(features)

    def expected_returns(self, features: Tensor, action: Action) -> Tensor:
        """Gives each critic's Q as [E, N], with `rescale_values` undone."""
        return self._mean_return(self._chosen_outputs(features, action))

    def expected_returns_by_choice(self, features: Tensor, action: Action) -> Tensor:
        """Gives the same as [E, N, choices], for one-hot actions with each choice put into its own branch in turn."""
        assert action.choices is not None
        outputs = self._outputs_by_choice(features, action)
        added = outputs[:, :, 1:]
        taken = added * action.choices[..., None]
        whole = outputs[:, :, :1] + taken.sum(2, keepdim=True)
        branches = zip(added.split(self._branches, dim=2), taken.split(self._branches, dim=2), strict=True)
        swapped = [whole - old.sum(2, keepdim=True) + new for new, old in branches]
        return self._mean_return(torch.cat(swapped, dim=2))

    def as_learned(self, values: Tensor) -> Tensor:
        """Gives what the networks are trained to output for these returns."""
        return returns.rescale(values) if self._rescaled else values

    def _per_choice(self, features: Tensor) -> Tensor:
        outputs = self._outputs(features, Action())
        means = outputs.reshape(outputs.shape[0], -1, outputs.shape[2] // self._width, self._width).mean(3)
        return self.scale * (means[:, :, :1] + means[:, :, 1:])

    def _as_returns(self, outputs: Tensor) -> Tensor:
        return returns.unscale(outputs) if self._rescaled else outputs

    def _mean_return(self, outputs: Tensor) -> Tensor:
        """Gives the expected return that [..., width] outputs stand for."""
        return self._as_returns(self.scale * outputs).mean(-1)

    def _outputs_by_choice(self, features: Tensor, action: Action) -> Tensor:
        """[E, N, 1 + choices, width]"""
        outputs = self._outputs(features, action)
        return outputs.reshape(outputs.shape[0], -1, 1 + sum(self._branches), self._width)

    def _outputs(self, features: Tensor, action: Action) -> Tensor:
        """[E, N, (1 + choices) * width]"""
        return self.network(Action(action.continuous).beside(features)).float()

    def _chosen_outputs(self, features: Tensor, action: Action) -> Tensor:
        """[E, N, width]. This is linear in the choices, so for probabilities it is the exact expectation."""
        if action.choices is None:
            return self._outputs(features, action)
        outputs = self._outputs_by_choice(features, action)
        return outputs[:, :, 0] + (outputs[:, :, 1:] * action.choices[..., None]).sum(2)

    def _subset(self, by_critic: Tensor) -> Tensor:
        """A random `target_critics` of the critics (Chen et al. 2021, REDQ)."""
        if self._target_critics == len(by_critic):
            return by_critic
        shuffled = torch.rand(len(by_critic), device=by_critic.device).argsort()
        return by_critic[shuffled[: self._target_critics]]


class ScalarCritics(Critics):
    """Critics that predict the expected return."""

    def __init__(self, spec: EnvSpec, parts: Parts, features: int, config: QLearningConfig) -> None:
        super().__init__(spec, parts, features, config, width=1)
        self._uses_huber = config.critic_loss == "huber"

    def forward(self, features: Tensor, action: Action) -> Tensor:
        """Gives each critic's Q, as [E, N]."""
        return self.scale * self._chosen_outputs(features, action).squeeze(2)

    def highest(self, features: Tensor, mask: Tensor | None) -> Tensor:
        """Gives each critic's Q of its own best legal action, as [E, N]. Actions must be purely discrete."""
        best = [base + choices.highest() for base, choices in self.bases_and_choices(features, mask)]
        return self.scale * torch.stack(best)

    def bases_and_choices(self, features: Tensor, mask: Tensor | None) -> list[tuple[Tensor, Categoricals]]:
        """Gives each critic's base value, as [N], and what each legal choice adds to it, in the critics' unit."""
        by_critic = self._outputs(features, Action()).unbind()
        return [(outputs[:, 0], Categoricals(outputs[:, 1:], self._branches, mask)) for outputs in by_critic]

    def pessimistic(self, features: Tensor, action: Action) -> ReturnDistribution:
        """Gives the minimum over the critics, which is clipped double Q-learning (Fujimoto et al. 2018)."""
        return ReturnDistribution.certain(self._as_returns(self._subset(self(features, action)).amin(0)))

    def loss(
        self,
        features: Tensor,
        action: Action,
        target: ReturnDistribution,
        hyperparameters: Hyperparameters,
        old_q: Tensor | None = None,
    ) -> CriticLoss:
        """Gives the squared or Huber TD error."""
        expected = target.mean()
        q = self(features, action)
        wanted = self.as_learned(expected)
        delta = hyperparameters["huber_delta"] if self._uses_huber else None
        if old_q is None:
            loss = td_loss(q, wanted, delta)
        else:
            loss = clipped_td_loss(q, wanted, old_q, hyperparameters["clip_q"], delta)
        return CriticLoss(loss, q.detach() - wanted, {"q": expected})


class QuantileCritics(Critics):
    """Critics that predict evenly spaced quantiles of the return (Dabney et al. 2018)."""

    def __init__(self, spec: EnvSpec, parts: Parts, features: int, config: QLearningConfig) -> None:
        super().__init__(spec, parts, features, config, width=config.quantiles)
        self._dropped = config.dropped_quantiles

    def quantiles(self, features: Tensor, action: Action) -> Tensor:
        """Gives each critic's quantiles, as [E, N, quantiles]."""
        return self.scale * self._chosen_outputs(features, action)

    def forward(self, features: Tensor, action: Action) -> Tensor:
        """Gives the mean of each critic's quantiles, as [E, N]."""
        return self.quantiles(features, action).mean(2)

    def pessimistic(self, features: Tensor, action: Action) -> ReturnDistribution:
        """Gives all the critics' quantiles but the highest few (Kuznetsov et al. 2020)."""
        kept = truncated_quantiles(self._subset(self.quantiles(features, action)), self._dropped)
        return ReturnDistribution(self._as_returns(kept))

    def policy_value(self, features: Tensor, action: Action) -> Tensor:
        """Gives the mean over the critics, as [N], since the truncated targets are pessimistic already."""
        return self(features, action).mean(0)

    def loss(
        self,
        features: Tensor,
        action: Action,
        target: ReturnDistribution,
        hyperparameters: Hyperparameters,
        old_q: Tensor | None = None,
    ) -> CriticLoss:
        """Gives the quantile Huber loss."""
        quantiles = self.quantiles(features, action)
        wanted = self.as_learned(target.values)
        loss = quantile_huber_loss(quantiles, wanted, hyperparameters["huber_delta"])
        return CriticLoss(loss, quantiles.detach().mean(2) - wanted.mean(1), {"q": target.mean()})


class CategoricalCritics(Critics):
    """Critics that give probabilities over fixed returns, called atoms (Bellemare et al. 2017).

    Without a range from the user, the atoms are spaced as sinh is: closely near zero, then ever more widely.
    Projection keeps a target's mean however far apart its neighbouring atoms are, so that costs little.
    """

    support: Tensor
    prior: Tensor
    """Logits that are added to every output."""
    joint_actions: Tensor
    """[J, branches]: the choices of each way to act in all the discrete branches at once."""
    joint_one_hot: Tensor
    """[J, choices]: the same."""

    def __init__(self, spec: EnvSpec, parts: Parts, features: int, config: QLearningConfig) -> None:
        super().__init__(spec, parts, features, config, width=config.atoms)
        self._in_units = config.v_min is None
        if self._in_units:
            positions = torch.linspace(-_REACH, _REACH, config.atoms)
            support = positions.sinh()
            prior = -2 * positions.abs()  # a little probability on a far atom would swamp the mean
        else:
            low, high = super().as_learned(torch.tensor([config.v_min, config.v_max], dtype=torch.float64))
            support = self._as_returns(torch.linspace(low, high, config.atoms)).float()
            prior = torch.zeros(config.atoms)
        self.register_buffer("support", support)
        self.register_buffer("prior", prior)
        joint_actions = _joint_actions(spec.branches)
        one_hot = torch.zeros(len(joint_actions), sum(spec.branches)).scatter(1, joint_actions, 1)
        self.register_buffer("joint_actions", joint_actions, persistent=False)
        self.register_buffer("joint_one_hot", one_hot, persistent=False)

    def atoms(self) -> Tensor:
        """Gives the returns that the probabilities are for, rising."""
        return self.support * self.scale if self._in_units else self.support

    def forward(self, features: Tensor, action: Action) -> Tensor:
        """Gives the mean of each critic's distribution, as [E, N]."""
        return (self._probs(features, action) * self.atoms()).sum(2)

    def pessimistic(self, features: Tensor, action: Action) -> ReturnDistribution:
        """Gives the whole distribution of the critic whose mean is lowest."""
        atoms = self.atoms()
        probs = self._subset(self._probs(features, action))
        if len(probs) > 1:
            lowest = (probs * atoms).sum(2, keepdim=True).argmin(0, keepdim=True)
            probs = probs.take_along_dim(lowest, 0)
        return ReturnDistribution(atoms.expand_as(probs[0]), probs[0])

    def loss(
        self,
        features: Tensor,
        action: Action,
        target: ReturnDistribution,
        hyperparameters: Hyperparameters,
        old_q: Tensor | None = None,
    ) -> CriticLoss:
        """Gives the cross-entropy with the target, projected onto the atoms."""
        atoms = self.atoms()
        projected = returns.project(target.values, target.probabilities(), atoms)
        expected = (projected * atoms).sum(1)
        log_probs = (self._chosen_outputs(features, action) + self.prior).log_softmax(2)
        error = (log_probs.detach().exp() * atoms).sum(2) - expected
        metrics = {"q": expected, "edge_mass": projected[:, 0] + projected[:, -1]}
        return CriticLoss(categorical_td_loss(log_probs, projected), error, metrics)

    def choice_scores(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        """Gives each choice the Q of the best legal joint action that includes it, as [N, choices]."""
        q = self._per_choice(features).mean(0)
        if mask is not None and len(self._branches) > 1:  # the best choice in one branch depends on the others'
            q = q + (mask.float() - 1) @ self.joint_one_hot.T * 1e20
        left_out = (self.joint_one_hot - 1) * 1e30
        return (q[:, :, None] + left_out).amax(1)

    def as_learned(self, values: Tensor) -> Tensor:
        """Gives the returns as they are, since `rescale_values` only changes where the atoms lie."""
        return values

    def expected_returns(self, features: Tensor, action: Action) -> Tensor:
        """Gives each critic's Q as [E, N]. The atoms are returns already."""
        return self(features, action)

    def _mean_return(self, outputs: Tensor) -> Tensor:
        return ((outputs + self.prior).softmax(-1) * self.atoms()).sum(-1)

    def _per_choice(self, features: Tensor) -> Tensor:
        """[E, N, J]. With one branch, the joint actions are its choices."""
        return (self._joint_probs(features, Action()) * self.atoms()).sum(3)

    def _probs(self, features: Tensor, action: Action) -> Tensor:
        """[E, N, atoms]. A softmax is not linear, so the expectation over choices takes in every joint action."""
        if action.choices is None:
            return (self._outputs(features, action) + self.prior).softmax(2)
        first, *others = action.choices[:, self.joint_actions].unbind(2)
        weights = math.prod(others, start=first)
        return (self._joint_probs(features, action) * weights[..., None]).sum(2)

    def _joint_probs(self, features: Tensor, action: Action) -> Tensor:
        """[E, N, J, atoms]"""
        outputs = self._outputs_by_choice(features, action)
        return (outputs[:, :, :1] + self.joint_one_hot @ outputs[:, :, 1:] + self.prior).softmax(3)


def make_critics(spec: EnvSpec, parts: Parts, features: int, config: QLearningConfig) -> Critics:
    """Builds the ensemble that `algorithm.critic` names."""
    if config.critic == "quantile":
        return QuantileCritics(spec, parts, features, config)
    if config.critic == "categorical":
        return CategoricalCritics(spec, parts, features, config)
    return ScalarCritics(spec, parts, features, config)


def _joint_actions(branches: tuple[int, ...]) -> Tensor:
    """For branches of 2 and 3, whose choices are 0-1 and 2-4: [0, 2], [0, 3], [0, 4], [1, 2], [1, 3] and [1, 4]."""
    if math.prod(branches) > _MOST_JOINT_ACTIONS:
        raise InputError(
            f"a categorical critic takes at most {_MOST_JOINT_ACTIONS} combinations of discrete choices, but the "
            f"branches {list(branches)} have more; use algorithm.critic: quantile or scalar"
        )
    edges = itertools.pairwise([0, *itertools.accumulate(branches)])
    return torch.tensor(list(itertools.product(*(range(*edge) for edge in edges))), dtype=torch.long)

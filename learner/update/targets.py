"""Keeps target networks following their online networks."""

from collections import defaultdict
from collections.abc import Mapping

import torch
from torch import Tensor

from learner.algorithms.base import Algorithm
from learner.networks.modes import mode_dependent
from learner.update.groups import TrainedGroup

_DEFAULT_TAU = 0.01  # for an on-policy algorithm's auxiliaries, since it has no `tau` of its own


class Targets:
    """Weights follow by Polyak updates, or by a copy every `target_every` updates. Batch-norm statistics are copied."""

    def __init__(self, algorithm: Algorithm, groups: Mapping[str, TrainedGroup]) -> None:
        hyperparameters = algorithm.hyperparameters
        self.since_copy = hyperparameters["gamma"].new_zeros(())
        self.weights: list[tuple[Tensor, Tensor]] = []
        """Each target parameter, with its online one."""
        self._statistics: list[tuple[Tensor, Tensor]] = []
        for target, online in algorithm.all_targets():
            self.weights += zip(target.parameters(), online.parameters(), strict=True)
            for follower, leader in zip(mode_dependent(target), mode_dependent(online), strict=True):
                self._statistics += zip(follower.buffers(recurse=False), leader.buffers(recurse=False), strict=True)
        tau = hyperparameters.get("tau")
        self._tau = self.since_copy.new_tensor(_DEFAULT_TAU) if tau is None else tau
        self._copy_every = hyperparameters.get("target_every")

        # The targets of a group that has a period move only when it steps. All others are under None.
        periodic = {name: group for name, group in groups.items() if group.period is not None}
        owners = {parameter: name for name, group in periodic.items() for parameter in group.state.parameters}
        self._by_group: dict[str | None, tuple[list[Tensor], list[Tensor]]] = defaultdict(lambda: ([], []))
        for target_weight, online_weight in self.weights:
            followers, leaders = self._by_group[owners.get(online_weight)]
            followers.append(target_weight)
            leaders.append(online_weight)

    def update(self, due: Mapping[str, Tensor], eager: bool) -> None:
        """Moves every target. `due` is 1 or 0 for each group that has a period, by whether it has just stepped."""
        if not self.weights:
            return
        tau, copies = self._tau, None
        if self._copy_every is not None:
            self.since_copy.copy_((self.since_copy + 1) % self._copy_every)
            copies = self.since_copy == 0
            tau = copies.float()
        for group, (followers, leaders) in self._by_group.items():
            share = tau * due[group] if group and copies is None else tau
            if eager:
                torch._foreach_lerp_(followers, leaders, [share] * len(followers))
            else:
                for follower, leader in zip(followers, leaders, strict=True):
                    follower.add_(share * (leader - follower))
        for follower, leader in self._statistics:
            follower.copy_(leader if copies is None else torch.where(copies, leader, follower))

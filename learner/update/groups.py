"""Turns the groups that an algorithm declares into parameters with an optimiser and its state."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from common.errors import InputError
from learner.algorithms.base import Algorithm
from learner.optimization.groups import Group
from learner.optimization.optimizers import Adam, AdamW, Optimizer, OptimizerState, RmsProp


class TrainedGroup(NamedTuple):
    """A group with every default filled in."""

    names: list[str]
    """Its parameters' names in the algorithm."""
    state: OptimizerState
    optimizer: Optimizer
    learning_rate: Tensor
    period: Tensor | int | None


def trained_groups(algorithm: Algorithm) -> dict[str, TrainedGroup]:
    """Gives each group that has parameters to train. Refuses a parameter that is in no group, or in two."""
    names: dict[Tensor, str] = {each: name for name, each in algorithm.named_parameters() if each.requires_grad}
    owners: dict[Tensor, str] = {}
    groups = {}
    for name, group in algorithm.all_groups().items():
        parameters = _parameters(name, group)
        for parameter in parameters:
            if parameter not in names:
                raise InputError(f"the group {name!r} holds a network that is not an attribute of the algorithm")
            if owners.setdefault(parameter, name) != name:
                both = f"{owners[parameter]!r} and {name!r}"
                raise InputError(f"{names[parameter]} is in the groups {both}; put it in one, and add the losses")
        _check_tensors(algorithm, name, group)
        if parameters:
            groups[name] = TrainedGroup(
                [names[parameter] for parameter in parameters],
                OptimizerState.of(parameters),
                group.optimizer or _configured_optimizer(algorithm),
                _learning_rate(algorithm, name, group),
                group.period,
            )
    untrained = [name for parameter, name in names.items() if parameter not in owners]
    if untrained:
        raise InputError(
            f"{untrained[0]} is in no group, so it would never be trained; add its network to `groups`, or make it "
            "a target with frozen_copy"
        )
    return groups


def _parameters(name: str, group: Group) -> list[Tensor]:
    if not (isinstance(group, Group) and isinstance(group.networks, list | tuple)):
        raise InputError(f"the group {name!r} must be a Group of a list of networks, such as Group([self.policy])")
    parameters: list[Tensor] = []
    for network in group.networks:
        parameters += network.parameters() if isinstance(network, nn.Module) else [network]
    return [parameter for parameter in dict.fromkeys(parameters) if parameter.requires_grad]


def _check_tensors(algorithm: Algorithm, name: str, group: Group) -> None:
    """Groups are asked for once, so a tensor that was computed then would follow neither evolution nor annealing."""
    buffers = set(algorithm.buffers())
    arguments = vars(group) | (vars(group.optimizer) if group.optimizer else {})
    for argument, value in arguments.items():
        if isinstance(value, Tensor) and value not in buffers:
            raise InputError(
                f"the {argument} of the group {name!r} is a computed tensor, which would never change; give one of "
                "self.hyperparameters itself, a buffer that `after_step` sets, or a plain number"
            )


def _configured_optimizer(algorithm: Algorithm) -> Optimizer:
    if algorithm.options.optimizer == "adamw":
        return AdamW(weight_decay=algorithm.hyperparameters["weight_decay"])
    return RmsProp() if algorithm.options.optimizer == "rmsprop" else Adam()


def _learning_rate(algorithm: Algorithm, name: str, group: Group) -> Tensor:
    if isinstance(group.learning_rate, Tensor):
        return group.learning_rate
    if group.learning_rate is not None:
        return torch.tensor(float(group.learning_rate), device=algorithm.update_count.device)
    own = algorithm.hyperparameters.get(f"{name}_learning_rate")
    return algorithm.hyperparameters["learning_rate"] if own is None else own

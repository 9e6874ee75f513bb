"""Tries a user's algorithm or network on made-up data, so that a mistake is named before any training."""

import copy
import re
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from common.errors import InputError
from common.process.user_modules import describe_error
from learner.algorithms.base import Algorithm
from learner.data.batch import Batch, Tensors
from learner.data.dummy import dummy_batches
from learner.optimization.groups import Losses
from learner.training.python_state import PythonState
from learner.update.engine import Engine

_METRIC_NAME = re.compile(r"[A-Za-z_]\w{0,58}", re.ASCII)  # what heartbeats carry, with room for `_loss`


def check_update(algorithm: Algorithm, device: torch.device) -> str | None:
    """Makes one update on a copy of the algorithm, and raises an InputError for any mistake.

    If the update keeps state in Python, it gives the words for that. Such an update can be run, but not compiled.
    """
    name = algorithm.config.algorithm.name
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        try:
            engine = Engine(copy.deepcopy(algorithm), device)
            before = PythonState(engine.algorithm)
            delivered = dummy_batches(algorithm.config, algorithm.spec, 1, np.random.default_rng(0))
            delivered = {column: values.to(device) for column, values in delivered.items()}
            first = {column: values[0] for column, values in engine.prepare(delivered).items()}
            problem = next(_mistakes(engine, first), None)
            if problem is None:
                engine.update(delivered)
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"the update of {name} fails: {describe_error(error)}") from error
    if problem:
        raise InputError(f"{name}: {problem}")
    algorithm.hyperparameters.names_read |= engine.algorithm.hyperparameters.names_read
    return before.first_change()


def check_search(algorithm: Algorithm) -> None:
    """Refuses to search or schedule a key of the user's own that a change would never reach. It must have been run."""
    config = algorithm.config
    for section, keys in (("evolution.search", config.evolution.search), ("schedules", config.schedules)):
        for key in keys:
            if problem := why_fixed(algorithm, key):
                raise InputError(f"{section} has {key}, but {problem}")


def why_fixed(algorithm: Algorithm, key: str) -> str | None:
    """Says why a change to this dotted key would never reach the algorithm, or gives None if it would."""
    inherited = next(base for base in type(algorithm.options).__mro__ if base.__module__.startswith("common."))
    built_in = set(getattr(inherited, "model_fields", ()))
    section, _, name = key.partition(".")
    if section != "algorithm" or name in built_in | algorithm.hyperparameters.names_read:
        return None
    return (
        f"the algorithm never reads self.hyperparameters[{name!r}] while it trains or acts; a value from "
        "self.options, or one read in __init__, stays as it was at the start"
    )


def _mistakes(engine: Engine, columns: Tensors) -> Iterator[str]:
    algorithm = engine.algorithm
    losses = algorithm(Batch(columns, algorithm.needs.window))
    for group in engine.step.groups:
        if group not in losses.by_group:
            yield f"`losses` gives no loss for the group {group!r}"
        if not _is_scalar(losses.by_group[group]):
            yield f"the loss {group!r} must be a scalar tensor; average it with batch.mean"
        if not _reaches(losses.by_group[group], engine.step.groups[group].state.parameters):
            yield f"the loss {group!r} has no gradient for its group's networks; is it detached, or under no_grad?"
    for group in losses.by_group.keys() - algorithm.all_groups().keys():
        yield f"`losses` gives the loss {group!r}, but `groups` has no such group"
    yield from _in_reports(losses, engine)
    if type(algorithm).after_step is Algorithm.after_step:  # otherwise that may be what moves them
        yield from _forgotten_targets(engine)


def _in_reports(losses: Losses, engine: Engine) -> Iterator[str]:
    for name in (*losses.by_group, *losses.metrics):
        if not _METRIC_NAME.fullmatch(name):
            yield f"{name!r} cannot name a group or a metric; use up to 59 letters, digits and underscores"
    for name, metric in losses.metrics.items():
        if not _is_scalar(metric):
            yield f"the metric {name!r} must be a scalar tensor; average it with batch.mean"
    algorithm = engine.algorithm
    if algorithm.config.replay.sampler != "uniform" and "priority" not in losses.replay_updates:
        yield "it gives no priorities in `replay_updates`, so it needs replay.sampler: uniform"


def _forgotten_targets(engine: Engine) -> Iterator[str]:
    following = {target for target, _ in engine.step.targets.weights}
    for name, parameter in engine.algorithm.named_parameters():
        if name.startswith("target_") and not parameter.requires_grad and parameter not in following:
            yield f"{name.partition('.')[0]} would never be updated; pair it with its online network in `targets`"


def _is_scalar(value: object) -> bool:
    return isinstance(value, Tensor) and value.dim() == 0


def _reaches(loss: Tensor, parameters: list[Tensor]) -> bool:
    if not loss.requires_grad:
        return False
    gradients = torch.autograd.grad(loss, parameters, retain_graph=True, allow_unused=True)
    return any(gradient is not None for gradient in gradients)

"""Finds the checkpoint that a new run starts from, and gives the run the settings that its weights expect."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from common.config import Config
from common.config.environments import GymnasiumConfig
from common.errors import InputError
from common.files import user_path
from common.runs.checkpoint import Checkpoint, Description, check_checkpoint
from common.runs.directory import RunDirectory, find_checkpoint
from common.runs.policy_checkpoints import trained_policies

INHERITED = ("env.keep_normalizers", "network.layer_norm", "network.leaky_critics", "network.damp_sparse_inputs")
"""The keys that follow the initial weights unless they are chosen. Weights load without an error whatever these are."""
_OF_A_CLONE = ("hidden", "activation", "normalize", "damp_sparse_inputs", "center_images", "cnn", "memory_size")


def find_initial_weights(config: Config) -> Path | None:
    """Gives the checkpoint that `checkpoint.start_from` names, once it is known to be readable."""
    if config.checkpoint.start_from is None:
        return None
    try:
        directory = RunDirectory(user_path(config.checkpoint.start_from))
        if names := trained_policies(directory):
            raise InputError(
                f"that run has several policies; name one, as in {directory.named_checkpoint('best', names[0])}"
            )
        path = find_checkpoint(config.checkpoint.start_from, with_state=True)
        Checkpoint.read(path, with_state=False)
        check_checkpoint(path)
    except InputError as error:
        raise InputError(f"checkpoint.start_from: {error}") from None
    return path


def inherit_keys(config: Config, chosen: Collection[str], initial: Description) -> None:
    """Changes the config to have the initial weights' values of the `INHERITED` keys that are not chosen."""
    memory = initial.config.network.memory
    if initial.config.algorithm.only_imitates and config.network.memory != memory:
        raise InputError(f"checkpoint.start_from was trained with network.memory {memory}, so give this run the same")
    if isinstance(config.env, GymnasiumConfig) and "env.keep_normalizers" not in chosen:
        config.env.keep_normalizers = getattr(initial.config.env, "keep_normalizers", False)
    for name, value in _network_values(config, initial).items():
        if f"network.{name}" not in chosen or getattr(config.network, name) == "auto":
            setattr(config.network, name, value)


def unsuited_keys(config: Config, initial: Description) -> Iterator[str]:
    """Yields a warning for each key of `network` that was chosen against the initial weights."""
    if (file := initial.config.network.file) and not config.network.file:
        yield f"checkpoint.start_from was trained with network.file {file}, and may compute something else without it"
    for name, value in _network_values(config, initial).items():
        if getattr(config.network, name) != value:
            yield (
                f"checkpoint.start_from was trained with network.{name} {str(value).lower()}, so its networks will "
                "give other outputs here; leave that key out to keep them as they are"
            )


def _network_values(config: Config, initial: Description) -> dict[str, Any]:
    network = initial.config.network
    if initial.config.algorithm.only_imitates:
        # It has no critics. Where those are the policy, they must compute what its policy network does.
        acts_by_critics = config.algorithm.name in ("dqn", "pqn")
        as_policy = {"layer_norm": False, "leaky_critics": False} if acts_by_critics else {}
        return {name: getattr(network, name) for name in _OF_A_CLONE} | as_policy
    return {
        "layer_norm": initial.spec.has_layer_norm(initial.config),
        "leaky_critics": network.leaky_critics,
        "damp_sparse_inputs": network.damp_sparse_inputs,
    }

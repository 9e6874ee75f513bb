"""Writes a run's config into its directory, and reads it back without running any of the user's code."""

import json
import logging
from collections.abc import Collection

from common.config import Config
from common.config.algorithms import DeclaredConfig
from common.config.derived import config_text, derived_keys, without_keys
from common.config.effort import GIVES_WAY_TO
from common.config.environments import as_first_release_meant
from common.config.layers import Layer
from common.config.loading import validate
from common.config.sources import read_file
from common.errors import InputError
from common.runs.directory import RunDirectory
from common.runs.small_files import read_listed, write_listed

log = logging.getLogger(__name__)


def write_config(directory: RunDirectory, config: Config, derived: Collection[str]) -> None:
    """Writes config.yaml, and what an `algorithm.file` declared. `derived` names the keys that were not chosen."""
    if isinstance(config.algorithm, DeclaredConfig):
        declared = config.algorithm.declaration.model_dump_json(exclude_defaults=True)
        write_listed(directory, directory.declaration, declared)
    write_listed(directory, directory.config, config_text(config, derived))


def write_best_config(directory: RunDirectory, winner: Config, searched: Collection[str]) -> None:
    """Writes best.yaml, in which the searched keys count as chosen. So do the defaults that would give way to them."""
    kept = {key for key, names in GIVES_WAY_TO.items() if any(f"algorithm.{name}" in searched for name in names)}
    derived = derived_keys(read_file(directory.config)) - set(searched) - kept
    write_listed(directory, directory.best_config, config_text(winner, derived))


def read_stored_layer(directory: RunDirectory) -> Layer:
    """Gives what config.yaml says, with the keys that its release lacked set to what that release did."""
    layer = read_file(directory.config)
    layer.values["env"] = as_first_release_meant(layer.section("env"))
    layer.values.setdefault("effort", "legacy")
    return layer


def read_config(directory: RunDirectory) -> Config:
    """Gives the config that the run has, with every value as it was stored."""
    stored = without_keys(read_stored_layer(directory), ())
    algorithm = stored.section("algorithm")
    if not algorithm.get("file"):
        return validate([stored])
    try:
        declared, damage = read_listed(directory, directory.declaration)
        if damage:
            log.warning("%s; its copy is used instead", damage)
        algorithm["declaration"] = json.loads(declared)
        return Config.model_validate(stored.values)
    except (OSError, ValueError) as error:
        raise InputError(f"{directory.config} or {directory.declaration} is missing or damaged: {error}") from error

"""Builds a validated Config from its layers."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from common.config.algorithms import ALGORITHMS, AlgorithmConfig, DeclaredConfig, algorithm_name
from common.config.consistency import check_consistency
from common.config.effort import with_effort_defaults
from common.config.explain import check_kinds, explain
from common.config.games import complete_policies, with_game_defaults
from common.config.imitation import with_stand_in_environment
from common.config.import_path import import_path_layer
from common.config.keys import keys_of
from common.config.layers import Layer, flatten, merge
from common.config.schema import Config
from common.config.sources import ConfigSource, override_layer, read_source
from common.errors import InputError
from common.process.learner_call import call_learner


class OwnAlgorithm(NamedTuple):
    """The algorithm that an `algorithm.file` defines."""

    name: str
    config_class: type[AlgorithmConfig]


def load_config(source: ConfigSource, overrides: Mapping[str, Any] | None = None) -> Config:
    """Reads a file, a preset, an environment id or a mapping, and lays overrides with dotted keys over it."""
    return resolve([*read_source(source), override_layer(overrides or {})])


def resolve(layers: Sequence[Layer], algorithm_copy: Path | None = None) -> Config:
    """Merges and validates layers. `algorithm_copy` is read in place of their `algorithm.file`, if it is given."""
    layers = with_stand_in_environment([*layers, import_path_layer(layers)])
    config = _resolve_sections(with_game_defaults(layers), algorithm_copy)
    complete_policies(config, layers, lambda own: _resolve_sections(own, algorithm_copy))
    return config


def _resolve_sections(layers: Sequence[Layer], algorithm_copy: Path | None) -> Config:
    layers = with_effort_defaults(layers)
    section = merge(layers).section("algorithm")
    file = section.get("file")
    if not (isinstance(file, str) and file.strip()):
        _refuse_an_ambiguous_name(layers)
        return validate(layers)
    job = {"layers": [asdict(layer) for layer in layers], "file": algorithm_copy or file, "name": section.get("name")}
    return Config.model_validate_json(call_learner("resolve", job))


def validate(layers: Sequence[Layer], own: OwnAlgorithm | None = None) -> Config:
    """Validates layers in this process. The section of an `own` algorithm comes back as plain data."""
    own_class = own.config_class if own else None
    merged = merge(layers, keys_of(own_class) if own_class else None)
    if own:
        merged.section("algorithm").pop("name", None)
    check_kinds(merged)
    try:
        config = Config.model_validate(merged.values, context={"algorithm": own_class})
    except ValidationError as error:
        raise InputError(explain(error, merged, own_class)) from None
    if own:
        config.algorithm.name = own.name
    check_consistency(config, merged.origins.get(""))
    if own:
        config.algorithm = DeclaredConfig.of(config.algorithm, config.needs)
    return config


def changes(before: Config, after: Config) -> dict[str, tuple[Any, Any]]:
    """Gives the old and new value of each dotted key that differs. A key that one of them lacks counts as None."""
    old = dict(flatten(before.as_written()))
    new = dict(flatten(after.as_written()))
    return {key: (old.get(key), new.get(key)) for key in new | old if old.get(key) != new.get(key)}


def _refuse_an_ambiguous_name(layers: Sequence[Layer]) -> None:
    """A built-in algorithm's name drops an inherited file, but that file may have a class of the same name."""
    for position, layer in enumerate(layers):
        section = layer.section("algorithm")
        if "name" not in section or "file" in section:
            continue
        name = algorithm_name(section)
        file = merge(layers[:position]).section("algorithm").get("file")
        if name in ALGORITHMS and isinstance(file, str) and Path(file).is_file():
            definition = rf"(?im)^class +{name.replace('_', '_?')}\b"
            if re.search(definition.encode(), Path(file).read_bytes()):
                raise InputError(
                    f"algorithm.name {name!r} is both a built-in algorithm and a class in {file}; beside the name, "
                    "set algorithm.file to that file for your class, or to null for the built-in one"
                )

"""Tells the values that Covey derived from those that were chosen, in a config that lists every key.

A run's config.yaml lists every key, so that a resume keeps its values. Used for a new run with another algorithm or a
memory, it must not pass on defaults that suited only the old one. So it repeats those under `derived`.
"""

import copy
import json
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from common.config import yaml_text
from common.config.effort import GIVES_WAY_TO, with_effort_defaults
from common.config.layers import Layer, Values, merge
from common.config.schema import Config
from common.config.variants import SECTIONS

DERIVED = "derived"
_NOT_IN_FIRST_RELEASE = ("tracking", "self_play", "demonstrations", "gail")
_EXPLANATION = """
# These values were not chosen: they follow from other keys, such as algorithm.name. A resume keeps them.
# A new run from this file derives each again, unless you have edited it above.
"""


def derivable_values(config: Config) -> Values:
    """Gives the value of each dotted key whose default depends on other keys."""
    written, values = config.as_written(), {}
    for dotted, facts in config.key_facts().items():
        section, _, name = dotted.partition(".")
        if facts.derived or (section == "algorithm" and name not in ("name", "file")):
            values[dotted] = written[section][name]
    return values


def config_text(config: Config, derived: Collection[str]) -> str:
    """Gives a config as YAML, with every key. `derived` names those that were not chosen."""
    values = {key: value for key, value in derivable_values(config).items() if key in derived}
    schedule = config.schedules.get("actor.noise")
    if "actor.noise" in derived and schedule and schedule == config.default_noise_schedule:
        values["schedules.actor.noise"] = config.as_written()["schedules"]["actor.noise"]
    return yaml_text.dump(config.as_written()) + _EXPLANATION + yaml_text.dump({DERIVED: values})


def derived_keys(layer: Layer) -> set[str]:
    """Gives the dotted keys whose values in this layer were derived, and have not been edited since."""
    recorded = layer.values.get(DERIVED)
    if not isinstance(recorded, dict):
        return _inferred_keys(layer)
    return {dotted for dotted, value in recorded.items() if _holds(layer, dotted, value)}


def without_derived(layer: Layer) -> Layer:
    """Gives the layer with only the values that were chosen."""
    layer = _with_its_effort(layer)
    return without_keys(layer, derived_keys(layer))


def without_keys(layer: Layer, keys: Collection[str]) -> Layer:
    """Gives the layer without these dotted keys, and without its record of derived values."""
    values = {name: copy.copy(section) for name, section in layer.values.items() if name != DERIVED}
    for dotted in keys:
        section, _, name = dotted.partition(".")
        values[section].pop(name, None)
    return Layer(values, layer.origins, layer.folder)


def _holds(layer: Layer, dotted: str, value: Any) -> bool:
    section, _, name = dotted.partition(".")
    return name in layer.section(section) and layer.section(section)[name] == value


def _lists_every_key(layer: Layer) -> bool:
    return all(layer.section(name) for name in SECTIONS if name not in _NOT_IN_FIRST_RELEASE)


def _with_its_effort(layer: Layer) -> Layer:
    """A config that Covey wrote before there was an `effort` goes on training as it did."""
    return replace(layer, values={"effort": "legacy"} | layer.values) if _lists_every_key(layer) else layer


def _inferred_keys(layer: Layer) -> set[str]:
    """Release 0.1 kept no record, and nor does `covey check`. A value counts as derived if it would be so anyway."""
    if not _lists_every_key(layer) or layer.section("algorithm").get("file"):
        return set()
    layer = _with_its_effort(layer)
    config = _validated(layer)
    if config is None:
        return set()
    chosen = _keys_in_source(layer)
    inferred: set[str] = set()
    for dotted, value in derivable_values(config).items():
        if dotted.startswith("evolution."):  # their defaults depend on each other, so they cannot be tried one by one
            continue
        if not layer.section(dotted.partition(".")[0]):  # it is newer than this config
            continue
        left_out = [dotted, *(inferred & {f"algorithm.{name}" for name in GIVES_WAY_TO.get(dotted, ())})]
        again = None if dotted in chosen else _validated(without_keys(layer, left_out))
        if again and derivable_values(again)[dotted] == value:
            inferred.add(dotted)
    return inferred


def _validated(layer: Layer) -> Config | None:
    try:
        return Config.model_validate(merge(with_effort_defaults([layer])).values)
    except ValidationError:
        return None  # it is reported, with its line, once the layers are merged


def _keys_in_source(layer: Layer) -> Collection[str]:
    """A run directory's source.json has the keys that its CONFIG gave."""
    source = Path(layer.folder, "source.json")
    is_in_a_run = source.is_file() and source.with_name("checkpoints").is_dir()
    try:
        keys: Collection[str] = json.loads(source.read_bytes()) if is_in_a_run else ()
    except ValueError:
        return ()  # a resume and `covey verify` report the damage
    return keys

"""A config's layers, and how they merge: the defaults, then `extends:`, then the file, then overrides."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any

from common.config.algorithms import ALGORITHMS, AlgorithmConfig, algorithm_name
from common.config.environments import BUILT_IN_PLAYERS
from common.config.evolution import dotted_rules
from common.config.keys import Keys, canonical_name, keys_of
from common.config.variants import SECTIONS, section_class
from common.config.yaml_text import MAX_KEY_LENGTH
from common.errors import InputError, shorten
from common.files import user_path

Values = dict[str, Any]


@dataclass
class Layer:
    """What one file, mapping or list of overrides says."""

    values: Values = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)
    """Where each dotted key was written, for error messages."""
    folder: str = "."
    """What its paths are relative to."""

    @classmethod
    def of(cls, document: Mapping[str, Any], origins: dict[str, str], folder: Path = Path()) -> "Layer":
        """Makes a layer of a document, whose keys may be dotted."""
        values: Values = {}
        for dotted, value in document.items():
            if len(str(dotted)) > MAX_KEY_LENGTH:
                raise InputError(f"the key {shorten(str(dotted))} is longer than {MAX_KEY_LENGTH} characters")
            for key in reversed(str(dotted).split(".")):
                value = {key: value}
            _merge_into(values, value)
        return cls(values, origins, str(folder))

    def section(self, name: str) -> Values:
        """Gives a section's values, which are none if it is missing or malformed."""
        values = self.values.get(name)
        return values if isinstance(values, dict) else {}


def merge(layers: Sequence[Layer], own_keys: Keys | None = None) -> Layer:
    """Lays each layer over those before it. In the result, aliases are replaced and paths are absolute.

    `own_keys` are those of the algorithm in `algorithm.file`, if there is one and they are known.
    """
    merged = Layer()
    for layer in layers:
        earlier, later, origins = dict(merged.values), dict(layer.values), merged.origins | layer.origins
        keys = {}
        for name in SECTIONS:
            inherited, keys[name] = _inherited(name, merged.section(name), layer.section(name), own_keys)
            given = _tidied(name, layer, keys[name], origins)
            if merged.section(name):
                inherited = _tidied(name, Layer({name: inherited}, merged.origins), keys[name], origins)
                replaced = {keys[name][key].replaces for key in given.keys() & keys[name].keys() if given[key]}
                earlier[name] = {key: value for key, value in inherited.items() if key not in replaced}
            if given:
                later[name] = given
        search = layer.section("evolution").get("search")
        if isinstance(search, Mapping):
            rules = {canonical_key(key, keys): rule for key, rule in dotted_rules(search)}
            later["evolution"] = later["evolution"] | {"search": rules}
            earlier["evolution"] = _without_replaced_rules(merged.section("evolution"), rules)
        merged = Layer({}, origins)
        _merge_into(merged.values, earlier)
        _merge_into(merged.values, later)
    return merged


def canonical_key(dotted: str, keys: Mapping[str, Keys]) -> str:
    """Gives a dotted key with its alias replaced. `keys` holds the keys of each section."""
    section, _, name = dotted.partition(".")
    return f"{section}.{canonical_name(name, keys[section])}" if section in keys and name else dotted


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each value of a nested mapping under its dotted key."""
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _inherited(name: str, before: Values, after: Values, own_keys: Keys | None) -> tuple[Values, Keys]:
    """What a section keeps of the layers below, and the keys that it has from now on.

    A layer that changes the algorithm, or the kind of environment, drops the keys that only the old one had.
    """
    kept = _without_old_choice(before, after) if name == "algorithm" else before
    chosen = kept | after
    new = own_keys if name == "algorithm" and chosen.get("file") else _built_in_keys(name, chosen)
    if new is None:
        return kept, keys_of(AlgorithmConfig) if name == "algorithm" else {}
    if name == "algorithm" and before.get("file"):  # the old algorithm's keys may be unknown here
        is_same = kept.get("file") and not after.get("file")
        return {key: value for key, value in kept.items() if is_same or key in new}, new
    old = _built_in_keys(name, before) or {}
    foreign = {key for key in old if key not in new or new[key].scope != old[key].scope}
    return {key: value for key, value in kept.items() if key not in foreign}, new


def _without_old_choice(before: Values, after: Values) -> Values:
    """An algorithm is chosen by its `name` or by a `file`, so a new choice of one drops the other."""
    if "file" in after and (after["file"] or before.get("file")):
        outdated = "name"
    elif "name" in after and algorithm_name(after) in ALGORITHMS:
        outdated = "file"
    else:
        return before
    return {key: value for key, value in before.items() if key != outdated}


def _without_replaced_rules(evolution: Values, rules: Values) -> Values:
    """A key has one kind of rule, so a rule of another kind replaces the inherited one and is not merged with it."""
    inherited = evolution.get("search")
    if not isinstance(inherited, Mapping):
        return evolution

    def is_replaced(key: str) -> bool:
        old, new = inherited[key], rules.get(key)
        return isinstance(old, Mapping) and isinstance(new, Mapping) and not new.keys() <= old.keys()

    return evolution | {"search": {key: rule for key, rule in inherited.items() if not is_replaced(key)}}


def _built_in_keys(name: str, values: Values) -> Keys | None:
    kind = section_class(name, values)
    return keys_of(kind) if kind else None


def _tidied(name: str, layer: Layer, keys: Keys, origins: dict[str, str]) -> Values:
    """One section of a layer, with its aliases replaced and its paths absolute. Adds the new names to `origins`."""
    tidied: Values = {}
    spellings: dict[str, str] = {}
    for given, value in layer.section(name).items():
        key = canonical_name(given, keys)
        origin = layer.origins.get(f"{name}.{given}")
        where = f"{origin}: " if origin else ""
        if key in tidied:
            raise InputError(f"{where}{name}.{given} and {name}.{spellings[key]} are the same key; give only one")
        if origin and key != given:
            origins[f"{name}.{key}"] = origin
        try:
            tidied[key] = _absolute(value, Path(layer.folder)) if key in keys and keys[key].path else value
        except InputError as error:
            raise InputError(f"{where}{name}.{given}: {error}") from None
        spellings[key] = given
    return tidied


def _absolute(value: Any, folder: Path) -> Any:
    if isinstance(value, dict):
        return {key: each if each in BUILT_IN_PLAYERS else _absolute(each, folder) for key, each in value.items()}
    if not isinstance(value, str | Path):
        return value
    if PureWindowsPath(value).drive or not str(value).strip():  # a build for workers on Windows, or no path at all
        return str(value)
    return str(user_path(folder / user_path(value)).absolute())


def _merge_into(values: Values, later: Mapping[str, Any]) -> None:
    """Mappings are merged key by key, and copied. Any other value replaces the earlier one."""
    for key, value in later.items():
        has_keys = isinstance(values.get(key), dict)
        if isinstance(value, Mapping):
            if not has_keys:
                values[key] = {}
            _merge_into(values[key], value)
        elif not (value is None and has_keys and key in SECTIONS):  # a section that is left empty changes nothing
            values[key] = value

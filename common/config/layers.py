"""A config's layers, and how they merge: the defaults, then `extends:`, then the file, then overrides."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any

from common.config.evolution import dotted_rules
from common.config.keys import Keys, canonical_name
from common.config.players import BUILT_IN_PLAYERS, absolute_source
from common.config.policies import OWN_SECTIONS
from common.config.switching import first_choice, inherit
from common.config.tracking import spelled_out
from common.config.variants import SECTIONS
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
    warnings: list[str] = field(default_factory=list)
    """Sentences on what was lost or changed, if it was translated from another library's config."""

    @classmethod
    def of(cls, document: Mapping[str, Any], origins: dict[str, str], folder: Path = Path()) -> "Layer":
        """Makes a layer of a document, whose keys may be dotted."""
        values: Values = {}
        for dotted, value in document.items():
            if len(str(dotted)) > MAX_KEY_LENGTH:
                raise InputError(f"the key {shorten(str(dotted))} is longer than {MAX_KEY_LENGTH} characters")
            for key in reversed(str(dotted).split(".")):
                value = {key: value}
            if "tracking" in value:  # its short forms must merge with the long ones
                value = {"tracking": spelled_out(value["tracking"])}
            _merge_into(values, _without_short_forms(value))
        return cls(values, origins, str(folder))

    def section(self, name: str) -> Values:
        """Gives a section's values, which are none if it is missing or malformed."""
        values = self.values.get(name)
        return values if isinstance(values, dict) else {}


def _without_short_forms(value: Values) -> Values:
    """Spells out a section that was given as one value, as in `gail: true`."""
    ((name, given),) = value.items()
    if name == "self_play" and isinstance(given, bool):
        return {name: {"enabled": given}}
    if name == "gail" and isinstance(given, bool):
        return {name: {"strength": float(given)}}
    if name == "demonstrations" and isinstance(given, str | os.PathLike | list | tuple):
        return {name: {"path": given}}
    return value


def merge(layers: Sequence[Layer], own_keys: Keys | None = None) -> Layer:
    """Lays each layer over those before it. In the result, aliases are replaced and paths are absolute.

    `own_keys` are those of the algorithm in `algorithm.file`, if there is one and they are known.
    """
    merged = Layer()
    if first := first_choice([layer.section("algorithm") for layer in layers], own_keys):
        position, choice = first
        chooser = layers[position]
        merged = _laid_over(merged, Layer({"algorithm": choice}, chooser.origins, chooser.folder), own_keys)
    for layer in layers:
        merged = _laid_over(merged, layer, own_keys)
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


def _laid_over(earlier: Layer, later: Layer, own_keys: Keys | None) -> Layer:
    kept = dict(earlier.values)
    given = dict(later.values)
    origins = earlier.origins | later.origins
    keys = {}
    for name in SECTIONS:
        inherited, keys[name] = inherit(name, earlier.section(name), later.section(name), own_keys)
        inherited = _tidied(name, Layer({name: inherited}, earlier.origins), keys[name], origins)
        section = _tidied(name, later, keys[name], origins)
        if earlier.section(name):
            kept[name] = _without_replaced_keys(inherited, section, keys[name])
        if section:
            given[name] = section
        if section and isinstance(earlier.values.get(name), str):
            del given[name]  # so that `algorithm: ppo` is refused, and not lost under a later key
        # A list is replaced whole, so the lines of its old items must not be blamed for the new ones.
        old_lists = tuple(f"{name}.{key}." for key in section if isinstance(inherited.get(key), list))
        origins = {key: at for key, at in origins.items() if key in later.origins or not key.startswith(old_lists)}

    search = later.section("evolution").get("search")
    if isinstance(search, Mapping):
        rules = {canonical_key(key, keys): rule for key, rule in dotted_rules(search)}
        given["evolution"] = given["evolution"] | {"search": rules}
        kept["evolution"] = _without_replaced_rules(earlier.section("evolution"), rules)

    if schedules := later.section("schedules"):
        given["schedules"] = {canonical_key(key, keys): each for key, each in dotted_rules(schedules)}
        origins |= _schedule_origins(later, keys)
        kept["schedules"] = _without_replaced_schedules(earlier.section("schedules"), given["schedules"])

    if policies := later.section("policies"):
        given["policies"] = {str(name): _tidied_policy(each, Path(later.folder)) for name, each in policies.items()}
        kept["policies"] = _without_unused_sections(earlier.section("policies"), given["policies"])
    if anchors := later.section("self_play").get("anchors"):
        given["self_play"] = given["self_play"] | {"anchors": _absolute_sources(anchors, Path(later.folder))}

    merged = Layer({}, origins)
    _merge_into(merged.values, kept)
    _merge_into(merged.values, given)
    return merged


def _without_replaced_keys(inherited: Values, given: Values, keys: Keys) -> Values:
    """Of two keys that say the same in different units, the later one wins."""
    replaced = {keys[key].replaces for key, value in given.items() if key in keys and value}
    return {key: value for key, value in inherited.items() if key not in replaced}


def _without_replaced_rules(evolution: Values, rules: Values) -> Values:
    """A key has one kind of rule, so a rule of another kind replaces the inherited one and is not merged with it."""
    inherited = evolution.get("search")
    if not isinstance(inherited, Mapping):
        return evolution

    def is_replaced(key: str) -> bool:
        old, new = inherited[key], rules.get(key)
        return isinstance(old, Mapping) and isinstance(new, Mapping) and not new.keys() <= old.keys()

    return evolution | {"search": {key: rule for key, rule in inherited.items() if not is_replaced(key)}}


def _schedule_origins(layer: Layer, keys: Mapping[str, Keys]) -> dict[str, str]:
    """Gives where each schedule and its parts were written, under the full name of its key."""
    origins = {}
    for key, _ in dotted_rules(layer.section("schedules")):
        for spelling in (f"schedules.{key}", f"schedules.{key.partition('.')[2]}"):
            for written, origin in layer.origins.items():
                if f"{written}.".startswith(f"{spelling}."):
                    origins[f"schedules.{canonical_key(key, keys)}{written.removeprefix(spelling)}"] = origin
    return origins


def _without_replaced_schedules(inherited: Values, given: Values) -> Values:
    """A schedule has `points` or else `to`, so one of the other form replaces the inherited one."""

    def is_replaced(key: str) -> bool:
        old, new = inherited[key], given.get(key)
        if not (isinstance(old, Mapping) and isinstance(new, Mapping)):
            return False
        return new.get("to" if old.get("points") else "points") is not None

    return {key: schedule for key, schedule in inherited.items() if not is_replaced(key)}


def _without_unused_sections(inherited: Values, given: Values) -> Values:
    """A policy that is given a player is no longer trained, so it drops the sections that it inherited."""
    played = {name for name, policy in given.items() if isinstance(policy, Mapping) and policy.get("player")}
    return inherited | {
        name: {key: value for key, value in policy.items() if key not in OWN_SECTIONS}
        for name, policy in inherited.items()
        if name in played and isinstance(policy, Mapping)
    }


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
            is_path = key in keys and keys[key].path
            tidied[key] = _absolute(value, Path(layer.folder), keys[key].unless_like) if is_path else value
        except InputError as error:
            raise InputError(f"{where}{name}.{given}: {error}") from None
        spellings[key] = given
    return tidied


def _tidied_policy(policy: Any, folder: Path) -> Any:
    if isinstance(policy, str | list):
        return {"agents": policy}
    if not isinstance(policy, Mapping):
        return policy
    return {key: _absolute_sources(it, folder) if key in ("player", "anchors") else it for key, it in policy.items()}


def _absolute_sources(value: Any, folder: Path) -> Any:
    if isinstance(value, Mapping):
        return {name: _absolute_sources(each, folder) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_absolute_sources(each, folder) for each in value]
    return absolute_source(os.fspath(value), folder) if isinstance(value, str | os.PathLike) else value


def _absolute(value: Any, folder: Path, unless_like: str = "") -> Any:
    if isinstance(value, list | tuple):
        return [_absolute(each, folder, unless_like) for each in value]
    if isinstance(value, dict):
        return {key: each if each in BUILT_IN_PLAYERS else _absolute(each, folder) for key, each in value.items()}
    if not isinstance(value, str | os.PathLike):
        return value
    value = os.fspath(value)
    if PureWindowsPath(value).drive or not value.strip():  # a build for workers on Windows, or no path at all
        return value
    path = user_path(folder / user_path(value)).absolute()
    return value if unless_like and re.fullmatch(unless_like, value) and not path.exists() else str(path)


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


def chooses(merged: Layer, *names: str) -> bool:
    """Says whether a config gives, searches or schedules any of these keys of `algorithm`."""
    given = [key for key, value in merged.section("algorithm").items() if value is not None]
    for dotted, _ in flatten({**merged.section("schedules"), **merged.section("evolution")}):
        given += dotted.split(".")
    return any(name in given for name in names)

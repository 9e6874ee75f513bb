"""Works out the config of a resumed run."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from common.config import Config
from common.config.derived import derived_keys, without_keys
from common.config.layers import Layer, flatten, merge
from common.config.loading import changes, resolve
from common.config.sources import PRESETS, override_layer
from common.errors import InputError
from common.runs.directory import RunDirectory
from common.runs.stored_config import read_config, read_stored_layer
from common.runs.user_files import has_changed
from evolver.storage import stale_defaults

_SEARCH = "evolution.search"
_SHORTENED_PRESETS = ("half-cheetah", "hopper", "lunar-lander", "mountain-car-continuous")


class Resolved(NamedTuple):
    """A config, with what a later resume must know about how it came to be."""

    config: Config
    source: dict[str, Any]
    """What CONFIG gave, without overrides, by dotted key."""
    chosen: set[str]
    """The dotted keys that CONFIG or an override gave."""
    notes: tuple[str, ...] = ()
    """Sentences on the values that were kept or changed without the user's asking."""


class _Edits(NamedTuple):
    source: dict[str, Any]
    """What CONFIG now gives, by dotted key."""
    layer: Layer
    """The values that were added to it or changed."""
    notes: list[str]


def given_values(layers: Sequence[Layer], config: Config) -> dict[str, Any]:
    """Gives what some of a config's layers say, by dotted key, in the form that JSON would give back."""
    merged = merge(layers, config.algorithm.key_facts())
    # A tracker is on by its mere presence, with or without keys, so a resume must see it come and go.
    trackers = [name for name, keys in merged.section("tracking").items() if isinstance(keys, Mapping)]
    values: dict[str, Any] = {f"tracking.{name}": {} for name in trackers}
    values.update(flatten(merged.values))
    as_json: dict[str, Any] = json.loads(json.dumps(values, default=str))
    return as_json


def chosen_keys(layers: Sequence[Layer], config: Config) -> set[str]:
    """Gives the dotted keys that some of a config's layers set. An empty search space is a choice too."""
    has_search = "search" in merge(layers).section("evolution")
    return {*given_values(layers, config), *([_SEARCH] if has_search else [])}


def is_resumable(directory: RunDirectory) -> bool:
    """Says whether a folder is a run's. A config.yaml alone does not make it one, since a project may have its own."""
    return directory.config.is_file() and (directory.source.is_file() or directory.database.is_file())


def resumed_config(
    directory: RunDirectory, given: Sequence[Layer], overrides: Mapping[str, Any], reload_algorithm: bool
) -> Resolved:
    """The run keeps its values, earlier overrides included. Only edits to CONFIG and new overrides change them."""
    if not is_resumable(directory):
        raise InputError(f"cannot resume {directory.path}: it is not a run directory")
    before = read_config(directory)
    stored = read_stored_layer(directory)
    derived = derived_keys(stored)
    for key in _newer_refinements(before, stored):  # the effort would otherwise switch it on in mid-run
        section, name = key.split(".")
        stored.values[section][name] = before.value_of(key)
        derived.add(key)
    stale = stale_defaults.derived_again(before, derived, reload_algorithm)
    if stored.section("algorithm").get("minibatch_size"):  # the windows in it follow from their length
        stored = without_keys(stored, ["algorithm.batch_size"])
    stored = without_keys(stored, stale)

    source, edits, notes = _apply_deletions(directory, given, before, stored)
    later = [edits, override_layer(overrides)]
    changed = given_values(later, before)
    if _SEARCH in derived and _SEARCH in chosen_keys([*given, *later], before):  # the user's replaces the default one
        stored.values["evolution"]["search"] = {}
    outdated = stale_defaults.switched_off(before, derived, changed)
    stored = without_keys(stored, [*outdated, *stale_defaults.outdated_noise(before, derived, changed)])
    uses_copy = before.algorithm.file and not reload_algorithm
    copy = directory.user_file("algorithm") if uses_copy else None
    try:
        config = resolve([stored, *later], copy)
    except InputError as error:
        if copy and has_changed(Path(str(before.algorithm.file)), copy, "algorithm"):
            hint = "the run uses its own copy of algorithm.file; to use the edited one, add --reload-algorithm"
            raise InputError(f"{error}\n{hint}") from None
        raise
    if problem := _forbidden_change(before, config):
        raise InputError(f"cannot resume {directory.path} with {problem}")
    for name in config.policies:
        if problem := _forbidden_change(before.for_policy(name), config.for_policy(name)):
            raise InputError(f"cannot resume {directory.path} with the policy {name}'s {problem}")
    chosen = chosen_keys([without_keys(stored, derived), *later], config)
    notes += [
        f"{key} changes from {old} to {new}, the default of the reloaded file"
        for key, (old, new) in changes(before, config).items()
        if reload_algorithm and key in stale and key.startswith("algorithm.") and key not in chosen
    ]
    notes += [f"{key} is now off, since it would change a value that you gave" for key in outdated if key not in chosen]
    notes += [
        f"{key} is in evolution.search, so members keep their own values of it"
        for key in changed
        if key in config.evolution.search and before.value_of(key) != config.value_of(key)
    ]
    return Resolved(config, source, chosen, tuple(notes))


def _newer_refinements(before: Config, stored: Layer) -> list[str]:
    """Gives the dotted keys that `effort` may switch on, and that Covey did not have when the run was stored."""
    keys = (key.partition(".") for key, facts in before.key_facts().items() if facts.is_refinement)
    return [f"{section}.{name}" for section, _, name in keys if name not in stored.section(section)]


def _apply_deletions(directory: RunDirectory, given: Sequence[Layer], before: Config, stored: Layer) -> _Edits:
    """Removes from `stored` what the user has deleted from CONFIG, and gives the other edits."""
    source = given_values(given, before)
    # If source.json is lost, edits cannot be told from earlier overrides, so the run keeps all its values.
    old_source = json.loads(directory.source.read_bytes()) if directory.source.is_file() else source
    source = source or old_source
    edits = {key: value for key, value in source.items() if key not in old_source or old_source[key] != value}
    deleted = old_source.keys() - source.keys()
    notes = []
    if deleted and before.effort == "legacy" and (preset := _shortened_preset(given)):
        kept = ", ".join(sorted(deleted))
        notes.append(f"the preset {preset} now takes the defaults, but this run keeps its own values of {kept}")
        deleted = set()
    if any(key.startswith(_SEARCH) for key in (*edits, *deleted)):  # its rules only make sense whole
        stored.values["evolution"]["search"] = {}
        edits |= {key: value for key, value in source.items() if key.startswith(_SEARCH)}
    for name in before.schedules:  # and so does each schedule
        prefix = f"schedules.{name}."
        if any(key.startswith(prefix) for key in (*edits, *deleted)):
            stored.section("schedules").pop(name, None)
            edits |= {key: value for key, value in source.items() if key.startswith(prefix)}
    for key in deleted:
        _remove(stored.values, key.split("."))
    origins = {key: origin for layer in given for key, origin in layer.origins.items()}
    return _Edits(source, Layer.of(edits, origins), notes)


def _shortened_preset(layers: Sequence[Layer]) -> str | None:
    """Names the preset among these layers, if any, that had more keys in release 0.1. Their loss is no user's edit."""
    files = {layer.origins.get("") for layer in layers}
    return next((name for name in _SHORTENED_PRESETS if str(PRESETS / f"{name}.yaml") in files), None)


def _forbidden_change(before: Config, after: Config) -> str | None:
    """Checkpoints depend on some keys. Other changes to the environment show up in its spec."""
    if before.effort != after.effort:
        return f"effort {after.effort}: it was trained with {before.effort}, which chose the size of its networks"
    facts = before.key_facts() | after.key_facts()
    for key, (old, new) in changes(before, after).items():
        own = facts.get(".".join(key.split(".")[:2]))
        if own and own.fixed_on_resume is True:
            return f"{key} {new}: it was trained with {old}"
        if own and own.fixed_on_resume == "presence" and None in (old, new):
            return f"{key} added or removed"
    if before.replay.hindsight and before.needs.window != after.needs.window:
        return "another algorithm.n_step, sequence_length or burn_in: replay holds rewards in hindsight for its windows"
    switched = before.auxiliaries().keys() ^ after.auxiliaries().keys()
    return f"{min(switched)} switched on or off" if switched else None


def _remove(values: Any, path: list[str]) -> None:
    """A name may itself hold dots, as a schedule's does."""
    for length in range(1, len(path) + 1) if isinstance(values, dict) else ():
        name = ".".join(path[:length])
        if name in values and path[length:]:
            _remove(values[name], path[length:])
        else:
            values.pop(name, None)

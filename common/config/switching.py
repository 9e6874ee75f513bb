"""What a section keeps when a layer switches to another algorithm, or to another kind of environment."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from common.config.algorithms import ALGORITHMS, AlgorithmConfig, SacConfig, algorithm_name
from common.config.keys import Keys, keys_of
from common.config.variants import section_class

Values = dict[str, Any]


class Inherited(NamedTuple):
    """What a layer finds beneath it in one section."""

    values: Values
    keys: Keys
    """The keys that the section has from this layer on."""


def inherit(name: str, before: Values, after: Values, own_keys: Keys | None) -> Inherited:
    """Gives what the section `name` keeps of its values `before`, under a layer that gives those in `after`.

    `own_keys` are those of the algorithm in the last `algorithm.file`, if there is one and they are known.
    """
    if name == "algorithm":
        return _inherit_algorithm(before, after, own_keys)
    keys = _built_in_keys(name, before | after)
    if keys is None:
        return Inherited(before, {})
    return Inherited(_with_the_same_meaning(before, _built_in_keys(name, before) or {}, keys), keys)


def first_choice(sections: Sequence[Values], own_keys: Keys | None) -> tuple[int, Values] | None:
    """Finds the first `algorithm` section with a `name` or a `file`, if the sections before it were written for that.

    They were written for the default algorithm instead if they hold a key that it has and the chosen one lacks.
    Gives that section's position and its choice.
    """
    given: set[str] = set()
    for position, section in enumerate(sections):
        choice = {key: section[key] for key in ("name", "file") if section.get(key)}
        if choice:
            keys = _algorithm_keys(choice, own_keys)
            if keys is None or given & (keys_of(SacConfig).keys() - keys.keys()):
                return None
            return position, choice
        given |= section.keys()
    return None


def _inherit_algorithm(before: Values, after: Values, own_keys: Keys | None) -> Inherited:
    kept = _without_old_choice(before, after)
    keys = _algorithm_keys(kept | after, own_keys)
    if keys is None:
        return Inherited(kept, keys_of(AlgorithmConfig))
    if not before.get("file"):
        return Inherited(_with_the_same_meaning(kept, _built_in_keys("algorithm", before) or {}, keys), keys)
    if kept.get("file") and "file" not in after:
        return Inherited(kept, keys)
    # The old file is never loaded, so what its keys meant is unknown. Another file is likely to be a new version of it.
    kept = {key: value for key, value in kept.items() if key in keys}
    if not after.get("file"):
        kept = {key: value for key, value in kept.items() if not keys[key].scope}
    return Inherited(kept, keys)


def _with_the_same_meaning(values: Values, old: Keys, new: Keys) -> Values:
    """Drops the old kind's keys that the new one lacks, or has with another meaning. Unknown keys stay, to be named."""
    lost = {key for key in old if key not in new or new[key].scope != old[key].scope}
    return {key: value for key, value in values.items() if key not in lost}


def _without_old_choice(before: Values, after: Values) -> Values:
    """An algorithm is chosen by its `name` or by a `file`, so a new choice of one drops the other."""
    if "file" in after and (after["file"] or before.get("file")):
        outdated = "name"
    elif "name" in after and algorithm_name(after) in ALGORITHMS:
        outdated = "file"
    else:
        return before
    return {key: value for key, value in before.items() if key != outdated}


def _algorithm_keys(section: Values, own_keys: Keys | None) -> Keys | None:
    return own_keys if section.get("file") else _built_in_keys("algorithm", section)


def _built_in_keys(name: str, values: Mapping[str, Any]) -> Keys | None:
    kind = section_class(name, values)
    return keys_of(kind) if kind else None

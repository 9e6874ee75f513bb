"""Groups runs by their configs, and finds the keys that tell the groups apart."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PureWindowsPath
from typing import Any

from common.config.derived import derivable_values, derived_keys
from common.config.layers import flatten
from common.runs.directory import RunDirectory
from common.runs.stored_config import read_stored_layer
from covey.comparison.reading import Record

# These keys and sections change neither what is learned nor how it is scored.
_WITHOUT_EFFECT = (
    "seed",
    "tracking",
    "evaluation.video",
    "checkpoint.every_seconds",
    "checkpoint.keep",
    "replay.snapshot_seconds",
    "replay.compress",
    "actor.threads",
    "actor.device",
    "env.step_timeout",
    "env.processes",
    "env.start_timeout",
    "env.editor_port",
)
_FIRST = ("env.id", "algorithm.name")


@dataclass
class SameConfig:
    """The runs that have one config."""

    values: dict[str, Any]
    """The config, by dotted key, without the keys that are null or have no effect."""
    ignored: tuple[str, ...] = ()
    """The keys and sections that have no effect here. They differ from nothing, whatever other groups have."""
    records: list[Record] = field(default_factory=list)

    def ignores(self, key: str) -> bool:
        """Says whether a key has no effect on these runs."""
        return _is_within(key, self.ignored)

    def text_of(self, key: str) -> str | None:
        """Returns a key's value in a form that can be compared, or None if it has none."""
        return _as_text(self.values[key]) if key in self.values else None

    def has(self, key: str) -> bool:
        """Says whether a key means anything here. One of another algorithm or kind of environment does not."""
        section, _, name = key.partition(".")
        if section == "replay":
            return not self._is_on_policy
        return section not in ("algorithm", "env") or name.partition(".")[0] in self._written[section]

    def chose(self, key: str) -> bool:
        """Says whether a key's value stands by itself, as opposed to being a default that follows from other keys."""
        return key in self.records[0].changes or ".".join(key.split(".")[:2]) not in self._derived

    @cached_property
    def _derived(self) -> set[str]:
        record = self.records[0]
        stored = read_stored_layer(RunDirectory(record.score.path))
        derivable = (key.split(".") for key in derivable_values(record.config))
        newer = {f"{section}.{name}" for section, name in derivable if name not in stored.section(section)}
        return derived_keys(stored) | newer  # an older release did not store those

    @cached_property
    def _written(self) -> dict[str, Any]:
        return self.records[0].config.as_written()

    @cached_property
    def _is_on_policy(self) -> bool:
        return self.records[0].config.needs.on_policy


def group_by_config(records: Sequence[Record], metric: str) -> list[SameConfig]:
    """Puts together the runs that differ only in their seed, or in keys that cannot change this metric."""
    versions: dict[str, set[str]] = {}
    for record in records:
        if record.environment_digest:
            versions.setdefault(record.config.env.id, set()).add(record.environment_digest)
    groups: dict[str, SameConfig] = {}
    for record in records:
        ignored = list(_WITHOUT_EFFECT)
        if len(versions.get(record.config.env.id, ())) < 2:  # the same code may lie in several places
            ignored.append("env.import_path")
        if "env/" not in metric and "env/" not in record.config.evaluation.best_by:
            ignored.append("env.metrics")
        ignored += _replaced_keys(record) - record.changes.keys()
        values = _values_of(record, ignored)
        groups.setdefault(_as_text(values), SameConfig(values, tuple(ignored))).records.append(record)
    return list(groups.values())


def differing_keys(groups: Sequence[SameConfig]) -> tuple[list[str], list[str]]:
    """Returns the keys that tell the groups apart, and then those that differ only as a result."""
    every_key = dict.fromkeys(key for group in groups for key in group.values)
    sections = list(groups[0].records[0].config.as_written())
    in_order = sorted(every_key, key=lambda key: (key not in _FIRST, sections.index(key.partition(".")[0])))
    differing = [key for key in in_order if _differs(key, groups)]
    shown = {key for key in differing if _was_chosen_to_differ(key, groups)}
    # Groups must never look the same, as they would if only a default had changed between two releases.
    alike: dict[tuple[str | None, ...], list[SameConfig]] = {}
    for group in groups:
        alike.setdefault(tuple(group.text_of(key) for key in shown), []).append(group)
    for lookalikes in alike.values():
        shown.update(key for key in differing if _differs(key, lookalikes))
    return [key for key in differing if key in shown], [key for key in differing if key not in shown]


def _was_chosen_to_differ(key: str, groups: Sequence[SameConfig]) -> bool:
    concerned = [group for group in groups if group.has(key)]
    return _differs(key, concerned) and any(group.chose(key) for group in concerned)


def _differs(key: str, groups: Iterable[SameConfig]) -> bool:
    return len({group.text_of(key) for group in groups if not group.ignores(key)}) > 1


def _replaced_keys(record: Record) -> set[str]:
    """Returns the keys whose own values are never used, since their schedules have first values."""
    return {key for key, schedule in record.config.schedules.items() if not schedule.starts_from_the_key}


def _values_of(record: Record, ignored: list[str]) -> dict[str, Any]:
    config = record.config
    written = config.as_written()
    for part, digest in record.file_digests.items():
        # What counts is the code that ran. The file may have been edited or moved between two runs.
        written[part]["file"] = f"{PureWindowsPath(written[part]['file']).name}@{digest[:6]}"
    # A search rule or a schedule is one value, and not a key for each of its parts.
    written["evolution"]["search"] = {}
    written["schedules"] = {}
    # Within `env.kwargs` and the like, null is a value and not the lack of one.
    values = {key: value for key, value in flatten(written) if value is not None or key.count(".") > 1}
    for key, rule in config.evolution.search.items():
        values[f"evolution.search.{key}"] = rule.model_dump(mode="json", exclude_none=True)
    for key, schedule in config.schedules.items():
        values[f"schedules.{key}"] = schedule.model_dump(mode="json", by_alias=True, exclude_defaults=True)
    for key, value in record.changes.items():
        first = "scheduled" if key in _replaced_keys(record) else _rounded(values.get(key))
        values[key] = f"{first}, later {_rounded(value)}"
    return {key: value for key, value in values.items() if not _is_within(key, ignored)}


def _is_within(key: str, sections: Iterable[str]) -> bool:
    return any(key == section or key.startswith(f"{section}.") for section in sections)


def _rounded(value: Any) -> str:
    """A value that was set while the run trained has passed through a 32-bit float, so further digits are noise."""
    return f"{value:.6g}" if isinstance(value, float) else _as_text(value)


def _as_text(value: Any) -> str:
    return json.dumps(value, sort_keys=True)

"""Builds a Config from its layers: defaults, then `extends:`, then the file, then overrides."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any

from pydantic import ValidationError

import configs
from common.config import yaml_text
from common.config.environments import BUILT_IN_PLAYERS
from common.config.explain import explain
from common.config.schema import Config
from common.config.variants import VARIANTS
from common.errors import InputError, suggest

PRESETS = Path(configs.__file__).parent
_PATH_KEYS = ("network.file", "checkpoint.start_from", "replay.start_from", "env.path", "env.others")

ConfigSource = str | Path | Mapping[str, Any]


@dataclass
class Layer:
    values: dict[str, Any] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)
    """Where each dotted key was written, for error messages."""

    def then(self, later: "Layer") -> "Layer":
        earlier = _without_foreign_keys(self.values, later.values)
        return Layer(_merged(earlier, later.values), self.origins | later.origins)

    def resolve(self) -> Config:
        try:
            return Config.model_validate(self.values)
        except ValidationError as error:
            raise InputError(explain(error, self.origins)) from None


def load_config(source: ConfigSource, overrides: Mapping[str, Any] | None = None) -> Config:
    return read_source(source).then(override_layer(overrides or {})).resolve()


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.yaml"))


def read_source(source: ConfigSource, folder: Path = Path(), parents: tuple[Path, ...] = ()) -> Layer:
    """A file, a preset's name, a bare environment id or a mapping, with all that it extends."""
    if isinstance(source, Mapping):
        return _extended(_layer(source, {}, folder), folder, parents)
    name = str(source)
    path = folder / Path(name).expanduser()
    if path.suffix == ".py":
        raise InputError(f"{name} is Python, and no config; name the id that it registers, as in {path.stem}:MyEnv-v0")
    names_a_file = isinstance(source, Path) or path.suffix.lower() in (".yaml", ".yml", ".json")
    if names_a_file or (path.exists() and not path.is_dir()):
        return _read_file(path, parents)
    if name.lower() in preset_names():
        return _read_file(PRESETS / f"{name.lower()}.yaml", parents)
    if path.is_dir() and (path / "config.yaml").is_file():
        return _read_file(path / "config.yaml", parents)
    if parents or (name.islower() and "-v" not in name and ":" not in name):
        raise InputError(f"{name!r} is not a file, a preset or an environment id; {suggest(name, preset_names())}")
    return Layer({"env": {"id": name}})


def _read_file(path: Path, parents: tuple[Path, ...]) -> Layer:
    if path.resolve() in parents:
        raise InputError(f"{path} extends itself")
    document, lines = yaml_text.parse(yaml_text.read_text(path), str(path))
    if document is None:
        raise InputError(f"{path} is empty; a config needs at least env.id")
    if not isinstance(document, dict):
        raise InputError(f"{path} must hold keys and values, such as `env: {{id: Pendulum-v1}}`")
    origins = {"": str(path)} | {key: f"{path}, line {line}" for key, line in lines.items()}
    return _extended(_layer(document, origins, path.parent), path.parent, (*parents, path.resolve()))


def _extended(layer: Layer, folder: Path, parents: tuple[Path, ...]) -> Layer:
    base = layer.values.pop("extends", None)
    if base is None:
        return layer
    where = layer.origins.get("extends", "config")
    if not isinstance(base, str):
        raise InputError(f"{where}: extends must name one file or preset")
    try:
        return read_source(base, folder, parents).then(layer)
    except InputError as error:
        raise InputError(f"{where}: extends: {error}") from None


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """`--set KEY=VALUE` arguments, with each value read as YAML."""
    overrides = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise InputError(f"--set takes KEY=VALUE, as in --set algorithm.gamma=0.98, not {assignment!r}")
        overrides[key.strip()] = yaml_text.parse(text, f"--set {key}")[0]
    return overrides


def override_layer(overrides: Mapping[str, Any]) -> Layer:
    return _layer(overrides, dict.fromkeys(overrides, "--set"), Path())


def _layer(document: Mapping[str, Any], origins: dict[str, str], folder: Path) -> Layer:
    values: dict[str, Any] = {}
    for dotted, value in document.items():
        for key in reversed(str(dotted).split(".")):
            value = {key: value}
        values = _merged(values, value)
    for dotted in _PATH_KEYS:
        section, key = dotted.split(".")
        if isinstance(values.get(section), dict) and key in values[section]:
            values[section][key] = _absolute(values[section][key], folder)
    return Layer(values, origins)


def _absolute(value: Any, folder: Path) -> Any:
    if isinstance(value, dict):
        return {key: each if each in BUILT_IN_PLAYERS else _absolute(each, folder) for key, each in value.items()}
    if not isinstance(value, str | Path) or PureWindowsPath(value).drive:
        return str(value) if isinstance(value, Path) else value
    return str((folder / Path(value).expanduser()).absolute())


def _merged(earlier: Mapping[str, Any], later: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(earlier)
    for key, value in later.items():
        if isinstance(value, Mapping):
            merged[key] = _merged(merged[key] if isinstance(merged.get(key), Mapping) else {}, value)
        elif value is not None or key not in Config.model_fields or not isinstance(merged.get(key), Mapping):
            merged[key] = value  # but a section left empty keeps what the layers below gave it
    return merged


def _without_foreign_keys(earlier: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    """Changing `algorithm.name` or `env.kind` drops the inherited keys that only the old one had."""
    for section, (key, kinds, choose) in VARIANTS.items():
        before, after = earlier.get(section), later.get(section)
        if isinstance(before, dict) and isinstance(after, dict) and key in after:
            old, new = kinds.get(choose(before)), kinds.get(choose(after))
            foreign = old.model_fields.keys() - new.model_fields.keys() if old and new else set()
            earlier = earlier | {section: {name: value for name, value in before.items() if name not in foreign}}
    return earlier


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def changes(before: Config, after: Config) -> dict[str, tuple[Any, Any]]:
    """The old and new value of each dotted key that differs. A key that one of them lacks counts as None."""
    old, new = (dict(flatten(config.model_dump())) for config in (before, after))
    return {key: (old.get(key), new.get(key)) for key in new | old if old.get(key) != new.get(key)}

"""Reads a config's layers from a file, a preset, a run directory, an environment id, a mapping or `--set`.

A file or a mapping may also be a trainer config of ML-Agents, which is translated.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import configs
from common.config import ml_agents, yaml_text
from common.config.derived import without_derived
from common.config.layers import Layer
from common.errors import InputError, shorten, suggest
from common.files import user_path
from common.runs.directory import RunDirectory

PRESETS = Path(configs.__file__).parent
_MOST_PARENTS = 32

ConfigSource = str | Path | Mapping[str, Any]


def preset_names() -> list[str]:
    """Gives the names of the configs that come with Covey."""
    return sorted(path.stem for path in PRESETS.glob("*.yaml"))


_PETTINGZOO_ID = re.compile(r"(pettingzoo|mpe2)\.|(atari|butterfly|classic|mpe|sisl)/\w+[-_]v\d+$")


def read_source(source: ConfigSource, folder: Path = Path(), children: tuple[Path, ...] = ()) -> list[Layer]:
    """Gives a source's layer, after those of everything that it extends.

    A path is relative to `folder`. `children` are the files that led here through `extends`.
    """
    if isinstance(source, Mapping):
        if ml_agents.is_trainer_config(source):
            return [ml_agents.translate(source)]
        return _with_parents(Layer.of(source, {}, folder), children)
    name = str(source)
    path = user_path(folder / user_path(name))
    if path.suffix == ".py":
        raise InputError(
            f"{name} is Python, and no config; for an environment, add its class, factory or id, as in "
            f"{name}:MyEnv; for an algorithm, add --set algorithm.file={name} to a config"
        )
    names_a_file = isinstance(source, Path) or path.suffix.lower() in (".yaml", ".yml", ".json")
    if (path / "config.yaml").is_file() and name.lower() not in preset_names():
        return _read_with_parents(path / "config.yaml", children)
    if names_a_file or (path.exists() and not path.is_dir()):
        return _read_with_parents(path, children)
    if name.lower() in preset_names():
        return _read_with_parents(PRESETS / f"{name.lower()}.yaml", children)
    if not children and _PETTINGZOO_ID.match(name):
        return [Layer({"env": {"kind": "pettingzoo", "id": name}})]
    if children or (name.islower() and "-v" not in name and ":" not in name):
        raise InputError(
            f"{shorten(name)!r} is not a file, a preset or an environment id; {suggest(name, preset_names())}"
        )
    return [Layer({"env": {"id": name}})]


def read_file(path: Path) -> Layer:
    """Gives exactly what one file says."""
    document, lines = yaml_text.parse(yaml_text.read_text(path), str(path))
    if document is None:
        raise InputError(f"{path} is empty; a config needs at least env.id")
    if not isinstance(document, dict):
        raise InputError(f"{path} must hold keys and values, such as `env: {{id: Pendulum-v1}}`")
    if ml_agents.is_trainer_config(document):
        return ml_agents.translate(document, str(path), lines)
    origins = {key: f"{path}, line {line}" for key, line in lines.items()}
    return Layer.of(document, {"": str(path)} | origins, path.parent)


def source_warnings(layers: Iterable[Layer]) -> list[str]:
    """Gives the sentences that list what these layers' sources held that was not translated, or only approximately."""
    return [warning for layer in layers for warning in layer.warnings]


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Turns `--set KEY=VALUE` arguments into overrides, with each value read as YAML."""
    overrides = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            shown = repr(shorten(assignment))
            raise InputError(f"--set takes KEY=VALUE, as in --set algorithm.gamma=0.98, not {shown}")
        overrides[key.strip()] = yaml_text.parse(text, f"--set {shorten(key)}")[0]
    return overrides


def override_layer(overrides: Mapping[str, Any]) -> Layer:
    """Gives the layer of overrides, which have dotted keys."""
    return Layer.of(overrides, dict.fromkeys(overrides, "--set"))


def _read_with_parents(path: Path, children: tuple[Path, ...]) -> list[Layer]:
    if path.resolve() in children:
        raise InputError(f"{path} extends itself")
    if len(children) > _MOST_PARENTS:
        raise InputError(f"a config may extend at most {_MOST_PARENTS} others in a row")
    layer = read_file(path)
    _use_kept_files(layer, path.parent)
    return _with_parents(layer, (*children, path.resolve()))


def _use_kept_files(layer: Layer, folder: Path) -> None:
    """In a run's own config, points a `network.file` or `algorithm.file` that is gone to the run's copy of it."""
    run = RunDirectory(folder)
    if not run.source.is_file():
        return
    for part in ("network", "algorithm"):
        original = layer.section(part).get("file")
        copy = run.user_file(part)
        if isinstance(original, str) and copy.is_file() and not user_path(folder / user_path(original)).is_file():
            layer.section(part)["file"] = copy.name


def _with_parents(layer: Layer, children: tuple[Path, ...]) -> list[Layer]:
    layer = replace(layer, values=without_derived(layer).values)
    parent = layer.values.pop("extends", None)
    if parent is None:
        return [layer]
    where = layer.origins.get("extends", "config")
    if not isinstance(parent, str):
        raise InputError(f"{where}: extends must name one file or preset")
    try:
        return [*read_source(parent, Path(layer.folder), children), layer]
    except InputError as error:
        raise InputError(f"{where}: extends: {error}") from None

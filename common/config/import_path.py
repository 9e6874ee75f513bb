"""Finds the folders of the modules that a config names, so that every process and later command can import them."""

from collections.abc import Iterator, Mapping, Sequence
from os.path import expanduser, isfile
from pathlib import Path
from typing import Any

from common.config.environments import environment_kind
from common.config.layers import Layer, merge
from common.process.user_modules import module_name


def import_path_layer(layers: Sequence[Layer]) -> Layer:
    """Gives a last layer, which adds to `env.import_path` the folder of each module that it does not reach yet.

    A module is looked for beside the config that names it, and then in the current directory.
    """
    section = merge(layers).section("env")
    if environment_kind(section) not in ("gymnasium", "pettingzoo"):
        return Layer()
    given = section.get("import_path") or []
    known = [given] if isinstance(given, str) else given
    if not (isinstance(known, list) and all(isinstance(folder, str) for folder in known)):
        return Layer()  # validation reports it
    folders = list(known)
    for layer in reversed(layers):
        for source in _modules_in(layer):
            within = Path(expanduser(source)).parent if source.endswith(".py") else Path()  # noqa: PTH111
            candidates = [*folders, *(str((start / within).resolve()) for start in (Path(layer.folder), Path()))]
            found = next((folder for folder in candidates if _holds(folder, module_name(source))), None)
            if found and found not in folders:
                folders.append(found)
    return Layer() if folders == known else Layer({"env": {"import_path": folders}})


def _holds(folder: str, module: str) -> bool:
    path = Path(folder, *module.split("."))
    return isfile(f"{path}.py") or isfile(f"{path}/__init__.py")  # noqa: PTH113 (Path's raises for a long name)


def named_modules(section: Mapping[str, Any]) -> Iterator[str]:
    """Yields the modules and files that the `id` and the wrappers of an `env` section name."""
    names = [str(section.get("id") or section.get("env_id") or "")]
    for wrapper in _listed(section.get("wrappers")):
        name = str(wrapper.get("name") if isinstance(wrapper, Mapping) else wrapper)
        names.append(name if ":" in name else ":".join(name.rsplit(".", 1)))
    return (source for name in names if (source := name.strip().rpartition(":")[0]))


def _modules_in(layer: Layer) -> Iterator[str]:
    for owner in (layer.values, layer.section("evaluation"), *_listed(layer.values.get("curriculum"))):
        if isinstance(owner, Mapping) and isinstance(section := owner.get("env"), Mapping):
            yield from named_modules(section)


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]

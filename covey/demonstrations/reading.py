"""Implements `covey.read_demonstrations`, which tells the formats apart."""

import re
from collections.abc import Sequence
from pathlib import Path

from common.checksums import read_metadata
from common.config import Config
from common.config.demonstrations import MINARI_ID
from common.config.environments import UnityConfig
from common.errors import InputError
from covey.demonstrations import folders
from covey.demonstrations.dumps import read_dump
from covey.demonstrations.episodes import Demonstrations, check_spaces
from covey.demonstrations.minari_datasets import data_folder, find_by_id, read_minari
from covey.origins import AnyPath, as_path
from replay.persistence import dump

_SUFFIXES = (".safetensors", ".demo")
_TABLES = (".csv", ".tsv", ".json", ".jsonl", ".npy", ".npz", ".parquet", ".pkl", ".xlsx", ".h5", ".hdf5")


def read_demonstrations(path: AnyPath | Sequence[AnyPath]) -> Demonstrations:
    """Reads and checks all that `demonstrations.path` can name, and returns it in the environment's own units.

    That is a folder from `record` or `write_demonstrations`, a Minari dataset's folder or id, a .demo file of Unity's
    or a folder of them, a replay dump, or a list of any of these. An InputError names the episode at fault.
    """
    return read_for(None, path if isinstance(path, list | tuple) else [path])  # type: ignore[list-item]


def read_for(config: Config | None, paths: Sequence[AnyPath]) -> Demonstrations:
    """Does the same, but as a run with this config would."""
    parts = [part for path in paths for part in _read(path, config)]
    episodes = [episode for part in parts for episode in part]
    if not episodes:
        raise InputError(f"there is no episode with a step in {', '.join(map(str, paths)) or 'an empty list'}")
    found = Demonstrations(episodes, list(dict.fromkeys(note for part in parts for note in part.notes)))
    check_spaces(episodes, found.spec, next(each.name for each in episodes if each.spec is found.spec))
    return found


def _read(given: AnyPath, config: Config | None) -> list[Demonstrations]:
    path = as_path(given, "path")
    if not path.exists():
        if not (isinstance(given, str) and re.fullmatch(MINARI_ID, given)):
            raise InputError(f"there is no file or folder {path}")
        path = find_by_id(given)
    if folder := data_folder(path):
        return [read_minari(folder, getattr(config and config.env, "observations", {}))]
    if not path.is_dir():
        return [_read_file(path, config)]
    try:
        files = sorted(each for each in path.iterdir() if each.suffix.lower() in _SUFFIXES and each.name[0] != ".")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if not files:
        advice = f"; for a run's episodes, run: covey record {path}" if (path / "config.yaml").exists() else ""
        raise InputError(f"{path} has no .safetensors or .demo files, and is no Minari dataset{advice}")
    return [_read_file(file, config) for file in files]


def _read_file(path: Path, config: Config | None) -> Demonstrations:
    if path.suffix.lower() == ".demo":
        from covey.demonstrations.unity_files import read_demo

        scene = config.env if config and isinstance(config.env, UnityConfig) else UnityConfig()
        return read_demo(path, scene, config.demonstrations.unity_actions if config else "auto")
    if path.suffix.lower() in _TABLES:
        raise InputError(
            f"Covey cannot tell what the columns of {path} mean; load it, and call covey.write_demonstrations"
        )
    with folders.explaining_damage(path):
        metadata = read_metadata(path)
    if folders.METADATA_KEY in metadata:
        return Demonstrations(folders.read_file(path))
    if dump.METADATA_KEY in metadata:
        return Demonstrations(read_dump(path))
    advice = f"; for a checkpoint's episodes, run: covey record {path}" if "covey" in metadata else ""
    raise InputError(f"{path} holds no episodes{advice}")

"""Reads and writes Minari datasets, through Minari."""

import re
import shutil
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from actor.environments.gymnasium.masks import KEYS
from common.config.demonstrations import MINARI_ID
from common.config.environments import Reading
from common.data.chunks import TERMINATED, TRUNCATED
from common.errors import InputError, shorten
from common.policy.batches import read_masks, read_values
from common.process.user_modules import describe_error
from covey.demonstrations.episodes import Demonstrations, Episode, checked_episode, naming
from covey.demonstrations.spaces import Spaces, as_gymnasium


def data_folder(path: Path) -> Path | None:
    """Gives the folder that holds the data, if this path is a Minari dataset, that folder, or its main file."""
    candidates = (path / "data", path) if path.is_dir() else (path.parent,) if path.name == "main_data.hdf5" else ()
    return next((each for each in candidates if (each / "metadata.json").is_file()), None)


def find_by_id(dataset_id: str) -> Path:
    """Gives the folder of a dataset that Minari has on this machine."""
    _import_minari()
    from minari.storage.datasets_root_dir import get_dataset_path

    path: Path = get_dataset_path(dataset_id)
    if not path.is_dir():
        raise InputError(
            f"there is no file {dataset_id}, and Minari has no such dataset on this machine; to fetch one, run: "
            f"minari download {dataset_id}"
        )
    return path


def read_minari(folder: Path, choices: Mapping[str, Reading]) -> Demonstrations:
    """Gives a dataset's episodes. `choices` is `env.observations`."""
    minari = _import_minari()
    dataset_name = folder.parent if folder.name == "data" else folder
    episodes: list[Episode] = []
    spaces = None
    notes: list[str] = []
    number = 0
    try:
        # Without the spaces, Minari would import and build whatever environment the file names.
        metadata = minari.dataset.minari_storage.MinariStorage.read_raw_metadata(folder)
        if not {"observation_space", "action_space"} <= metadata.keys():
            raise InputError(f"{dataset_name} does not list its spaces; write it again with a newer Minari")
        dataset = minari.MinariDataset(folder)
        for data in dataset.iterate_episodes():
            name = f"{dataset_name}, episode {data.id}"
            masks = next((data.infos[key] for key in KEYS if key in (data.infos or {})), None)
            with naming(name):
                spaces = spaces or Spaces(dataset.observation_space, dataset.action_space, masks is not None, choices)
            if len(data.rewards):
                episodes.append(_episode(name, spaces, data, masks))
            if np.any(data.terminations[:-1]) and not notes:
                notes.append(
                    f"{name} goes on after it has terminated; only the flags of an episode's last step are read"
                )
            number += 1
    except InputError:
        raise
    except Exception as error:
        cause = shorten(describe_error(error), 300)
        raise InputError(
            f"{dataset_name}, episode {number}: Minari cannot read it, and it may be cut off: {cause}"
        ) from error
    episodes = spaces.settled(episodes) if spaces else []
    has_images = episodes and any(leaf.space.is_image for leaf in episodes[0].spec.observations.values())
    if has_images and metadata.get("jpeg_encoding", True):
        notes.append(f"Minari may have stored the images of {dataset_name} as JPEG, which is not exactly what was seen")
    return Demonstrations(episodes, notes)


def write_minari(demonstrations: Demonstrations, dataset_id: str, env: Any) -> Path:
    """Writes a dataset in Minari's folder, with images as they are. It returns the dataset's path."""
    minari = _import_minari()
    from minari.data_collector import EpisodeBuffer
    from minari.storage.datasets_root_dir import get_dataset_path

    if not re.fullmatch(MINARI_ID, str(dataset_id)):
        raise InputError(f"a Minari id looks like shop/expert-v0, and not like {shorten(str(dataset_id))!r}")
    path: Path = get_dataset_path(dataset_id)
    if path.exists():
        raise InputError(f"Minari already has {dataset_id}, in {path}; choose another version")
    buffers = []
    for episode in demonstrations:
        if episode.rewards is None:
            raise InputError(f"{episode.name} has no rewards, which a Minari dataset needs")
        is_last = np.arange(len(episode)) == len(episode) - 1
        buffers.append(
            EpisodeBuffer(
                observations=episode.observations,
                actions=episode.actions,
                rewards=list(episode.rewards),
                terminations=list(is_last & episode.terminated),
                truncations=list(is_last & (not episode.terminated)),
                infos={} if episode.masks is None else {"action_mask": episode.masks},
            )
        )
    spec = demonstrations.spec
    given = {
        "observation_space": as_gymnasium(spec.observation, False),
        "action_space": as_gymnasium(spec.action, True),
    }
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"`?\w+`? is (set to )?None")  # Minari asks for an author, and the like
            minari.create_dataset_from_buffers(dataset_id, buffers, env, jpeg_encoding=False, **given)
    except Exception as error:
        shutil.rmtree(path, ignore_errors=True)
        raise InputError(f"Minari cannot write {dataset_id}: {shorten(describe_error(error), 300)}") from error
    return path


def _episode(name: str, spaces: Spaces, data: Any, masks: Any) -> Episode:
    spec = spaces.unread
    with naming(name):
        columns = read_values(spec.observation, "observation", data.observations)
        if spec.masked:
            columns["mask"] = read_masks(spec, data.observations, masks, len(data.rewards) + 1)
        columns |= read_values(spec.action, "action", data.actions) | {"reward": np.asarray(data.rewards, np.float64)}
    return checked_episode(name, spec, columns, TERMINATED if data.terminations[-1] else TRUNCATED)


def _import_minari() -> Any:
    try:
        import minari
    except ImportError as error:
        raise InputError("Minari datasets need Minari; run: pip install 'covey[minari]'") from error
    return minari

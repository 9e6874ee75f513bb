"""Covey's own format: a folder of safetensors files, each with some whole episodes. docs/formats.md describes it."""

import json
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock
import numpy as np
import safetensors
import safetensors.numpy

from common.checksums import DamagedError, TensorPieces, check_tensors, read_metadata, write_tensors
from common.data.codec import Array
from common.data.spec import EnvSpec
from common.errors import InputError, MessageError
from common.files import check_format, check_writable
from common.runs.demonstrations import check_fit
from covey.demonstrations.episodes import Episode, checked_episode, episode_columns

FORMAT = 1
METADATA_KEY = "covey_episodes"
_NAME = re.compile(r"episodes-(\d+)-(\d+)\.safetensors")
# A file is written once it has this much, or is this old, so that a recording that is cut short keeps what it had.
_FILE_BYTES = 64 << 20
_FILE_SECONDS = 30


class FolderWriter:
    """Adds episodes to a folder, after any that it has. Call `flush` at the end."""

    def __init__(self, folder: Path, spec: EnvSpec) -> None:
        """Raises InputError if the folder cannot be written, or holds episodes with other spaces."""
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file, but episodes are written to a folder")
        check_writable(folder / "episodes")
        self._folder = folder
        self._waiting: list[Episode] = []
        self._bytes = 0
        self._due_at = time.monotonic() + _FILE_SECONDS
        files = self._files()
        self.earlier = sum(last - first + 1 for first, last in files.values())
        """How many episodes the folder had before."""
        for path in list(files)[:1]:
            with explaining_damage(path):
                _, known = _read_header(path, read_metadata(path))
            check_fit(spec, known, f"cannot add to {folder} the new episode 0", "the folder")

    def add(self, episode: Episode) -> None:
        """Adds one episode, which may be written only later."""
        if self._waiting and (episode.spec, episode.columns.keys()) != (
            self._waiting[0].spec,
            self._waiting[0].columns.keys(),
        ):
            self.flush()
        self._waiting.append(episode)
        self._bytes += sum(column.nbytes for column in episode.columns.values())
        if self._bytes >= _FILE_BYTES or time.monotonic() >= self._due_at:
            self.flush()

    def flush(self) -> None:
        """Writes the episodes that are waiting as one file."""
        episodes, self._waiting = self._waiting, []
        self._bytes = 0
        self._due_at = time.monotonic() + _FILE_SECONDS
        if not episodes:
            return
        tensors: dict[str, Array | TensorPieces] = {
            "length": np.array([len(each) for each in episodes], np.int32),
            "ending": np.array([each.ending for each in episodes], np.int8),
        }
        tensors |= {name: np.concatenate([each.columns[name] for each in episodes]) for name in episodes[0].columns}
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(self._folder / ".lock"):  # several processes may record into one folder
                first = max((last + 1 for _, last in self._files().values()), default=0)
                header = {"format": FORMAT, "first": first, "spec": json.loads(episodes[0].spec.to_json())}
                path = self._folder / f"episodes-{first:06}-{first + len(episodes) - 1:06}.safetensors"
                write_tensors(path, tensors, {METADATA_KEY: json.dumps(header)}, lambda _: None)
        except OSError as error:
            raise InputError(f"cannot write episodes to {self._folder}: {error.strerror}") from error

    def _files(self) -> dict[Path, tuple[int, int]]:
        found = ((path, _NAME.fullmatch(path.name)) for path in sorted(self._folder.glob("episodes-*")))
        return {path: (int(match[1]), int(match[2])) for path, match in found if match}


def read_file(path: Path) -> list[Episode]:
    """Reads one file of such a folder."""
    with explaining_damage(path):
        first, spec = _read_header(path, check_tensors(path))
        tensors = safetensors.numpy.load_file(path)
        lengths, endings = tensors.pop("length").tolist(), tensors.pop("ending").tolist()
        observed, acted = episode_columns(spec)
        if "reward" in tensors:
            tensors["reward"] = tensors["reward"].astype(np.float64)
        episodes = []
        step = 0
        for index, (length, ending) in enumerate(zip(lengths, endings, strict=True)):
            name = f"{path.parent}, episode {first + index}"
            columns = {key: tensors[key][step + index : step + index + length + 1] for key in observed}
            columns |= {key: tensors[key][step : step + length] for key in (*acted, "reward") if key in tensors}
            step += length
            episodes.append(checked_episode(name, spec, columns, ending))
            if length < 1 or len(episodes[-1]) != length:
                raise InputError(
                    f"{name}: it should have {length:,} steps, but {path.name} holds {len(episodes[-1]):,}"
                )
    return episodes


@contextmanager
def explaining_damage(path: Path) -> Iterator[None]:
    """Turns a failure to read a safetensors file into an InputError that names its episodes."""
    episodes = "its episodes, from episode 0 on,"
    if match := _NAME.fullmatch(path.name):
        first, last = map(int, match.groups())
        episodes = f"episode {first}" + (f" to episode {last}" if last > first else "")
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except (
        DamagedError,
        safetensors.SafetensorError,
        KeyError,
        IndexError,
        TypeError,
        ValueError,
        MessageError,
    ) as error:
        reason = error.reason if isinstance(error, DamagedError) else f"{type(error).__name__}: {error}"
        raise InputError(f"{path} is cut off or damaged, so {episodes} cannot be read: {reason}") from error


def _read_header(path: Path, metadata: dict[str, str]) -> tuple[int, EnvSpec]:
    header = json.loads(metadata[METADATA_KEY])
    check_format(path, header["format"], FORMAT)
    return int(header.get("first", 0)), EnvSpec.from_json(json.dumps(header["spec"]))

"""Decides a run's directory and config, for a new run or a resumed one, and only then writes anything."""

import hashlib
import json
import re
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import filelock

from common.config import Config, yaml_text
from common.config.layers import ConfigSource, Layer, changes, flatten, override_layer, read_source
from common.data.spec import EnvSpec
from common.errors import InputError
from common.files import replacing, write_atomically
from common.runs.checkpoint import Checkpoint
from common.runs.directory import RunDirectory, find_checkpoint
from common.runs.summary import has_finished

RUNS = Path("runs")

# What checkpoints depend on. Other changes to the environment show up in its spec.
_FIXED_ON_RESUME = re.compile(
    r"algorithm\.(name|critics|atoms|v_min|v_max|rescale_values|optimizer)|network\.(?!file$).*|env\.(kind|id)|"
    r"evolution\.share_replay|curiosity\.model|views\.method|prediction\.(transition|reward|observation|hidden_parts)"
)


@dataclass(frozen=True)
class Plan:
    directory: RunDirectory
    config: Config
    source: dict[str, Any]
    network: bytes | None
    initial_weights: Path | None

    def check_spec(self, spec: EnvSpec) -> None:
        """Before anything is written, so that a resume that cannot work changes nothing."""
        earliest = [saved.path for saved in self.directory.saved_checkpoints()[:1]]
        for path in [self.initial_weights] if self.initial_weights else earliest:
            try:
                known = Checkpoint.read(path, with_state=False).description.spec
            except InputError:
                return  # the evolver reports a damaged checkpoint, passes over it, and checks the spec itself
            known.require_same(spec, f"{path} is for another environment")

    def write(self) -> None:
        directory = self.directory
        try:
            for folder in (directory.logs, directory.checkpoints):
                folder.mkdir(parents=True, exist_ok=True)
            with locked(directory):
                if self.network is not None:
                    if directory.network.exists():  # in case the new one turns out not to fit the checkpoint
                        directory.network.replace(directory.path / f"network-until-{time.strftime('%Y%m%d-%H%M%S')}.py")
                    write_atomically(directory.network, self.network)
                if self.initial_weights:
                    with replacing(directory.initial_weights) as scratch:
                        shutil.copyfile(self.initial_weights, scratch)
                write_atomically(directory.source, json.dumps(self.source, indent=2) + "\n")
                write_atomically(directory.config, yaml_text.dump(self.config.model_dump(mode="json")))
        except OSError as error:
            raise InputError(f"cannot write the run directory {directory.path}: {error.strerror}") from error


def plan_run(
    source: ConfigSource | None,
    overrides: Mapping[str, Any],
    run_dir: Path | None,
    resume: bool = False,
    reload_network: bool = False,
) -> Plan:
    if source is None and not (resume and run_dir):
        kinds = "the run to resume as --run-dir, or its CONFIG" if resume else "a CONFIG"
        raise InputError(f"give {kinds}: a YAML file, a preset such as pendulum, or an environment id")
    if resume and not run_dir and _names_a_run(source):
        source, run_dir = None, Path(str(source)).expanduser()
    given = Layer() if source is None else read_source(source)
    if resume:
        return _plan_resume(given, overrides, RunDirectory(run_dir or _newest_run(run_name(source))), reload_network)
    config = given.then(override_layer(overrides)).resolve()
    directory = RunDirectory(run_dir or _unused_path(run_name(source)))
    if directory.path.exists() and (not directory.path.is_dir() or any(_contents(directory))):
        advice = "add --resume to carry on with it, or choose" if directory.config.exists() else "choose"
        raise InputError(f"{directory.path} already exists and is not empty; {advice} another --run-dir")
    return Plan(directory, config, _flat(given), read_network(config), find_initial_weights(config))


def find_unfinished(source: ConfigSource, run_dir: Path | None) -> Path | None:
    """What a restarted evolver carries on with: `run_dir`, or else this config's newest run if that is unfinished."""
    if run_dir:
        return run_dir if RunDirectory(run_dir).config.exists() else None
    newest = max(_runs_of(run_name(source)), default=None)
    if newest is None or not (directory := RunDirectory(newest)).config.exists():
        return None
    return None if has_finished(directory) else newest


def _plan_resume(given: Layer, overrides: Mapping[str, Any], directory: RunDirectory, reload_network: bool) -> Plan:
    """The run keeps its settings, earlier overrides included. Only edits to CONFIG and new overrides change them."""
    if not (directory.config.is_file() and directory.source.is_file()):
        raise InputError(f"cannot resume {directory.path}: it is not a run directory")
    stored, source = read_source(directory.config), json.loads(directory.source.read_text())
    now = _flat(given) or source
    edits = {key: value for key, value in now.items() if key not in source or source[key] != value}
    deleted = source.keys() - now.keys()
    before = stored.resolve()
    if any(key.startswith("evolution.search") for key in (*edits, *deleted)):  # its rules only make sense whole
        stored.values["evolution"]["search"] = {}
        edits |= {key: value for key, value in now.items() if key.startswith("evolution.search")}
    for key in deleted:
        _remove(stored.values, key.split("."))
    config = stored.then(Layer(override_layer(edits).values, given.origins)).then(override_layer(overrides)).resolve()
    for key, (old, new) in sorted(changes(before, config).items()):
        if _FIXED_ON_RESUME.fullmatch(key):
            raise InputError(f"cannot resume {directory.path} with {key} {new}: it was trained with {old}")
    if before.rnd.is_on != config.rnd.is_on:
        raise InputError(f"cannot resume {directory.path} with rnd switched on or off")
    if (before.network.file is None) != (config.network.file is None):
        raise InputError(f"cannot resume {directory.path} with network.file added or removed")
    return Plan(directory, config, now, read_network(config) if reload_network else None, None)


def _remove(values: Any, path: list[str]) -> None:
    if isinstance(values, dict) and path[0] in values:
        if path[1:]:
            _remove(values[path[0]], path[1:])
        else:
            del values[path[0]]


def read_network(config: Config) -> bytes | None:
    if config.network.file is None:
        return None
    try:
        return Path(config.network.file).read_bytes()
    except OSError as error:
        raise InputError(f"network.file: cannot read {config.network.file}: {error.strerror}") from error


def network_digest(directory: RunDirectory) -> str:
    """Line endings do not count, since a checkout on another system may change them."""
    if not directory.network.exists():
        return ""
    return hashlib.sha256(directory.network.read_bytes().replace(b"\r\n", b"\n")).hexdigest()


def find_initial_weights(config: Config) -> Path | None:
    if config.checkpoint.start_from is None:
        return None
    try:
        path = find_checkpoint(config.checkpoint.start_from)
        Checkpoint.read(path, with_state=False)
    except InputError as error:
        raise InputError(f"checkpoint.start_from: {error}") from None
    return path


@contextmanager
def locked(directory: RunDirectory) -> Iterator[None]:
    try:
        lock = filelock.FileLock(directory.path / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"{directory.path} is in use by a run that is still going") from None
    with lock:
        yield


def _contents(directory: RunDirectory) -> Iterator[Path]:
    """A new volume's own folder does not count."""
    return (path for path in directory.path.iterdir() if path.name != "lost+found")


def _flat(layer: Layer) -> dict[str, Any]:
    flat: dict[str, Any] = json.loads(json.dumps(dict(flatten(layer.values)), default=str))
    return flat


def run_name(source: ConfigSource | None) -> str:
    if isinstance(source, Mapping):
        name = str(_flat(read_source(source)).get("env.id", "run"))
    else:
        name = Path(str(source)).name
    return re.sub(r"[^\w.-]+", "-", re.sub(r"\.(ya?ml|json)$", "", name, flags=re.IGNORECASE))


def _unused_path(name: str) -> Path:
    stem = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    return next(path for number in count(1) if not (path := RUNS / (stem + f"-{number}" * (number > 1))).exists())


def _runs_of(name: str) -> list[Path]:
    return [path for path in RUNS.glob("*") if re.fullmatch(rf"{re.escape(name)}-\d{{8}}-\d{{6}}(-\d+)?", path.name)]


def _names_a_run(source: ConfigSource | None) -> bool:
    """A run directory can also serve as the CONFIG of later runs, and then stands for those."""
    if not isinstance(source, str | Path):
        return False
    return RunDirectory(Path(source).expanduser()).source.is_file() and not _runs_of(run_name(source))


def _newest_run(name: str) -> Path:
    runs = _runs_of(name)
    if not runs:
        raise InputError(f"cannot resume: there is no run of {name} in {RUNS}/; name one with --run-dir")
    return max(runs)

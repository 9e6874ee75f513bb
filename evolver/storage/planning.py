"""Decides a run's directory and config, for a new run or a resumed one, and only then writes anything."""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import filelock

from common.config import Config
from common.config.consistency import config_warnings
from common.config.derived import derivable_values
from common.config.loading import resolve
from common.config.sources import ConfigSource, override_layer, read_source, source_warnings
from common.data.game import GameSpec
from common.data.spec import EnvSpec
from common.errors import InputError
from common.files import user_path
from common.runs.checkpoint import Checkpoint, add_to_description, read_description
from common.runs.directory import RunDirectory
from common.runs.saved_players import SavedPlayers
from common.runs.small_files import write_listed
from common.runs.stored_config import write_config
from common.runs.user_files import Part, UserFiles, has_changed, kept_neighbours, named_files
from evolver.storage.initial_weights import find_initial_weights, inherit_keys, unsuited_keys
from evolver.storage.resuming import Resolved, chosen_keys, given_values, resumed_config
from evolver.storage.run_names import names_a_run, newest_run, unused_path
from evolver.storage.small_repairs import Fault, find_faults, list_user_files, repair_small_files
from evolver.tracking.requirements import check_trackers


@dataclass(frozen=True)
class Plan:
    """All that is about to be written into a run directory."""

    directory: RunDirectory
    resolved: Resolved
    user_files: dict[Part, UserFiles]
    """Those that the directory does not have yet, or that replace its copies."""
    initial_weights: Path | None
    source_warnings: tuple[str, ...] = ()
    """What could not be carried over from a CONFIG in another program's format."""
    further_files: list[Callable[[], None]] = field(default_factory=list)
    """Functions that each write one more file. They are dropped once called, with any data that they hold."""

    @property
    def config(self) -> Config:
        """The run's config."""
        return self.resolved.config

    def check_spec(self, spec: EnvSpec) -> None:
        """Refuses an environment that the run's checkpoints do not fit, before anything is written."""
        earliest = [saved.path for saved in self.directory.saved_checkpoints()[:1]]
        for path in [self.initial_weights] if self.initial_weights else earliest:
            try:
                description = Checkpoint.read(path, with_state=False).description
            except InputError:
                return  # the evolver reports a damaged checkpoint, passes over it, and checks the spec itself
            known = description.spec.for_environment(description.config, spec)
            if self.initial_weights:  # weights do not depend on masks
                known = known.model_copy(update={"masked": spec.masked})
            known.require_same(spec, f"{path} is for another environment")

    def check_game(self, game: GameSpec) -> None:
        """Refuses a game that the run's checkpoints or its saved players do not fit."""
        SavedPlayers(self.config, self.directory).in_game(game)
        if self.initial_weights:
            self.check_spec(game.policies[game.trained[0]].spec)
        for saved in self.directory.saved_checkpoints()[:1]:
            try:
                known = read_description(saved.path).game
            except InputError:
                return  # as above
            if differences := known.differences(game) if known else ["agents were not shared out among policies"]:
                raise InputError(f"{self.directory.path} is for another game: its {'; its '.join(differences)}")

    def write(self) -> None:
        """Makes the directory, or brings that of a resumed run up to date."""
        directory, config = self.directory, self.config
        try:
            for folder in (directory.logs, directory.checkpoints):
                folder.mkdir(parents=True, exist_ok=True)
            with locked(directory):
                for part, files in self.user_files.items():
                    _set_aside(directory.user_file(part))
                    files.write(directory.user_file(part))
                list_user_files(directory)
                SavedPlayers(config, directory).copy()
                while self.further_files:
                    self.further_files.pop()()
                if self.initial_weights:
                    add_to_description(self.initial_weights, {"score": None}, directory.initial_weights)
                write_listed(directory, directory.source, json.dumps(self.resolved.source, indent=2) + "\n")
                given = {".".join(key.split(".")[:2]) for key in self.resolved.chosen}
                write_config(directory, config, derived=derivable_values(config).keys() - given)
        except OSError as error:
            raise InputError(f"cannot write the run directory {directory.path}: {error.strerror}") from error

    def digests(self) -> dict[Part, str]:
        """Gives the hash of each of the user's files, as the written directory has it."""
        return {part: UserFiles.read(self.directory.user_file(part), part).digest for part in named_files(self.config)}

    def warnings(self) -> Iterator[str]:
        """Yields what the user should be told as the run starts. The directory must have been written."""
        yield from self.source_warnings
        yield from config_warnings(self.config)
        if self.initial_weights:
            yield from unsuited_keys(self.config, read_description(self.initial_weights))
        for part, original in named_files(self.config).items():
            if has_changed(original, self.directory.user_file(part), part):
                yield (
                    f"{original} or a module that it imports has changed, but this run goes on with its own copy; "
                    f"to use the change, add --reload-{part}"
                )


def plan_run(
    source: ConfigSource | None,
    overrides: Mapping[str, Any],
    run_dir: Path | None,
    resume: bool = False,
    reload_network: bool = False,
    reload_algorithm: bool = False,
) -> Plan:
    """Plans a new run, or a resumed one. A resume uses the run's copies of the user's files, unless told to reload."""
    if source is None and not resume and any(key.startswith("demonstrations") for key in overrides):
        source = {}
    if source is None and not (resume and run_dir):
        kinds = "the run to resume as --run-dir, or its CONFIG" if resume else "a CONFIG"
        raise InputError(f"give {kinds}: a YAML file, a preset such as pendulum, or an environment id")
    if resume and not run_dir and names_a_run(source):
        run_dir = user_path(str(source))
        source = None
    given = [] if source is None else read_source(source)
    if resume:
        directory = RunDirectory(run_dir or newest_run(source))
        _repair(directory)
        resolved = resumed_config(directory, given, overrides, reload_algorithm)
        check_trackers(resolved.config.tracking)
        reloaded = {"network": reload_network, "algorithm": reload_algorithm}
        files = {
            part: UserFiles.read(path, part) for part, path in named_files(resolved.config).items() if reloaded[part]
        }
        SavedPlayers(resolved.config, directory).check()
        return Plan(directory, resolved, files, None, tuple(source_warnings(given)))

    layers = [*given, override_layer(overrides)]
    config = resolve(layers)
    check_trackers(config.tracking)
    directory = RunDirectory(run_dir or unused_path(source))
    if directory.path.exists() and not _is_empty(directory.path):
        advice = "add --resume to carry on with it, or choose" if directory.config.exists() else "choose"
        raise InputError(f"{directory.path} already exists and is not empty; {advice} another --run-dir")
    resolved = Resolved(config, given_values(given, config), chosen_keys(layers, config))
    initial_weights = find_initial_weights(config)
    if initial_weights:
        inherit_keys(config, resolved.chosen, read_description(initial_weights))
    SavedPlayers(config, None).check()
    return Plan(directory, resolved, read_user_files(config), initial_weights, tuple(source_warnings(given)))


def read_user_files(config: Config) -> dict[Part, UserFiles]:
    """Reads the config's `network.file` and `algorithm.file`, with their neighbours."""
    return {part: UserFiles.read(path, part) for part, path in named_files(config).items()}


@contextmanager
def locked(directory: RunDirectory) -> Iterator[None]:
    """Keeps any other evolver out of the directory."""
    try:
        # `covey dashboard` holds it for an instant, to tell a live run from a killed one.
        lock = filelock.FileLock(directory.path / ".lock").acquire(timeout=0.5)
    except filelock.Timeout:
        raise InputError(f"{directory.path} is in use by a run that is still going") from None
    with lock:
        yield


def _repair(directory: RunDirectory) -> None:
    """This alone is written before the plan is made, since the plan is made from these files."""

    def faults() -> list[Fault]:
        return [fault for fault in find_faults(directory) if fault.path != directory.summary]  # a resume deletes that

    try:
        if (directory.config.is_file() or directory.checksums.is_file()) and faults():
            with locked(directory):
                repair_small_files(directory, faults())
    except OSError as error:
        raise InputError(f"cannot repair the run directory {directory.path}: {error.strerror}") from error


def _is_empty(path: Path) -> bool:
    """A new volume's own folder does not count."""
    return path.is_dir() and all(each.name == "lost+found" for each in path.iterdir())


def _set_aside(copy: Path) -> None:
    """Keeps an earlier copy of a user's file, in case the new one turns out not to fit the checkpoint."""
    kept = copy.with_stem(f"{copy.stem}-until-{time.strftime('%Y%m%d-%H%M%S')}")
    for old, new in ((copy, kept), (kept_neighbours(copy), kept_neighbours(kept))):
        if old.exists():
            old.replace(new)

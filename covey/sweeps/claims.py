"""Shares out a study's trials among workers, and takes back those of workers that have died.

A worker holds a lock in its trial's folder, which the system frees however the worker ends. Workers that may not see
that folder go by a heartbeat in the storage instead. A trial that loses its worker goes back to waiting, with its
number, its values and its finished seeds, so the next worker that asks for a trial carries on with it.
"""

import json
import socket
import sys
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import filelock
import optuna
from optuna.distributions import BaseDistribution
from optuna.exceptions import UpdateFinishedTrialError
from optuna.storages import BaseStorage
from optuna.trial import FrozenTrial, TrialState

from common.errors import InputError, RunError
from common.files import write_atomically
from covey.sweeps.sampling import FreshPointSampler
from covey.sweeps.storage import Database

HEARTBEAT_SECONDS = 15
SILENT_SECONDS = 180
_POLL_SECONDS = 1
_WORKER = "covey:worker"
_HEARTBEAT = "covey:heartbeat"


class TakenOverError(Exception):
    """This worker was silent for so long that its trial was given to another."""


class SharedStudy(optuna.Study):
    """A study that notes when a sampler has run out of points. Optuna's own raises, outside `optimize`."""

    is_stopped = False

    def stop(self) -> None:
        """Has this worker start no new trial."""
        self.is_stopped = True


def trial_folder(folder: Path, number: int) -> Path:
    """Gives the folder that holds a trial's runs."""
    return folder / f"trial-{number}"


def folder_lock(folder: Path) -> filelock.BaseFileLock:
    """Gives the lock of a sweep's folder or of a trial's."""
    return filelock.FileLock(folder / ".sweep.lock")


def check_folder(folder: Path, trials: list[FrozenTrial]) -> None:
    """Refuses a folder that holds what another study or a run has written."""
    points = {trial_folder(folder, trial.number): trial.params for trial in trials}
    foreign = [] if trials else list(folder.glob("best.yaml"))
    for path in folder.glob("trial-*/params.json"):
        if path.parent not in points or json.loads(path.read_bytes()) != points[path.parent]:
            foreign.append(path.parent)
    if foreign:
        raise InputError(
            f"{min(foreign)} is not from this study; choose another --out, or give the --storage and --study that "
            "it was made with"
        )


class Worker:
    """One process's share of a study."""

    def __init__(
        self,
        study: SharedStudy,
        storage: BaseStorage,
        database: Database,
        folder: Path,
        distributions: dict[str, BaseDistribution],
    ) -> None:
        self._study = study
        self._storage = storage
        self._database = database
        self._folder = folder
        self._distributions = distributions
        place = "" if database.is_in_folder else f"{socket.gethostname()}:{folder.resolve()}"
        self._name = {"id": uuid.uuid4().hex, "place": place}
        self._own_trials = 0
        if isinstance(study.sampler, FreshPointSampler):
            study.sampler.whole_study = study

    @contextmanager
    def claim(self, total: int) -> Iterator[optuna.Trial | None]:
        """Holds the next trial, or gives None if there is none to start. A trial left unfinished goes back to wait."""
        with ExitStack() as cleanup:
            trial = None
            with folder_lock(self._folder):
                if self._has_work(total):
                    trial = self._ask()
                    folder = trial_folder(self._folder, trial.number)
                    folder.mkdir(exist_ok=True)
                    self._set(trial.number, _HEARTBEAT, time.time())
                    self._set(trial.number, _WORKER, self._name)
                    cleanup.enter_context(folder_lock(folder))
                    cleanup.callback(self._release, trial.number)
                    write_atomically(folder / "params.json", json.dumps(trial.params) + "\n")
            if trial and not self._database.is_in_folder:
                cleanup.enter_context(self._beating(trial.number))
            yield trial

    def wait_for_others(self, total: int) -> bool:
        """Says whether the study has unfinished work. If that is only other workers' trials, it waits a moment."""
        with folder_lock(self._folder):
            if self._has_work(total):
                return True
            running = self._study.get_trials(deepcopy=False, states=[TrialState.RUNNING])
        if running:
            time.sleep(_POLL_SECONDS)
        return bool(running)

    def confirm(self, number: int) -> FrozenTrial:
        """Gives a trial as it is stored now. Raises TakenOverError if it is no longer this worker's."""
        trial = self._storage.get_trial(self._id(number))
        if trial.state != TrialState.RUNNING or trial.system_attrs.get(_WORKER) != self._name:
            raise TakenOverError
        return trial

    def _has_work(self, total: int) -> bool:
        for trial in self._study.get_trials(deepcopy=False, states=[TrialState.RUNNING]):
            if self._is_abandoned(trial):
                self._put_back(trial.number)
        states = [trial.state for trial in self._study.get_trials(deepcopy=False)]
        if TrialState.WAITING in states:
            return len(states) - states.count(TrialState.WAITING) < total
        sampler = self._study.sampler
        is_exhausted = isinstance(sampler, FreshPointSampler) and sampler.is_exhausted(self._study)
        return len(states) < total and not (is_exhausted or self._study.is_stopped)

    def _ask(self) -> optuna.Trial:
        if sum(bool(trial.params) for trial in self._study.get_trials(deepcopy=False)) > self._own_trials:
            self._study.sampler.reseed_rng()  # one with a seed would repeat what another process drew with that seed
        self._own_trials += 1
        return self._study.ask(self._distributions)

    def _is_abandoned(self, trial: FrozenTrial) -> bool:
        folder = trial_folder(self._folder, trial.number)
        try:
            if folder.is_dir():
                with folder_lock(folder).acquire(blocking=False):
                    pass
        except filelock.Timeout:
            return False
        worker = trial.system_attrs.get(_WORKER) or {}
        if self._database.is_in_folder or worker.get("place") == self._name["place"]:
            return True
        if heard := trial.system_attrs.get(_HEARTBEAT):
            return bool(time.time() - heard > SILENT_SECONDS)
        with suppress(UpdateFinishedTrialError):  # it has only just been claimed, so its silence counts from now
            self._set(trial.number, _HEARTBEAT, time.time())
        return False

    def _release(self, number: int) -> None:
        with suppress(TakenOverError):  # a finished trial is nobody's, and needs no release
            self.confirm(number)
            self._put_back(number)

    def _put_back(self, number: int) -> None:
        with suppress(UpdateFinishedTrialError):  # its worker was alive after all, and has finished it
            self._set(number, _WORKER, None)
            self._set(number, _HEARTBEAT, None)
            self._storage.set_trial_state_values(self._id(number), TrialState.WAITING)

    @contextmanager
    def _beating(self, number: int) -> Iterator[None]:
        done = threading.Event()

        def beat() -> None:
            while not done.wait(HEARTBEAT_SECONDS):
                try:
                    with self._database.translating_errors(RunError):
                        self.confirm(number)
                        self._set(number, _HEARTBEAT, time.time())
                except (TakenOverError, UpdateFinishedTrialError):
                    return
                except RunError as error:
                    print(f"warning: {error}", file=sys.stderr)

        thread = threading.Thread(target=beat, name="sweep heartbeat", daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def _set(self, number: int, key: str, value: float | dict[str, str] | None) -> None:
        self._storage.set_trial_system_attr(self._id(number), key, value)

    def _id(self, number: int) -> int:
        study = self._storage.get_study_id_from_name(self._study.study_name)
        return self._storage.get_trial_id_from_study_id_trial_number(study, number)

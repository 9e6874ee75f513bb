"""A worker's loop: it runs trials until the study has enough, and then reports the best."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import optuna
from optuna.pruners import NopPruner
from optuna.storages import RDBStorage
from optuna.trial import FrozenTrial, TrialState

from common.errors import CoveyError, InputError, RunError
from common.files import write_atomically
from covey.sweeps.claims import SharedStudy, TakenOverError, Worker, check_folder, folder_lock, trial_folder
from covey.sweeps.planning import SweepPlan
from covey.sweeps.pruning import report_interval, why_not_prunable
from covey.sweeps.results import SweepResult
from covey.sweeps.space import Choice, Point
from covey.sweeps.storage import Database, check_definition
from covey.sweeps.table import as_frame, as_table, describe_end, describe_values, own_names
from covey.sweeps.trials import MissingScoreError, TrialError, TrialRunner

_FAILURES_IN_A_ROW = 3
_START_AFRESH = "The study keeps these trials. To start afresh, choose another --out."


@contextmanager
def without_optunas_messages() -> Iterator[None]:
    """Leaves only Optuna's warnings, since a sweep reports its own progress."""
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(max(level, optuna.logging.WARNING))
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)


def run_sweep(plan: SweepPlan, url: str | None, name: str | None, device: str, quiet: bool) -> SweepResult:
    """Joins the study, or makes it, and works on it until it has its trials."""
    database = Database(plan.folder, url)
    name = name or ("sweep" if database.is_in_folder else plan.folder.resolve().name)
    try:
        plan.folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {plan.folder}: {error.strerror}") from None
    with database.translating_errors(RunError):
        with folder_lock(plan.folder):
            storage = database.open()
            study = _join(plan, storage, name, database)
        sweep = _Sweep(plan, study, Worker(study, storage, database, plan.folder, plan.distributions), device, quiet)
        sweep.say(f"The study {name!r} is in {database}")
        sweep.work()
        return sweep.report(optuna.load_study(study_name=name, storage=storage))


def _join(plan: SweepPlan, storage: RDBStorage, name: str, database: Database) -> SharedStudy:
    if name not in optuna.get_all_study_names(storage):
        check_folder(plan.folder, [])
    direction = "maximize" if plan.example.evaluation.best_is == "highest" else "minimize"
    optuna.create_study(storage=storage, study_name=name, directions=[direction], load_if_exists=True)  # type: ignore[list-item]
    study = SharedStudy(name, storage, plan.sampler, plan.pruner)
    check_folder(plan.folder, study.get_trials(deepcopy=False))
    if [each.name.lower() for each in study.directions] != [direction] and not study.user_attrs:
        raise InputError(f"the study {name!r} in {database} does not {direction} one score; choose another --study")
    check_definition(study, plan.definition, database)
    return study


class _Sweep:
    def __init__(self, plan: SweepPlan, study: SharedStudy, worker: Worker, device: str, quiet: bool) -> None:
        self._plan = plan
        self._study = study
        self._worker = worker
        self._quiet = quiet
        self._metric = plan.example.evaluation.best_by
        self._names = own_names(plan.configs.space, plan.example)
        self._failures: list[Point] = []  # those in a row whose cause may not lie in their values
        self._runner = TrialRunner(
            configs=plan.configs,
            shared=plan.shared,
            worker=worker,
            folder=plan.folder,
            seeds=plan.seeds,
            episodes=plan.episodes,
            interval=report_interval(plan.example),
            device=device,
            quiet=quiet,
        )

    def say(self, text: str) -> None:
        if not self._quiet:
            print(text, flush=True)

    def work(self) -> None:
        """Runs trials. It then stays until the other workers' have ended, to take over from any that dies."""
        if (reason := why_not_prunable(self._plan.example)) and not isinstance(self._plan.pruner, NopPruner):
            self.say(f"No trial will be pruned, since {reason}.")
        has_waited = False
        while True:
            with self._worker.claim(self._plan.trials) as trial:
                if trial:
                    self._run(trial)
                    continue
            if not self._worker.wait_for_others(self._plan.trials):
                return
            if not has_waited:
                self.say("Waiting for the trials that other workers are running.")
            has_waited = True

    def report(self, study: optuna.Study) -> SweepResult:
        """Prints the trials and gives the result, or raises RunError if no trial is complete."""
        plan = self._plan
        trials = study.get_trials()
        keys = list(plan.configs.space)
        best = self._write_best()
        self.say("\n" + as_table(trials, self._names, self._metric, best.number if best else None))
        if len(trials) < plan.trials:
            self.say(f"The sweep ends after {len(trials)} of {plan.trials} trials, having tried every combination.")
        if best is None or best.value is None:
            failed = [trial for trial in trials if "cause" in trial.user_attrs]
            last = describe_end((failed or trials)[-1], self._metric)
            raise RunError(f"no trial is complete. {last}\n{_START_AFRESH}")
        choose = max if plan.example.evaluation.best_is == "highest" else min
        seed = choose(best.user_attrs["seeds"], key=lambda each: each["score"])["seed"]
        result = SweepResult(
            folder=plan.folder,
            best_trial=best.number,
            best_values=plan.configs.values(best.params),
            best_score=best.value,
            best_config=plan.folder / "best.yaml",
            best_run=trial_folder(plan.folder, best.number) / f"seed-{seed}",
            trials=as_frame(trials, keys),
            study=study,
        )
        where = "" if result.best_run.exists() else " on the machine that trained it"
        self.say(f"The best config is {result.best_config}, and its best run is {result.best_run}{where}")
        return result

    def _run(self, trial: optuna.Trial) -> None:
        verb = "carries on" if "values" in trial.user_attrs else "begins"
        given = self._plan.configs.values(trial.params, plain=True)
        values = describe_values({self._names[key]: value for key, value in given.items()})
        self.say(f"\nTrial {trial.number} {verb}, with {values}")
        try:
            error = self._runner.run(trial)
        except (TakenOverError, optuna.exceptions.UpdateFinishedTrialError):
            print(f"warning: trial {trial.number} has passed to another worker, as this was silent", file=sys.stderr)
            return
        self.say(describe_end(self._study.get_trials(deepcopy=False)[trial.number], self._metric))
        if error is None:
            self._failures.clear()
            self._write_best()
        elif not isinstance(error, TrialError):
            self._failures.append(trial.params)
            self._end_if_hopeless(error)

    def _end_if_hopeless(self, error: CoveyError) -> None:
        """Waits for twice as many failures if a trial has worked, or if one choice could be to blame for them all."""
        has_worked = bool(self._study.get_trials(deepcopy=False, states=[TrialState.COMPLETE]))
        if isinstance(error, MissingScoreError) and not has_worked:
            raise InputError(f"{error}\n{_START_AFRESH}")
        share_a_choice = any(
            isinstance(rule, Choice) and len(rule.values) > 1 and len({each[key] for each in self._failures}) == 1
            for key, rule in self._plan.configs.space.items()
        )
        if len(self._failures) >= _FAILURES_IN_A_ROW * (2 if has_worked or share_a_choice else 1):
            kind = InputError if isinstance(error, InputError) else RunError
            advice = "" if has_worked else f"\n{_START_AFRESH}"
            raise kind(f"the sweep ends, since {len(self._failures)} trials in a row have failed: {error}{advice}")

    def _write_best(self) -> FrozenTrial | None:
        """Keeps best.yaml up to date, so that a sweep that is interrupted has one too."""
        with folder_lock(self._plan.folder):
            if not self._study.get_trials(deepcopy=False, states=[TrialState.COMPLETE]):
                return None
            self._runner.check_unchanged()
            best = self._study.best_trial
            text = self._plan.configs.as_yaml(best.params, self._plan.seeds[0])
            write_atomically(self._plan.folder / "best.yaml", f"# The best of the sweep: trial {best.number}.\n{text}")
            return best

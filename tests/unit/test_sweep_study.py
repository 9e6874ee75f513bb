"""How a sweep draws points, reports to the pruner and shares its study, without any training."""

import os
import subprocess
import sys
import time
from pathlib import Path

import optuna
import pytest
from harness import wait_for
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

import covey
from common.config.loading import load_config
from common.errors import InputError, RunError
from covey.events import EvaluationEvent, connect
from covey.sweeps import claims
from covey.sweeps.claims import SharedStudy, TakenOverError, Worker
from covey.sweeps.planning import plan_sweep
from covey.sweeps.pruning import Reporter, make_pruner
from covey.sweeps.sampling import make_sampler
from covey.sweeps.storage import Database

UNIT = {"x": FloatDistribution(0, 1)}
URL = "sqlite:///shared.db"


def join(folder="out", url=None, sampler="random", distributions=UNIT):
    Path(folder).mkdir(exist_ok=True)
    database = Database(Path(folder), url)
    storage = database.open()
    optuna.create_study(storage=storage, study_name="s", direction="maximize", load_if_exists=True)
    study = SharedStudy("s", storage, make_sampler(sampler, distributions))
    return study, Worker(study, storage, database, Path(folder), distributions)


def work(worker, total):
    while True:
        with worker.claim(total) as trial:
            if trial is None:
                return
            trial.study.tell(trial, 0.0)


def evaluation(steps, value, stops, member=0, confirming=False, metrics=None):
    event = EvaluationEvent(
        env_steps=steps,
        seconds=0,
        member=member,
        mean_return=value,
        returns=[value],
        success_rate=None,
        metrics=metrics or {},
        is_best=False,
        confirming=confirming,
        checkpoint=Path(),
    )
    connect(event, lambda: stops.append(steps))
    return event


def test_evaluations_at_other_steps_are_compared_at_the_same_ones():
    config = load_config("pendulum", {"evaluation.every_steps": 100, "stop.env_steps": 800})
    study = optuna.create_study(direction="maximize", pruner=make_pruner("median", config))
    stops = []
    for late in (3, 17, 40):
        trial = study.ask()
        reporter = Reporter(trial, config, 100)
        for steps in (100 + late, 200 + late, 500 + late, 800):  # some were skipped
            reporter.hear(evaluation(steps, steps, stops))
        reporter.hear(evaluation(900, -1, stops, confirming=True))
        expected = {100: 100 + late} | {step: step for step in range(200, 801, 100)}
        assert study.tell(trial, 800).intermediate_values == pytest.approx(expected)
    reporter = Reporter(study.ask(), config, 100)
    for steps in (111, 222, 333):
        reporter.hear(evaluation(steps, 0, stops))
    assert (reporter.pruned_at, stops) == (200, [222])  # the first quarter is spared


def test_a_population_reports_its_best_member_by_the_chosen_metric():
    config = load_config("pendulum", {"evaluation.best_by": "env/cost", "evaluation.best_is": "lowest"})
    study = optuna.create_study()
    reporter = Reporter(study.ask(), config, 100, reported=100)
    for steps, member, metrics in [(150, 0, {"env/cost": 2}), (200, 1, {"env/cost": 9}), (300, 0, {})]:
        reporter.hear(evaluation(steps, 50, [], member, metrics=metrics))
    assert study.trials[0].intermediate_values == {200: 2}


def test_a_member_counts_between_evaluations_that_are_far_apart_until_it_retires():
    study = optuna.create_study(direction="maximize")
    reporter = Reporter(study.ask(), load_config("pendulum", {}), 100)
    for steps in range(1000, 6001, 1000):
        if steps <= 2000:
            reporter.hear(evaluation(steps, 9, [], 0))
        reporter.hear(evaluation(steps + 500, 1, [], 1))
    reported = study.trials[0].intermediate_values
    assert [reported[step] for step in (1500, 2500, 6500)] == [9, 9, 1]


@pytest.mark.parametrize("name", ["median", "Halving", "hyperband"])
def test_each_pruner_gives_up_ever_worse_trials(name):
    config = load_config("pendulum", {"evaluation.every_steps": 100, "stop.env_steps": 900})
    study = optuna.create_study(study_name="s", direction="maximize", pruner=make_pruner(name, config))
    stops = []
    for number in range(12):
        trial = study.ask()
        reporter = Reporter(trial, config, 100)
        for steps in range(107, 1000, 100):
            reporter.hear(evaluation(steps, -number, stops))
        study.tell(trial, *([None, TrialState.PRUNED] if reporter.pruned_at else [-number]))
    assert len(stops) >= 3
    assert study.trials[0].state == TrialState.COMPLETE


@pytest.mark.parametrize("name", ["median", "halving"])
def test_trials_that_were_solved_early_still_prune_a_slow_one(name):
    config = load_config("pendulum", {"evaluation.every_steps": 100, "stop.env_steps": 2700})
    study = optuna.create_study(direction="maximize", pruner=make_pruner(name, config))
    for _ in range(3):
        reporter = Reporter(trial := study.ask(), config, 100)
        reporter.hear(evaluation(110, -150, []))
        reporter.carry_forward()
        study.tell(trial, -150)
    slow = Reporter(study.ask(), config, 100)
    for steps in range(110, 2700, 100):
        slow.hear(evaluation(steps, -1600, []))
    assert slow.pruned_at <= 700


def test_searching_the_scored_task_is_remarked_on_unless_evaluations_fix_it(recwarn):
    def plan(overrides):
        plan_sweep("Pendulum-v1", {"env.kwargs.g": [8, 12]}, "out", overrides, 1, 1, 1, "none", "random")

    plan({"evaluation.env.kwargs.g": 10})
    assert not [each for each in recwarn if "different tasks" in str(each.message)]
    with pytest.warns(UserWarning, match=r"different tasks, since they differ in env\.kwargs\.g"):
        plan({})


def test_the_sampler_leaves_a_region_that_fails():
    sampler = make_sampler("tpe", UNIT)
    sampler._sampler = optuna.samplers.TPESampler(seed=0)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    for _ in range(40):
        trial = study.ask(UNIT)
        x = trial.params["x"]
        study.tell(trial, *([-abs(x - 0.3)] if x < 0.5 else [None, TrialState.FAIL]))
    assert sum(trial.state == TrialState.FAIL for trial in study.trials[10:]) <= 8


@pytest.mark.parametrize("pruner", [None, optuna.pruners.HyperbandPruner(1, 27)])
def test_a_finite_space_is_tried_once_and_no_more(pruner):
    distributions = {"a": CategoricalDistribution([None, "b"]), "n": IntDistribution(1, 3)}
    study, worker = join(sampler="tpe", distributions=distributions)
    if pruner:
        study.pruner = pruner
        pruner._try_initialization(study)  # so that the trials are in brackets from the first
    work(worker, 20)
    assert len({tuple(trial.params.values()) for trial in study.trials}) == len(study.trials) == 6


def test_a_grid_of_optunas_ends_the_sweep():
    study, worker = join(sampler=optuna.samplers.GridSampler({"x": [0.1, 0.2]}))
    work(worker, 20)
    assert sorted(trial.params["x"] for trial in study.trials) == [0.1, 0.2]


def test_workers_whose_samplers_have_one_seed_draw_other_points():
    for total in (2, 4):
        study, worker = join(sampler=optuna.samplers.RandomSampler(seed=0))
        work(worker, total)
    assert len({trial.params["x"] for trial in study.trials}) == 4


@pytest.mark.parametrize("url", [pytest.param(None, marks=pytest.mark.long), URL])
def test_the_trial_of_a_killed_worker_goes_to_the_next(url):
    folder = "a {b} 100%?#"
    code = f"import test_sweep_study as t\nwith t.join({folder!r}, {url!r})[1].claim(1): print(flush=True); input()"
    environment = os.environ | {"PYTHONPATH": f"{Path(__file__).parent}:{os.environ['PYTHONPATH']}"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], env=environment, **pipes) as other:
        other.stdout.readline()
        study, worker = join(folder, url)
        (held,) = study.trials
        with worker.claim(1) as trial:
            assert trial is None
        other.kill()
    with worker.claim(1) as trial:
        assert (trial.number, trial.params) == (0, held.params)
    assert [trial.state for trial in study.trials] == [TrialState.WAITING]


def test_a_worker_elsewhere_keeps_its_trial_only_while_it_is_heard(monkeypatch):
    monkeypatch.setattr(claims, "HEARTBEAT_SECONDS", 0.05)
    (study, there), (_, here) = join("there", URL), join("here", URL)

    def heard():
        return study.trials[0].system_attrs["covey:heartbeat"]

    with there.claim(1):
        started = time.time()
        wait_for(lambda: heard() > started, "a heartbeat")
        with here.claim(1) as trial:
            assert trial is None
        monkeypatch.setattr(claims, "SILENT_SECONDS", -1)
        with here.claim(1) as trial:
            with pytest.raises(TakenOverError):
                there.confirm(0)
            study.tell(trial.number, 1.0)
    assert [trial.state for trial in study.trials] == [TrialState.COMPLETE]


def failing_sweep(space=None, overrides=None, out="out", **arguments):
    """Its trials fail before any process is started, since the replay dump that they start from is missing."""
    overrides = {"replay.start_from": "gone"} | (overrides or {})
    return covey.sweep("pendulum", space or {"gamma": {"uniform": [0.5, 1]}}, out, overrides, **arguments)


def test_a_fault_in_every_trial_ends_the_sweep_early():
    with pytest.raises(InputError, match=r"3 trials in a row have failed.*gone"):
        failing_sweep()
    study = optuna.load_study(study_name="sweep", storage="sqlite:///out/study.sqlite")
    assert [("gone" in trial.user_attrs["cause"], trial.state) for trial in study.trials] == [
        (True, TrialState.FAIL)
    ] * 3


def test_a_changed_sweep_is_refused():
    Path("network.py").write_text("")
    with pytest.raises(RunError, match="no trial is complete"):
        failing_sweep(overrides={"network.file": "network.py"}, trials=1)
    same = {"overrides": {"network.file": "network.py"}}
    for change, message in [
        ({"space": {"gamma": {"uniform": [0.6, 1]}}}, r"the rule of algorithm.gamma was .*0\.5.*, and is now .*0\.6"),
        ({"overrides": same["overrides"] | {"env.kwargs.g": 2}}, "env.kwargs.g was not given, and is now 2"),
        ({"seeds": 2}, r"the list of seeds was \[0\]"),
        ({"storage": URL}, "trial-0 is not from this study"),
    ]:
        with pytest.raises(InputError, match=message):
            failing_sweep(**same | change)
    Path("network.py").write_text("# edited")
    with pytest.raises(InputError, match=r"network\.file was"):
        failing_sweep(**same)


def test_what_others_have_written_is_left_alone():
    optuna.create_study(storage=URL, study_name="out", direction="maximize").ask(UNIT)
    with pytest.raises(InputError, match="is not Covey's"):
        failing_sweep(storage=URL)
    Path("best.yaml").write_text("mine")
    with pytest.raises(InputError, match=r"best\.yaml is not from this study"):
        failing_sweep(out=".")
    assert Path("best.yaml").read_text() == "mine"


@pytest.mark.parametrize(
    "url",
    [
        "nosuch://me:hunter2@127.0.0.1/db",
        "nosuch://me:x@hunter2@127.0.0.1/db",
        "nosuch://127.0.0.1/db?password=hunter2",
        "nosuch://me:hunter2/db",
        "me:hunter2@127.0.0.1/db",
        "sqlite://me:hunter2@/study.db",
    ],
)
def test_no_error_shows_a_password(url):
    with pytest.raises(InputError, match="storage") as raised:
        failing_sweep(storage=url)
    assert "hunter2" not in str(raised.value)
    assert raised.value.__cause__ is None

"""Sweeps that really train."""

import json
import re
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import optuna
import pytest
import toys
from harness import BIN, covey, sets, wait_for
from offline import SMALL
from optuna.trial import TrialState
from PIL import Image

import covey as api
from common.config.loading import load_config
from common.policy.runtime import import_onnxruntime

EXAMPLE = Path(__file__).parents[2] / "examples/sweep.py"
BRIEF = SMALL | {"stop.env_steps": 500, "evaluation.every_steps": 250, "env.step_timeout": 600}
GATED = """
import os, pathlib, time, toys
class Gated(toys.Reach):
    '''It hangs while the file `closed` exists, so a run with it cannot end before a test has acted.'''
    def step(self, action):
        self.steps = getattr(self, "steps", 0) + 1
        while self.steps > 45 and pathlib.Path("closed").exists():
            pathlib.Path(f"waiting-{os.getpid()}").touch()
            time.sleep(0.05)
        return super().step(action)
"""


def stored_study(out="out"):
    return optuna.load_study(study_name="sweep", storage=f"sqlite:///{out}/study.sqlite")


def summary(run):
    return json.loads(Path(run, "summary.json").read_text())


def waiting_actors():
    return len(list(Path().glob("waiting-*")))


def command(*more):
    Path("gated.py").write_text(GATED)
    search = ("--search", "lr={log_uniform: [1e-4, 1e-2]}", "--search", "network.hidden=[[8], [16, 16]]")
    fixed = {key: value for key, value in BRIEF.items() if key not in ("network.hidden", "algorithm.learning_rate")}
    return ["sweep", "gated:Gated", *search, *sets(fixed), "--out", "out", "--episodes", "5", *more]


@contextmanager
def worker(arguments, log):
    with (
        Path(log).open("w") as file,
        subprocess.Popen([BIN / "covey", *arguments], stdout=file, stderr=file) as process,
    ):
        try:
            yield process
        finally:
            process.kill()
            print(Path(log).read_text())


@pytest.mark.long
@pytest.mark.timeout(900)
def test_the_example():
    assert len(EXAMPLE.read_text().splitlines()) < 40
    done = subprocess.run([sys.executable, EXAMPLE], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    study = stored_study("runs/heater")
    assert len(study.trials) == 6
    assert {trial.state for trial in study.trials} <= {TrialState.COMPLETE, TrialState.PRUNED}
    assert all(trial.intermediate_values for trial in study.trials)
    assert {step % 400 for trial in study.trials for step in trial.intermediate_values} == {0}
    assert re.search(rf"^{study.best_trial.number} \* +complete", done.stdout, re.M)
    best = load_config("runs/heater/best.yaml")
    assert best.algorithm.learning_rate == study.best_params["algorithm.learning_rate"]
    assert best.network.hidden == json.loads(study.best_params["network.hidden"])
    pixels = np.asarray(Image.open("waste.png").convert("RGB"), int)
    assert (pixels[..., 2] - pixels[..., 0] > 100).sum() > 300  # a blue curve
    losses = np.linspace(0, 1, 9, dtype=np.float32)[:, None]
    (heating,) = import_onnxruntime().InferenceSession("policy.onnx").run(["action"], {"observation": losses})
    winner = api.load_policy(f"runs/heater/trial-{study.best_trial.number}/seed-0")
    assert heating == pytest.approx(np.array([winner.act(loss) for loss in losses]), abs=1e-5)


@pytest.mark.slow
def test_a_bad_trial_is_pruned_and_a_good_one_is_scored_over_its_seeds():
    class Paid(toys.Constant):
        def __init__(self, pay):
            super().__init__(also_terminates=True)
            self.pay = pay

        def reward(self, action):
            return self.pay

        def info(self):
            return {"luck": self.np_random.random()}

    # Only the good trial can meet the stop condition, so the bad one ends by being pruned or not at all.
    overrides = SMALL | {"stop.return": 1, "evaluation.every_steps": 250, "evaluation.confirm_episodes": 2}
    pruner = optuna.pruners.ThresholdPruner(lower=0)
    result = api.sweep(Paid, {"env.kwargs.pay": [-1, 2]}, "out", overrides, seeds=2, episodes=3, pruner=pruner)
    rows = result.trials.set_index("env.kwargs.pay")
    bad, good = rows.loc[-1], rows.loc[2]
    assert (bad.state, bad.pruned_at, bad.seeds) == ("pruned", 250, 0)
    assert summary(f"out/trial-{bad.trial}/seed-0")["status"] == "interrupted"
    assert not Path(f"out/trial-{bad.trial}/seed-1").exists()
    assert (good.state, good.score, good.seeds) == ("complete", 10, 2)
    assert (result.best_trial, result.best_values, result.best_score) == (good.trial, {"env.kwargs.pay": 2}, 10)
    assert result.study.best_value == 10
    assert api.open_run(result.best_run).config.env.kwargs == load_config(result.best_config).env.kwargs == {"pay": 2}
    assert not list(Path("out").glob("*/*/state"))


@pytest.mark.long
def test_two_workers_share_a_study_and_one_takes_over_when_the_other_is_killed():
    Path("closed").touch()
    arguments = command("--trials", "2")
    with ExitStack() as stack:
        first, second = (stack.enter_context(worker(arguments, log)) for log in ("first.log", "second.log"))
        wait_for(lambda: waiting_actors() == 2, "two runs at once")
        before = [trial.params for trial in stored_study().trials]
        first.kill()
        first.wait()
        Path("closed").unlink()
        assert second.wait(280) == 0
    trials = stored_study().trials
    assert [(trial.state, trial.params) for trial in trials] == [(TrialState.COMPLETE, each) for each in before]
    assert before[0] != before[1]
    assert "carries on" in Path("second.log").read_text()
    assert "begins" not in covey(*arguments).stdout


@pytest.mark.long
def test_an_interrupted_sweep_carries_on_and_a_stopped_run_has_no_score():
    arguments = command("--seeds", "2", "--storage", "sqlite:///shared.db", "--trials")

    def study():
        return optuna.load_study(study_name="out", storage="sqlite:///shared.db")

    with worker([*arguments, "1"], "first.log") as process:
        wait_for(lambda: Path("out/trial-0/seed-1").exists(), "the second seed")
        Path("closed").touch()
        wait_for(waiting_actors)
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == 130
    Path("closed").unlink()
    assert [trial.state for trial in study().trials] == [TrialState.WAITING]
    finished = summary("out/trial-0/seed-0")
    covey(*arguments, "1")
    (trial,) = study().trials
    scores = [api.evaluate(f"out/trial-0/seed-{seed}", "best", 5, 2_000_000 + seed)["mean_return"] for seed in (0, 1)]
    assert trial.value == pytest.approx(np.mean(scores))
    assert summary("out/trial-0/seed-0") == finished

    Path("closed").touch()
    with worker([*arguments, "2"], "second.log") as process:
        wait_for(lambda: waiting_actors() == 2)
        covey("stop", "--evolver-port", re.search(r"evolver port (\d+)", Path("second.log").read_text())[1])
        Path("closed").unlink()
        assert process.wait(120) == 0
    stopped = study().trials[1]
    assert (stopped.state, stopped.value) == (TrialState.FAIL, None)
    assert "stopped before its end" in stopped.user_attrs["cause"]
    covey("train", "out/best.yaml", "--run-dir", "again")
    assert api.open_run("again").config.algorithm.learning_rate == trial.params["algorithm.lr"]


@pytest.mark.long
def test_trials_that_diverge_or_are_invalid_fail_and_the_lowest_metric_wins():
    class Costly(toys.Reach):
        def __init__(self, cost):
            self.cost = cost

        def info(self):
            return {"cost": self.cost}

    space = {
        "lr": [1e-3, 1e30],
        "env.kwargs.cost": [1, 2],
        "replay.min_size": [200, 900],
        "replay.capacity": [800, 999],
    }
    points = [(1e30, 1, 200, 800), (1e-3, 1, 900, 800), (1e-3, 2, 200, 800), (1e-3, 1, 200, 999)]
    Path("out").mkdir()
    study = optuna.create_study(storage="sqlite:///out/study.sqlite", study_name="sweep", direction="minimize")
    for point in points:
        study.enqueue_trial(dict(zip(["algorithm.lr", *list(space)[1:]], point, strict=True)))
    overrides = {"stop.env_steps": 600, "network.hidden": [8], "evaluation": {"best_by": "cost", "best_is": "lowest"}}
    result = api.sweep(Costly, space, "out", overrides, trials=4, episodes=2, quiet=True)
    assert list(result.trials.state) == ["failed", "failed", "complete", "complete"]
    assert "diverged" in result.trials.cause[0]
    assert "more than replay.capacity" in result.trials.cause[1]
    assert (result.best_trial, result.best_score) == (3, 1)


@pytest.mark.long
def test_a_metric_that_no_episode_gives_ends_the_sweep_after_one_trial():
    with pytest.raises(api.InputError, match="env/profit, which no episode gave"):
        api.sweep(toys.Reach, {"gamma": [0.5, 0.9]}, "out", BRIEF | {"evaluation.best_by": "profit"}, episodes=2)
    assert [trial.state for trial in stored_study().trials] == [TrialState.FAIL]


@pytest.mark.long
def test_a_config_that_is_edited_meanwhile_ends_the_sweep_and_loses_nothing():
    class Editor(optuna.pruners.BasePruner):
        def prune(self, study, trial):
            Path("config.yaml").write_text("env: {id: 'toys:Reach', max_steps: 2}")
            return False

    Path("config.yaml").write_text("env: {id: 'toys:Reach'}")
    with pytest.raises(api.InputError, match=r"changed during the sweep: env\.max_steps"):
        api.sweep("config.yaml", {"gamma": [0.9]}, "out", BRIEF, seeds=2, episodes=2, pruner=Editor())
    (trial,) = stored_study().trials
    assert (trial.state, len(trial.user_attrs["seeds"])) == (TrialState.WAITING, 1)

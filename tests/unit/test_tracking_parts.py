import random
from contextlib import closing
from pathlib import Path

import pytest

from common.config.loading import load_config
from common.errors import InputError
from common.runs.stored_config import read_config
from evolver.storage.database import WHOLE_RUN, Database
from evolver.storage.planning import plan_run
from evolver.tracking import ledger as ledgers
from evolver.tracking import requirements
from evolver.tracking.ledger import Ledger
from evolver.tracking.secrets import public_config, without_secrets


def task(tracking):
    Path("task.yaml").write_text(f"env: {{id: 'toys:Reach-v0'}}\n{tracking}\n")
    return "task.yaml"


def started(source, overrides=None, resume=False):
    plan = plan_run(source, overrides or {}, Path("run"), resume)
    plan.write()
    assert read_config(plan.directory).tracking == plan.config.tracking
    return plan.config.tracking


@pytest.mark.parametrize(
    ("text", "trackers"),
    [
        ("", ""),
        ("tracking:", ""),
        ("tracking: false", ""),
        ("tracking: {mlflow: {}, wandb: {}}", "mlflow wandb"),
        ("tracking: {mlflow: true, wandb: false}", "mlflow"),
        ("tracking: MLflow", "mlflow"),
        ("tracking: [wandb, mlflow]", "mlflow wandb"),
        ("tracking.wandb: {name: 2024, tags: quick, mode: Offline}", "wandb"),
    ],
)
def test_what_is_switched_on_stays_so_through_storing_and_resuming(text, trackers):
    first = started(task(text))
    assert list(first.trackers()) == trackers.split()
    assert started(None, resume=True) == started("task.yaml", resume=True) == first == load_config("run").tracking


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{mlflow: }", "mlflow is empty; write true"),
        ("true", "must name its trackers"),
        ("mlfow", "must name its trackers"),
        ("{mlfow: true}", "did you mean 'mlflow'"),
        ("{wandb: robots}", "wandb must be true, false, or its keys"),
        ("{wandb: {projet: a}}", "did you mean 'project'"),
        ("{wandb: {project: team/robots}}", "belongs in entity"),
        ("{wandb: {api_key: hunter2}}", "WANDB_API_KEY"),
        ("{mlflow: {uri: 'localhost:5000'}}", "http://localhost:5000"),
        ("{mlflow: 'https://me:hunter2@localhost'}", "mlflow must be true"),
        ("{mlflow: {uri: 'https://me:hunter2@localhost'}}", "MLFLOW_TRACKING_URI"),
        ("{mlflow: {uri: 'https://hunter2@localhost'}}", "MLFLOW_TRACKING_URI"),
        ("{mlflow: {uri: 'postgresql://me:a/hunter2@localhost/db'}}", "MLFLOW_TRACKING_URI"),
        ("{mlflow: {uri: 'postgresql://localhost/db?password=hunter2'}}", "MLFLOW_TRACKING_URI"),
    ],
)
def test_a_mistake_is_named_with_its_line_and_without_its_secret(text, message):
    with pytest.raises(InputError, match=f"line 2: .*{message}") as refusal:
        load_config(task(f"tracking: {text}"))
    assert "hunter2" not in str(refusal.value)


def test_a_resume_sees_a_tracker_come_and_go_in_the_config():
    started(task(""))
    assert started(task("tracking: {mlflow: {}}"), {"tracking.mlflow.name": "mine"}, resume=True).mlflow
    edited = started(task("tracking: {mlflow: {tags: {a.b: 1}}, wandb: true}"), resume=True)
    assert (edited.mlflow.name, edited.mlflow.tags, bool(edited.wandb)) == ("mine", {"a.b": "1"}, True)
    assert list(started(task("tracking: {wandb: {}}"), resume=True).trackers()) == ["wandb"]
    assert not started("task.yaml", {"tracking.wandb": False}, resume=True).trackers()
    assert not started("task.yaml", resume=True).trackers()


@pytest.mark.parametrize(
    ("absent", "tracker", "message"),
    [
        ("mlflow", "mlflow", r"pip install 'covey\[mlflow\]'"),
        ("wandb", "wandb", r"pip install 'covey\[wandb\]'"),
        ("sqlalchemy", "mlflow", "needs a server"),
    ],
)
def test_a_missing_client_is_refused_before_anything_is_written(monkeypatch, absent, tracker, message):
    find_spec = requirements.find_spec
    monkeypatch.setattr(requirements, "find_spec", lambda name: None if name == absent else find_spec(name))
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    with pytest.raises(InputError, match=message):
        started(task(f"tracking: {tracker}"))
    assert not Path("run").exists()


def test_secrets_are_hidden(monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", "0123456789")
    text = "0123456789 was refused by https://me:p@ss@localhost/a@b?token=abc&page=2"
    assert without_secrets(text) == "*** was refused by https://localhost/a@b?token=***&page=2"
    kwargs = {"api_key": "a", "max_tokens": "b", "token": 3, "servers": [{"Password": "c", "at": "tcp://u:p@h"}]}
    hidden = {"api_key": "***", "max_tokens": "b", "token": 3, "servers": [{"Password": "***", "at": "tcp://h"}]}
    assert public_config(kwargs) == hidden


def test_rows_keep_their_numbers_and_hold_each_point_once_whatever_a_tracker_loses(monkeypatch):
    monkeypatch.setattr(ledgers, "_BATCH_POINTS", 12)
    rng = random.Random(0)
    written, received, first_seen = [], [], {}
    seconds = 0
    with closing(Database(Path("run.sqlite"))) as database:
        for turn in range(41):
            for _ in range(rng.randrange(20)):
                seconds += rng.randrange(2)  # many points share a moment
                name, member = rng.choice(["loss", "eval"]), rng.choice([WHOLE_RUN, 0, 1])
                steps = rng.randrange(seconds + 1) if name == "eval" else seconds
                database.add_points({name: len(written)}, member, steps, seconds)
                written.append((name if member == WHOLE_RUN else f"{name}/member-{member}", steps, len(written)))
            del received[rng.randrange(len(received) + 1) :]
            with closing(Ledger(Path("ledger.sqlite"), database, has_population=True)) as ledger:
                ledger.admit_series(str)
                while (turn == 40 or rng.random() < 0.9) and (rows := ledger.rows_from(len(received))):
                    received += rows
                    assert [first_seen.setdefault(row.number, row) for row in rows] == rows
    assert [row.number for row in received] == list(range(len(received)))
    assert [row.seconds for row in received] == sorted(row.seconds for row in received)
    points = [(name, row.env_steps, value) for row in received for name, value in row.values.items()]
    assert sorted(points) == sorted(written)


def test_a_short_form_merges_with_what_an_earlier_layer_says():
    def trackers(section, overrides):
        return load_config({"env": {"id": "Pendulum-v1"}, "tracking": section}, overrides).tracking.trackers()

    assert list(trackers("mlflow", {"tracking.wandb": True})) == ["mlflow", "wandb"]
    assert trackers({"mlflow": {"experiment": "mine"}}, {"tracking.mlflow": True})["mlflow"].experiment == "mine"

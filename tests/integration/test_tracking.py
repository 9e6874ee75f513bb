import json
import os
import shutil
from contextlib import closing, contextmanager
from pathlib import Path

import psutil
import pytest
from harness import covey, is_running, sets, wait_for
from offline import SMALL
from trackers import Gate, WandbStandIn, stored_points, wandb_points, wandb_records, wandb_values

from benchmarks.mlflow_server import mlflow_server
from common.process.lifecycle import Lifecycle
from common.runs.directory import RunDirectory
from common.runs.stored_config import read_config
from common.runs.summary import Summary
from covey import load_policy
from evolver.storage.database import WHOLE_RUN, Database
from evolver.storage.planning import plan_run
from evolver.tracking import processes
from evolver.tracking.ledger import Ledger
from evolver.tracking.processes import Trackers
from evolver.tracking.sender import Sender
from evolver.tracking.tracker import Subject

STORED = Path(__file__).parents[1] / "stored/0.1"
RUN = Path("my run")

pytestmark = pytest.mark.xdist_group("tracking")


@pytest.fixture(autouse=True)
def _only_loopback(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("WANDB_", "MLFLOW_"))]:
        monkeypatch.delenv(name)
    settings = {"WANDB_MODE": "offline", "MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}
    folders = {f"WANDB_{kind}_DIR": str(tmp_path / "home") for kind in ("CONFIG", "CACHE", "DATA")}
    for name, value in (settings | folders | {"no_proxy": "*", "WANDB_ERROR_REPORTING": "false"}).items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with mlflow_server(tmp_path_factory.mktemp("mlflow")) as port:
        yield port


@pytest.fixture
def client(server):
    from mlflow import MlflowClient

    return MlflowClient(f"http://127.0.0.1:{server}")


def stored_run(name, overrides):
    shutil.copytree(STORED / name, RUN)
    plan_run(None, overrides, RUN, resume=True).write()
    return RunDirectory(RUN)


def add_points(values, member=WHOLE_RUN, steps=5000):
    with closing(Database(RUN / "run.sqlite")) as database:
        state = database.load()
        database.add_points(values, member, steps, state.seconds)
        database.save(state)


def events():
    with closing(Database(RUN / "run.sqlite", read_only=True)) as database:
        return [each for each in database.recent_events(1000) if "MLflow" in each.text or "W&B" in each.text]


def warnings():
    return [each.text for each in events() if each.level == "warning"]


def track_to_the_end():
    Trackers(RunDirectory(RUN), read_config(RunDirectory(RUN)).tracking, Lifecycle()).finish()


def files_holding(secret):
    return [path for path in RUN.rglob("*") if path.is_file() and secret.encode() in path.read_bytes()]


def only_run(client, experiment):
    (run,) = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
    return run


def mlflow_points(client, run):
    names = [name for name in run.data.metrics if not name.startswith("summary/")]
    histories = {name: client.get_metric_history(run.info.run_id, name) for name in names}
    return {name: sorted((each.step, each.value) for each in history) for name, history in histories.items()}


def test_wandb_offline_holds_a_whole_population_in_one_folder_after_a_resume(monkeypatch):
    monkeypatch.setenv("WANDB_PROJECT", "robots")
    stored_run("population", {"tracking.wandb": {"group": "seeds", "tags": ["a", "b"]}})
    track_to_the_end()
    monkeypatch.delenv("WANDB_PROJECT")
    add_points({"env/cost (€) *": 3.0}, member=1, steps=10)
    plan_run(None, {"stop.env_steps": 9000, "env.kwargs.api_key": "hunter2"}, RUN, resume=True).write()
    track_to_the_end()

    (folder,) = RUN.glob("wandb/offline-run-*")
    assert not warnings()
    assert f"wandb sync '{folder.absolute()}'" in events()[-1].text
    records = wandb_records(folder)
    run = records["run"][0]
    assert (run.project, run.run_group, run.display_name, run.tags) == ("robots", "seeds", "my run", ["a", "b"])
    assert wandb_points(wandb_values(row.item) for row in records["history"]) == stored_points(RUN, members=True)
    assert [each.step_metric for each in records["metric"] if each.glob_name == "*"] == ["env_steps"]
    config = wandb_values(item for each in records["config"] for item in each.update)
    assert (config["stop"]["env_steps"], config["env"]["kwargs"]["api_key"]) == (9000, "***")
    summary = wandb_values(item for each in records["summary"] for item in each.update)
    stored = Summary.read(RunDirectory(RUN))
    assert (summary["status"], summary["eval_return"]) == (stored.status, stored.eval_return)
    assert [each.exit_code for each in records["exit"]] == [0]
    assert "best.safetensors" in [file.path for each in records["files"] for file in each.files]
    assert (folder / "files/best.safetensors").read_bytes() == (RUN / "checkpoints/best.safetensors").read_bytes()


@pytest.mark.slow
def test_wandb_online_gets_just_the_rows_that_it_lacks(monkeypatch):
    with WandbStandIn() as standin, closing(Gate(standin.server_port, "down")) as gate:
        monkeypatch.setenv("WANDB_BASE_URL", gate.url)
        monkeypatch.setenv("WANDB_API_KEY", "k" * 40)
        directory = stored_run("population", {"tracking.wandb.mode": "online"})
        trackers = Trackers(directory, read_config(directory).tracking, Lifecycle())
        ((level, text),) = wait_for(lambda: list(trackers.events()))
        assert (level, text[:18]) == ("warning", "cannot send to W&B")
        trackers.finish()
        (last,) = warnings()
        assert "W&B lacks part of this run" in last
        assert "covey train --resume --run-dir 'my run'" in last

        gate.state = "up"
        track_to_the_end()
        assert wandb_points(standin.rows) == stored_points(RUN, members=True)

        del standin.rows[3:]  # as if the client had been killed before it sent them
        add_points({"late": 1.0})
        track_to_the_end()
        standin.shutdown()
    assert wandb_points(standin.rows) == stored_points(RUN, members=True)
    assert [row["_step"] for row in standin.rows] == list(range(len(standin.rows)))
    assert standin.exit_codes == [0, 0]
    assert standin.files["best.safetensors"] == (RUN / "checkpoints/best.safetensors").read_bytes()
    assert f"/team/covey/runs/{standin.run['name']}" in events()[-1].text
    assert not files_holding("k" * 40)


@pytest.mark.slow
def test_a_training_reaches_mlflow_and_a_resume_continues_it(client, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri.replace("//", "//me:hunter2@"))
    tracking = {"tracking.mlflow": {"experiment": "trained", "tags": {"robot": "arm"}}}
    limits = {"stop.env_steps": 600, "evaluation.every_steps": 300}
    covey("train", "toys:Reach-v0", "--run-dir", RUN, *sets(SMALL | tracking | limits))
    first = only_run(client, "trained")
    assert mlflow_points(client, first) == stored_points(RUN)
    assert events()[0].text.endswith(
        f"{client.tracking_uri}/#/experiments/{first.info.experiment_id}/runs/{first.info.run_id}"
    )

    add_points({"late": 1.0})
    plan_run(None, {"algorithm.tau": 0.5}, RUN, resume=True).write()
    track_to_the_end()
    run = only_run(client, "trained")
    assert (run.info.run_id, run.info.run_name, run.info.status) == (first.info.run_id, "my run", "FINISHED")
    assert mlflow_points(client, run) == stored_points(RUN)
    assert run.data.params == first.data.params
    assert (run.data.params["env.id"], run.data.params["network.hidden"]) == ("toys:Reach-v0", "[32, 32]")
    assert run.data.tags.items() >= {"resumed.algorithm.tau": "0.5", "robot": "arm", "covey.status": "finished"}.items()
    assert run.data.metrics["summary/eval_return"] == Summary.read(RunDirectory(RUN)).eval_return
    artifacts = Path(client.download_artifacts(run.info.run_id, "", str(Path.cwd())))
    assert json.loads((artifacts / "config.json").read_text())["algorithm"]["tau"] == 0.5
    assert (artifacts / "best.safetensors").read_bytes() == (RUN / "checkpoints/best.safetensors").read_bytes()
    assert load_policy(artifacts / "best.safetensors").act([0.1, 0.2]) is not None
    assert not warnings()
    assert not files_holding("hunter2")


@pytest.mark.slow
def test_an_outage_costs_one_warning_and_no_points(client, server, monkeypatch):
    with closing(Gate(server, "down")) as gate:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", gate.url.replace("//", "//me:hunter2@"))
        directory = stored_run("population", {"tracking.mlflow.experiment": "outage"})
        trackers = Trackers(directory, read_config(directory).tracking, Lifecycle())
        ((level, text),) = wait_for(lambda: list(trackers.events()))
        assert (level, text[:21]) == ("warning", "cannot send to MLflow")
        assert "HTTPConnectionPool" not in text
        gate.state = "up"
        later = []
        wait_for(lambda: later.extend(trackers.events()) or ("info", "MLflow is back, and has what it missed") in later)
        assert {level for level, _ in later} == {"info"}
        assert only_run(client, "outage").info.status == "RUNNING"
        assert mlflow_points(client, only_run(client, "outage")) == stored_points(RUN, members=True)
        trackers.finish()
    assert not warnings()
    assert not files_holding("hunter2")


@contextmanager
def sending(directory, reports):
    from evolver.tracking.to_mlflow import MlflowTracker

    config = read_config(directory)
    with (
        closing(Database(directory.database, read_only=True)) as database,
        closing(Ledger(RUN / "ledger.sqlite", database, has_population=False)) as ledger,
    ):
        subject = Subject(database.load().id, directory, config.as_written())
        yield Sender(lambda: MlflowTracker(config.tracking.mlflow, subject, ledger), subject, ledger, reports.append)


@pytest.mark.slow
def test_mlflow_gets_odd_names_lost_answers_a_failure_and_a_deleted_run(client):
    odd = ["cost (€)", "cost [€]", "cost ___", "../up", "a//b/", "x" * 300, "速度"]
    kwargs = {"env.kwargs": {"a(b)": "y" * 7000, "a[b]": ""}}
    directory = stored_run("ppo", kwargs | {"tracking.mlflow": {"uri": client.tracking_uri, "experiment": "odd"}})
    for _ in range(2):  # two equal points of one moment
        add_points({name: float(number) for number, name in enumerate(odd)})
    reports = []
    with sending(directory, reports) as sender:
        sender.send()
    run = only_run(client, "odd")
    points = mlflow_points(client, run)
    assert sorted(points.values()) == sorted(stored_points(RUN).values())
    assert [points[name][0][1] for name in ("cost ____2", "cost ____3", "cost ___", "速度")] == [0, 1, 2, 6]
    assert any("metrics are renamed" in report.text for report in reports)

    client.set_tag(run.info.run_id, "covey.rows", 1)  # as if the points had arrived, and their count had not
    with sending(directory, reports) as sender:
        sender.send(Summary(run_dir=RUN, status="failed", error="it diverged", metrics={"env/cost (€)": 2}))
    run = only_run(client, "odd")
    assert mlflow_points(client, run) == points
    assert (run.info.status, run.data.tags["covey.error"]) == ("FAILED", "it diverged")
    assert run.data.metrics["summary/env/cost ___"] == 2

    client.delete_run(run.info.run_id)
    with sending(directory, reports) as sender:
        sender.send()
    assert mlflow_points(client, only_run(client, "odd")) == points
    assert "trouble" not in [report.kind for report in reports]


@pytest.mark.parametrize("signalled", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_tracker_that_hangs_is_given_up_at_the_end(monkeypatch, signalled):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1000")
    monkeypatch.setattr(processes, "_LAST_SECONDS", 1000)
    monkeypatch.setattr(processes, "_SILENT_SECONDS", 1000 if signalled else 0.5)
    monkeypatch.setattr(processes, "_SIGNAL_SECONDS", 0.5)
    with closing(Gate(None, "hung")) as gate:
        directory = stored_run("ppo", {"tracking.mlflow.uri": gate.url})
        life = Lifecycle()
        trackers = Trackers(directory, read_config(directory).tracking, life)
        if signalled:
            life.stop()
        trackers.finish()
    assert ["lacks part of this run (it took too long)" in text for text in warnings()] == [True]


@pytest.mark.slow
def test_a_killed_evolver_leaves_no_process_of_a_tracker(cluster):
    evolver = cluster.evolver("toys:Reach-v0", {"tracking": "wandb"})
    cluster.until(lambda status: any("wandb sync" in event["text"] for event in status["events"]))
    descendants = psutil.Process(evolver.pid).children(recursive=True)
    assert len(descendants) >= 2  # the tracker's process, and the client's own helper
    evolver.kill()
    wait_for(lambda: not any(map(is_running, descendants)), "the tracker's processes to end")

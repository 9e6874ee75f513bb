"""`covey train` and the commands that read its run directory."""

import json
import os
import pty
import shutil
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest
import toys
from harness import BIN, covey, is_running, listening, play, refusal, sets, wait_for
from offline import SMALL
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import covey as api
from common.runs.checkpoint import Checkpoint

REACH = ["toys:Reach-v0", *sets(SMALL | {"evaluation.every_steps": 500})]
HEADS = {"algorithm.name": "dqn", "algorithm.dueling": True, "algorithm.distributional": True}


def summary(run):
    return json.loads(Path(run, "summary.json").read_text())


@pytest.fixture(scope="module")
def pendulum(tmp_path_factory):
    run = tmp_path_factory.mktemp("pendulum") / "a run"
    dead_proxy = dict.fromkeys(("http_proxy", "https_proxy", "grpc_proxy"), "http://127.0.0.1:9")
    environment = os.environ | dead_proxy | {"no_proxy": "", "COVEY_CACHE_DIR": str(run.with_name("cache"))}
    return run, covey("train", "pendulum", "--run-dir", run, env=environment).stdout


@pytest.mark.xdist_group("pendulum")
class TestThePendulumPreset:
    def test_it_solves_despite_a_proxy_and_says_where_the_run_is(self, pendulum):
        run, output = pendulum
        assert summary(run)["status"] == "solved"
        assert "Solved: return -" in output
        assert f"covey eval '{run}'" in output
        assert "\x1b" not in output

    def test_the_saved_policy_scores_as_well_in_a_plain_loop(self, pendulum):
        assert play(api.load_policy(pendulum[0]), gymnasium.make("Pendulum-v1"), 100) > -200

    def test_the_run_directory_has_logs_and_curves(self, pendulum):
        run = pendulum[0]
        assert {log.stem for log in (run / "logs").iterdir() if log.read_text()} == {
            "evolver",
            "learner-0",
            "replay-0",
            "actor-0",
        }
        tags = set(EventAccumulator(str(run / "tensorboard")).Reload().Tags()["scalars"])
        spreads = {
            f"{kind}/{what}_{of}"
            for kind in ("train", "eval")
            for what in ("return", "length")
            for of in ("mean", "min", "max")
        }
        assert tags >= spreads | {"learner/critic_loss", "speed/updates_per_second", "replay/fill", "actor/policy_lag"}
        assert 1 <= len(list((run / "checkpoints").glob("*-step*"))) <= 5

    def test_eval_plays_any_checkpoint(self, pendulum):
        run = pendulum[0]
        best = json.loads(covey("eval", run, "--episodes", 50, "--json").stdout)
        assert (len(best["returns"]), best["mean_length"]) == (50, 200)
        step = summary(run)["best_env_steps"]
        assert (
            json.loads(covey("eval", run, "--episodes", 50, "--json", "--checkpoint", step).stdout)["returns"]
            == best["returns"]
        )
        assert (
            json.loads(covey("eval", run, "--episodes", 50, "--json", "--sample").stdout)["returns"] != best["returns"]
        )
        assert "choose from best, latest, " in refusal("eval", run, "--checkpoint", 1)

    def test_eval_records_and_renders(self, pendulum):
        import imageio.v2 as imageio

        headless = os.environ | {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy"}
        covey("eval", pendulum[0], "--episodes", 1, "--video", "clip.mp4", env=headless)
        with imageio.get_reader("clip.mp4") as video:
            assert video.count_frames() == 200

    def test_it_is_never_overwritten(self, pendulum):
        before = summary(pendulum[0])
        assert "already exists" in refusal("train", "pendulum", "--run-dir", pendulum[0])
        assert "trained with [64, 64]" in refusal(
            "train", "--resume", "--run-dir", pendulum[0], "--set", "network.hidden=8"
        )
        stacked = "env.wrappers={name: FrameStackObservation, kwargs: {stack_size: 2}}"
        assert "another environment" in refusal("train", "--resume", "--run-dir", pendulum[0], "--set", stacked)
        assert summary(pendulum[0]) == before

    def test_a_resume_says_that_it_is_solved_already(self, pendulum):
        shutil.copytree(pendulum[0], "copy")
        assert "resume with --set stop.return=null" in covey("train", "--resume", "copy").stdout
        assert summary("copy")["updates"] == summary(pendulum[0])["updates"]

    def test_a_new_run_starts_from_its_weights(self, pendulum):
        overrides = {
            "checkpoint.start_from": pendulum[0],
            "algorithm.learning_rate": 1e-9,
            "stop": {"updates": 5, "return": None},
        }
        result = api.train("pendulum", "next", overrides, quiet=True)
        assert (result.status, result.updates) == ("finished", 5)
        assert play(api.load_policy("next"), gymnasium.make("Pendulum-v1"), 30) > -300


@pytest.mark.slow
@pytest.mark.parametrize(
    ("toy", "target", "overrides"),
    [
        ("Masked", 0.85, {"algorithm.correction": "vtrace", "replay.sampler": "proportional"}),
        ("Masked", 0.95, {"algorithm.name": "dqn", "env.kwargs.hybrid": False, "replay.sampler": "rank"}),
        ("Picture", 0.95, {"env.subprocess": True, "env.copies": 2, "evaluation.copies": 1}),
        ("Picture", 0.95, {"algorithm.name": "dqn", "env.kwargs.shape": [3, 12, 12]}),
        ("Recall", 0.95, {"network.memory": "lstm", "actor.inference": "central", "actor.count": 2}),
        ("Recall", 0.95, {"algorithm.name": "dqn", "network.memory": "gru", "replay.refresh_states": True}),
        ("Offsets", 2, {"actor.noise": 0.3}),
        ("Masked", 0.95, HEADS | {"env.kwargs.hybrid": False}),
    ],
    ids=["hybrid-sac", "masked-dqn", "image-sac", "image-dqn", "memory-sac-central", "memory-dqn", "offsets", "heads"],
)
def test_it_learns(toy, target, overrides):
    limits = {"stop.return": target, "stop.env_steps": 10_000, "evaluation.every_steps": 250}
    result = api.train(f"toys:{toy}-v0", "run", SMALL | limits | overrides)
    assert result.status == "solved"
    policy = api.load_policy("run")
    assert play(policy, gymnasium.make(f"{toy}-v0", **policy.config.env.kwargs), 200) >= target - 0.05


@pytest.mark.slow
def test_a_policy_without_memory_cannot_recall():
    api.train("toys:Recall-v0", "run", SMALL | {"algorithm.name": "dqn", "stop.updates": 300})
    assert abs(play(api.load_policy("run", "latest"), gymnasium.make("Recall-v0"), 400)) < 0.2


@pytest.mark.long
def test_a_config_of_only_an_id_learns_a_module_in_the_current_directory():
    shutil.copy(toys.__file__, "my_module.py")
    Path("task.yaml").write_text("env: {id: 'my_module:Reach-v0'}")
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    covey("train", "task.yaml", "--set", "stop.env_steps=6000", env=environment)
    (run,) = Path("runs").glob("task-*")
    assert summary(run)["status"] == "finished"
    assert 6000 <= summary(run)["env_steps"] < 7000
    assert summary(run)["eval_return"] > -0.6


@pytest.mark.slow
def test_a_resume_keeps_its_own_network_file_and_overrides_and_takes_edits():
    shutil.copy(Path(__file__).parents[2] / "examples/residual_network.py", "net.py")
    config = "env: {id: 'toys:Reach-v0'}\nnetwork: {file: net.py, arguments: {width: 16}}\nstop: {updates: %d}"
    Path("task.yaml").write_text(config % 20)
    covey("train", "task.yaml", "--set", "replay.min_size=100", "--seed", 7)
    Path("net.py").write_text("raise SystemExit('the copy should have been used')")
    Path("task.yaml").write_text(config % 45)
    covey("train", "task.yaml", "--resume")
    (run,) = Path("runs").iterdir()
    latest = Checkpoint.read(run / "checkpoints/latest.safetensors")
    assert (latest.description.version, latest.description.config.seed, summary(run)["updates"]) == ((2, 45), 7, 45)
    Path("net.py").write_text("import absent")
    Path("task.yaml").write_text(config % 60)
    assert "No module named 'absent'" in refusal("train", "task.yaml", "--resume", "--reload-network")


def test_a_run_shorter_than_its_warm_up_ends_cleanly():
    covey("train", *REACH, "--set", "stop.env_steps=50", "--run-dir", "run")
    assert (summary("run")["status"], summary("run")["updates"]) == ("finished", 0)
    assert "replay.min_size" in Path("run/logs/evolver.log").read_text()


@pytest.mark.long
def test_batches_and_policies_far_past_grpcs_default_limit_pass():
    large = {
        "env.kwargs.shape": [84, 84, 4],
        "algorithm.batch_size": 256,
        "network.hidden": [2200, 2200],
        "algorithm.critics": 1,
    }
    result = api.train("toys:Picture-v0", "run", SMALL | large | {"replay.capacity": 2000, "stop.updates": 2})
    assert (result.status, result.updates) == ("finished", 2)
    variables = Checkpoint.read(Path("run/checkpoints/best.safetensors")).policy.variables
    assert sum(array.nbytes for array in variables.values()) > 20e6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["toys:Faulty-v0", "--set", "env.kwargs.fault=raise"], "ZeroDivisionError: the simulator broke"),
        ([*REACH, "--set", "algorithm.learning_rate=1e30"], "training diverged"),
    ],
    ids=["actor", "learner"],
)
def test_a_child_that_dies_ends_the_run_with_its_own_error(arguments, message):
    assert message in covey("train", *arguments, "--run-dir", "run", expect=1).stderr
    assert summary("run")["status"] == "failed"
    assert message in summary("run")["error"]
    for path in Path("run/checkpoints").glob("*.safetensors"):
        assert all(np.isfinite(array).all() for array in Checkpoint.read(path).state.values())


@pytest.mark.parametrize("moment", ["start-up", "mid-run"])
@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda sent: sent.name)
def test_no_process_outlives_the_launcher(cluster, sent, moment):
    subprocesses = sets({"env.subprocess": True, "env.copies": 1, "evaluation.copies": 1})
    launcher = cluster.start("covey", "train", *REACH, *subprocesses, "--run-dir", "run")
    if moment == "mid-run":
        wait_for(lambda: "episodes at step" in cluster.log(launcher), "an evaluation")
    else:
        wait_for(lambda: "Training sac" in cluster.log(launcher), "the children")
    family = psutil.Process(launcher.pid).children(recursive=True)
    ports = [each.port for each in listening(family)]
    launcher.send_signal(sent)
    wait_for(lambda: not any(map(is_running, family)), "every descendant to exit", seconds=10)
    assert launcher.wait(10) == (-sent if sent == signal.SIGKILL else 130)
    assert len(family) >= 4
    for port in ports:
        socket.create_server(("127.0.0.1", port)).close()
    if moment == "mid-run":
        assert summary("run")["status"] == "interrupted"
        assert (
            Checkpoint.read(Path("run/checkpoints/latest.safetensors")).state["updates"]
            == summary("run")["updates"]
            > 0
        )


def test_ctrl_c_checkpoints_though_it_also_killed_the_reader_of_the_output():
    process = subprocess.Popen([BIN / "covey", "train", *REACH, "--run-dir", "run"], stdout=subprocess.PIPE, text=True)
    assert any("episodes at step" in line for line in process.stdout)
    process.stdout.close()
    process.send_signal(signal.SIGINT)
    assert (process.wait(20), summary("run")["status"]) == (130, "interrupted")


def test_a_terminal_gets_a_live_display():
    ours, theirs = pty.openpty()
    command = [BIN / "covey", "train", *REACH, "--set", "stop.seconds=3"]
    process = subprocess.Popen(command, stdout=theirs, env=os.environ | {"TERM": "xterm", "COLUMNS": "200"})
    os.close(theirs)
    shown = b""
    with suppress(OSError):  # how a terminal says that its last writer has gone
        while piece := os.read(ours, 4096):
            shown += piece
    assert process.wait() == 0
    assert all(text in shown.decode() for text in ("\x1b[", "━", " steps (", " updates (", " left", "Finished"))

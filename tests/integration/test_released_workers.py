"""Workers that run the code of release 0.1, taken from git, with this evolver."""

import os
import shutil
import subprocess
from pathlib import Path

import grpc
import pytest
from harness import covey, entry
from packaging.version import Version

from benchmarks.release import RELEASE, unpack_release
from common.runs.checkpoint import Checkpoint

TESTS = Path(__file__).parents[1]
MAIN = "import common, covey.main; print(common.__file__, covey.main.__file__, flush=True); covey.main.covey()"


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    if not shutil.which("git"):
        pytest.skip("needs git")
    if Version(grpc.__version__) < Version("1.86"):
        pytest.skip("that release needs a newer gRPC than this one does")
    folder = tmp_path_factory.mktemp("release")
    try:
        unpack_release(folder)
    except subprocess.CalledProcessError:
        pytest.skip(f"needs a checkout with the commit {RELEASE}")
    return folder


@pytest.fixture
def old_worker(cluster, release):
    started = []

    def start(role):
        env = {"PYTHONPATH": f"{release}{os.pathsep}{TESTS}"}
        started.append(cluster.start("python", "-c", MAIN, role, "--evolver-port", cluster.port, env=env))
        return started[-1]

    yield start
    for process in started:
        assert f"{release / 'common/__init__.py'} {release / 'covey/main.py'}" in cluster.log(process)


def scores_after(status, event):
    return [each for each in status["events"] if each["id"] > event and each["text"].startswith("return ")]


def counter(status, process, name):
    return entry(status, process).get("counters", {}).get(name, 0)


def policy_update(status, actor):
    return entry(status, actor).get("gauges", {}).get("policy_update", 0)


@pytest.mark.slow
def test_each_role_of_the_release_trains_beside_todays_and_a_clean_stop_keeps_its_checkpoint(cluster, old_worker):
    evolver = cluster.evolver(overrides={"replay.samples_per_insert": 32})
    actor, replay, learner = old_worker("actor"), cluster.worker("replay-server"), cluster.worker("learner")
    cluster.until(lambda status: (status["run"]["eval_return"] or -9) > -1, "the old actor to score a good policy")
    cluster.until(lambda status: policy_update(status, actor), "the old actor to pull a trained policy")

    for process in (learner, replay):
        process.terminate()
        assert process.wait(60) == 130
    latest = cluster.run_dir / "checkpoints/latest.safetensors"
    handed_over = Checkpoint.read(latest).description.version.update
    replay, learner, new_actor = old_worker("replay"), old_worker("learner"), cluster.worker("actor")
    status = cluster.until(lambda status: counter(status, learner, "updates") or learner.poll(), "the old learner")
    assert learner.poll() is None
    event = status["events"][-1]["id"]
    status = cluster.until(lambda status: scores_after(status, event), "an evaluation of the old learner's checkpoint")
    assert status["run"]["eval_return"] > -1.5
    status = cluster.until(
        lambda status: min(policy_update(status, actor), policy_update(status, new_actor)) > handed_over,
        "both actors to pull from the old learner",
    )
    assert counter(status, replay, "sampled_steps")

    cluster.client.stop()
    processes = (evolver, actor, new_actor, replay, learner)
    assert [process.wait(60) for process in processes] == [0] * len(processes)
    assert not any("Traceback" in cluster.log(process) for process in cluster.processes)
    assert cluster.summary()["error"] is None
    assert Checkpoint.read(latest).description.version.update == cluster.summary()["updates"] > handed_over
    assert Checkpoint.read(latest).description.config.network.layer_norm is False  # as `auto` has it for this task
    covey("verify", cluster.run_dir)


def test_in_a_run_that_uses_a_newer_key_a_worker_of_the_release_says_that_it_must_be_upgraded(cluster, old_worker):
    cluster.evolver(overrides={"network.activation": "tanh"})
    actor = old_worker("actor")
    assert actor.wait(60) == 2
    (error,) = [line for line in cluster.log(actor).splitlines() if line.startswith("error:")]
    assert "network.activation" in error
    assert "upgrade" in error
    assert "Traceback" not in cluster.log(actor)
    assert not cluster.until(lambda _: True)["processes"]

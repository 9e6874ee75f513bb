"""The four daemons, started by hand."""

import json
import resource
import signal
import socket
from pathlib import Path

import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from harness import covey, entry, listening, refusal, wait_for

from common.rpc.auth import Security
from common.rpc.channels import open_channel
from common.runs.checkpoint import Checkpoint
from covey import RunError, load_policy


def test_they_start_in_any_order_and_a_second_actor_comes_and_goes(cluster):
    workers = [cluster.worker(command) for command in ("actor", "learner", "replay-server")]
    wait_for(lambda: all("waiting for the evolver" in cluster.log(worker) for worker in workers))
    evolver = cluster.evolver()
    cluster.until_more()

    second = cluster.worker("actor", "--copies", 3, "--noise", 0.25, "--state-dir", "state")
    status = cluster.until(lambda status: entry(status, second).get("counters", {}).get("steps"))
    assert (entry(status, second)["id"], entry(status, second)["gauges"]["noise"]) == ("actor-1", 0.25)
    assert not [each.path for each in psutil.Process(second.pid).memory_maps() if "libtorch" in each.path]
    second.terminate()
    assert second.wait(20) == 130
    assert "joined the run as actor-1" in next(Path("state").glob("actor-0/actor.log")).read_text()
    status = cluster.until_more()
    assert not entry(status, second)["alive"]

    addresses = {each["role"].title(): each["address"] for each in status["processes"] if each["address"]}
    for name, address in (addresses | {"Evolver": f"127.0.0.1:{cluster.port}"}).items():
        with open_channel(address, Security()) as channel:
            reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=20)
            assert reply.status == reply.SERVING
            assert f"covey.v1.{name}" in ProtoReflectionDescriptorDatabase(channel).get_services()
    assert {each.ip.removeprefix("::ffff:") for each in listening([evolver, *workers])} == {"127.0.0.1"}

    port = ("--evolver-port", cluster.port)
    assert json.loads(covey("status", *port, "--json").stdout)["run"]["state"] == "running"
    assert "learner-0" in covey("status", *port).stdout
    saved = Path(covey("checkpoint", *port).stdout.strip())
    assert saved.parent == cluster.run_dir / "checkpoints"
    assert f"port {cluster.port}" in refusal("evolver", "pendulum", "--port", cluster.port, "--dashboard-port", 0)
    assert "in use by a run" in refusal("train", "--resume", "--run-dir", cluster.run_dir)

    covey("stop", *port)
    assert [process.wait(20) for process in (evolver, *workers)] == [0, 0, 0, 0]
    assert cluster.summary()["status"] == "interrupted"


@pytest.mark.slow
def test_a_paused_learner_blocks_actors_who_stay_flat_obey_sigterm_and_lose_nothing(cluster):
    _, replay, learner, actor = cluster.whole("toys:Reach-v0", {"replay.slack": 0, "actor.send_steps": 8})
    cluster.until_more()  # the band is narrower than a batch
    learner.send_signal(signal.SIGSTOP)
    before = cluster.until(lambda status: status["run"]["waiting_for"] == ["learner"])["run"]
    memory = [psutil.Process(process.pid).memory_info().rss for process in (replay, actor)]
    waited = before["counters"]["inserts_waited_seconds"]
    after = cluster.until(lambda status: status["run"]["counters"]["inserts_waited_seconds"] > waited + 3)["run"]
    assert after["env_steps"] == before["env_steps"]
    assert [psutil.Process(process.pid).memory_info().rss for process in (replay, actor)] == pytest.approx(
        memory, abs=2e6
    )
    for process in (actor, replay):
        process.terminate()
        assert process.wait(10) == 130
    assert "discarded" not in cluster.log(actor)


def test_a_full_disk_or_a_kill_during_a_save_leaves_the_previous_checkpoint(cluster):
    overrides = {
        "network.hidden": [1024, 1024],
        "evaluation.every_steps": 10**9,
        "replay.min_size": 10**4,
        "actor.send_steps": 1,
    }
    evolver, *_ = cluster.evolver("toys:Reach-v0", overrides), cluster.worker("learner"), cluster.worker("actor")
    cluster.until(
        lambda status: status["members"] and any(each["gauges"].get("threads") for each in status["processes"])
    )
    (good,) = map(Path, cluster.client.save_checkpoint())
    folder = good.parent

    resource.prlimit(evolver.pid, resource.RLIMIT_FSIZE, (good.stat().st_size // 2, resource.RLIM_INFINITY))
    with pytest.raises(RunError, match="cannot save a checkpoint"):
        cluster.client.save_checkpoint()
    kept = {good.name, "latest.safetensors", "state-0.json", "state-1.json"}
    wait_for(lambda: {path.name for path in folder.iterdir()} == kept)  # the learner keeps trying
    resource.prlimit(evolver.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)

    def frozen_in_a_save():
        if saving[0].poll() is not None:
            saving[0] = cluster.start("covey", "checkpoint", "--evolver-port", cluster.port)
        evolver.send_signal(signal.SIGSTOP)
        wait_for(lambda: psutil.Process(evolver.pid).status() == psutil.STATUS_STOPPED)
        return any(folder.glob(".*.partial")) or evolver.send_signal(signal.SIGCONT)

    saving = [cluster.start("covey", "checkpoint", "--evolver-port", cluster.port)]
    wait_for(frozen_in_a_save)
    evolver.kill()
    evolver.wait()
    torn = list(folder.glob(".*.partial"))
    assert Checkpoint.read(folder / "latest.safetensors").state
    assert load_policy(cluster.run_dir).act([100.5, 100.5]).shape == (3,)

    cluster.evolver("toys:Reach-v0", overrides, "--resume")
    cluster.until(lambda status: status["members"][0]["learner"])
    assert Path(cluster.client.save_checkpoint()[0]).exists()
    assert not any(path.exists() for path in torn)


def test_a_replay_server_refuses_a_table_too_large_and_a_learner_a_network_file_that_differs(cluster):
    Path("net.py").write_text(
        "from torch import nn\nmake_policy = lambda inputs, outputs: nn.Linear(inputs, outputs)\n"
    )
    Path("other.py").write_text("")
    Path("windows.py").write_bytes(Path("net.py").read_bytes().replace(b"\n", b"\r\n"))
    cluster.evolver("toys:Reach-v0", {"replay.capacity": 1e12, "network.file": "net.py"})
    cluster.worker("actor")
    wrong = cluster.worker("learner", "--network-file", "other.py")
    assert wrong.wait(120) == 2
    assert "other.py differs from the run's network file" in cluster.log(wrong)
    replay, right = cluster.worker("replay-server"), cluster.worker("learner", "--network-file", "windows.py")
    assert replay.wait(120) == 2
    assert "GiB of memory, but" in cluster.log(replay)
    wait_for(lambda: "training member 0" in cluster.log(right))


def test_a_daemon_on_a_used_port_exits_naming_it(cluster):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        for role in ("replay", "learner"):
            assert f"port {port}" in refusal(role, "--port", port, "--evolver-port", cluster.port)

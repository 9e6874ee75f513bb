"""Many workers, bad workers, and workers that come back."""

import asyncio
import signal
from pathlib import Path

import grpc
import numpy as np
import psutil
import pytest
from harness import entry, stored_rows, wait_for
from namespaces import Network, can_make_namespaces

from common.rpc.auth import Security
from common.rpc.channels import PROTOCOL, is_serving, open_async_channel, open_channel
from common.rpc.outbox import Outbox
from common.runs.checkpoint import Checkpoint
from common.v1 import evolver_pb2 as pb
from common.v1.evolver_pb2_grpc import EvolverStub
from common.v1.replay_pb2_grpc import ReplayStub


def count(status, process, counter):
    return entry(status, process).get("counters", {}).get(counter, 0)


@pytest.mark.slow
def test_bad_actors_are_named_or_refused_and_the_rest_go_on(cluster):
    overrides = {"env.kwargs.chance": 0.05, "env.step_timeout": 3, "evaluation.every_steps": 10**9}
    evolver = cluster.evolver("toys:Faulty-v0", overrides)
    replay, learner = cluster.worker("replay-server", "--state-dir", "state"), cluster.worker("learner")
    good = cluster.worker("actor")
    faulty = {fault: cluster.worker("actor", env={"TOY_FAULT": fault}) for fault in ("nan", "1e300", "hang")}
    status = cluster.until(
        lambda status: all(count(status, actor, "environment_failures") for actor in faulty.values())
    )
    assert "did not answer within env.step_timeout" in cluster.log(faulty["hang"])
    named = f"{entry(status, faulty['nan'])['id']}: an episode was lost"
    assert any(named in line and "observation holds nan" in line for line in cluster.log(evolver).splitlines())

    different = cluster.worker("actor", env={"TOY_FAULT": "other spaces"})
    assert different.wait(60) == 2
    assert "its observation is Box([2], float32), but the run's is Box([2], float64)" in cluster.log(different)
    with (
        open_channel(f"127.0.0.1:{cluster.port}", Security()) as channel,
        pytest.raises(grpc.RpcError, match="protocol 99, but the evolver speaks 1"),
    ):
        EvolverStub(channel).Register(pb.RegisterRequest(protocol=99, role=pb.ROLE_ACTOR, incarnation="x"))

    status = cluster.until_more()
    assert count(status, good, "environment_failures") == 0
    assert entry(status, learner)["gauges"]["threads"] == 1
    before = [psutil.Process(actor.pid).threads() for actor in (good, learner)]
    cluster.until_more(by=300)
    for process, earlier in zip((good, learner), before, strict=True):
        spent = {each.id: each.user_time for each in psutil.Process(process.pid).threads()}
        helpers = [spent.get(each.id, each.user_time) - each.user_time for each in earlier if each.id != process.pid]
        assert max(helpers) <= max(0.05, (spent[process.pid] - earlier[0].user_time) / 2), "a second compute thread"

    faulty["hang"].kill()
    cluster.client.stop()
    assert replay.wait(30) == 0
    assert (np.abs(stored_rows("state")["observation"] - 100.5) <= 0.5).all()


def test_a_clean_stop_loses_nothing_and_two_shards_share_the_work(cluster):
    evolver = cluster.evolver("toys:Tagged-v0", {"replay.sampler": "proportional", "replay.capacity": 10**5})
    servers = [cluster.worker("replay-server", "--state-dir", "state") for _ in range(2)]
    cluster.until(lambda status: all(entry(status, server) for server in servers))
    cluster.worker("learner")
    actors = [cluster.worker("actor") for _ in range(2)]
    cluster.until(lambda status: all(count(status, server, "sampled_steps") > 5000 for server in servers))
    for process in cluster.processes:
        process.terminate()
    assert {process.wait(20) for process in (evolver, *servers, *actors)} == {130}
    shards = [stored_rows(f"state/replay-{number}") for number in range(2)]
    steps = np.concatenate([rows["observation"][rows["step"] > 0] for rows in shards])
    assert len(np.unique(steps, axis=0)) == len(steps) == cluster.summary()["env_steps"]
    assert not any("discarded" in cluster.log(actor) for actor in actors)
    first, second = ({tuple(tag) for tag in rows["observation"][:, :2]} for rows in shards)
    assert not first & second


@pytest.mark.slow
def test_actors_follow_a_learner_back_to_an_older_checkpoint_and_a_frozen_one_steps_down(cluster):
    # An evaluation or a periodic save would give the spare a newer checkpoint than the one saved here.
    settings = {"evaluation.every_steps": 10**9, "checkpoint.every_seconds": 10**6}
    _, _, frozen, actor = cluster.whole("toys:Reach-v0", settings)
    cluster.until_more()
    saved = Checkpoint.read(Path(cluster.client.save_checkpoint()[0])).description.version.update
    cluster.until(lambda status: entry(status, actor)["gauges"].get("policy_update", 0) > saved + 200)
    cluster.client.set_paused(True)
    frozen.send_signal(signal.SIGSTOP)
    spare = cluster.worker("learner")
    cluster.until(lambda status: entry(status, spare).get("member") == 0 and status["run"]["updates"] == saved)
    cluster.client.set_paused(False)
    cluster.until(lambda status: entry(status, actor)["gauges"]["policy_epoch"] == 2)

    frozen.send_signal(signal.SIGCONT)
    status = cluster.until(lambda status: entry(status, frozen)["alive"] and not entry(status, frozen)["gauges"])
    assert entry(status, frozen)["member"] is None
    assert count(cluster.until_more(by=100), frozen, "updates") == count(status, frozen, "updates")


@pytest.mark.slow
def test_a_thousand_registrations_keep_their_leases_while_health_answers(cluster):
    cluster.evolver()
    cluster.until(lambda _: True)

    async def attend(stub, name, heard):
        await stub.Register(pb.RegisterRequest(protocol=PROTOCOL, role=pb.ROLE_ACTOR, incarnation=name))
        call = stub.Attend()
        for beat in range(1, 10**6):
            await call.write(pb.Heartbeat(incarnation=name, counters={"steps": beat}))
            if beat == 1:
                heard.add((await call.read()).mode and name)
            await asyncio.sleep(1)

    async def crowd():
        channels, heard = [open_async_channel(f"127.0.0.1:{cluster.port}", Security()) for _ in range(20)], set()
        tasks = [
            asyncio.create_task(attend(EvolverStub(channels[number % 20]), f"a{number}", heard))
            for number in range(1000)
        ]
        await asyncio.to_thread(wait_for, lambda: len(heard) == 1000, "every actor's first orders")
        status = await asyncio.to_thread(
            cluster.until, lambda status: status["run"]["counters"].get("steps", 0) >= 10_000
        )
        with open_channel(f"127.0.0.1:{cluster.port}", Security()) as channel:
            assert await asyncio.to_thread(is_serving, channel, "", 10)
        for task in tasks:
            task.cancel()
        return status, heard

    status, heard = asyncio.run(crowd())
    assert len(heard) == sum(process["alive"] for process in status["processes"]) == 1000


@pytest.mark.parametrize("crowd", [6, pytest.param(40, marks=pytest.mark.long)])
def test_frozen_and_blocked_actors_starve_neither_health_nor_sampling(cluster, crowd):
    cluster.evolver("toys:Reach-v0", {"evaluation.every_steps": 10**9})
    replay, _ = cluster.worker("replay-server"), cluster.worker("learner")
    actors = [cluster.worker("actor") for _ in range(crowd)]
    status = cluster.until(lambda status: all(count(status, actor, "steps") for actor in actors), seconds=240)
    for actor in actors[::2]:
        actor.send_signal(signal.SIGSTOP)
    with open_channel(entry(status, replay)["address"], Security()) as channel:
        silent = [Outbox() for _ in range(500)]  # a threaded server would give each of these streams a thread
        calls = [ReplayStub(channel).Insert(iter(outbox)) for outbox in silent]
        cluster.until_more(by=200)
        assert not any(call.done() for call in calls)
        for address in {each["address"] or f"127.0.0.1:{cluster.port}" for each in status["processes"]}:
            with open_channel(address, Security()) as fresh:
                assert is_serving(fresh, timeout=10)
        for outbox in silent:
            outbox.close()


@pytest.mark.skipif(not can_make_namespaces(), reason="may not make network namespaces")
def test_a_worker_that_reaches_only_the_evolver_is_relayed(cluster, monkeypatch):
    monkeypatch.setenv("COVEY_TOKEN", "secret")
    with Network() as network:
        cluster.connect(f"{network.prefix}.1")
        network.hide(3, 2)
        cluster.evolver("toys:Reach-v0", {}, "--host", "0.0.0.0", on=network.on(1))
        replay, learner = (cluster.worker(command, on=network.on(2)) for command in ("replay-server", "learner"))
        outsider = cluster.worker("actor", on=network.on(3))
        status = cluster.until(lambda status: (status["run"]["best_return"] or -9) > -1.5)
        assert (count(status, outsider, "relayed_connections"), count(status, learner, "relayed_connections")) == (2, 0)
        assert entry(status, replay)["address"].startswith(f"{network.prefix}.2:")

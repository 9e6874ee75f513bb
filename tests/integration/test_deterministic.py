"""With `deterministic: true`, a seed decides the weights, however the processes are scheduled."""

import hashlib
import subprocess
import sys
from contextlib import contextmanager, nullcontext
from pathlib import Path

import pytest
from harness import wait_for
from offline import SMALL, SMALL_ON_POLICY
from stage import Stage

import covey
from common.runs.checkpoint import Checkpoint
from common.v1.data_pb2 import PolicyVersion

BASE = SMALL | {"deterministic": True, "actor.count": 2, "stop.env_steps": 2000, "evaluation.every_steps": 800}
SAC = {"schedules.learning_rate.to": 0, "replay.sampler": "proportional", "replay.samples_per_insert": 16}
PPO = SMALL_ON_POLICY | {"algorithm.name": "ppo", "schedules.entropy_weight.to": 0}
LESSONS = [{"until": {"return": -3, "episodes": 20}}, {"until": {"steps": 300}}, {}]


@contextmanager
def busy_process():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def fingerprint(name, env, overrides, seed=0, beside=nullcontext, during=None):
    """Hashes of the last and the best state, with every evaluation and lesson."""
    milestones = []

    def note(event):
        if event.kind in ("evaluation", "lesson"):
            milestones.append((event.kind, event.env_steps, getattr(event, "returns", None)))

    with beside():
        run = covey.start(env, name, BASE | overrides, seed=seed, callbacks=note, quiet=True)
        if during:
            during(run)
        summary = run.wait()
    assert summary.updates > 0
    states = [Checkpoint.read(Path(name, "checkpoints", f"{each}.safetensors")).state for each in ("latest", "best")]
    hashes = [hashlib.sha256(b"".join(state[key].tobytes() for key in sorted(state))).hexdigest() for state in states]
    return hashes, milestones, summary.env_steps, summary.updates


def pause_and_save(run):
    wait_for(lambda: run.status()["run"]["updates"])
    run.pause()
    run.save_checkpoint()
    run.resume()


@pytest.mark.parametrize(
    "overrides",
    [pytest.param(SAC, id="sac", marks=pytest.mark.long), pytest.param(PPO, id="ppo", marks=pytest.mark.slow)],
)
def test_the_same_seed_gives_the_same_weights_and_another_does_not(overrides):
    first = fingerprint("first", "Pendulum-v1", overrides)
    assert fingerprint("busy", "Pendulum-v1", overrides, beside=busy_process) == first
    assert fingerprint("other", "Pendulum-v1", overrides, seed=1)[0][0] != first[0][0]


@pytest.mark.long
@pytest.mark.parametrize(
    ("env", "overrides"),
    [
        ("toys:Reach-v0", {"curriculum": LESSONS, "actor.count": 3}),
        ("toys:Reach-v0", {"stop.updates": 777, "stop.env_steps": None, "algorithm.name": "d4pg"}),
        ("toys:Reach-v0", {"env.one_instance": True, "actor.count": 1, "curriculum": LESSONS}),
        ("toys:Reach-v0", {"learner.compile": "always", "stop.return": -1, "stop.env_steps": 20_000}),
        ("toys:Recall-v0", {"network.memory": "gru", "algorithm.batch_size": 8}),
        ("CartPole-v1", {"algorithm.name": "dqn", "schedules.noise": {"from": 1, "to": 0.05, "until": "50%"}}),
        ("CartPole-v1", SMALL_ON_POLICY | {"algorithm.name": "impala", "stop.env_steps": 10_000}),
        ("CartPole-v1", SMALL_ON_POLICY | {"algorithm.name": "a2c", "stop.env_steps": 10_000, "rnd.bonus": 0.1}),
        ("toys:Picture-v0", {"prediction.observation": True, "stop.env_steps": 1000}),
    ],
    ids=["lessons", "updates", "one-instance", "compiled", "memory", "dqn", "impala", "a2c", "pictures"],
)
def test_other_kinds_of_run_repeat_too_across_a_pause(env, overrides):
    first = fingerprint("first", env, overrides)
    assert fingerprint("busy", env, overrides, beside=busy_process, during=pause_and_save) == first


@pytest.mark.long
@pytest.mark.parametrize("overrides", [{}, SMALL_ON_POLICY | {"algorithm.name": "ppo"}], ids=["sac", "ppo"])
def test_a_cluster_waits_for_its_actors_and_outlives_each_process(cluster, overrides):
    overrides = {"deterministic": True, "actor.count": 2} | overrides
    evolver, *workers = cluster.whole("toys:Reach-v0", overrides)
    cluster.until(lambda status: len(status["processes"]) == 3 and status["run"]["waiting_for"] == ["actor"])
    cluster.worker("actor")
    cluster.until(lambda status: status["run"]["best_return"] is not None)
    for process, command in zip(workers, ("replay-server", "learner", "actor"), strict=True):
        process.kill()
        cluster.worker(command)
        cluster.until(lambda status, pid=process.pid: pid not in [p["pid"] for p in status["processes"] if p["alive"]])
        status = cluster.until_more(by=200)
    assert any("not repeatable" in each["text"] for each in status["events"])
    evolver.kill()
    cluster.evolver("toys:Reach-v0", overrides, "--resume")
    cluster.until_more(by=500)


@pytest.mark.parametrize(("role", "warns"), [("actor", False), ("learner", True), ("replay", True)])
def test_a_silence_that_changes_the_result_is_warned_of_once(role, warns):
    stage = Stage({"deterministic": True})
    stage.say("learner-0", version=PolicyVersion(epoch=1))
    stage.run.tick(stage.now)
    assert stage.orders("actor-0").turn.number == 1
    stage.beating.remove(f"{role}-0")
    stage.wait(10)
    assert stage.events().count("not repeatable") == warns


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"evolution.population": 2}, "evolution.population must be 1"),
        ({"actor.inference": "central"}, "actor.inference: local"),
        ({"env.real_time": True}, "env.real_time"),
        ({"replay.samples_per_insert": None}, "needs replay.samples_per_insert"),
    ],
)
def test_what_depends_on_timing_is_refused(overrides, message):
    with pytest.raises(covey.InputError, match=message):
        covey.train("Pendulum-v1", overrides={"deterministic": True} | overrides)

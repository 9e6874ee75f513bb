"""docker-compose.yml on a real engine. The first build takes minutes, so these are in make test-long."""

import json
import subprocess

import containers
import httpx
import pytest
from harness import entry, wait_for

pytestmark = pytest.mark.long


@pytest.fixture
def compose(cluster):
    if obstacle := containers.obstacle():
        pytest.skip(obstacle)
    containers.build_stand_in()
    with containers.Project(cluster.port, cluster.dashboard_port) as project:
        yield project


def summary(compose):
    return json.loads(compose("run", "--rm", "-T", "--entrypoint", "sh", "actor", "-c", "cat runs/*/summary.json"))


def test_up_trains_the_preset_and_every_container_ends_by_itself(compose):
    subprocess.run(["docker", "rmi", "--force", "--no-prune", "covey-test", "covey-test-actor"], capture_output=True)
    compose("up")
    ended = [
        (each["State"]["Status"], each["State"]["ExitCode"], each["RestartCount"]) for each in compose.containers()
    ]
    assert ended == [("exited", 0, 0)] * 5
    assert summary(compose)["status"] == "solved"
    probe = "import importlib.util, os; print(importlib.util.find_spec('torch'), os.getuid())"
    assert compose("run", "--rm", "-T", "--entrypoint", "python", "actor", "-c", probe).split() == ["None", "10001"]


def test_a_scaled_cluster_takes_an_outside_worker_and_survives_losing_containers(
    compose, cluster, tmp_path, monkeypatch
):
    (project := tmp_path / "project").mkdir()
    (project / "task.yaml").write_text("extends: pendulum\nstop: {env_steps: null, return: null}")
    compose.variables |= {"COVEY_PROJECT": str(project), "COVEY_CONFIG": "/project/task.yaml"}
    scale = ["--scale", "actor=3", "--scale", "learner=2", "--scale", "replay=2"]
    compose("up", "--detach", *scale)
    servers = ("evolver", "replay", "learner")
    wait_for(lambda: all(each["State"]["Health"]["Status"] == "healthy" for each in compose.containers(*servers)))

    token = compose("exec", "-T", "evolver", "cat", "/secrets/token").strip()
    assert token not in compose("logs")
    assert httpx.get(f"{cluster.url}/api/status", trust_env=False).status_code == 401
    assert httpx.get(cluster.url, headers={"Authorization": f"Bearer {token}"}, trust_env=False).status_code == 200
    monkeypatch.setenv("COVEY_TOKEN", token)
    cluster.connect("127.0.0.1")
    outsider = cluster.worker("actor")
    status = cluster.until(lambda status: entry(status, outsider).get("counters", {}).get("steps", 0) > 500)
    alive = [each["role"] for each in status["processes"] if each["alive"]]
    assert [alive.count(role) for role in ("actor", "learner", "replay")] == [4, 2, 2]

    cluster.client.save_checkpoint()
    doomed = [each["Id"] for each in compose.containers(*servers)]
    subprocess.run(["docker", "rm", "--force", *doomed], check=True)
    compose("up", "--detach", *scale)
    status = cluster.until(lambda now: now["members"][0]["epoch"] > status["members"][0]["epoch"])
    cluster.until_more(by=500)
    assert "restored" in compose("logs", "replay")

    compose("stop")
    assert {each["State"]["ExitCode"] for each in compose.containers()} <= {0, 130}
    assert summary(compose)["env_steps"] > status["run"]["env_steps"]

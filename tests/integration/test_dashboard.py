"""The HTTP API, and the page in headless Chromium, against real runs."""

import shutil
from pathlib import Path

import httpx
import pytest
from harness import covey, wait_for
from playwright.sync_api import expect, sync_playwright
from prometheus_client.parser import text_string_to_metric_families

from common.rpc.auth import Security
from common.rpc.channels import PROTOCOL, open_channel
from common.v1 import evolver_pb2 as pb
from common.v1.evolver_pb2_grpc import EvolverStub
from covey import load_policy

MARKUP = '<img src=x onerror="window.ran=1"><b>bold</b>'

expect.set_options(timeout=60_000)


@pytest.fixture
def page():
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("no Chromium is installed")
    with sync_playwright() as playwright:
        opened = playwright.chromium.launch(executable_path=browser).new_page(color_scheme="light")
        opened.errors, opened.hosts = [], set()
        opened.on("pageerror", lambda error: opened.errors.append(error))
        opened.on("request", lambda request: opened.hosts.add(httpx.URL(request.url).host))
        yield opened


def answers(url):
    try:
        return httpx.get(f"{url}/api/status").is_success
    except httpx.TransportError:
        return False


def test_the_api_reads_and_controls_a_run(cluster):
    evolver, *_ = cluster.whole()
    wait_for(lambda: answers(cluster.url))
    http = httpx.Client(base_url=cluster.url, timeout=60)
    assert http.get("/api/policy").status_code == 404
    assert http.post("/api/checkpoint").status_code == 409
    wait_for(lambda: sum(curve["total"] for curve in http.get("/api/series/eval/return_mean").json()) >= 3)

    status = http.get("/api/status").json()
    assert status["run"].keys() >= {"state", "env_steps", "updates", "eval_return", "generation"}
    assert {(each["role"], each["alive"]) for each in status["processes"]} == {
        (role, True) for role in ("actor", "learner", "replay")
    }
    assert http.get("/api/config").json()["env"]["id"] == "toys:Reach-v0"
    assert http.get("/openapi.json").json()["paths"].keys() >= {
        "/api/status",
        "/api/series/{name}",
        "/api/pause",
        "/metrics",
    }
    samples = {
        each.name: each.value
        for family in text_string_to_metric_families(http.get("/metrics").text)
        for each in family.samples
    }
    assert samples["covey_env_steps_total"] >= status["run"]["env_steps"] > 0
    Path("best.safetensors").write_bytes(http.get("/api/policy").content)
    assert load_policy("best.safetensors").act([100.5, 100.5]).shape == (3,)
    assert http.get("/api/series/eval/return_mean?limit=0").status_code == 422

    for headers in ({"Origin": "https://example.org"}, {"Origin": "null"}, {"Sec-Fetch-Site": "cross-site"}):
        assert http.post("/api/stop", headers=headers).status_code == 403
    assert http.get("/api/status", headers={"Host": "example.org"}).status_code == 403
    assert http.get("/api/stop").status_code == 405

    covey("pause", "--evolver-port", cluster.port)
    cluster.until(lambda status: status["run"]["steps_per_second"] == status["run"]["updates_per_second"] == 0)
    assert Path(http.post("/api/checkpoint").json()[0]).exists()
    assert cluster.client.status()["run"]["state"] == "paused"
    covey("resume", "--evolver-port", cluster.port)
    cluster.until_more()
    assert http.post("/api/stop").json()["run"]["state"] == "stopping"
    assert evolver.wait(20) == 0


def test_the_page_follows_a_run_from_empty_to_ended(cluster, page):
    evolution = {
        "method": "pbt",
        "population": 2,
        "scores": 1,
        "search": {"learning_rate": {"log_uniform": [1e-5, 1e-2]}},
    }
    lessons = [{"until": {"steps": 300}}, {"name": MARKUP}]
    evolver = cluster.evolver("toys:Reach-v0", {"evolution": evolution, "curriculum": lessons})
    wait_for(lambda: answers(cluster.url))
    page.goto(cluster.url)
    expect(page.locator("#state")).to_have_text("waiting")
    expect(page.locator("#returns")).to_have_text("No evaluation episode has ended yet.")

    with open_channel(f"127.0.0.1:{cluster.port}", Security()) as channel:
        stub = EvolverStub(channel)
        stub.Register(
            pb.RegisterRequest(protocol=PROTOCOL, role=pb.ROLE_ACTOR, incarnation="x", host=MARKUP),
            wait_for_ready=True,
        )
        list(stub.Attend(iter([pb.Heartbeat(incarnation="x", problems=[MARKUP])])))
    for command in ("replay-server", "learner", "learner", "actor", "actor"):
        cluster.worker(command)
    for part in ("#topology", "#events"):
        expect(page.locator(part)).to_contain_text(MARKUP)
    expect(page.locator("#returns .trace")).to_have_count(2)
    expect(page.locator("#evolution .js-plotly-plot")).to_have_count(2)
    expect(page.locator("#topology")).to_contain_text("silent")
    expect(page.locator("#figures")).to_contain_text("generation")
    expect(page.locator("#figures")).to_contain_text(f"Lesson2 of 2{MARKUP}")
    page.select_option("#metric", "eval/env/is_success")
    expect(page.locator("#metrics .trace")).to_have_count(2)
    assert page.evaluate("window.ran ?? document.querySelectorAll('main img, main b').length") == 0

    page.select_option("#axis", "seconds")
    expect(page.locator("#returns .xtitle")).to_have_text("seconds")
    expect(page.locator("body")).to_have_css("background-color", "rgb(244, 245, 247)")
    page.click("#theme")
    expect(page.locator("body")).to_have_css("background-color", "rgb(18, 21, 26)")
    page.click("#pause")
    expect(page.locator("#state")).to_have_text("paused")
    page.click("#checkpoint")
    expect(page.locator("#notice")).to_contain_text("Saved")
    page.on("dialog", lambda dialog: dialog.accept())
    page.click("#stop")
    expect(page.locator("#state")).to_have_text("disconnected")
    expect(page.locator("#offline")).to_be_visible()

    evolver.wait(20)
    cluster.start("covey", "dashboard", cluster.run_dir, "--dashboard-port", cluster.dashboard_port)
    expect(page.locator("#state")).to_have_text("interrupted")
    expect(page.locator("#returns .trace")).to_have_count(2)
    expect(page.locator("#stop")).to_be_hidden()
    assert httpx.post(f"{cluster.url}/api/pause").status_code == 409
    assert (page.errors, page.hosts) == ([], {"127.0.0.1"})

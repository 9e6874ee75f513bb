"""The HTTP API, and the page in headless Chromium, against real runs."""

import asyncio
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import httpx
import pytest
from harness import covey, refusal, wait_for
from playwright.sync_api import expect, sync_playwright
from prometheus_client.parser import text_string_to_metric_families

from common.rpc.auth import Security
from common.rpc.channels import PROTOCOL, open_channel
from common.rpc.server import listen
from common.runs.directory import RunDirectory
from common.v1 import evolver_pb2 as pb
from common.v1.evolver_pb2_grpc import EvolverStub
from covey import load_policy
from evolver.dashboard import farewell, server
from evolver.dashboard.stored import open_directory
from evolver.storage.database import Database

MARKUP = '<img src=x onerror="window.ran=1"><b>bold</b>'
STORED = Path(__file__).parents[1] / "stored/0.1"
PHONE = {"width": 360, "height": 740}

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("no Chromium is installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser):
    with closing(browser.new_page(color_scheme="light")) as opened:
        errors, hosts = [], set()
        opened.set_default_timeout(60_000)
        opened.on("pageerror", lambda error: errors.append(error))
        opened.on("request", lambda request: hosts.add(httpx.URL(request.url).host))
        yield opened
        assert (errors, hosts) == ([], {"127.0.0.1"})


def drawn(page, chart, kind="curve"):
    """The lines of one kind that a chart holds: `curve`, `raw` or `spread`."""
    return page.locator(chart).evaluate("(chart, kind) => chart.data?.filter((each) => each.meta === kind) ?? []", kind)


def metric(name):
    return f'#metrics [data-name="{name}"]'


def fits_its_window(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def show(cluster, *runs):
    started = cluster.start("covey", "dashboard", *runs, "--dashboard-port", cluster.dashboard_port)
    wait_for(lambda: answers(cluster.url))
    return started


def answers(url):
    try:
        return httpx.get(f"{url}/api/status").is_success
    except httpx.TransportError:
        return False


@pytest.mark.slow
def test_the_api_reads_and_controls_a_run(cluster):
    evolver, *_ = cluster.whole()
    wait_for(lambda: answers(cluster.url))
    http = httpx.Client(base_url=cluster.url, timeout=60)
    assert http.get("/api/policy").status_code == http.get("/api/video").status_code == 404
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
    settings = {"evolution": evolution, "curriculum": lessons, "stop.env_steps": 10**9, "stop.seconds": 3600}
    evolver = cluster.evolver("toys:Reach-v0", settings)
    wait_for(lambda: answers(cluster.url))
    page.goto(cluster.url)
    expect(page.locator("#state")).to_have_text("waiting")
    expect(page.locator("#returns")).to_have_text("No evaluation episode has ended yet.")
    expect(page.locator("#video")).to_contain_text("--set evaluation.video=true")

    with open_channel(f"127.0.0.1:{cluster.port}", Security()) as channel:
        stub = EvolverStub(channel)
        stub.Register(
            pb.RegisterRequest(protocol=PROTOCOL, config_revision=3, role=pb.ROLE_ACTOR, incarnation="x", host=MARKUP),
            wait_for_ready=True,
        )
        list(stub.Attend(iter([pb.Heartbeat(incarnation="x", problems=[MARKUP])])))
    for command in ("replay-server", "learner", "learner", "actor", "actor"):
        cluster.worker(command)
    for part in ("#topology", "#events"):
        expect(page.locator(part)).to_contain_text(MARKUP)
    wait_for(lambda: len(drawn(page, "#returns")) == 2)
    expect(page.locator("#evolution .js-plotly-plot")).to_have_count(2)
    expect(page.locator("#lineage-legend")).to_contain_text("replaced from the member of this colour")
    expect(page.locator("#progress")).to_contain_text("of stop.seconds")
    expect(page.locator("#topology")).to_contain_text("silent")
    expect(page.locator("#figures")).to_contain_text("generation")
    expect(page.locator("#figures")).to_contain_text(f"Lesson2 of 2{MARKUP}")
    assert page.evaluate("window.ran ?? document.querySelectorAll('main img[src], main b').length") == 0
    page.set_viewport_size(PHONE)
    wait_for(lambda: fits_its_window(page))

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
    evolver.wait(60)
    expect(page.locator("#outcome")).to_contain_text("it was stopped, and can be resumed. This is its final state")
    expect(page.locator("#state")).to_have_text("interrupted")
    expect(page.locator("#offline")).to_be_hidden()
    expect(page.locator("#figures")).to_contain_text(f"Steps{cluster.summary()['env_steps']:,}")
    expect(page.locator("#figures")).not_to_contain_text("a second")
    expect(page.locator("#topology .good")).to_have_count(0)
    page.fill("#filter", "eval is_success")  # a chart that the page had not asked for while it could
    page.locator(metric("eval/env/is_success")).scroll_into_view_if_needed()
    expect(page.locator("#metrics .trace")).to_have_count(2)
    assert "Traceback" not in cluster.log(evolver)

    show(cluster, cluster.run_dir)
    expect(page.locator("#config")).to_be_visible()
    expect(page.locator("#state")).to_have_text("interrupted")
    assert len(drawn(page, "#returns")) == 2
    expect(page.locator("#stop")).to_be_hidden()
    assert httpx.post(f"{cluster.url}/api/pause").status_code == 409


@pytest.mark.slow
def test_a_killed_evolver_is_a_lost_connection_to_its_page_and_a_failed_run_in_its_directory(cluster, page):
    evolver, *_ = cluster.whole("CartPole-v1", {"evaluation.video": True})
    wait_for(lambda: answers(cluster.url))
    page.goto(cluster.url)
    wait_for(lambda: page.locator("#video img").evaluate("(picture) => picture.naturalWidth") == 320, "the video")
    port = cluster.reserve_port()
    reader = f"http://127.0.0.1:{port}"
    cluster.start("covey", "dashboard", cluster.run_dir, "--dashboard-port", port)
    wait_for(lambda: answers(reader) and httpx.get(f"{reader}/api/status").json()["run"]["steps_per_second"])
    assert httpx.get(f"{reader}/api/runs").json()[0]["run"]["state"] == "running"

    evolver.kill()
    expect(page.locator("#state")).to_have_text("disconnected")
    expect(page.locator("#offline")).to_contain_text("The connection was lost")
    expect(page.locator("#outcome")).to_be_hidden()
    expect(page.locator("#figures")).not_to_contain_text("a second")

    page.goto(reader)
    expect(page.locator("#state")).to_have_text("failed")
    expect(page.locator("#outcome")).to_contain_text("its evolver went away without ending the run")
    status = httpx.get(f"{reader}/api/status").json()
    assert status["run"]["env_steps"] > status["run"]["steps_per_second"] == 0
    assert {(each["alive"], each["rate"]) for each in status["processes"]} == {(False, 0)}
    assert httpx.get(f"{reader}/api/video").content == (cluster.run_dir / "evaluation.webp").read_bytes()


def test_a_page_is_told_why_its_run_failed(cluster, page):
    evolver = cluster.evolver()
    wait_for(lambda: answers(cluster.url))
    page.goto(cluster.url)
    expect(page.locator("#state")).to_have_text("waiting")
    cluster.until(lambda _: True)
    cluster.client.stop(MARKUP)
    evolver.wait(60)
    expect(page.locator("#outcome")).to_contain_text(f"The run has failed: {MARKUP}. This is its final state.")
    expect(page.locator("#state")).to_have_text("failed")


def test_an_evolver_that_crashes_waits_to_tell_a_page_that_is_between_two_requests(monkeypatch):
    monkeypatch.setattr(farewell, "_HOLD_SECONDS", 0.01)
    monkeypatch.setattr(farewell, "_RETURN_SECONDS", 60)
    shutil.copytree(STORED / "run", "run")
    listener = listen("127.0.0.1", 0)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/api/farewell"

    async def crash():
        with open_directory(RunDirectory(Path("run"))) as stored:
            async with httpx.AsyncClient(timeout=60) as http:
                with pytest.raises(OSError, match="disk"):  # noqa: PT012
                    async with server.serving(replace(stored, controls=object()), listener, Security()):
                        assert (await http.get(url)).json() is None
                        last = asyncio.create_task(http.get(url))
                        raise OSError("the disk is full")
                return (await last).json()

    with ThreadPoolExecutor() as thread:  # Playwright may have an event loop on this one
        final = thread.submit(asyncio.run, crash()).result()
    assert (final["status"]["run"]["state"], final["entry"]["error"]) == ("failed", "the disk is full")
    assert final["curves"].keys() == {each["name"] for each in final["series"]} >= {"eval/return_mean"}


@pytest.mark.slow
def test_several_runs_are_overlaid_in_a_grid_of_all_their_metrics(cluster, page):
    runs = ["a/run", "<i>b & c/run", "population"]
    for stored, path in zip(("run", "ppo", "population"), runs, strict=True):
        shutil.copytree(STORED / stored, path)
    with closing(Database(Path("a/run/run.sqlite"))) as database:
        for step, value in enumerate([4, 0, -2, 10]):
            many = {f"env/m{index}": index for index in range(200)}
            spread = {"my/x_mean": value, "my/x_min": value - 1, "my/x_max": value + 2}
            database.add_points(many | spread | {f"my/{MARKUP}": -1}, 0, step, step)
        database.save(database.load())
    assert "nowhere is not a run directory" in refusal("dashboard", "a/run", "nowhere", "--dashboard-port", 0)
    dashboard = show(cluster, *runs, "./a/run/")
    http = httpx.Client(base_url=cluster.url)
    assert [each["label"] for each in http.get("/api/runs").json()] == runs
    assert [http.get(f"/api/config{query}").json()["algorithm"]["name"] for query in ("", "?run=1")] == ["sac", "ppo"]
    assert http.get("/api/status?run=3").status_code == 404

    requested = set()
    page.on("request", lambda request: requested.update(httpx.URL(request.url).params.get_list("name")))
    page.goto(cluster.url)
    expect(page.locator("#runs button")).to_have_text(runs)
    assert len({each["line"]["color"] for each in drawn(page, "#returns")}) == 3
    expect(page.locator("#runs th.key")).to_contain_text(["env.id", "algorithm.name"])
    expect(page.locator("#runs tbody tr")).to_contain_text(["sac", "ppo"])
    page.locator(metric("env/m199")).scroll_into_view_if_needed()
    expect(page.locator(f"{metric('env/m199')} .trace")).to_have_count(1)
    assert "env/m100" not in requested
    assert page.locator("#metrics .js-plotly-plot").count() < 60

    page.fill("#filter", "MY/")
    expect(page.locator("#metrics h3")).to_have_text([f"my/{MARKUP}", "my/x_mean"])
    chart = f"{metric('my/x_mean')} .chart"
    page.locator(chart).scroll_into_view_if_needed()
    assert wait_for(lambda: drawn(page, chart, "spread"))[0]["y"] == [6, 2, 0, 12, 9, -3, -1, 3]
    page.fill("#smoothing", "0.5")
    assert drawn(page, chart)[0]["y"] == pytest.approx([4, 2 / 1.5, -1 / 1.75, 9.5 / 1.875])
    page.fill("#smoothing", "0")
    page.check("#log")
    assert drawn(page, chart)[0]["y"] == [4, None, None, 10]
    notes = ["The scale is linear, since no value is above 0.", "Left out, for being 0 or less: 2 of 4 points."]
    expect(page.locator("#metrics .note")).to_contain_text(notes)
    page.uncheck("#spread")
    expect(page.locator("#metrics h3")).to_have_count(4)

    page.locator("#runs input").first.uncheck()
    assert len({each["line"]["color"] for each in drawn(page, "#returns")}) == 2
    page.locator("#runs button").last.click()
    expect(page.locator("#lineage .trace")).not_to_have_count(0)
    expect(page.locator("#progress")).to_contain_text("100% of stop.")  # release 0.1 did not store which limit it was
    assert page.evaluate("window.ran ?? document.querySelectorAll('main img[src], main b, main i').length") == 0
    page.set_viewport_size(PHONE)
    wait_for(lambda: fits_its_window(page))
    colour = page.locator("#runs .swatch").last.evaluate("(swatch) => getComputedStyle(swatch).color")
    expect(page.locator("#members .dot").first).to_have_css("color", colour)
    expect(page.locator("#runs .note")).to_contain_text("Scroll sideways")
    page.fill("#filter", "")
    expect(page.locator("#metrics details[open]")).to_have_count(0)
    dashboard.terminate()
    expect(page.locator("#config")).to_be_hidden()
    expect(page.locator("#state")).to_have_text("finished")


@pytest.mark.slow
def test_an_offline_run_is_shown_by_updates(cluster, page):
    covey("record", "toys:Reach-v0", "--policy", "random")
    cluster.whole("toys:Reach-v0", {"algorithm.name": "bc", "demonstrations": "shown", "stop.env_steps": 10**9})
    cluster.until(lambda status: status["run"]["eval_return"] is not None)
    page.goto(cluster.url)
    expect(page.locator("#returns .xtitle")).to_have_text("updates")
    expect(page.locator("#progress")).to_contain_text("updates")
    expect(page.locator("#figures")).not_to_contain_text("Steps")

"""The manual's commands and code, and examples/, run as they are written."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from harness import BIN, covey, play

import covey as api
from common.config.loading import load_config
from common.policy.runtime import import_onnxruntime
from common.runs.summary import show_return
from covey.suites.results import SuiteResults

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def block(page, containing):
    (found,) = (text for text in re.findall(r"```\w+\n(.*?)```", (ROOT / page).read_text(), re.S) if containing in text)
    return found


def run(*command, **variables):
    environment = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}", "no_proxy": "*"} | variables
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.timeout(600)  # a run that narrowly misses its confirmation needs twice the steps
def test_the_quick_start():
    script = block("README.md", "covey export").replace("--dashboard-port 8080", "--dashboard-port 0")
    # On a busy machine, a build from an empty cache halves the speed for most of the run.
    script = script.replace("--set stop.return", "--set learner.compile=never --set stop.return")
    output = run("bash", "-e", "-c", script, COVEY_SET="stop.env_steps=500")  # for the line that has no --set
    assert [word in output for word in ("Solved", "over 100 episodes", "The dashboard is at", "Finished")] == [True] * 4
    session, policy = import_onnxruntime().InferenceSession("cartpole.onnx"), api.load_policy("runs/cartpole")
    observations = np.random.default_rng(0).normal(0, 0.1, (20, 4)).astype(np.float32)
    assert session.run(["action"], {"observation": observations})[0].tolist() == list(map(policy.act, observations))


@pytest.mark.long
def test_the_example_network_learns_and_its_policy_plays_as_the_manual_shows():
    covey("train", ROOT / "examples/residual_network.yaml", "--run-dir", "runs/a", "--set", "learner.compile=never")
    assert play(api.load_policy("runs/a"), gymnasium.make("Pendulum-v1"), 30) > -300
    script = block("docs/policies.md", "import covey, gymnasium") + "print(reward)"
    assert -17 < float(run(sys.executable, "-c", script)) <= 0
    script = "import covey\n" + block("docs/policies.md", "InferenceSession") + "print(actions[0, 0])"
    exported = float(run(sys.executable, "-c", script, ORT_DISABLE_TELEMETRY="1").split()[-1])
    assert exported == pytest.approx(api.load_policy("runs/a").act([1, 0, 0])[0], abs=1e-4)


@pytest.mark.parametrize(
    ("overrides", "status"),
    [(["--set", "stop.updates=5"], "finished"), pytest.param([], "solved", marks=pytest.mark.long)],
    ids=["briefly", "whole"],
)
def test_the_example_environment_trains(overrides, status):
    shutil.copytree(ROOT / "examples", ".", dirs_exist_ok=True)
    covey("train", "distracted.yaml", "--run-dir", "run", *overrides, timeout=3000)
    assert json.loads(Path("run/summary.json").read_text())["status"] == status


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_the_api_page(cluster):
    cluster.whole()
    cluster.until(lambda status: status["run"]["best_return"] is not None)
    output = run("bash", "-e", "-c", block("docs/api.md", "curl").replace(":8080", f":{cluster.dashboard_port}"))
    assert [text in output for text in ('"env_steps"', '"values"', ".safetensors")] == [True] * 3
    assert api.load_policy("best.safetensors").config.env.id == "toys:Reach-v0"
    script = block("docs/api.md", "PullPolicy").replace(":61000", f":{cluster.port}")
    assert re.match(r"update [1-9]\d* has \[.*policy", run(sys.executable, "-c", script))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], target


@pytest.mark.parametrize("path", sorted(ROOT.glob("docs/results/*.json")), ids=lambda path: path.stem)
def test_the_results_page_shows_every_seed_of_each_results_file(path):
    results, page = api.Results.model_validate_json(path.read_text()), (ROOT / "docs/results.md").read_text()
    (row,) = (line for line in page.splitlines() if f"(results/{path.name})" in line)
    assert ", ".join(f"{each.final.mean:,.0f}" for each in results.seeds) in row
    assert f"(results/{path.stem}.png)" in page


def test_the_results_page_shows_every_seed_of_the_suite():
    results = SuiteResults.model_validate_json((ROOT / "docs/results/suite/results.json").read_text())
    page = (ROOT / "docs/results.md").read_text()
    assert results.tasks
    assert not results.overrides
    for task in results.tasks:
        assert f"| `{task.name}` | {'; '.join(show_return(run.final.mean) for run in task.seeds)} |" in page


@pytest.mark.long
@pytest.mark.parametrize(
    ("page", "containing", "printed"),
    [
        ("python", "def on_event", r"step \d+: return"),
        ("python", "with covey.start", r"\.safetensors[\s\S]*interrupted"),
        ("demonstrations", "covey.record(", r"^-1\d\d"),
        ("demonstrations", "read_csv", "2 episodes of 4 steps"),
        ("migrating", "total_timesteps", r"\n[01] \d+"),
    ],
)
def test_the_python_guides(page, containing, printed):
    assert re.search(printed, run(sys.executable, "-c", block(f"docs/{page}.md", containing)))


def test_the_example_schedules_are_valid():
    Path("config.yaml").write_text(block("docs/schedules.md", "schedules:"))
    assert len(load_config("config.yaml").schedules) == 4


def test_the_page_for_newcomers_names_only_what_exists():
    ours = " ".join(row.split(" | ")[-1] for row in (ROOT / "docs/migrating.md").read_text().splitlines() if "|" in row)
    reference = (ROOT / "docs/reference.md").read_text()
    sections = dict(re.findall(r"^### (\w+)\n(.*?)(?=^### |\Z)", reference, re.M | re.S))
    named = re.findall(r"`(\w+)\.(\w+)[`(]", ours)
    assert len(named) > 80
    for owner, name in named:
        if owner in ("covey", "policy", "event"):
            assert hasattr({"covey": api, "policy": api.Policy, "event": api.Event}[owner], name), name
        else:
            assert f"| `{name}` |" in sections[owner] or f"#### {name}:" in sections[owner], (owner, name)

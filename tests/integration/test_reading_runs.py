"""A real run is read while it trains, and after its evolver is killed."""

import csv
import io
import json

import pytest
from harness import covey, wait_for

import covey as api


@pytest.mark.slow
def test_a_live_run_and_then_a_killed_one(cluster):
    evolver, *_ = cluster.whole()
    cluster.until(lambda _: True)
    run = api.open_run(cluster.run_dir)

    def evaluations():
        return run.metrics().query("name == 'eval/return_mean'")["value"].tolist()

    wait_for(lambda: len(evaluations()) >= 2, "two evaluations")
    assert (run.summary, "unfinished" in repr(run), bool(run.checkpoints)) == (None, True, True)
    cluster.until_more()
    seen = evaluations()
    evolver.kill()
    evolver.wait()

    kept = evaluations()
    assert kept[: len(seen)] == seen
    rows = csv.DictReader(io.StringIO(covey("metrics", run.path, "--metric", "eval/return_mean").stdout))
    assert [float(row["value"]) for row in rows] == kept
    (group,) = json.loads(covey("compare", cluster.folder, "--json").stdout)["groups"]
    (scored,) = group["runs"]
    assert (group["final"], scored["left_out"], scored["final"], scored["best"]) == (
        None,
        "unfinished",
        kept[-1],
        pytest.approx(max(kept)),
    )

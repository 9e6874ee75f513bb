import json
from pathlib import Path

import httpx
import pytest
from harness import covey, entry
from offline import SMALL

import covey as api
from common.config.loading import load_config


@pytest.mark.long
def test_a_killed_member_and_a_diverged_one_stall_nobody_and_mutations_reach_the_optimiser(cluster):
    # Sooner or later a member draws the last rate, at which it goes NaN at once.
    search = {"learning_rate": {"choice": [1e-3, 3e-3, 1e30]}, "n_step": {"uniform": [1, 3]}}
    overrides = {
        "evolution": {"method": "pbt", "population": 3, "scores": 1, "search": search},
        "evaluation.every_steps": 300,
    }
    evolver = cluster.evolver("toys:Reach-v0", overrides)
    cluster.worker("replay-server")
    learners = [cluster.worker("learner") for _ in range(3)]
    for _ in range(3):
        cluster.worker("actor")
    cluster.until(lambda status: any("diverged" in event["text"] for event in status["events"]), "a member to diverge")
    cluster.until_more("generation", 2)
    assert "diverged" in {each["cause"] for each in httpx.get(f"{cluster.url}/api/lineage").json()}

    learners[0].kill()
    cluster.until(lambda status: not entry(status, learners[0])["alive"])
    cluster.until_more("generation", 2)
    spare = cluster.worker("learner")
    cluster.until(lambda status: entry(status, spare).get("counters", {}).get("updates"))

    def rates_agree(status):
        live = {
            each["member"]: each["gauges"].get("learning_rate")
            for each in status["processes"]
            if each["alive"] and each["role"] == "learner"
        }
        return live == pytest.approx(
            {each["id"]: each["settings"]["algorithm.learning_rate"] for each in status["members"]}
        )

    generation = cluster.until(rates_agree)["run"]["generation"]
    evolver.kill()
    evolver.wait()
    cluster.evolver("toys:Reach-v0", overrides, "--resume")
    assert cluster.until(lambda _: True)["run"]["generation"] >= generation - 1
    cluster.until_more("generation", 2)
    cluster.until(rates_agree)


@pytest.mark.slow
def test_train_starts_a_population_that_shares_a_table_and_names_a_winner():
    evolution = {
        "method": "cem",
        "population": 3,
        "share_replay": True,
        "scores": 1,
        "search": {"tau": {"log_uniform": [0.01, 0.1]}},
    }
    limits = {"evaluation.every_steps": 400, "stop.env_steps": 3000, "replay.samples_per_insert": 16}
    result = api.train("toys:Reach-v0", "run", SMALL | limits | {"evolution": evolution})
    assert result.status == "finished"
    assert "starts again from member" in Path("run/logs/evolver.log").read_text()
    assert json.loads(covey("eval", "run", "--episodes", 100, "--json").stdout)["mean_return"] > -1.5
    winner = load_config("run/best.yaml")
    assert (winner.algorithm.tau, winner.evolution.population) == (api.load_policy("run").config.algorithm.tau, 1)

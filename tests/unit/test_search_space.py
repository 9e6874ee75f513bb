"""The default search space, and the searchable keys that lie outside the algorithm."""

import json
from pathlib import Path

import numpy as np
import pytest
from offline import Offline, spec_of, toy_config
from stage import Stage

from common.config import Config
from common.config.algorithms import ALGORITHMS
from common.config.consistency import config_warnings
from common.config.loading import load_config
from common.errors import InputError, MessageError
from common.policy.agents import Agents
from common.rpc.handlers import RefusalError
from common.runs.checkpoint import Checkpoint
from common.runs.directory import SavedCheckpoint
from common.runs.stored_config import write_best_config
from evolver.population.evolution import ExploitStep
from evolver.storage.planning import plan_run
from replay.buffer.limiter import RateLimiter

OUTSIDE = {
    "env.reward_scale": {"log_uniform": [0.1, 10]},
    "actor.noise_correlation": {"uniform": [0, 0.9]},
    "replay.samples_per_insert": {"uniform": [8, 64]},
}
PBT = {"evolution.method": "pbt"}


@pytest.mark.parametrize("name", [name for name, kind in ALGORITHMS.items() if not kind.only_imitates])
def test_pbt_alone_gives_a_population_with_ranges_around_the_defaults(name):
    config = load_config("Pendulum-v1", PBT | {"algorithm.name": name})
    assert {"algorithm.learning_rate", "algorithm.gamma"} < config.evolution.search.keys()
    for key, rule in config.evolution.search.items():
        assert rule.bounds[0] < config.value_of(key) < rule.bounds[1]
    assert (config.evolution.population, config.local_actors, config.evolution.scores) == (4, 4, 1)
    assert config.evolution.share_replay == (not config.needs.on_policy and name != "apex_sac")
    assert config.env.copies == (2 if config.evolution.share_replay else 8)
    assert not list(config_warnings(config))
    assert Config.model_validate_json(config.for_workers()).as_written() == config.as_written()


def test_the_default_space_follows_the_keys_that_are_given():
    given = {"algorithm.lr": 0.03, "algorithm.temperature": 0.2, "algorithm.tau": 0.9, "schedules.gamma.to": 0.9}
    search = load_config("Pendulum-v1", PBT | given).evolution.search
    assert search.keys() == {"algorithm.learning_rate", "algorithm.tau", "algorithm.n_step"}
    assert (search["algorithm.learning_rate"].bounds, search["algorithm.tau"].bounds) == ((0.01, 0.09), (0.3, 1))


@pytest.mark.parametrize("search", [{}, {"tau": {"uniform": [0.01, 0.1]}}])
def test_a_space_that_is_given_is_the_whole_space_and_keeps_the_tables_apart(search):
    evolution = load_config("Pendulum-v1", PBT | {"evolution.search": search}).evolution
    assert (len(evolution.search), evolution.share_replay, evolution.scores) == (len(search), False, 2)


def test_each_worker_is_told_its_members_own_value_and_older_ones_are_refused():
    stage = Stage(
        PBT | {"evolution.search": OUTSIDE, "evolution.population": 2, "evolution.share_replay": True},
        replays=0,
        learners=0,
        actors=0,
    )
    with pytest.raises(RefusalError, match=r"cannot search env\.reward_scale"):
        stage.join("learner", revision=4)
    for role in ("replay", "learner", "learner", "actor", "actor"):
        stage.join(role, revision=5)
    stage.gauges["replay-0"] = {"table_room": 1}
    stage.wait(2)
    own = [member.hyperparameters for member in stage.run.state.members]
    (table,) = stage.orders("replay-0").replay.tables
    assert dict(table.samples_per_insert) == {
        0: own[0]["replay.samples_per_insert"],
        1: own[1]["replay.samples_per_insert"],
    }
    for work in (stage.orders(name).actor for name in stage.live("actor")):
        assert work.noise_correlation == own[work.member]["actor.noise_correlation"]
    stage.run.set_hyperparameters({"env.reward_scale": 2}, 1)
    assert stage.orders("learner-1").learner.settings["env.reward_scale"] == 2


def test_readers_of_one_table_train_at_their_own_ratios():
    limiter = RateLimiter(10, min_size=0, slack=4)
    limiter.set_readers([0, 1])
    limiter.own_ratios = {1: 30}
    trained = [0, 0]
    while limiter.inserted < 1000:
        assert limiter.may_insert()
        limiter.count_insert(8)
        for reader in (0, 1):
            while limiter.may_sample(reader):
                limiter.count_sample(reader, 16)
                trained[reader] += 16
    assert trained == pytest.approx([10_000, 30_000], rel=0.01)


def test_a_member_trains_on_rewards_at_its_own_scale():
    bench = Offline("Reach", evolution={"population": 2, "search": OUTSIDE}).collect()
    batches = bench.batches()
    bench.member.retune(bench.config.with_hyperparameters({"env.reward_scale": 3}), {})
    np.testing.assert_allclose(bench.engine.prepare(batches)["reward"], 3 * batches["reward"])
    assert bench.member.checkpoint().description.config.env.reward_scale == 3


def test_agents_begin_to_hold_their_noise_when_they_are_told_to():
    agents = Agents.exploring(
        toy_config("Reach", actor__noise_correlation=0), spec_of("Reach"), np.random.default_rng(0)
    )

    def share_held():
        draws = []
        for _ in range(200):
            inputs = agents.inputs(np.arange(10), {})
            agents.take_outputs(inputs, {}, warm_up=False)
            draws.append(inputs["normal"].copy())
        return (np.diff(draws, axis=0) == 0).mean()

    assert share_held() == 0
    agents.noise_correlation = 0.6
    assert share_held() == pytest.approx(0.6, abs=0.05)


@pytest.mark.parametrize(
    ("key", "name", "reason"),
    [
        ("replay.samples_per_insert", "ppo", "reads each step once"),
        ("actor.noise_correlation", "impala", "cannot be held"),
        ("env.reward_scale", "apex_sac", "priorities with one scale"),
    ],
)
def test_a_key_that_would_have_no_effect_or_a_wrong_one_is_not_searched(key, name, reason):
    with pytest.raises(InputError, match=reason):
        load_config("Pendulum-v1", PBT | {"algorithm.name": name, "evolution.search": {key: OUTSIDE[key]}})


@pytest.mark.parametrize("key", OUTSIDE)
def test_those_keys_move_only_by_a_search(key):
    with pytest.raises(InputError, match="cannot be scheduled"):
        load_config("Pendulum-v1", {"schedules": {key: {"to": 0.5}}})
    with pytest.raises(MessageError, match="cannot change while a run trains"):
        Stage({}).run.set_hyperparameters({key: 0.5}, None)


def test_cem_draws_only_the_policy_and_takes_the_critics_from_the_best(tmp_path):
    elites = [Offline("Reach", seed=seed) for seed in (1, 2)]
    parents = [SavedCheckpoint(number + 1, number, 0, tmp_path / str(number)) for number in range(2)]
    for elite, parent in zip(elites, parents, strict=True):
        parent.path.write_bytes(elite.member.checkpoint().to_bytes())
    ExploitStep(2, "replaced", {}, parents, 0, 0).write(tmp_path / "child", elites[0].config)
    child, best = Checkpoint.read(tmp_path / "child"), elites[0].engine.state()
    changed = {key for key, array in child.trained_weights().items() if not np.array_equal(array, best[key])}
    assert changed == {key for key in child.trained if key.startswith("networks/policy.")} != child.trained.keys()


def started(overrides):
    plan = plan_run("Pendulum-v1", overrides, Path("run"))
    plan.write()
    return plan


def test_the_winners_config_trains_as_the_winner_did():
    plan = started(PBT)
    winner = plan.config.with_hyperparameters({"algorithm.gamma": 0.985, "algorithm.learning_rate": 1e-3})
    write_best_config(plan.directory, winner, plan.config.evolution.search)
    assert load_config(plan.directory.best_config).algorithm == winner.algorithm


def test_a_config_that_lists_every_key_keeps_its_evolution():
    config = load_config("Pendulum-v1", {"evolution": {"method": "cem", "scores": 2, "share_replay": False}})
    Path("whole.yaml").write_text(json.dumps(config.as_written()))
    assert load_config("whole.yaml").as_written() == config.as_written()


def test_an_empty_space_stays_empty_in_a_new_run_from_the_runs_config():
    plan = started(PBT | {"evolution.search": {}})
    assert load_config(plan.directory.config).evolution == plan.config.evolution
    plan_run(None, {}, Path("run"), resume=True).write()
    assert load_config(plan.directory.config).evolution == plan.config.evolution


def test_a_space_given_on_a_resume_replaces_the_default_one():
    started(PBT)
    own = {"evolution.search": {"tau": {"uniform": [0.01, 0.1]}}}
    assert plan_run(None, own, Path("run"), resume=True).config.evolution.search.keys() == {"algorithm.tau"}
    (note,) = plan_run(None, {"algorithm.lr": 1e-5}, Path("run"), resume=True).resolved.notes
    assert "learning_rate is in evolution.search" in note
    assert plan_run(None, {"evolution.search": {}}, Path("run"), resume=True).config.evolution.search == {}


def test_a_chosen_count_of_actors_serves_a_shared_table_with_all_its_copies():
    config = load_config("Pendulum-v1", PBT | {"actor.count": 1})
    assert (config.local_actors, config.env.copies) == (1, 8)

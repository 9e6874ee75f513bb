"""The defaults that `effort` chooses, and what they leave alone."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from gymnasium.spaces import Box, Discrete
from offline import Offline, spec_of
from stage import Stage

from actor.environments.gymnasium.spaces import describe
from common.config import Config
from common.config.consistency import config_warnings
from common.config.loading import load_config
from common.config.older_workers import refinements_in_use
from common.errors import InputError
from common.policy.agents import Agents
from common.runs.directory import RunDirectory
from common.runs.small_files import write_listed
from covey.scoring import checked_config
from evolver.storage.planning import plan_run
from learner.assembly import build_algorithm
from learner.networks.inputs import Normalizer

REFINEMENTS = [
    "algorithm.horizon_growth",
    "algorithm.anneal_share",
    "network.leaky_critics",
    "network.damp_sparse_inputs",
    "replay.recency",
]
AUTO = ["actor.noise_correlation"]


def pendulum(**overrides):
    return load_config("Pendulum-v1", {key.replace("__", "."): value for key, value in overrides.items()})


def started(overrides=None):
    plan = plan_run("Pendulum-v1", overrides or {}, Path("run"))
    plan.write()
    return plan


@pytest.mark.parametrize(
    ("name", "key"),
    [("sac", "replay.samples_per_insert"), ("dqn", "replay.samples_per_insert"), ("ppo", "algorithm.epochs")],
)
def test_more_effort_has_wider_networks_that_train_more(name, key):
    fast, balanced, thorough = (
        pendulum(effort=each, algorithm__name=name) for each in ("fast", "Balanced ", "thorough")
    )
    assert fast.network.hidden < balanced.network.hidden < thorough.network.hidden
    assert fast.value_of(key) < balanced.value_of(key) < thorough.value_of(key)
    assert balanced == pendulum(algorithm__name=name)


def test_a_key_that_is_given_wins_under_any_of_its_names():
    config = pendulum(effort="thorough", network__net_arch=[7], replay__samples_per_insert=None, algorithm__n_steps=9)
    assert (config.network.hidden, config.replay.samples_per_insert, config.algorithm.n_step) == ([7], None, 9)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"effort": "thorogh"}, "did you mean 'thorough'"),
        ({"effort": 3}, "effort"),
        ({"algorithm__effort": "fast"}, "effort, outside any section"),
        ({"actor__noise_correlation": 1}, r"^--set: actor.noise_correlation must be less than 1 \(got 1\)$"),
        ({"network__layer_norm": "maybe"}, "^--set: network.layer_norm.* must be true, false or auto"),
        ({"replay": 5}, "replay must hold keys"),
    ],
)
def test_a_mistake_is_named(overrides, message):
    with pytest.raises(InputError, match=message):
        pendulum(**overrides)


@pytest.mark.parametrize(
    ("overrides", "left_out"),
    [
        ({"algorithm__lr": 1e-3}, "algorithm.anneal_share"),
        ({"algorithm__anneal_updates": 5000}, "algorithm.anneal_share"),
        ({"schedules": {"lr": {"to": 0}}}, "algorithm.anneal_share"),
        ({"algorithm__discount": 0.9}, "algorithm.horizon_growth"),
        ({"schedules": {"gamma": {"to": 0.999}}}, "algorithm.horizon_growth"),
        ({"replay__sampler": "rank"}, "replay.recency"),
        ({"replay__start_from": "steps.dump"}, "replay.recency"),
    ],
)
def test_a_default_gives_way_to_a_key_that_it_would_work_against(overrides, left_out):
    config = pendulum(**overrides)
    assert refinements_in_use(config) == [key for key in REFINEMENTS + AUTO if key != left_out]
    assert not list(config_warnings(config))


def test_ppo_anneals_and_damps_sparse_inputs_except_in_self_play():
    assert refinements_in_use(pendulum(algorithm__name="ppo")) == [
        "algorithm.anneal_share",
        "network.damp_sparse_inputs",
    ]
    assert refinements_in_use(pendulum(algorithm__name="ppo", algorithm__lr=3e-4)) == ["network.damp_sparse_inputs"]
    assert refinements_in_use(load_config("tictactoe")) == []


def test_a_small_table_is_not_refused_for_the_default_warm_up():
    assert pendulum(replay__capacity=1500).replay.min_size <= 1500


def test_a_new_run_from_a_stored_config_derives_the_defaults_again():
    started()
    for overrides in ({"effort": "thorough"}, {"algorithm.name": "ppo"}, {"network.memory": "gru"}):
        assert load_config("run/config.yaml", overrides) == load_config("Pendulum-v1", overrides)


def test_a_run_from_before_these_defaults_resumes_without_them():
    older = Config.model_validate({"env": {"id": "Pendulum-v1"}, "effort": "legacy"})
    started()
    stored = older.as_written()
    del stored["effort"]
    for key in REFINEMENTS:
        section, name = key.split(".")
        del stored[section][name]
    directory = RunDirectory(Path("run"))
    write_listed(directory, directory.config, yaml.safe_dump(stored))
    assert plan_run(None, {}, Path("run"), resume=True).config.as_written() == older.as_written()
    assert load_config("run").as_written() == older.as_written()


@pytest.mark.parametrize("key", REFINEMENTS)
def test_a_default_that_was_added_after_a_run_began_stays_off_in_it(key):
    began = started().config
    section, name = key.split(".")
    directory = RunDirectory(Path("run"))
    stored = yaml.safe_load(directory.config.read_text())
    del stored[section][name], stored["derived"][key]
    write_listed(directory, directory.config, yaml.safe_dump(stored))
    assert began.value_of(key)
    assert not plan_run(None, {}, Path("run"), resume=True).config.value_of(key)


def test_a_run_of_a_preset_that_has_since_shrunk_resumes_with_its_own_values():
    tuned = {"algorithm": {"n_step": 10}, "network": {"hidden": [64, 64]}}
    earlier = {"env": {"id": "MountainCarContinuous-v0"}, "stop": {"env_steps": 50_000, "return": 90}} | tuned
    plan = plan_run(earlier, {"effort": "legacy"}, Path("run"))
    plan.write()
    resumed = plan_run("mountain-car-continuous", {}, Path("run"), resume=True)
    assert resumed.config.as_written() == plan.config.as_written()
    assert "keeps its own values of algorithm.n_step, network.hidden" in resumed.resolved.notes[0]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"algorithm.gamma": 0.9}, (None, 0.5)),
        ({"algorithm.lr": 1e-4}, (2, 0)),
        ({"algorithm.lr": 1e-4, "algorithm.anneal_share": 0.2}, (2, 0.2)),
        ({"schedules.gamma.to": 0.9, "algorithm.anneal_updates": 50}, (None, 0)),
        ({"algorithm.tau": 0.1}, (2, 0.5)),
    ],
)
def test_on_a_resume_too_a_default_gives_way_to_the_key_that_it_would_change(given, expected):
    started()
    plan = plan_run(None, given, Path("run"), resume=True)
    assert (plan.config.algorithm.horizon_growth, plan.config.algorithm.anneal_share) == expected
    assert len(plan.resolved.notes) == sum(not value for value in expected)


def test_scoring_carries_on_with_a_run_that_trains_the_same():
    Path("old.safetensors").write_bytes(Offline("gymnasium:Pendulum-v1").member.checkpoint().to_bytes())
    warm = {"checkpoint.start_from": str(Path("old.safetensors").resolve())}
    run = started(warm).directory
    checked_config(run, "Pendulum-v1", warm)
    with pytest.raises(InputError, match=r"has network\.damp_sparse_inputs"):
        checked_config(run, "Pendulum-v1", warm | {"network.damp_sparse_inputs": False})

    earlier = plan_run("CartPole-v1", {"algorithm.name": "dqn", "effort": "legacy"}, Path("dqn"))
    earlier.write()
    checked_config(earlier.directory, "CartPole-v1", {"algorithm.name": "dqn"})
    with pytest.raises(InputError, match=r"has network\.hidden .*; add --set effort=legacy, or choose another"):
        checked_config(earlier.directory, "CartPole-v1", {"algorithm.name": "dqn", "effort": "fast"})


def test_a_resume_keeps_the_effort():
    config = started({"effort": "fast"}).config
    assert plan_run(None, {}, Path("run"), resume=True).config.as_written() == config.as_written()
    with pytest.raises(InputError, match="effort thorough: it was trained with fast"):
        plan_run(None, {"effort": "thorough"}, Path("run"), resume=True)


def test_workers_get_the_same_config_and_those_of_the_first_release_only_its_keys():
    config = pendulum(effort="fast")
    assert Config.model_validate_json(config.for_workers()).as_written() == config.as_written()
    sent = json.loads(config.for_workers(first_release=True))
    assert "effort" not in sent
    assert not [
        key for key in [*REFINEMENTS, *AUTO, "network.layer_norm"] if key.split(".")[1] in sent[key.split(".")[0]]
    ]
    assert not config.newer_keys_in_use()


def test_the_learning_rate_falls_over_the_end_of_the_run_until_a_user_sets_it():
    annealed = {"algorithm.anneal_share": 0.5, "algorithm.learning_rate": 0.01, "algorithm.gamma": 0.99}
    stage = Stage({"stop.env_steps": 1000} | annealed)
    rates = []
    for steps in (400, 750, 999):
        stage.steps[0] = steps
        stage.wait()
        rates.append(stage.orders("learner-0").learner.current.get("algorithm.learning_rate"))
    assert rates == [None, pytest.approx(0.00525), pytest.approx(0.0005, abs=1e-4)]
    stage.run.set_hyperparameters({"learning_rate": 0.002}, None)
    assert dict(stage.orders("learner-0").learner.current) == {"algorithm.learning_rate": 0.002}


def test_the_horizon_grows_late_in_the_run():
    stage = Stage({"stop.env_steps": 1000, "algorithm.gamma": 0.9, "algorithm.horizon_growth": 5})
    discounts = []
    for steps in (500, 676, 810, 900):
        stage.steps[0] = steps
        stage.wait()
        discounts.append(stage.orders("learner-0").learner.current.get("algorithm.gamma"))
    assert discounts == [None, pytest.approx(0.94), pytest.approx(0.98), pytest.approx(0.98)]


def test_a_run_without_a_limit_keeps_its_learning_rate_and_its_horizon():
    stage = Stage({"stop.return": 1e9, "algorithm.anneal_share": 1, "algorithm.horizon_growth": 2})
    stage.steps[0] = 10**7
    stage.wait()
    assert not stage.orders("learner-0").learner.current


@pytest.mark.parametrize(("dimensions", "held"), [(1, 0.9), (2, 0.75), (6, 0)])
def test_noise_is_held_only_with_few_motors_unless_the_config_says_otherwise(dimensions, held):
    spec = spec_of("Reach")
    bounds = {"shape": (dimensions,), "low": (-1,) * dimensions, "high": (1,) * dimensions}
    spec = spec.changed(action=spec.action.model_dump() | bounds)
    random = np.random.default_rng(0)
    assert Agents.exploring(pendulum(), spec, random).noise_correlation == held
    assert Agents.exploring(pendulum(actor__noise_correlation=0.3), spec, random).noise_correlation == 0.3


@pytest.mark.parametrize(
    ("actions", "values", "is_normalized"), [(Box(-1, 1), 64, False), (Box(-1, 1), 65, True), (Discrete(2), 4, True)]
)
def test_auto_gives_critics_layer_norm_unless_a_few_values_steer_motors(actions, values, is_normalized):
    spec = describe(Box(-1, 1, (values,)), actions)

    def outputs(layer_norm):
        torch.manual_seed(0)
        critics = build_algorithm(pendulum(network__layer_norm=layer_norm), spec).critics
        return critics.network(torch.ones(1, values + spec.continuous))

    assert torch.equal(outputs("auto"), outputs(is_normalized))
    assert not torch.equal(outputs("auto"), outputs(not is_normalized))


@pytest.mark.parametrize(
    ("overrides", "recovers"),
    [
        ({}, True),
        ({"network__leaky_critics": False}, False),
        ({"effort": "legacy", "network__layer_norm": False}, False),
    ],
)
def test_a_critic_s_units_still_learn_once_every_input_switches_them_off(overrides, recovers):
    critics = build_algorithm(pendulum(**overrides), describe(Box(-1, 1, (3,)), Box(-1, 1))).critics.network
    torch.nn.init.constant_(critics.biases[1], -100)
    critics(torch.ones(1, 4)).sum().backward()
    assert critics.biases[1].grad.any() == recovers


@pytest.mark.parametrize(
    ("before", "after", "has_layer_norm", "is_warned"),
    [
        ({"effort": "legacy"}, {}, True, False),
        ({"effort": "legacy"}, {"network.layer_norm": "auto"}, True, False),
        ({}, {"effort": "legacy"}, False, False),
        ({}, {"network.layer_norm": True}, True, True),
    ],
)
def test_initial_weights_keep_their_layer_norm_unless_it_is_chosen(before, after, has_layer_norm, is_warned):
    Path("old.safetensors").write_bytes(Offline("gymnasium:Pendulum-v1", **before).member.checkpoint().to_bytes())
    plan = started({"checkpoint.start_from": "old.safetensors"} | after)
    assert plan.config.network.layer_norm is has_layer_norm
    assert plan.config.network.damp_sparse_inputs == plan.config.network.leaky_critics == (not before)
    assert any("trained with network.layer_norm false" in text for text in plan.warnings()) == is_warned
    assert plan_run(None, {}, Path("run"), resume=True).config.network.layer_norm is has_layer_norm


def test_an_input_that_is_mostly_zero_is_not_magnified_and_others_are_standardised_as_before():
    random = np.random.default_rng(0)
    contact = (random.random(20_000) < 0.01) * random.choice([-30.0, 30.0], 20_000)
    values = torch.tensor(np.stack([contact, random.normal(5, 3, 20_000), np.zeros(20_000)], axis=1))
    plain, damped = Normalizer(3), Normalizer(3, damps_sparse=True)
    for piece in values.split(3000):
        plain.observe(piece)
        damped.observe(piece)
    assert (plain(values)[:, 0].max(), damped(values)[:, 0].max()) == (5, pytest.approx(1, abs=0.01))
    assert torch.equal(plain(values)[:, 1:], damped(values)[:, 1:])


def test_weights_that_were_trained_without_damping_can_start_a_run_that_has_it():
    older = Offline("Reach", network__damp_sparse_inputs=False).collect()
    older.train(5)
    newer = Offline("Reach", network__damp_sparse_inputs=True)
    newer.engine.load_weights(older.engine.state())
    np.testing.assert_equal(newer.member.policy().variables, older.member.policy().variables)

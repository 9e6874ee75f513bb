"""What a sweep checks before its first trial."""

import sys
from pathlib import Path

import numpy as np
import pytest
import toys
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

import covey
from common.config.loading import load_config
from common.errors import InputError
from covey.sweeps.planning import plan_sweep
from covey.sweeps.space import parse_searches, read_space


class Sized(toys.Reach):
    def __init__(self, length, width):
        self.length = len(range(length))
        assert width < 10, "too wide"


def plan(space, overrides=None, source="pendulum", seeds=1):
    return plan_sweep(source, space, "out", overrides or {}, 3, seeds, 5, "median", "tpe")


def test_every_kind_of_key_gets_its_distribution():
    space = {
        "lr": {"loguniform": [1e-4, 1e-2]},
        "algorithm.n_step": {"uniform": [1, 5]},
        "network": {"hidden": [[32], (64, 64)], "layer_norm": [True, False], "activation": {"choice": ["elu", "tanh"]}},
        "replay.capacity": {"log_uniform": [1e4, 1e5]},
        "replay.samples_per_insert": [None, np.int64(8)],
        "env": {"kwargs": {"g": {"integer": [2, 10]}}},
    }
    planned = plan(space)
    assert planned.distributions == {
        "algorithm.lr": FloatDistribution(1e-4, 1e-2, log=True),
        "algorithm.n_step": IntDistribution(1, 5),
        "env.kwargs.g": IntDistribution(2, 10),
        "network.activation": CategoricalDistribution(["elu", "tanh"]),
        "network.hidden": CategoricalDistribution(["[32]", "[64, 64]"]),
        "network.layer_norm": CategoricalDistribution([True, False]),
        "replay.capacity": IntDistribution(10_000, 100_000, log=True),
        "replay.samples_per_insert": CategoricalDistribution([None, 8]),
    }
    config = planned.configs.config({"network.hidden": "[64, 64]", "env.kwargs.g": 3, "algorithm.lr": 0.005})
    assert (config.network.hidden, config.env.kwargs, config.algorithm.learning_rate) == ([64, 64], {"g": 3}, 0.005)
    assert not Path("out").exists()


def test_choices_that_python_takes_for_equal_stay_apart():
    rule = read_space({"env.kwargs.mode": [1, True, "1", 0, False]})["env.kwargs.mode"]
    assert [repr(rule.value(each)) for each in rule.extremes] == ["1", "True", "'1'", "0", "False"]


def test_a_key_is_given_only_to_the_algorithms_that_have_it():
    configs = plan({"algorithm.name": ["sac", "PPO"], "clip_range": [0.1, 0.3], "tau": [0.1, 0.5]}).configs
    point = {"algorithm.clip_range": 0.3, "algorithm.tau": 0.5}
    assert configs.config(point | {"algorithm.name": "PPO"}).algorithm.clip == 0.3
    assert configs.values(point | {"algorithm.name": "sac"}) == {"algorithm.name": "sac", "algorithm.tau": 0.5}


@pytest.mark.parametrize(
    ("space", "overrides"),
    [
        ({"burn_in": [1, 2], "network.memory": ["none", "gru"]}, {}),
        ({"network.memory": ["gru", "lstm"]}, {"algorithm.burn_in": 2}),
        ({"curiosity.strength": [0.1, 1], "curiosity.model": ["none", "forward"]}, {}),
        ({"rnd.bonus": [0, 0.1]}, {}),
        ({"env.kwargs.length": {"log_integer": [1, 9]}, "env.kwargs.width": [1, 2, 3]}, {"env.id": Sized}),
        ({"env.id": [toys.Reach, toys.Slide]}, {}),
    ],
)
def test_values_that_need_other_values_pass(space, overrides):
    assert len(plan(space, overrides).distributions) == len(space)


@pytest.mark.parametrize(
    ("space", "overrides", "message"),
    [
        ({}, {}, "nothing to search"),
        ({"algorithm.gama": [0.9], "burn_in": [1]}, {}, "unknown key algorithm.gama; did you mean 'gamma'"),
        ({"algorithm.name": ["sac", "ppo"], "gama": [0.9]}, {}, "unknown key algorithm.gama"),
        ({"clip": [0.1, 0.2]}, {}, "belongs to ppo"),
        ({"env.kwargs.gg": [1, 2]}, {}, "unexpected keyword argument 'gg'"),
        ({"env.kwargs.g": {"unifrom": [1, 2]}}, {}, "env.kwargs.g: .* did you mean 'uniform'"),
        ({"gamma": 0.9}, {}, "needs one rule"),
        ({"gamma": (0.9, 0.99)}, {}, "bounds or choices"),
        ({"gamma": {"normal": {"mean": 0.9}}}, {}, "no normal distribution"),
        ({"gamma": {"uniform": [0.9, 1.1]}}, {}, r"gamma must be less than or equal to 1 \(got 1.1"),
        ({"gamma": {"uniform": [0.9, 0.8]}}, {}, "the lower and then the higher"),
        ({"gamma": {"uniform": [0, float("nan")]}}, {}, "two finite numbers"),
        ({"gamma": {"uniform": [0, 10**400]}}, {}, "two finite numbers"),
        ({"gamma": {"log_uniform": [0, 1]}}, {}, "above 0"),
        ({"n_step": {"uniform": [1.5, 4]}}, {}, "valid integer"),
        ({"env.kwargs.g": {"integer": [1.5, 4]}}, {}, "whole numbers"),
        ({"env.kwargs.g": range(10**12)}, {}, "1 to 256 values"),
        ({"env.kwargs.g": [object()]}, {}, "a choice must be"),
        ({"network.hidden": [64, 64]}, {}, "twice; each choice of widths is a list"),
        ({"network.layer_norm": {"uniform": [0, 1]}}, {}, "not a number"),
        ({"algorithm.name": ["sac", "dqn"]}, {}, 'cannot be "dqn": dqn takes only discrete'),
        ({"env.kwargs.length": [1, 2], "env.kwargs.width": [11, 2]}, {"env.id": Sized}, "width cannot be 11.*too wide"),
        ({"env.kwargs.length": {"uniform": [1, 3]}}, {"env.id": Sized, "env.kwargs.width": 1}, "use the rule integer"),
        ({"gamma": [0.9], "algorithm": {"gamma": [0.8]}}, {}, "gives algorithm.gamma twice"),
        ({"lr": [0.1], "learning_rate": [0.2]}, {}, "the same key"),
        ({"gamma": [0.9]}, {"algorithm": {"gamma": 0.8}}, "--set fixes algorithm.gamma"),
        ({"gamma": [0.9]}, {"algorithm.discount": 0.8}, "the same key"),
        ({"gamma": [0.9]}, {"stop.env_step": 3}, "^--set: unknown key"),
        ({"seed": [1, 2]}, {}, "--seeds"),
        ({"network.memory_size": [8, 16]}, {}, "no effect, since network.memory is none"),
        ({"curiosity.strength": [0.1, 1]}, {}, "no effect, since curiosity is switched off"),
        ({"discrete_entropy": [0.1, 1]}, {}, "no effect, since the actions are continuous"),
        ({"replay.min_size": [10, 20]}, {"algorithm.name": "ppo"}, "no effect, since ppo has no replay"),
        ({"lr": [0.1, 0.2]}, {"evolution.search": {"lr": {"choice": [1]}}}, "no effect, since evolution.search"),
        ({"lr": [0.1, 0.2]}, {"schedules": {"lr": {"from": 0.1, "to": 0.01}}}, "no effect, since its schedule"),
        ({"env.kwargs.g": [1, 2]}, {"curriculum": [{"env": {"kwargs": {"g": 3}}}]}, "no effect, since every lesson"),
        ({"lr": [0.1]}, {"env.metrics.cost": "sum", "evaluation.best_by": "costs"}, "did you mean env/cost"),
    ],
)
def test_a_bad_space_is_refused_before_anything_is_written(space, overrides, message):
    with pytest.raises(InputError, match=message):
        covey.sweep("pendulum", space, "out", overrides)
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ({"trials": 0}, "trials must be"),
        ({"seeds": [1, 1]}, "different seeds"),
        ({"seeds": 1.5}, "seeds must be"),
        ({"pruner": "meedian"}, "did you mean 'median'"),
        ({"sampler": "grid"}, "choose from tpe, random"),
        ({"storage": "study.db"}, "must be a URL"),
        ({"storage": "sqlite://"}, "outlive the process"),
    ],
)
def test_a_bad_argument_is_refused(argument, message):
    with pytest.raises(InputError, match=message):
        covey.sweep("pendulum", {"gamma": [0.9]}, "out", **argument)
    assert not Path("out").exists()


def test_seeds_count_from_the_configs():
    assert plan({"gamma": [0.9]}, {"seed": 7}, seeds=2).seeds == [7, 8]
    assert plan({"gamma": [0.9]}, seeds=np.array([5, 3])).seeds == [5, 3]


def test_a_file_and_flags_say_the_same():
    Path("a space.yaml").write_text("algorithm:\r\n  lr: {log_uniform: [1e-4, 1e-2]}\r\nnetwork.hidden: [[8], [8, 8]]")
    flags = parse_searches(["lr={log_uniform: [1e-4, 1e-2]}", "network.hidden = [[8], [8,8]]"])
    assert read_space("a space.yaml") == read_space(flags)
    with pytest.raises(InputError, match="KEY=RULE"):
        parse_searches(["gamma"])
    with pytest.raises(InputError, match="twice"):
        parse_searches(["gamma=[1]", "algorithm.gamma=[0]"])


def test_the_best_config_reads_back_as_the_trials():
    configs = plan({"algorithm.name": ["ddpg", "ppo"], "network.hidden": [[8, 4]]}, {"env.kwargs.g": 2}).configs
    point = {"algorithm.name": "ddpg", "network.hidden": "[8, 4]"}
    Path("best.yaml").write_text(configs.as_yaml(point, seed=0))
    assert load_config("best.yaml").as_written() == configs.config(point).as_written()


def test_a_missing_optuna_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(InputError, match=r"pip install 'covey\[sweep\]'"):
        covey.sweep("pendulum", {"gamma": [0.9]})

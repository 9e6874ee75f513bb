"""What an environment gives is checked on every step, and `covey probe` finds what can be found."""

import random
import re

import numpy as np
import pytest
from offline import random_ticks, toy_config

from common.errors import InputError, RunError
from common.runs.summary import show_return
from covey.probe.probing import as_text, probe


def probed(toy, steps=200, **overrides):
    return probe(toy_config(f"quirks:{toy}", **overrides), steps, None, False)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"value": "np.ones(1, 'f')"}, r"observation has the shape \[1\]"),
        ({"value": "np.ones((1, 2), 'f')"}, r"observation has the shape \[1, 2\]"),
        ({"value": "0.5"}, r"observation has the shape \[\]"),
        ({"value": "[0.5, None]"}, r"observation is \[0.5, None\], which is not an array of numbers"),
        ({"value": "['0', '1']"}, "not an array of numbers"),
        ({"value": "[[0], [1, 1]]"}, "not an array of numbers"),
        ({"value": "np.array([0.25, 1])", "dtype": "int32"}, "observation holds 0.25, which the int32"),
        ({"value": "np.array([300, 1])", "dtype": "uint8"}, "observation holds 300, which the uint8"),
        ({"value": "[-1, 1]", "dtype": "bool"}, "observation holds -1, which the bool"),
        ({"what": "reward", "value": "np.array([1.0, 2])"}, r"the reward has 2 values, \[1.0, 2.0\]"),
        ({"what": "reward", "value": "None"}, "the reward is None"),
        ({"what": "reward", "value": "'1'"}, "the reward is '1'"),
        ({"what": "terminated", "value": "np.array([True, False])"}, r"terminated is \[True, False\]"),
        ({"what": "truncated", "value": "{}"}, "truncated is {}"),
        ({"what": "info", "value": "[1]"}, r"info is \[1\]"),
    ],
)
@pytest.mark.parametrize("at", [3, 10], ids=["midway", "last"])
def test_a_value_that_does_not_fit_is_refused_in_one_line_that_names_it_and_the_code(given, message, at):
    with pytest.raises(InputError, match=rf"^Gives.step\(\) \(.*quirks.py, line \d+\): .*{message}[^\n]*$"):
        probed("Gives", env__kwargs=given | {"at": at})


@pytest.mark.parametrize(
    "given",
    [
        {"value": "[1, 0]"},
        {"value": "np.array([0.0, 1.0])", "dtype": "int8"},
        {"value": "np.array([5.0, 0.1])"},
        {"what": "reward", "value": "np.ones(1)"},
        {"what": "reward", "value": "True"},
        {"what": "terminated", "value": "1"},
    ],
)
def test_a_value_that_loses_nothing_passes(given):
    assert not probed("Gives", env__kwargs=given)["problems"]


@pytest.mark.parametrize(
    ("toy", "overrides", "message"),
    [
        ("BareReset", {}, r"BareReset.reset\(\).* must return a pair"),
        ("Shop", {"curriculum": [{"until": {"steps": 5}}, {"env": {"kwargs": {"prize": 1}}}]}, "lesson 2: .*prize"),
        ("Grid", {"evaluation__env": {"kwargs": {"shape": [5, 5]}}}, "evaluation.env: it must have the spaces"),
        ("NoStep", {}, r"NoStep.step\(\).* must give observation, reward"),
        ("OldStep", {}, r"OldStep.step\(\).* 4 values"),
        ("OldStep", {"env__max_steps": 5}, r"OldStep.step\(\).* 4 values"),
        ("Gives", {"env__subprocess": True}, r"Gives.step\(\).* observation is None"),
        ("Gives", {"env__kwargs": {"what": "reward"}, "env__action_repeat": 4}, "the reward is None"),
        ("Gives", {"env__kwargs": {"at": 99}, "evaluation__env": {"kwargs": {"at": 2}}}, "^evaluation.env: Gives"),
    ],
)
def test_other_mistakes_are_named(toy, overrides, message):
    with pytest.raises(InputError, match=message):
        probed(toy, **overrides)


@pytest.mark.parametrize("in_subprocess", [False, True])
def test_an_environment_that_exits_fails_at_once(in_subprocess):
    with pytest.raises(RunError, match=r"the environment exited in step\(\).*quirks.py, line"):
        random_ticks("quirks:Quits", 31, copies=1, env__subprocess=in_subprocess)


@pytest.mark.parametrize(
    ("toy", "overrides", "problem"),
    [
        ("Robot", {}, "with one instance open, cannot make .*env.one_instance"),
        ("SharedWorld", {}, "its instances share state"),
        ("DoorsAtFirst", {}, r'info\["action_mask"\] is missing at some steps'),
        ("Quits", {}, "the environment exited"),
        ("Gives", {"env__kwargs": {"value": "[np.nan, 0]"}}, r"Gives.step\(\).*observation holds nan"),
        ("Side", {"algorithm__name": "ddpg"}, "ddpg takes only continuous actions"),
        ("Shop", {"env__metrics": {"cots": "sum"}}, "info has not held a number 'cots'.*did you mean 'cost'"),
    ],
)
def test_a_probe_finds_the_problem(toy, overrides, problem):
    assert re.search(f"problem .*{problem}", as_text(probed(toy, 1100, **overrides)))


@pytest.mark.parametrize(
    ("toy", "overrides"),
    [("Dice", {}), ("Robot", {"env__one_instance": True}), ("SharedWorld", {"env__subprocess": True})],
)
def test_a_probe_raises_no_false_alarm(toy, overrides):
    report = probed(toy, **overrides)
    assert (report["problems"], report["notes"]) == ({}, [])


def test_a_probe_shows_readings_metrics_small_returns_and_what_looks_odd():
    text = as_text(probed("Shop", env__kwargs={"price": 1e-6}))
    assert "observation [2] is read as a vector" in text
    assert "metric       env/cost 1.00e-05" in text
    assert "rewards      from 0.0 to 1.00e-06" in text
    assert "observation/noise never changed" in probed("Labelled")["notes"]
    assert "reaches 999" in probed("Gives", env__kwargs={"value": "[999, 1]"})["notes"][0]
    assert "drown" in probed("Gives", env__kwargs={"what": "reward", "value": "-1e4"})["notes"][0]
    assert "did you mean 'env/cost'" in probed("Shop", evaluation__best_by="cots")["notes"][0]
    assert "every reward was 0" in probed("Wages", env__kwargs={"wage": 0})["notes"][0]


def test_a_probe_of_a_slow_environment_stops_on_time():
    assert 0 < probe(toy_config("quirks:SlowAndEndless"), 10**6, None, False, seconds=0.1)["steps"] <= 6


def test_the_callers_global_generators_are_left_as_they_were():
    before = random.getstate(), np.random.get_state()[1].tolist()
    probed("Dice")
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before


@pytest.mark.parametrize(
    ("value", "shown"),
    [(0, "0.0"), (2e-5, "2.00e-05"), (-0.00123, "-0.00123"), (0.9645, "0.965"), (-1234.56, "-1,234.6")],
)
def test_returns_are_shown_with_significant_digits(value, shown):
    assert show_return(value) == shown

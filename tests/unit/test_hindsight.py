"""Windows that are given other goals must be what the environment would have given for those goals."""

import numpy as np
import pytest
import teaching
from offline import Offline, toy_config

from common.config.algorithms import ALGORITHMS
from common.config.algorithms.off_policy import OffPolicyConfig
from common.errors import InputError
from covey.local.inspection import check_environment
from covey.probe.probing import as_text, probe

GOAL, PLACE = "observation/desired_goal", "observation/achieved_goal"


def windows(task, ticks, n_step=3, trained=1, **kwargs):
    """Each sampled window's goal, the places and the rewards of its valid steps, and whether it terminated."""
    window = {"algorithm__n_step": n_step, "algorithm__sequence_length": trained}
    learner = Offline(f"teaching:{task}", env__kwargs=kwargs, replay__hindsight=True, **window)
    for _ in range(ticks // 7):  # so that episodes arrive in several chunks
        learner.collect(7)
    columns = {name: column.flatten(0, 1).numpy() for name, column in learner.batches(30).items()}
    for row, valid in enumerate(columns["valid"]):
        (goal,) = np.unique(columns[GOAL][row, valid])
        yield goal, columns[PLACE][row, valid, 0][1:], columns["reward"][row, valid][1:], columns["terminal"][row]


@pytest.mark.parametrize(("length", "trained"), [(6, 1), (700, 1), (700, 5)])
def test_every_reward_of_a_window_is_for_its_goal_and_its_steps_info(length, trained):
    sampled = list(windows("Walk", 800, trained=trained, length=length))
    for goal, places, rewards, terminal in sampled:
        np.testing.assert_allclose(rewards, (places == goal) - 1.0 - abs(places) / 1024)
        assert not terminal
    assert max(len(places) for _, places, _, _ in sampled) == trained + 2


def test_a_window_ends_where_it_reaches_its_goal_and_nowhere_else():
    sampled = list(windows("Arrive", 100))
    for goal, places, rewards, terminal in sampled:
        assert goal not in places[:-1]
        assert terminal == (places[-1] == goal)
        np.testing.assert_array_equal(rewards, (places == goal) - 1.0)
    assert {len(places) for _, places, _, terminal in sampled if terminal} == {1, 2, 3}


def test_four_goals_in_five_are_achieved_later_in_the_episode():
    sampled = list(windows("Walk", 200, n_step=6, farthest=10**6))
    others = [goal in places for goal, places, _, _ in sampled if abs(goal) <= 6]
    assert all(others)
    assert len(others) / len(sampled) == pytest.approx(0.8, abs=0.04)


@pytest.mark.parametrize("name", [name for name, kind in ALGORITHMS.items() if issubclass(kind, OffPolicyConfig)])
def test_every_replay_algorithm_learns_with_it(name):
    kwargs = {"continuous": ALGORITHMS[name].actions == "continuous"}
    settings = {"algorithm__name": name, "algorithm__gamma": 0.8, "replay__hindsight": True}
    learner = Offline("teaching:Arrive", env__kwargs=kwargs, **settings).collect()
    assert learner.score() < -2
    for _ in range(15):
        learner.train(100, collecting=3)
        if learner.score() > -1.4:  # the best is -1
            return
    pytest.fail(f"the return is still {learner.score()}")


def test_a_wrapper_that_changes_the_rewards_is_noticed():
    with pytest.warns(UserWarning, match="compute_reward gives -1 for a step whose reward was 0"):
        Offline("teaching:Arrive", env__wrappers="teaching:Unpaid", replay__hindsight=True).collect()


def test_an_environment_without_goals_or_their_reward_is_refused(monkeypatch):
    with pytest.raises(InputError, match="achieved_goal"):
        check_environment(toy_config("Reach", replay__hindsight=True))
    monkeypatch.delattr(teaching.Walk, "compute_reward")
    with pytest.raises(InputError, match="compute_reward"):
        check_environment(toy_config("teaching:Walk", replay__hindsight=True))


def test_the_probe_suggests_it_only_where_it_would_help():
    def suggests(env, **overrides):
        return "replay.hindsight" in as_text(probe(toy_config(env, **overrides), 200, None, False))

    assert suggests("teaching:Arrive")
    assert not suggests("teaching:Arrive", replay__hindsight=True)
    assert not suggests("toys:Reach-v0")

"""The parts that treat thousands of agents as arrays do what a loop over them would."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from actor.collection.statistics import Statistics
from actor.environments.interface import Outcome, Outcomes, Tick
from common.data.episode_rows import EpisodeRows


@given(st.lists(st.tuples(st.booleans(), st.lists(st.integers(-3, 9), unique=True))))
def test_episode_rows_behave_as_a_dict(changes):
    rows, expected, asked = EpisodeRows(), {}, np.arange(10, -5, -1)
    for count, (writes, numbers) in enumerate(changes):
        episodes = np.array(numbers, np.int64)
        if writes:
            rows.write(episodes, {"value": episodes + 100 * count})
            expected |= {number: number + 100 * count for number in numbers}
        else:
            rows.remove(episodes)
            expected = {number: value for number, value in expected.items() if number not in numbers}
        found = np.full(len(asked), -99)
        rows.read(asked, into={"value": found})
        assert (len(rows), found.tolist()) == (len(expected), [expected.get(number, -99) for number in asked])


def test_outcomes_by_column_give_the_same_statistics_as_a_list():
    cost = np.ma.array([1.0, 2.0, np.nan, 6.0], mask=[False, True, False, False])
    numbers = np.arange(4)
    outcomes = Outcomes(numbers, numbers > 1, numbers / 2, numbers + 1, np.array([1, 0, np.nan, 1]), {"cost": cost})
    assert outcomes[:2] == [Outcome(0, False, 0, 1, True, {"cost": 1}), Outcome(1, False, 0.5, 2, False, {})]
    assert outcomes[2].success is None
    for form in (outcomes, list(outcomes)):
        tick, statistics = Tick(None, outcomes=form), Statistics()
        assert statistics.add(tick.all_statistics()) == 1
        assert [(each.total, each.count) for each in statistics.take()] == [(7, 2)]
        assert statistics.first_left_out.endswith("it was nan")
        assert tick.terminated().tolist() == [False, False, True, True]

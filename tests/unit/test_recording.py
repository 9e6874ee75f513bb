"""Recording episodes, writing logs as episodes, and reading them back."""

from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
import teaching
import toys
from gymnasium import spaces
from offline import toy_config
from teaching import shown

import covey
from common.errors import InputError
from covey.demonstrations.for_runs import read_checked
from covey.local.inspection import check_environment

TORQUE = spaces.Box(-2, 2, (1,))


def log():
    """Two episodes of three steps, whose rows are interleaved. The first terminates."""
    x = np.arange(6.0)
    columns = {"trip": ["a", "b"] * 3, "x": x, "y": -x, "next_x": x + 2, "next_y": -x - 2, "torque": x / 4 - 1}
    return pd.DataFrame(columns | {"reward": x, "terminated": x == 4})


def write(table, out="shown", **fields):
    named = {"observations": ["x", "y"], "next_observations": ["next_x", "next_y"], "actions": "torque"}
    return covey.write_demonstrations(out, table, action_space=TORQUE, **named | {"episodes": "trip"} | fields)


def assert_same(first, second):
    assert len(first) == len(second) > 0
    for one, other in zip(first, second, strict=True):
        np.testing.assert_equal(one.columns, other.columns)
        assert one.ending == other.ending


def test_a_recording_is_in_the_environments_own_units():
    recorded = covey.record("toys:Reach-v0", teaching.reach, episodes=4, out="shown")
    assert_same(recorded, covey.read_demonstrations("shown"))
    assert recorded.returns == pytest.approx([0] * 4, abs=1e-5)
    for episode in recorded:
        assert (episode.observations.shape, episode.terminated) == ((4, 2), True)
        np.testing.assert_allclose(episode.actions, [teaching.reach(each) for each in episode.observations[:-1]], 1e-5)


def test_it_keeps_nested_spaces_masks_and_time_limits():
    for episode in covey.read_demonstrations(shown("Masked", 5)):
        assert episode.actions["levers"][0, 0] == 5 + np.flatnonzero(episode.masks[0, :4]).max()
        assert episode.actions["aim"][0, 0] == pytest.approx(episode.observations["nested"][0][0], abs=1e-6)
    (episode,) = covey.record("Pendulum-v1", "random", 1, "swung")
    assert (len(episode), episode.terminated, episode.truncated) == (200, False, True)


def test_the_same_seed_gives_the_same_episodes_and_a_folder_is_added_to():
    first, again = (covey.record("CartPole-v1", "random", 3, seed=4) for _ in range(2))
    assert_same(first, again)
    assert "had 3 episodes already" in again.notes[0]
    with pytest.raises(InputError, match="cannot add to shown"):
        covey.record("Pendulum-v1", "random", 1)
    assert len(covey.read_demonstrations("shown")) == 6


@pytest.mark.parametrize(("bad", "message"), [([9.0], "9"), ([np.nan], "nan"), ([0, 0], "shape"), (None, "Zero")])
def test_a_bad_action_names_its_episode_and_the_earlier_ones_are_kept(bad, message):
    calls = iter(range(1000))

    def policy(observation):
        return [0.0] if next(calls) < 403 else bad or 1 / 0

    with pytest.raises(InputError, match=f"(?i)episode 2, step 3: .*{message}"):
        covey.record("Pendulum-v1", policy, 5)
    assert covey.read_demonstrations("shown").steps == 400


def test_a_table_is_split_into_its_episodes():
    write(log())
    first, second = covey.read_demonstrations("shown")
    assert first.observations.tolist() == [[0, 0], [2, -2], [4, -4], [6, -6]]
    assert (first.actions.tolist(), first.rewards.tolist()) == ([[-1], [-0.5], [0]], [0, 2, 4])
    assert (first.terminated, second.terminated, second.rewards.tolist()) == (True, False, [1, 3, 5])


def test_arrays_lists_of_episodes_and_other_types_of_column_give_the_same():
    table = log()
    expected = write(table)
    assert_same(write(table.convert_dtypes(), "nullable"), expected)
    assert_same(write(table.set_axis(range(60, 0, -10)).astype({"terminated": int}), "indexed"), expected)
    assert_same(write([part for _, part in table.groupby("trip")], "listed"), expected)
    ordered = table.sort_values("trip", kind="stable")
    arrays = {
        "observations": ordered[["x", "y"]].to_numpy(),
        "next_observations": ordered[["next_x", "next_y"]].to_numpy().tolist(),
        "actions": ordered["torque"].to_numpy(),
        "rewards": ordered["reward"],
        "terminated": ordered["terminated"],
    }
    assert_same(covey.write_demonstrations("other", action_space=TORQUE, **arrays), expected)


def test_a_step_that_leads_nowhere_is_left_out_with_a_warning():
    with pytest.warns(UserWarning, match="1 of the episodes lose their last step"):
        assert list(map(len, write(log(), next_observations=None))) == [3, 2]


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("torque", 2.5, r"episode b, step 1: .*2\.5"),
        ("torque", np.nan, "episode b, step 1"),
        ("torque", "left", "episode b"),
        ("y", np.inf, "episode b, step 1"),
        ("reward", None, "episode b, step 1"),
        ("terminated", "no", "terminated: row 3 is 'no'"),
        ("trip", None, "row 3 has no value"),
    ],
)
def test_a_bad_value_is_named_and_nothing_is_written(column, value, message):
    table = log().astype({column: object})
    table.loc[3, column] = value
    with pytest.raises(InputError, match=message):
        write(table)
    assert not Path("shown").exists()


def test_a_log_without_ends_and_a_folder_that_has_episodes_are_mentioned():
    write(log())
    with pytest.warns(UserWarning, match="episode") as caught:
        write(log().drop(columns="terminated"), next_observations=None, episodes=None)
    assert "nothing marks where episodes end" in str(caught[0].message)
    assert "had 2 episodes already" in str(caught[-1].message)


def test_a_file_without_the_name_of_its_function_is_explained():
    with pytest.raises(InputError, match=r"as in bots\.py:NAME"):
        covey.record("Pendulum-v1", "bots.py")


def test_a_shuffled_log_keeps_each_steps_own_outcome():
    with pytest.warns(UserWarning, match="did not lead to the next row"):
        episodes = write(log()[::-1])
    assert episodes.steps == 6
    assert all((np.diff(each.observations[:, 0]) == 2).all() for each in episodes)
    assert [each.rewards[-1] for each in episodes if each.terminated] == [4]


def test_a_label_may_be_several_columns_and_nothing_need_follow_a_termination():
    table = log().assign(day=[1] * 6)
    table.loc[4, ["next_x", "next_y"]] = np.nan
    first, second = write(table, episodes=["day", "trip"])
    assert (first.observations[:, 0].tolist(), len(second)) == ([0, 2, 4, 4], 3)


@pytest.mark.parametrize(
    ("table", "fields", "message"),
    [
        (log().rename(columns={"terminated": "done"}).assign(truncated=False), {}, "done could mean"),
        (log().assign(crashed=False), {"terminated": ["terminated", "crashed"]}, "one flag in each row"),
        (log().assign(y=pd.Timestamp("2020-01-01")), {}, "cannot be put side by side: x float64, y datetime"),
        (log().rename(columns={"reward": "torque"}), {}, "several columns are named 'torque'"),
    ],
)
def test_an_odd_table_is_explained(table, fields, message):
    with pytest.raises(InputError, match=message):
        write(table, **fields)


def test_a_choice_that_is_no_whole_number_names_its_step():
    with pytest.raises(InputError, match=r"episode 0, step 1: action holds 0\.5"):
        covey.write_demonstrations("shown", action_space=spaces.Discrete(2), observations=[1, 2, 3], actions=[1, 0.5])


def test_what_is_ambiguous_or_missing_is_asked_for():
    with pytest.raises(InputError, match="done could mean terminated or truncated"):
        write(log().rename(columns={"terminated": "done"}))
    with pytest.raises(InputError, match="no column 'torq'; did you mean 'torque'"):
        write(log(), actions="torq")
    with pytest.raises(InputError, match="give env or action_space"):
        covey.write_demonstrations("shown", log(), observations="x", actions="torque")


def test_an_action_that_its_mask_forbids_is_refused():
    steps = {"observations": np.zeros((3, 1)), "actions": [0, 1], "masks": [[1, 1], [1, 0]]}
    with pytest.raises(InputError, match="episode 0, step 1: the action is one that its mask forbids"):
        covey.write_demonstrations("shown", action_space=spaces.Discrete(2), **steps)


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:40], lambda data: data[:-1] + b"\x7f"])
def test_a_damaged_file_names_its_episodes(damage):
    shown("Reach", 2)
    last = max(Path(shown("Reach", 3)).glob("episodes-*"))
    last.write_bytes(damage(last.read_bytes()))
    with pytest.raises(InputError, match="cut off or damaged, so episode 2 to episode 4 cannot be read"):
        covey.read_demonstrations("shown")


def test_other_spaces_or_missing_rewards_are_refused_for_a_run():
    def read(env, path, **overrides):
        config = toy_config(env, demonstrations__path=path, **overrides)
        return read_checked(config, check_environment(config).spec)

    covey.record(gymnasium.wrappers.RescaleAction(toys.Slide(), -3, 3), "random", 1, "wider")
    with pytest.raises(InputError, match="wider, episode 0: its action space is"):
        read("Slide", "wider")
    with pytest.raises(InputError, match="shown, episode 0: its observation is"):
        read("Tagged", shown("Reach", 1), algorithm__name="bc", actor__count=0)
    covey.write_demonstrations("bare", env=toys.Slide, observations=np.zeros((3, 2)), actions=np.zeros((2, 2)))
    with pytest.raises(InputError, match="bare, episode 0: it has no rewards"):
        read("Slide", "bare")
    assert read("Slide", "bare", algorithm__name="bc")[0].steps == 2


@pytest.mark.parametrize(("name", "steps"), [("steps", 392), ("memory-steps", 444)])
def test_a_replay_dump_is_read(name, steps):
    episodes = covey.read_demonstrations(Path(__file__).parents[1] / f"stored/0.1/{name}.safetensors")
    assert episodes.steps == steps
    if name == "steps":
        angle = np.arctan2(episodes[0].observations[:-1, 1], episodes[0].observations[:-1, 0])
        cost = angle**2 + 0.1 * episodes[0].observations[:-1, 2] ** 2 + 0.001 * episodes[0].actions[:, 0] ** 2
        np.testing.assert_allclose(episodes[0].rewards, -cost, atol=1e-4)


class TestMinari:
    @pytest.fixture(autouse=True)
    def minari(self, tmp_path, monkeypatch):
        monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
        return pytest.importorskip("minari")

    @pytest.mark.parametrize("toy", ["Reach", "Masked", "Picture"])
    def test_nothing_is_lost_on_the_way_there_and_back(self, minari, toy):
        recorded = covey.read_demonstrations(shown(toy, 3))
        path = recorded.to_minari("toys/expert-v0")
        assert minari.load_dataset("toys/expert-v0").total_steps == recorded.steps
        assert_same(covey.read_demonstrations("toys/expert-v0"), recorded)
        assert_same(covey.read_demonstrations(path), recorded)
        with pytest.raises(InputError, match="already has"):
            recorded.to_minari("toys/expert-v0")

    @pytest.mark.filterwarnings("ignore::UserWarning")
    def test_a_dataset_that_minari_wrote_is_read_unless_it_is_cut_off(self, minari):
        steps = {"observations": np.eye(3, dtype=np.float32), "actions": np.float32([[1.5], [-2]]), "rewards": [3, 4]}
        buffer = minari.data_collector.EpisodeBuffer(**steps, terminations=[False] * 2, truncations=[False, True])
        minari.create_dataset_from_buffers("swings-v0", [buffer], "Pendulum-v1")
        (episode,) = covey.read_demonstrations("swings-v0")
        np.testing.assert_equal({name: getattr(episode, name) for name in steps}, steps)
        assert episode.truncated

        file = Path("minari/swings-v0/data/main_data.hdf5")
        file.write_bytes(file.read_bytes()[:3000])
        with pytest.raises(InputError, match=r"swings-v0, episode 0: .* cut off"):
            covey.read_demonstrations("swings-v0")
        with pytest.raises(InputError, match="minari download"):
            covey.read_demonstrations("nobody/swings-v0")

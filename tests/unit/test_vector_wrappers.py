"""Vector environments under wrappers, and those that keep Gymnasium's rules only in part."""

from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import pytest
import vectors
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, VectorWrapper
from gymnasium.wrappers import vector as wrappers
from test_vector import decide, needs_modes, outcomes, play, said, section, stored

from actor.environments import open_environment
from actor.environments.gymnasium import handover
from common.config.environments import GymnasiumConfig
from common.errors import InputError


@pytest.fixture
def named(monkeypatch):
    def name(maker, **keys):
        monkeypatch.setitem(handover.handed, "own", maker)
        return GymnasiumConfig(id="own", **keys)

    return name


def assert_counts_up(ticks, column=2):
    seen = {}
    for rows in (rows for tick in ticks for rows in (tick.ended, tick.deciding) if rows):
        for episode, observation in zip(rows.episodes, rows.observed["observation"], strict=True):
            seen.setdefault(episode, []).append(observation[column])
    assert all(each == list(range(len(each))) for each in seen.values())
    assert not said(ticks, "problems")


class Clock(VectorWrapper):
    """Observes each copy's age. Like most wrappers, it knows nothing of `reset_mask`."""

    def reset(self, **arguments):
        self.age = np.zeros(self.num_envs)
        self.done = np.zeros(self.num_envs, bool)
        observation, info = self.env.reset(**arguments)
        return np.c_[observation[:, :3], self.age], info

    def step(self, actions):
        observation, reward, terminated, truncated, info = self.env.step(actions)
        self.age = np.where(self.done, 0, self.age + 1)
        self.done = terminated | truncated
        return np.c_[observation[:, :3], self.age], reward, terminated, truncated, info


@pytest.mark.parametrize(("wrapper", "column"), [(Clock, 3), (wrappers.NormalizeObservation, 2)])
def test_single_copies_are_not_reset_through_a_wrapper_that_has_its_own_reset(named, wrapper, column):
    _, ticks = play(named(lambda num_envs: wrapper(vectors.batch(num_envs)), max_steps=3))
    assert len(outcomes(ticks)) > 20
    assert_counts_up(ticks, column)


def test_infos_in_a_list_are_read():
    expected = stored(section("batch"))
    assert stored(section("batch", wrappers=["DictInfoToList"])) == expected


def test_actions_are_scaled_to_the_bounds_that_a_vector_wrapper_clips_to(named):
    env = named(lambda num_envs: gymnasium.make_vec("Pendulum-v1", num_envs), wrappers=["ClipAction"])
    with closing(open_environment(env, 2)) as environment:
        assert list(environment.spec.action.high) == [2]


@pytest.mark.filterwarnings("ignore:.*autoreset_mode")
def test_a_final_observation_that_a_wrapper_has_not_changed_is_not_used(named):
    def make(num_envs):
        return wrappers.TransformObservation(vectors.Trails(num_envs, "same_step", declares=False), lambda x: x + 1000)

    _, ticks = play(named(make))
    assert min(tick.ended.observed["observation"].min() for tick in ticks if tick.ended) >= 1000
    assert "TransformObservation" in said(ticks, "doubts")


def test_a_final_observation_may_be_one_tensor(named):
    class Flat(vectors.Tensors):
        def __init__(self, num_envs):
            super().__init__(num_envs)
            self.single_observation_space = self.inner.single_observation_space

        def reset(self, seed=None, options=None):
            return super().reset()[0]["policy"], {}

        def step(self, actions):
            observation, reward, terminated, truncated, info = super().step(actions)
            final = info["final_obs"]["policy"].clone().requires_grad_()
            return observation["policy"], reward.int(), terminated.long(), truncated.float(), {"final_obs": final}

    assert stored(named(Flat)) == stored(section("Trails", kwargs={"mode": "same_step"}))


def test_a_mask_may_be_a_tuple_with_a_batch_for_each_branch(named):
    class Branches(vectors.Trails):
        def __init__(self, num_envs):
            super().__init__(num_envs)
            self.single_action_space = spaces.MultiDiscrete([3, 2])

        def action_masks(self):
            return np.tile([1, 0, 1], (self.num_envs, 1)), np.tile([0, 1], (self.num_envs, 1))

    for copies in (2, 3):
        _, (tick,) = play(named(Branches), 0, copies)
        assert tick.deciding.observed["mask"].tolist() == [[True, False, True, False, True]] * copies


class Unseeded(vectors.Trails):
    def reset(self):
        observation, info = super().reset()
        observation[:, 3] = self.np_random.random(self.num_envs)
        return observation, info


@pytest.mark.parametrize("wrapped", [[], [{"name": "ClipReward", "kwargs": {"max_reward": 1.0}}]])
def test_one_whose_reset_takes_no_seed_is_seeded_all_the_same(named, wrapped):
    with closing(open_environment(named(Unseeded, wrappers=wrapped), 3)) as environment:
        first, other, again = (environment.reset(seed).deciding.observed["observation"] for seed in (1, 2, 1))
    assert (first == again).all()
    assert (first != other).any()


def test_one_that_never_resets_by_itself_must_follow_the_reset_mask(named):
    class Deaf(vectors.Trails):
        def reset(self, seed=None, options=None):
            return super().reset()

    _, ticks = play(named(Deaf, kwargs={"mode": "disabled"}))
    assert said(ticks, "doubts").count("changed the observations of other copies") == 1
    _, ticks = play(section("Trails", kwargs={"mode": "disabled"}))
    assert not said(ticks, "doubts")
    with pytest.raises(InputError, match=r"takes no options.*reset_mask"):
        play(named(Unseeded, kwargs={"mode": "disabled"}))


@needs_modes
@pytest.mark.long
def test_processes_without_shared_memory_do_not_reset_twice(named):
    env = named(lambda: AsyncVectorEnv([partial(vectors.single, 2)] * 2, shared_memory=False, context="spawn"))
    with closing(open_environment(env, 2)) as environment:
        ticks = []
        for seed in range(4):  # as in evaluations, each reset follows an ending
            ticks.append(environment.reset(seed, episodes=2))
            while len(ticks[-1].deciding.episodes):
                ticks.append(environment.step(decide(environment.spec, ticks[-1].deciding)))
    assert_counts_up(ticks)

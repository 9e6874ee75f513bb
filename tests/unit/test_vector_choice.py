"""`env.vector: auto` must never change the task, or refuse a config that ordinary copies can play."""

import sys
from contextlib import closing

import cloudpickle
import gymnasium
import numpy as np
import pytest
import vectors
from gymnasium.envs.classic_control.cartpole import CartPoleEnv, CartPoleVectorEnv
from gymnasium.envs.registration import EnvSpec as Registration

from actor.environments import open_environment
from actor.environments.gymnasium import handover
from common.config.environments import GymnasiumConfig
from common.config.loading import load_config
from covey.local.objects import pack_for_actors


class Poles(CartPoleVectorEnv):
    """CartPole's vector form, with one change."""

    metadata = CartPoleVectorEnv.metadata | {"autoreset_mode": "NextStep"}  # which Gymnasium 1.0 does not declare
    change = None

    def reset(self, *, seed=None, options=None):
        self.gravity = 12 if self.change == "gravity" else 9.8
        return super().reset(seed=seed + 1000 * self.change.startswith("other draws"), options=options)

    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        if self.change == "raises":
            raise NotImplementedError("step")
        if self.change.endswith("reward"):
            reward = reward / 2
        if self.change.endswith("ending"):
            terminated = terminated | (self.steps == 5)
        return observation, reward, terminated, truncated, info


class NoisyPole(CartPoleEnv):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + self.np_random.normal(), *rest


class NoisyPoles(CartPoleVectorEnv):
    metadata = Poles.metadata

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward - self.np_random.normal(size=self.num_envs), *rest


def first_note(monkeypatch, single, vector):
    registration = Registration("Both-v0", single, vector_entry_point=vector, max_episode_steps=500)
    monkeypatch.setitem(gymnasium.registry, "Both-v0", registration)
    with closing(open_environment(GymnasiumConfig(id="Both-v0"), 2)) as environment:
        return next(note for note in environment.reset(0).notes if note.startswith("env.vector"))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("none", "in its vector form"),
        ("other draws", "in its vector form"),
        ("gravity", "gives other observations"),
        ("reward", "gives other rewards"),
        ("ending", "gives other endings"),
        ("other draws, reward", "the mean reward"),
        ("other draws, ending", "the mean length"),
        ("raises", "did not pass a trial: NotImplementedError"),
    ],
)
def test_a_vector_form_that_plays_another_task_is_not_chosen(monkeypatch, change, cause):
    monkeypatch.setattr(Poles, "change", change)
    assert cause in first_note(monkeypatch, CartPoleEnv, Poles)


def test_noise_of_the_same_kind_is_the_same_task(monkeypatch):
    assert "in its vector form" in first_note(monkeypatch, NoisyPole, NoisyPoles)


def either(num_envs=None):
    return vectors.single() if num_envs is None else vectors.batch(num_envs)


@pytest.mark.parametrize(
    ("maker", "keys", "is_vector"),
    [
        (either, {}, True),
        (either, {"vector": "never"}, False),
        (either, {"action_repeat": 2}, False),
        (either, {"wrappers": ["TimeAwareObservation"]}, False),
        (lambda num_envs=2: vectors.batch(num_envs), {"wrappers": ["FlattenObservation"]}, True),
    ],
)
def test_a_factory_of_either_kind_gives_ordinary_copies_if_the_config_needs_them(monkeypatch, maker, keys, is_vector):
    monkeypatch.setitem(handover.handed, "own", maker)
    with closing(open_environment(GymnasiumConfig(id="own", **keys), 3)) as environment:
        assert (environment.is_vector, len(environment.reset(0).deciding.episodes)) == (is_vector, 3)


def test_a_vector_entry_point_of_the_script_goes_to_the_actors(monkeypatch):
    registration = Registration("Script-v0", vector_entry_point="__main__:Scripted")
    monkeypatch.setitem(gymnasium.registry, "Script-v0", registration)
    monkeypatch.setattr(handover, "handed", {})
    versions = []
    for limit in (3, 4):
        scripted = type("Scripted", (vectors.Trails,), {"__module__": "__main__", "most": np.int64(limit)})
        monkeypatch.setattr(sys.modules["__main__"], "Scripted", scripted, raising=False)
        config = load_config("Script-v0")
        _, pickles = cloudpickle.loads(pack_for_actors(config))
        assert cloudpickle.loads(pickles["Script-v0"]).vector_entry_point.most == limit
        versions.append(config.env.version)
    assert versions[0] != versions[1]

import itertools
import random
import statistics
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium import spaces

from actor.collection.pace import Stream
from actor.environments.gymnasium.spaces import describe
from common.policy.agents import Agents
from common.policy.noise import Noise, random_actions
from learner.networks.distributions import SquashedGaussian

SPEC = describe(spaces.Box(0, 1, (1,)), spaces.Tuple([spaces.Box(-1, 1, (2,)), spaces.Discrete(3)]))


class Accumulator:
    """Its state sums what it has observed, and it echoes its other inputs."""

    warm_up = False

    def run(self, inputs):
        steps = inputs["previous_discrete"] + 1
        return {
            "next_state": inputs["state"] + inputs["observation"],
            "continuous": inputs["normal"],
            "discrete": steps,
        }


def test_memory_and_noise_follow_agents_that_come_go_and_decide_at_different_ticks():
    rng, agents = random.Random(0), Agents(SPEC, 1, Noise(SPEC, np.random.default_rng(0), 0.75), deterministic=False)
    steps, last_noise, kept, fresh = {}, {}, [], iter(range(1, 10**6))
    for _ in range(3000):
        while len(steps) < 5:
            steps[next(fresh)] = 0
        deciding = sorted(steps) if rng.random() < 0.5 else rng.sample(sorted(steps), rng.randint(1, 5))
        foreseen = agents.memory(np.array(deciding))
        decisions = agents.act(Accumulator(), np.array(deciding), {"observation": np.float32(deciding)[:, None]})
        np.testing.assert_array_equal(foreseen["state"], decisions["state"])
        np.testing.assert_array_equal(foreseen["previous_discrete"] + 1, decisions["discrete"])
        assert decisions["state"][:, 0].tolist() == [agent * steps[agent] for agent in deciding]
        assert decisions["discrete"][:, 0].tolist() == [steps[agent] for agent in deciding]
        for agent, noise in zip(deciding, decisions["continuous"].tolist(), strict=True):
            kept += [noise == last_noise[agent]] if agent in last_noise else []
            steps[agent], last_noise[agent] = steps[agent] + 1, noise
        if rng.random() < 0.1:
            agents.forget([gone := rng.choice(sorted(steps))])
            del steps[gone]
    assert np.mean(kept) == pytest.approx(0.75, abs=0.02)


def test_warm_up_actions_are_legal_and_carry_their_true_probability():
    mask = np.tile([True, False, True], (500, 1))
    actions = random_actions(SPEC, Noise(SPEC, np.random.default_rng(0)).draw(500), mask)
    assert set(actions["discrete"].ravel()) == {0, 2}
    density = SquashedGaussian(torch.zeros(500, 2), torch.zeros(500, 2)).log_prob(torch.tensor(actions["pre_squash"]))
    np.testing.assert_allclose(actions["log_prob"], density.numpy() - np.log(2), atol=1e-4)


def test_messages_grow_unless_replay_holds_the_actor_back():
    chunker, sizes = SimpleNamespace(steps=0), []
    collector = SimpleNamespace(chunker=chunker, take=lambda: None)

    def send(*_):
        sizes.append(chunker.steps)
        chunker.steps = 0

    pace, source = Stream(collector, send, 64, 500), SimpleNamespace(current=lambda: "policy")
    always, mostly = itertools.repeat(True), itertools.cycle([False, True, True, True])
    for room, is_link, size in ((always, False, 500), (mostly, False, 64), (mostly, True, 500)):
        writer, sizes[:] = SimpleNamespace(has_room=room.__next__, waits_for_link=lambda is_link=is_link: is_link), []
        while len(sizes) < 100:
            if pace.next_policy(writer, source):
                chunker.steps += 1
        assert statistics.mode(sizes[50:]) == size

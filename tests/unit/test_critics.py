"""Every kind of critic, in every algorithm that learns Q."""

import itertools

import pytest
import torch
from gymnasium import spaces
from offline import Offline, toy_config

from actor.environments.gymnasium.spaces import describe
from common.errors import InputError
from learner.assembly import build_algorithm
from learner.export.deploy import load_deployed, to_onnx
from learner.networks.heads import Action

KINDS = ("categorical", "quantile")


@pytest.mark.parametrize("critic", KINDS)
@pytest.mark.parametrize("name", ["sac", "apex_sac", "dqn", "ddpg"])
def test_it_finds_the_true_value(name, critic):
    settings = {"algorithm__gamma": 0.9, "algorithm__tau": 0.2, "algorithm__learning_rate": 0.01}
    settings |= {"algorithm__temperature": 0} if "sac" in name else {}
    offline = Offline(
        "Constant", env__kwargs__discrete=name == "dqn", algorithm__name=name, algorithm__critic=critic, **settings
    )
    assert offline.collect(100).train(300).metrics["q"] == pytest.approx(10, abs=0.5)


@pytest.mark.parametrize("critic", KINDS)
@pytest.mark.parametrize(("name", "hybrid", "target"), [("sac", True, 0.75), ("dqn", False, 0.9)])
def test_it_learns_masked_branches_and_exports(name, hybrid, target, critic):
    offline = Offline("Masked", env__kwargs__hybrid=hybrid, algorithm__name=name, algorithm__critic=critic).collect()
    assert offline.score() < target
    while offline.score() < target:
        assert offline.engine.updates < 1500
        offline.train(100, collecting=3)
    assert to_onnx(load_deployed(offline.member.checkpoint(), None, unity=False))


@pytest.mark.parametrize("critic", ["scalar", *KINDS])
def test_q_of_a_policys_probabilities_is_the_expectation_over_its_joint_actions(critic):
    sac = Offline("Masked", algorithm__critic=critic).algorithm
    state, aim = torch.randn(5, sac.trunk.size), torch.rand(5, 1)
    levers, bits = torch.rand(5, 4).softmax(1), torch.rand(5, 2).softmax(1)
    expected = 0
    for lever, bit in itertools.product(range(4), range(2)):
        one_hot = sac.trunk.one_hot(torch.tensor([[lever, bit]] * 5))
        expected += levers[:, lever] * bits[:, bit] * sac.critics(state, Action(aim, one_hot))
    torch.testing.assert_close(sac.critics(state, Action(aim, torch.cat([levers, bits], 1))), expected)


@pytest.mark.parametrize("critic", ["scalar", *KINDS])
def test_per_choice_gives_the_q_of_each_choice(critic):
    dqn = Offline("Constant", env__kwargs__discrete=True, algorithm__name="dqn", algorithm__critic=critic).algorithm
    state = torch.randn(5, dqn.trunk.size)
    one_by_one = [dqn.critics(state, Action(None, row.expand(5, -1))) for row in torch.eye(*dqn.spec.branches)]
    torch.testing.assert_close(dqn.critics.per_choice(state), torch.stack(one_by_one, 2))


def test_quantile_critics_learn_the_spread_and_tqcs_target_leaves_out_its_top():
    settings = {"algorithm__gamma": 0, "algorithm__quantiles": 5, "algorithm__huber_delta": 0.01}
    offline = Offline("Constant", algorithm__name="tqc", algorithm__dropped_quantiles=1, algorithm__tau=0.1, **settings)
    offline.collect()
    torch.manual_seed(0)
    for _ in range(60):
        batches = offline.batches(10)
        batches["reward"].uniform_(0, 1)
        offline.engine.update(batches)
    tqc, state, action = (
        offline.algorithm,
        offline.algorithm.features(offline.first_batch()).trained[:1],
        torch.zeros(1, 1),
    )
    quantiles = tqc.target_critics.quantiles(state, Action(action))
    assert quantiles[0, 0].tolist() == pytest.approx([0.1, 0.3, 0.5, 0.7, 0.9], abs=0.07)
    assert tqc.target_critics.pessimistic(state, Action(action)).mean().item() == pytest.approx(0.4, abs=0.05)


def test_a_categorical_critic_refuses_more_joint_actions_than_it_can_list():
    spec = describe(spaces.Box(-1, 1, (2,)), spaces.MultiBinary(9))
    with pytest.raises(InputError, match=r"at most 256 combinations.*use algorithm.critic: quantile"):
        build_algorithm(toy_config("Reach", algorithm__critic="categorical"), spec)

"""DQN's dueling and distributional heads, against their definitions."""

import itertools

import pytest
import torch
from offline import Offline, toy_config

from common.config.loading import load_config
from common.data.spaces import Space
from common.data.spec import EnvSpec
from common.errors import InputError
from learner.assembly import build_algorithm
from learner.networks.heads import Action

KINDS = {"scalar": {}, "categorical": {"algorithm__atoms": 7}, "quantile": {"algorithm__quantiles": 7}}
DUELING = {"algorithm__name": "dqn", "algorithm__dueling": True}
BRANCHES = Space(kind="categories", shape=(2,), dtype="int32", sizes=(3, 2), starts=(0, 0))
ACTIONS = list(itertools.product(range(3), range(2)))


def dueling(kind):
    config = toy_config("Constant", algorithm__critic=kind, **DUELING, **KINDS[kind])
    torch.manual_seed(0)
    return build_algorithm(config, EnvSpec(observation=Space(kind="box", shape=(3,)), action=BRANCHES, masked=True))


def q_of(dqn, states, action):
    return dqn.critics(states, Action(None, dqn.trunk.one_hot(torch.tensor([action] * len(states)))))


@pytest.mark.parametrize("kind", KINDS)
@torch.no_grad()
def test_q_is_the_value_plus_each_branchs_centred_advantage(kind):
    dqn, states = dueling(kind), torch.randn(5, 3)
    value = dqn.critics.network.value(states)
    first, second = dqn.critics.network.advantage(states).unflatten(2, (5, -1)).split([3, 2], dim=2)
    for a, b in ACTIONS:
        outputs = value + first[:, :, a] - first.mean(2) + second[:, :, b] - second.mean(2)
        expected = outputs.mean(2)
        if kind == "categorical":
            expected = ((outputs + dqn.critics.prior).softmax(2) * dqn.critics.atoms()).sum(2)
        torch.testing.assert_close(q_of(dqn, states, (a, b)), expected)


@pytest.mark.parametrize("kind", KINDS)
@torch.no_grad()
def test_the_greedy_action_is_the_best_legal_one(kind):
    dqn, states, mask = dueling(kind), 3 * torch.randn(200, 3), torch.rand(200, 5) < 0.5
    mask[:, 0] |= ~mask[:, :3].any(1)
    mask[:, 3] |= ~mask[:, 3:].any(1)
    for parameter in dqn.critics.parameters():
        parameter.mul_(4)  # so that a categorical critic's branches interact
    legal = torch.stack([mask[:, a] & mask[:, 3 + b] for a, b in ACTIONS], dim=1)
    q = torch.stack([q_of(dqn, states, action).mean(0) for action in ACTIONS], dim=1).where(legal, -torch.inf)
    a, b = dqn.choices(states, mask).greedy().unbind(1)
    torch.testing.assert_close(q[range(200), 2 * a + b], q.amax(1))


@torch.no_grad()
def test_shrinking_the_values_scales_both_streams():
    dqn, states = dueling("scalar"), torch.randn(5, 3)
    before = q_of(dqn, states, (1, 0))
    dqn.shrink_values(0.1)
    torch.testing.assert_close(q_of(dqn, states, (1, 0)), before / 10)


@pytest.mark.parametrize("kind", ["scalar", "quantile"])  # test_train.py has the third, through the daemons
def test_it_learns_with_masks(kind):
    learner = Offline("Masked", env__kwargs__hybrid=False, algorithm__critic=kind, **DUELING, **KINDS[kind]).collect()
    assert learner.score() < 0.9
    learner.train(300, collecting=3)
    assert learner.score() > 0.9


def test_the_usual_names_are_taken_or_explained():
    def dqn(**keys):
        return load_config("CartPole-v1", {"algorithm": {"name": "dqn"} | keys}).algorithm

    assert dqn(distributional=True, num_atoms=11) == dqn(critic="categorical", atoms=11)
    assert dqn(distributional=False) == dqn()
    assert dqn(distributional="quantile").critic == "quantile"
    for keys, advice in [({"name": "c51"}, "critic to categorical"), ({"head": "dueling"}, "dueling to true")]:
        with pytest.raises(InputError, match=advice):
            dqn(**keys)
    with pytest.raises(InputError, match="belongs to dqn, pqn, not to sac"):
        dqn(name="sac", dueling=True)

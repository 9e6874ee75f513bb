"""What Ape-X SAC and the deterministic policy gradients add to the shared parts."""

import numpy as np
import pytest
import torch
from offline import Offline, toy_config

from common.data.chunks import TERMINATED
from common.errors import InputError
from common.policy.agents import Agents
from common.policy.runtime import OnnxRuntime
from learner.data.batch import Batch
from learner.data.tensors import to_tensors

CONSTANT = {"algorithm__gamma": 0.9, "algorithm__tau": 0.2, "algorithm__learning_rate": 0.01}


@pytest.mark.parametrize("limit", [None, 2])
def test_actors_give_each_step_its_n_step_error_as_a_first_priority(limit):
    settings = {"algorithm__n_step": 2, "algorithm__gamma": 0.8, "env__reward_scale": 3, "env__max_steps": limit}
    offline = Offline("Reach", algorithm__name="apex_sac", network__normalize=False, **settings).collect(31)
    chunks, row, step, expected = offline.table.storage.episodes(), 0, 0, []
    with torch.no_grad():
        values = offline.algorithm.values(torch.tensor(chunks.columns["observation"]).float()).tolist()
    for length, ending in zip(chunks.length, chunks.ending, strict=True):
        for t in range(length):
            k = min(2, length - t)
            total = sum(0.8**i * 3 * chunks.columns["reward"][step + t + i] for i in range(k))
            later = 0 if ending == TERMINATED and t + k == length else values[row + t + k]
            expected.append(abs(total + 0.8**k * later - values[row + t]))
        row, step = row + length + 1, step + length
    np.testing.assert_allclose(chunks.columns["priority"], expected, atol=1e-3)

    assert offline.config.replay.sampler == "rank"
    batches = offline.batches(20)
    by_odds = batches["priority"][..., 1].flatten()[batches["odds"].flatten().argsort()]
    assert (by_odds.diff() >= 0).all()
    assert by_odds[0] < by_odds[-1]


@pytest.mark.parametrize(("kind", "correlation"), [("gaussian", 0), ("ou", 0.85)])
def test_a_deterministic_policys_noise(kind, correlation):
    settings = {"actor__noise_kind": kind, "actor__noise_correlation": 0, "env__kwargs__lengths": [10**6]}
    offline = Offline("Tagged", algorithm__name="ddpg", **settings)
    offline.engine.untrained = False
    policy, observed = OnnxRuntime(offline.member.policy()), {"observation": np.zeros((4000, 3), np.int64)}
    agents = Agents.exploring(offline.config, offline.spec, np.random.default_rng(0))
    centre = agents.act(policy, np.arange(4000), observed)["continuous"][0, 0]
    agents.noise_scale = 0.1
    noises = [
        agents.act(policy, 4000 * (1 + t // 30) + np.arange(4000), observed)["continuous"][:, 0] - centre
        for t in range(31)
    ]
    assert [noises[0].std(), noises[30].std()] == pytest.approx([0.1, 0.1], rel=0.05), "each episode starts afresh"
    assert noises[29].std() == pytest.approx(0.1 / (1 - correlation**2) ** 0.5, rel=0.05)
    assert np.corrcoef(noises[28], noises[29])[0, 1] == pytest.approx(correlation, abs=0.05)


@pytest.mark.parametrize(
    "settings",
    [
        {"algorithm__name": "d4pg", "env__reward_scale": 1000},
        {"algorithm__name": "d4pg", "algorithm__v_min": 0, "algorithm__v_max": 20, "algorithm__critics": 2},
        {"algorithm__name": "d4pg", "algorithm__v_min": -50, "algorithm__v_max": 50, "algorithm__rescale_values": True},
        {"algorithm__name": "ddpg", "algorithm__rescale_values": True, "env__reward_scale": 50},
        {"algorithm__name": "ddpg", "algorithm__target_every": 10, "algorithm__n_step": 5},
    ],
    ids=["default-support", "given-support", "rescaled-support", "rescaled", "hard-targets"],
)
def test_each_kind_of_critic_finds_the_true_value(settings):
    offline = Offline("Constant", **CONSTANT, **settings).collect(100)
    metrics = {name: float(value) for name, value in offline.train(400).metrics.items()}
    assert metrics["q"] == pytest.approx(10 * offline.config.env.reward_scale, rel=0.05)
    assert offline.algorithm.warning(metrics) is None


def test_a_support_that_is_too_narrow_gets_a_warning():
    offline = Offline("Constant", algorithm__name="d4pg", algorithm__v_min=0, algorithm__v_max=5, **CONSTANT).collect()
    assert "pile up at an edge of 0 to 5" in offline.algorithm.warning(offline.train(100).metrics)


def test_hard_targets_change_only_when_they_are_due():
    offline = Offline("Reach", algorithm__name="ddpg", algorithm__target_every=3).collect()
    equal = []
    for _ in range(6):
        offline.engine.update(offline.batches())
        pairs = zip(offline.algorithm.policy.parameters(), offline.algorithm.target_policy.parameters(), strict=True)
        equal.append(all(torch.allclose(one, other, atol=1e-7) for one, other in pairs))
    assert equal == [False, False, True] * 2


def test_recurrent_dpg_rescales_by_default_and_mixes_the_largest_and_mean_error():
    offline = Offline("Reach", algorithm__name="ddpg", network__memory="lstm", replay__sampler="proportional").collect()
    assert offline.config.algorithm.rescale_values
    batch = Batch(
        {name: column[0] for name, column in to_tensors(offline.table.sample(0, 1)).items()},
        offline.config.needs.window,
    )
    errors = torch.tensor([1.0, 2, 6, 99, 99, 99, 99, 99]).repeat(64)
    whole = batch.valid.sum(1) == 3
    assert whole.any()
    assert batch.priorities(errors)[whole].tolist() == pytest.approx([0.9 * 6 + 0.1 * 3] * int(whole.sum()))


@pytest.mark.parametrize(
    ("toy", "settings", "message"),
    [
        (
            "Offsets",
            {"algorithm__name": "d4pg"},
            "only continuous actions.*use sac, tqc, apex_sac, dqn, a2c, impala, ppo, pqn$",
        ),
        ("Masked", {"algorithm__name": "ddpg"}, "only continuous actions.*use sac, tqc, apex_sac, a2c, impala, ppo$"),
        ("Reach", {"algorithm__name": "d4pg", "algorithm__v_max": 5}, "give both v_min and v_max"),
        ("Reach", {"actor__noise_kind": "ou"}, "use ddpg or d4pg"),
        ("Reach", {"algorithm__name": "ppo", "replay__sampler": "rank"}, "cannot take replay.sampler; use sac or"),
        ("Reach", {"algorithm__name": "a2c", "rnd__candidates": 2}, "rnd.candidates hides"),
        ("Reach", {"algorithm__correction": "vtrace", "rnd__candidates": 4}, "rnd.candidates hides"),
        ("Reach", {"views__method": "atc"}, "needs an image"),
        ("Reach", {"prediction__reward": True}, "vectors go straight to the policy"),
        ("Masked", {"prediction__hidden_parts": "bits"}, "did you mean 'observation/bit'"),
    ],
)
def test_what_cannot_work_together_is_refused_with_what_can(toy, settings, message):
    spec = Offline(toy).spec
    with pytest.raises(InputError, match=message):
        spec.check_trainable(toy_config(toy, **settings))

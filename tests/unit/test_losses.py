"""Each loss against a slow loop or torch's own, and SAC's and PPO's updates against their equations."""

import math

import pytest
import torch
from offline import Offline
from torch.nn import functional

from learner.data.batch import Batch
from learner.losses import critic, policy
from learner.losses.distribution import ReturnDistribution
from learner.networks.heads import Action


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def test_the_td_loss_is_squared_or_huber():
    q, target = 3 * torch.randn(2, 50), torch.randn(50)
    torch.testing.assert_close(critic.td_loss(q, target), functional.mse_loss(q, target.expand_as(q), reduction="none"))
    expected = functional.huber_loss(q, target.expand_as(q), reduction="none", delta=0.7)
    torch.testing.assert_close(critic.td_loss(q, target, torch.tensor(0.7)), expected)


def test_the_clipped_td_loss_gives_nothing_for_moving_past_the_clip():
    q = torch.tensor([[0.1, 0.5, -0.5]], requires_grad=True)
    loss = critic.clipped_td_loss(q, torch.ones(3), torch.zeros(1, 3), torch.tensor(0.2))
    assert loss[0].tolist() == pytest.approx([0.81, 0.64, 2.25])
    assert torch.autograd.grad(loss.sum(), q)[0][0].tolist() == pytest.approx([-1.8, 0, -3])


def test_the_quantile_loss_equals_a_loop():
    quantiles, targets = 2 * torch.randn(2, 3, 4), 2 * torch.randn(3, 5)
    expected = torch.zeros(2, 3)
    for e in range(2):
        for n in range(3):
            for i in range(4):
                for j in range(5):
                    u = float(targets[n, j] - quantiles[e, n, i])
                    huber = u * u / 2 if abs(u) <= 1 else abs(u) - 0.5
                    expected[e, n] += abs((i + 0.5) / 4 - (u < 0)) * huber / 20
    torch.testing.assert_close(critic.quantile_huber_loss(quantiles, targets, 1.0), expected)


def test_truncation_drops_the_highest_of_the_pooled_quantiles():
    quantiles = torch.tensor([[[1.0, 2, 3]], [[0.0, 8, 9]]])
    assert critic.truncated_quantiles(quantiles, dropped=1).tolist() == [[0, 1, 2, 3]]


def test_arithmetic_on_a_distribution_acts_on_every_possible_return():
    distribution = ReturnDistribution(torch.tensor([[0.0, 10], [2, 4]]), torch.tensor([[0.9, 0.1], [0.5, 0.5]]))
    target = torch.tensor([1.0, 2]) + torch.tensor([0.5, 0]) * distribution - 1
    assert target.values.tolist() == [[0, 5], [1, 1]]
    assert target.mean().tolist() == pytest.approx([0.5, 1])


@pytest.mark.parametrize(
    ("ratio", "advantage", "loss", "gradient"),
    [(1.1, 2, -2.2, -2), (1.5, 2, -2.4, 0), (0.5, 2, -1, -2), (0.9, -2, 1.8, 2), (0.5, -2, 1.6, 0), (1.5, -2, 3, 2)],
)
def test_ppos_clip_stops_only_a_move_that_has_gone_far_in_the_advantages_direction(ratio, advantage, loss, gradient):
    ratio = torch.tensor([ratio], requires_grad=True)
    found = policy.clipped_surrogate_loss(ratio, torch.tensor([float(advantage)]), torch.tensor(0.2))
    assert (found.item(), torch.autograd.grad(found, ratio)[0].item()) == pytest.approx((loss, gradient))


def test_ppos_update_applies_the_clip_and_reports_it():
    offline = Offline("Masked", algorithm__name="ppo", algorithm__clip=0.3)
    batch, ppo = offline.first_batch(), offline.algorithm
    shift = torch.linspace(-1, 1, len(batch.valid))  # as if the actor's policy had been another
    batch.columns["log_prob"] -= shift[:, None]
    valid = batch.valid.flatten()
    ratio = shift.exp().repeat_interleave(batch.window.trained)[valid]
    value_target, advantage = ppo.gae(batch, ppo.evaluate(batch, ppo.features(batch)).values)
    advantage, value_target = advantage.flatten()[valid], value_target.flatten()[valid]
    explained = 1 - advantage.var() / value_target.var()
    advantage = (advantage - advantage.mean()) / advantage.std(correction=0)
    expected = [-min(r * a, min(max(r, 0.7), 1.3) * a) for r, a in zip(ratio.tolist(), advantage.tolist(), strict=True)]

    metrics = {name: value.item() for name, value in ppo(batch).metrics.items()}
    assert metrics["policy_loss"] == pytest.approx(sum(expected) / len(expected), abs=1e-4)
    assert metrics["clip_fraction"] == pytest.approx(((ratio - 1).abs() > 0.3).float().mean().item())
    assert metrics["kl"] == pytest.approx((ratio - 1 - ratio.log()).mean().item(), abs=1e-4)
    assert metrics["explained_variance"] == pytest.approx(explained.item(), abs=1e-3)


@pytest.mark.parametrize("temperature", ["algorithm__temperature", "algorithm__initial_temperature"])
def test_sacs_soft_target_equals_its_equation(temperature):
    offline = Offline("Reach", algorithm__n_step=2, algorithm__gamma=0.9, **{temperature: 0.7}).collect()
    batch, sac = offline.first_batch(), offline.algorithm
    for parameter in sac.target_critics.parameters():  # so that reading the online critics would show
        parameter.add_(0.2 * torch.randn_like(parameter))
    with torch.no_grad():
        torch.manual_seed(1)
        found = sac.soft_target(batch, sac.features(batch)).mean()
        torch.manual_seed(1)
        noise = torch.randn(len(found), 3)
        for row, length in enumerate(batch.valid.sum(1).tolist()):
            state = sac.inputs({"observation": batch.columns["observation"][row, length][None]})["observation"]
            mean, log_std = sac.policy.network(state).chunk(2, dim=1)
            pre_squash = mean + log_std.exp() * noise[row]
            action = pre_squash.tanh()
            log_prob = (
                torch.distributions.Normal(mean, log_std.exp()).log_prob(pre_squash) - (1 - action**2).log()
            ).sum()
            soft_value = sac.target_critics(state, Action(action)).min() - 0.7 * log_prob
            rewards = sum(0.9**k * batch.columns["reward"][row, k + 1] for k in range(length))
            expected = rewards + (0 if batch.terminal[row] else 0.9**length * soft_value)
            assert found[row].item() == pytest.approx(expected.item(), abs=2e-3)
    assert 0 < batch.terminal.sum() < len(found)


def test_the_discrete_soft_target_is_the_exact_expectation():
    offline = Offline("Constant", env__kwargs__discrete=True, algorithm__n_step=1, algorithm__temperature=0.7).collect()
    batch, sac = offline.first_batch(), offline.algorithm
    with torch.no_grad():
        state = sac.features(batch).trained[:1]
        probs = sac.policy.network(state).softmax(1)[0]
        q = torch.cat([sac.target_critics(state, Action(choices=each[None])) for each in torch.eye(2)], dim=1)
        expected = 1 + 0.99 * ((q * probs).sum(1).min() - 0.7 * (probs * probs.log()).sum())
        torch.testing.assert_close(sac.soft_target(batch, sac.features(batch)).mean(), expected.expand(64))


@pytest.mark.parametrize(
    ("kind", "key", "target", "rises"),
    [
        ("continuous", "target_entropy", 5, True),
        ("continuous", "target_entropy", -5, False),
        ("discrete", "discrete_entropy", 1, True),
        ("discrete", "discrete_entropy", 0.1, False),
    ],
)
def test_the_temperature_rises_while_entropy_is_below_its_target_and_falls_while_above(kind, key, target, rises):
    offline = Offline("Masked", algorithm__temperature_learning_rate=0.01, **{f"algorithm__{key}": target}).collect()
    offline.engine.update(offline.batches())
    step = 0.01 if rises else -0.01  # Adam's first step is its learning rate
    assert offline.algorithm.temperature(kind).item() == pytest.approx(0.1 * math.exp(step), rel=1e-3)


@pytest.mark.parametrize("fixed", [{"algorithm__temperature": 0.3}, {"algorithm__ent_coef": 0.3}])
def test_a_fixed_temperature_stays_and_follows_a_mutation(fixed):
    offline = Offline("Masked", **fixed).collect()
    metrics = offline.train(20).metrics
    assert (metrics["continuous_temperature"], metrics["discrete_temperature"]) == pytest.approx((0.3, 0.3))
    assert "temperature_loss" not in metrics
    offline.algorithm.hyperparameters.change_to(offline.config.with_hyperparameters({"algorithm.temperature": 0}))
    assert offline.train(10).metrics["continuous_temperature"] == 0


def test_the_huber_loss_bounds_what_an_outlier_does_to_the_critic():
    losses = {}
    for name in ("mse", "huber"):
        offline = Offline("Constant", algorithm__gamma=0, algorithm__critic_loss=name).collect()
        columns = offline.first_batch().columns
        columns["reward"][:] = 1000
        losses[name] = offline.algorithm(Batch(columns, offline.config.needs.window)).by_group["critic"].item()
    assert losses == pytest.approx({"mse": 1e6, "huber": 1e3}, rel=0.01)

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from learner.losses import returns

GAMMA = torch.tensor(0.9)
shapes = given(trained=st.integers(1, 5), lookahead=st.integers(1, 5), n=st.integers(1, 5), seed=st.integers(0, 99))
seeded = settings(derandomize=True, deadline=None, max_examples=50)


def random_windows(trained, lookahead, seed, fields):
    torch.manual_seed(seed)
    steps = trained + lookahead - 1
    length = torch.randint(1, steps + 1, (6,))
    return length.tolist(), torch.arange(steps) < length[:, None], torch.rand(6) < 0.5, *torch.rand(fields, 6, steps)


@pytest.mark.parametrize(("terminated", "discounts"), [(False, [0.729, 0.729, 0.81, 0.9]), (True, [0.729, 0, 0, 0])])
def test_tails(terminated, discounts):
    reward, valid = torch.tensor([[1.0, 2, 3, 4, 99, 99]]), torch.arange(6)[None] < 4
    found = returns.n_step(reward, valid, torch.tensor([terminated]), GAMMA, torch.tensor(3.0), trained=4)
    assert found.reward[0].tolist() == pytest.approx([5.23, 7.94, 6.6, 4])
    assert found.discount[0].tolist() == pytest.approx(discounts)
    assert found.position[0].tolist() == [3, 4, 4, 4]


@seeded
@shapes
def test_n_step_equals_a_slow_loop(trained, lookahead, n, seed):
    n = min(n, lookahead)
    lengths, valid, terminal, reward = random_windows(trained, lookahead, seed, 1)
    found = returns.n_step(reward, valid, terminal, GAMMA, torch.tensor(float(n)), trained)
    for row, length in enumerate(lengths):
        for start in range(min(trained, length)):
            total, discount, t = 0.0, 1.0, start
            while t < min(start + n, length):
                total, discount, t = total + discount * reward[row, t], discount * 0.9, t + 1
            expected = [total, 0 if terminal[row] and t == length else discount, t]
            np.testing.assert_allclose([field[row, start] for field in found], expected, rtol=1e-5)


@seeded
@shapes
def test_corrected_targets_equal_a_slow_loop(trained, lookahead, n, seed):
    n = min(n, lookahead)
    lengths, valid, _, q, error, rho, c = random_windows(trained, lookahead, seed, 4)
    found = returns.corrected_n_step(q, error, valid, rho, c, GAMMA, torch.tensor(float(n)), trained)
    for row, length in enumerate(lengths):
        for start in range(min(trained, length)):
            later = range(start + 1, min(start + n, length))
            expected = q[row, start] + error[row, start]
            expected += sum(
                0.9 ** (t - start) * c[row, start + 1 : t].prod() * rho[row, t] * error[row, t] for t in later
            )
            assert found[row, start].item() == pytest.approx(expected.item(), rel=1e-5)


@seeded
@shapes
@pytest.mark.parametrize("weight", [0, 1])
def test_full_weights_give_the_n_step_target_and_none_the_one_step(weight, trained, lookahead, n, seed):
    n = torch.tensor(float(min(n, lookahead)))
    _, valid, terminal, reward = random_windows(trained, lookahead, seed, 1)
    value = torch.rand(6, reward.shape[1] + 1)
    error = reward + returns.step_discounts(valid, terminal, GAMMA) * value[:, 1:] - value[:, :-1]
    weights = torch.full_like(reward, weight)
    found = returns.corrected_n_step(value[:, :-1], error, valid, weights, weights, GAMMA, n, trained)
    plain = returns.n_step(reward, valid, terminal, GAMMA, n if weight else torch.tensor(1.0), trained)
    expected = plain.reward + plain.discount * value.gather(1, plain.position)
    torch.testing.assert_close(found[valid[:, :trained]], expected[valid[:, :trained]])


@seeded
@given(steps=st.integers(2, 20), seed=st.integers(0, 99))
def test_gae_and_vtrace_equal_their_definitions(steps, seed):
    lengths, valid, terminal, reward, ratio = random_windows(steps, 1, seed, 2)
    values, rho, c = torch.randn(6, steps + 1), (2 * ratio).clamp(max=1.5), 0.9 * (2 * ratio).clamp(max=1)
    discounts = returns.step_discounts(valid, terminal, GAMMA)
    gae = returns.gae(reward, values, discounts, valid, torch.tensor(0.8))
    vtrace = returns.vtrace(reward, values, discounts, valid, rho, c)
    for row, length in enumerate(lengths):
        value = [*values[row, :length], 0 if terminal[row] else values[row, length]]
        errors = [reward[row, t] + 0.9 * value[t + 1] - value[t] for t in range(length)]
        targets = [
            value[s] + sum(0.9 ** (t - s) * c[row, s:t].prod() * rho[row, t] * errors[t] for t in range(s, length))
            for s in range(length + 1)
        ]
        for s in range(length):
            advantage = sum((0.9 * 0.8) ** (t - s) * errors[t] for t in range(s, length))
            corrected = reward[row, s] + 0.9 * targets[s + 1] - value[s]
            found = [each[row, s] for each in (*gae, *vtrace)]
            np.testing.assert_allclose(found, [value[s] + advantage, advantage, targets[s], corrected], atol=1e-4)


@pytest.mark.parametrize("atoms", [torch.linspace(-3, 3, 7), torch.linspace(-2, 2, 11).sinh()])
def test_the_projection_equals_a_plain_loop_and_keeps_the_mean(atoms):
    torch.manual_seed(0)
    values, probs = 3 * torch.randn(40, 9), torch.randn(40, 9).softmax(1)
    values[0, : len(atoms[:9])] = atoms[:9]  # those that fall exactly on an atom are often lost
    expected = torch.zeros(40, len(atoms))
    for row, column in np.ndindex(values.shape):
        value = values[row, column].clamp(atoms[0], atoms[-1])
        low = min(int((atoms <= value).sum()) - 1, len(atoms) - 2)
        upward = (value - atoms[low]) / (atoms[low + 1] - atoms[low])
        expected[row, low : low + 2] += probs[row, column] * torch.stack([1 - upward, upward])
    found = returns.project(values, probs, atoms)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(found @ atoms, (values.clamp(atoms[0], atoms[-1]) * probs).sum(1))


def test_value_rescaling_is_the_papers_and_is_undone_in_float32():
    sizes = torch.logspace(-4, 7, 200)
    values = torch.cat([-sizes, torch.zeros(1), sizes])
    exact = values.double().sign() * ((values.double().abs() + 1).sqrt() - 1) + 0.001 * values.double()
    torch.testing.assert_close(returns.rescale(values), exact.float(), rtol=1e-5, atol=0)
    torch.testing.assert_close(returns.unscale(returns.rescale(values)), values, rtol=1e-5, atol=0)
    torch.testing.assert_close(returns.rescale(returns.unscale(values)), values, rtol=1e-5, atol=0)

"""Return maths, as pure functions of masked windows. B windows have T steps, of which the first M are trained on."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

_RESCALE_SLOPE = 1e-3


class NStep(NamedTuple):
    """The target for each trained step is `reward + discount * value(observation at position)`. All are [B, M]."""

    reward: Tensor
    discount: Tensor
    position: Tensor


def n_step(reward: Tensor, valid: Tensor, terminal: Tensor, gamma: Tensor, n: Tensor, trained: int) -> NStep:
    """Sums up to n rewards. A tail of k < n is discounted by gamma^k, and only a termination stops the bootstrap.

    reward, valid: [B, T]. terminal: [B]. gamma, n: scalars.
    """
    steps = torch.arange(reward.shape[1], device=reward.device)
    starts = steps[:trained]
    delay = steps - starts[:, None]  # [M, T]: how long after each trained step each reward comes
    weights = gamma ** delay.clamp(min=0) * ((delay >= 0) & (delay < n))
    total = ((reward * valid)[:, None] * weights).sum(2)
    length = valid.sum(1, keepdim=True)
    position = torch.minimum(starts + n.long(), length)
    discount = gamma ** (position - starts).clamp(min=0) * ~(terminal[:, None] & (position == length))
    return NStep(total, discount, position)


def step_discounts(valid: Tensor, terminal: Tensor, gamma: Tensor) -> Tensor:
    """Gives each step's discount, as [B, T]: gamma, but zero for the step that terminates an episode."""
    numbers = torch.arange(1, valid.shape[1] + 1, device=valid.device)
    return gamma * ~(terminal[:, None] & (numbers == valid.sum(1, keepdim=True)))


def corrected_n_step(
    q: Tensor, error: Tensor, valid: Tensor, rho: Tensor, c: Tensor, gamma: Tensor, n: Tensor, trained: int
) -> Tensor:
    """Gives Q targets from up to n one-step errors, weighted by how likely the current policy is to take the same path.

        y_t = q_t + error_t + sum over 0 < k < n of gamma^k c_(t+1) ... c_(t+k-1) rho_(t+k) error_(t+k)

    Step t's own action is given, so it carries no weight. Munos et al. 2016 (Retrace); Espeholt et al. 2018 (V-trace).
    q, error, valid, rho, c: [B, T]. Returns [B, M].
    """
    error = error * valid
    target = (q + error)[:, :trained]
    trace = torch.ones_like(target)
    for k in range(1, q.shape[1] - trained + 1):
        trace = trace * gamma * (k < n)
        target = target + trace * (rho * error)[:, k : k + trained]
        trace = trace * c[:, k : k + trained]
    return target


class Estimate(NamedTuple):
    """What the value network should give for each step, and how much better its action was. Both are [B, T]."""

    value_target: Tensor
    advantage: Tensor


def gae(reward: Tensor, values: Tensor, discounts: Tensor, valid: Tensor, decay: Tensor) -> Estimate:
    """Gives generalised advantage estimates (Schulman et al. 2016), and V + A as the value target.

        error_t = r_t + discount_t V_(t+1) - V_t        A_t = error_t + discount_t lambda A_(t+1)

    values: [B, T + 1]. decay: lambda. The rest: [B, T].
    """
    error = (reward + discounts * values[:, 1:] - values[:, :-1]) * valid
    advantage = discounted_sums(error, discounts * decay)
    return Estimate(values[:, :-1] + advantage, advantage)


def q_lambda(reward: Tensor, max_q: Tensor, discounts: Tensor, valid: Tensor, decay: Tensor) -> Tensor:
    """Gives the Q(lambda) target G of each step (Peng and Williams 1996; Gallici et al. 2024), and 0 for padding.

        G_t = r_t + discount_t (lambda G_(t+1) + (1 - lambda) max_q_(t+1))

    After a window's last valid step, max_q stands in for G. Exploring actions do not cut the trace.
    max_q: [B, T + 1], the highest legal Q at each observation. decay: lambda. The rest: [B, T].
    """
    kept = decay * _later(valid.to(reward.dtype), 1)
    return discounted_sums((reward + discounts * (1 - kept) * max_q[:, 1:]) * valid, discounts * kept)


def vtrace(reward: Tensor, values: Tensor, discounts: Tensor, valid: Tensor, rho: Tensor, c: Tensor) -> Estimate:
    """Gives V-trace's value target v and advantage (Espeholt et al. 2018), for truncated importance weights rho and c.

        v_t - V_t = rho_t error_t + discount_t c_t (v_(t+1) - V_(t+1))        A_t = r_t + discount_t v_(t+1) - V_t

    The advantage is not weighted by rho yet. values: [B, T + 1]. The rest: [B, T].
    """
    error = (reward + discounts * values[:, 1:] - values[:, :-1]) * valid
    correction = discounted_sums(rho * error, discounts * c)
    return Estimate(values[:, :-1] + correction, error + discounts * _later(correction, 1))


def discounted_sums(terms: Tensor, decays: Tensor) -> Tensor:
    """Solves x_t = terms_t + decays_t x_(t+1) along [B, T], in log T passes that each reach twice as far."""
    for power in range((terms.shape[1] - 1).bit_length()):
        terms = terms + decays * _later(terms, 2**power)
        decays = decays * _later(decays, 2**power)
    return terms


def _later(sequence: Tensor, steps: int) -> Tensor:
    return functional.pad(sequence[:, steps:], (0, steps))


def project(values: Tensor, probs: Tensor, atoms: Tensor) -> Tensor:
    """Shares each value's probability between the two atoms around it, which keeps the mean (Bellemare et al. 2017).

    values, probs: [N, K]. atoms: [A], rising, and not necessarily evenly spaced. Returns [N, A].
    """
    # The share that goes beyond each atom: all of it for a value past the next one, and none for a value before it.
    beyond = ((values[:, None] - atoms[:-1, None]) * (1 / atoms.diff())[:, None]).clamp(0, 1)
    beyond = (beyond * probs[:, None]).sum(2)
    return torch.cat([probs.sum(1, keepdim=True), beyond], dim=1) - functional.pad(beyond, (0, 1))


def rescale(values: Tensor) -> Tensor:
    """Gives h(x) = sign(x) (sqrt(|x| + 1) - 1) + eps x. Pohlen et al. 2018, "Observe and Look Further"."""
    return values * (1 / ((values.abs() + 1).sqrt() + 1) + _RESCALE_SLOPE)


def unscale(values: Tensor) -> Tensor:
    """Inverts `rescale`, arranged so that nothing cancels: the usual form loses four digits in float32."""
    size, linear = values.abs(), 1 + 2 * _RESCALE_SLOPE
    root = 2 * size / (linear + (linear**2 + 4 * _RESCALE_SLOPE * size).sqrt())  # sqrt(|x| + 1) - 1
    return values.sign() * root * (root + 2)

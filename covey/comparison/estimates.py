"""Averages over seeds. Runs that share a seed are not independent, so each seed counts once, with their mean."""

import math
import statistics
from collections.abc import Iterable, Sequence

import numpy as np

from covey.comparison.results import Estimate, MeanCurve, RunScore

_CONFIDENCE = 0.95
_MOST_POINTS = 500


def estimate(scores: Iterable[tuple[int, float]]) -> Estimate | None:
    """Returns the mean of (seed, score) pairs over the n seeds, with the interval mean ± t(n - 1) * std / sqrt(n)."""
    by_seed: dict[int, list[float]] = {}
    for seed, score in scores:
        by_seed.setdefault(seed, []).append(score)
    values = [statistics.fmean(each) for each in by_seed.values()]
    if not values:
        return None
    mean = statistics.fmean(values)
    if len(values) == 1:
        return Estimate(mean=mean, seeds=1, interval=None)
    margin = critical_t(len(values) - 1) * statistics.stdev(values) / math.sqrt(len(values))
    return Estimate(mean=mean, seeds=len(values), interval=(mean - margin, mean + margin))


def critical_t(freedom: int) -> float:
    """Returns the value that Student's t exceeds in size with probability 0.05, for these degrees of freedom.

    With t = sqrt(freedom) * tan(angle), the angle's density is proportional to cos(angle) ** (freedom - 1). That is
    smooth and bounded, so a plain sum integrates it.
    """
    angles = np.linspace(0, math.pi / 2, 20_001)
    density = np.cos((angles[1:] + angles[:-1]) / 2) ** (freedom - 1)
    mass = np.concatenate([[0], density.cumsum()])
    return math.sqrt(freedom) * math.tan(np.interp(_CONFIDENCE * mass[-1], mass, angles))


def mean_curve(runs: Sequence[RunScore]) -> MeanCurve:
    """Averages the runs' curves over the steps that all of them cover, interpolating linearly between their points."""
    if not runs:
        return MeanCurve()
    start = max(run.curve.env_steps[0] for run in runs)
    end = min(run.curve.env_steps[-1] for run in runs)
    if start > end:
        return MeanCurve()
    steps = np.unique(np.concatenate([run.curve.env_steps for run in runs]))
    steps = steps[(start <= steps) & (steps <= end)]
    if len(steps) > _MOST_POINTS:
        steps = np.linspace(start, end, _MOST_POINTS)
    by_seed: dict[int, list[np.ndarray]] = {}
    for run in runs:
        by_seed.setdefault(run.seed, []).append(np.interp(steps, run.curve.env_steps, run.curve.values))
    seeds = np.array([np.mean(curves, axis=0) for curves in by_seed.values()])
    return MeanCurve(
        env_steps=steps.tolist(),
        mean=seeds.mean(axis=0).tolist(),
        lowest=seeds.min(axis=0).tolist(),
        highest=seeds.max(axis=0).tolist(),
    )

"""Fits ratings to the results of matches, by the Bradley-Terry model on the Elo scale."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from common.data.results import Results

_ELO = 400 / math.log(10)  # a lead of 400 is odds of 10 to 1
_PRIOR = 1e-4  # it gives a player who has met nobody a rating, and hardly moves any other
_LONGEST_STEP = 2.0
_MOST_STEPS = 100


class Rating(NamedTuple):
    """A player's strength, and its standard error if all other players' strengths were known."""

    value: float
    error: float


def fit_ratings(players: Sequence[str], payoffs: Mapping[str, Mapping[str, Results]]) -> dict[str, Rating]:
    """Gives the likeliest ratings, if i takes the share 1 / (1 + 10^((r_j - r_i) / 400)) of the points against j.

    `payoffs[i][j]` is how i did against j. Each entry counts with one further draw, so that a player who has never
    lost has a finite rating. Only the differences between ratings mean anything.
    """
    place = {name: index for index, name in enumerate(players)}
    points = np.zeros((len(players), len(players)))
    for player, row in payoffs.items():
        for opponent, results in row.items():
            points[place[player], place[opponent]] += results.points + 0.5
            points[place[opponent], place[player]] += results.matches - results.points + 0.5
    matches = points + points.T
    strengths = np.zeros(len(players))
    for _ in range(_MOST_STEPS):  # Newton's method
        expected = 0.5 + 0.5 * np.tanh((strengths[:, None] - strengths) / 2)
        gradient = (points - matches * expected).sum(1) - _PRIOR * strengths
        variances = matches * expected * (1 - expected)
        information = variances.sum(1) + _PRIOR
        step = np.linalg.solve(np.diag(information) - variances, gradient)
        size = np.abs(step).max(initial=0)
        if size < 1e-6:
            break
        strengths += step * min(1, _LONGEST_STEP / size)
    return {name: Rating(_ELO * strengths[index], _ELO / information[index] ** 0.5) for name, index in place.items()}

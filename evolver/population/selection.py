"""Who is replaced, and by what. These are pure functions of their arguments and a random generator."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from common.data.codec import Columns
from evolver.storage.state import Score


class Fitness(NamedTuple):
    member: int
    mean: float
    standard_error: float

    @classmethod
    def of(cls, scores: Sequence[Score]) -> "Fitness":
        error = math.hypot(*(score.standard_error for score in scores)) / len(scores)
        return cls(scores[0].member, statistics.fmean(score.mean for score in scores), error)


class Selection(NamedTuple):
    elites: list[int]
    """The best first."""
    parents: dict[int, list[int]]
    """For each member that is to be replaced."""


def select_pbt(ranking: Sequence[Fitness], fraction: float, random: Generator) -> Selection:
    """Truncation selection, from Jaderberg et al. 2017, "Population Based Training of Neural Networks"."""
    count, parents = max(1, int(len(ranking) * fraction)), {}
    for loser in ranking[-count:]:
        donor = ranking[int(random.integers(count))]
        if donor.mean - loser.mean > math.hypot(donor.standard_error, loser.standard_error):
            parents[loser.member] = [donor.member]
    return Selection([fitness.member for fitness in ranking[:count]], parents)


def select_cem(ranking: Sequence[Fitness], fraction: float) -> Selection:
    count = max(2, round(len(ranking) * fraction))
    elites = [fitness.member for fitness in ranking[:count]]
    return Selection(elites, {fitness.member: elites for fitness in ranking[count:]})


def draw_state(elites: Sequence[Columns], max_deviation: float, random: Generator) -> Columns:
    """Each trained weight is drawn around the elites' mean, and its target copy with it. The rest is the best's."""
    state = dict(elites[0])
    for key in elites[0]:
        name = key.removeprefix("networks/")
        if f"optimiser/{name}/mean" in state:
            weights = np.stack([elite[key] for elite in elites])
            drawn = random.normal(weights.mean(0), np.minimum(weights.std(0), max_deviation))
            state[key] = np.asarray(drawn, weights.dtype)
            if f"networks/target_{name}" in state:
                state[f"networks/target_{name}"] = state[key]
    return state

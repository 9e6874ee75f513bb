"""Choosing which members are replaced, and by what. These are pure functions, given a random generator."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from common.data.codec import Columns
from evolver.storage.state import Score


class Fitness(NamedTuple):
    """A member's mean evaluation return in one generation, or in self-play its rating, with its standard error."""

    member: int
    mean: float
    standard_error: float

    @classmethod
    def of(cls, scores: Sequence[Score]) -> "Fitness":
        """Averages one member's scores, taking their errors to be independent."""
        errors = [score.standard_error if score.rating is None else score.rating_error for score in scores]
        mean = statistics.fmean(score.fitness for score in scores)
        return cls(scores[0].member, mean, math.hypot(*errors) / len(scores))


class Selection(NamedTuple):
    """The result of one generation's selection."""

    elites: list[int]
    """The numbers of the fittest members, the best first."""
    parents: dict[int, list[int]]
    """For each member that is to be replaced, the members whose weights it inherits. The first gives all its state."""


def select_pbt(ranking: Sequence[Fitness], fraction: float, random: Generator) -> Selection:
    """Pairs each of the worst members with one of the best, at random. `ranking` has the best first.

    This is truncation selection (Jaderberg et al. 2017, "Population Based Training of Neural Networks"), except that a
    member is replaced only if the gap in fitness exceeds its standard error.
    """
    count = max(1, int(len(ranking) * fraction))
    parents = {}
    for loser in ranking[-count:]:
        donor = ranking[int(random.integers(count))]
        if donor.mean - loser.mean > math.hypot(donor.standard_error, loser.standard_error):
            parents[loser.member] = [donor.member]
    return Selection([fitness.member for fitness in ranking[:count]], parents)


def select_cem(ranking: Sequence[Fitness], fraction: float, shares_replay: bool = False) -> Selection:
    """Makes the best members the elites, and the parents of the others (the cross-entropy method).

    All but the very best are drawn again, since elites that are left alone drift apart. With shared replay they are
    left alone even so, and take turns to be the first parent: there, members that differ collect better experience.
    """
    count = max(2, round(len(ranking) * fraction))
    elites = [fitness.member for fitness in ranking[:count]]
    if not shares_replay:
        return Selection(elites, {fitness.member: elites for fitness in ranking[1:]})
    parents = {}
    for turn, fitness in enumerate(ranking[count:]):
        first = turn % count
        parents[fitness.member] = elites[first:] + elites[:first]
    return Selection(elites, parents)


def draw_weights(elites: Sequence[Columns], max_std: float, random: Generator) -> Columns:
    """Draws each weight from a Gaussian with the elites' mean and std. The std is capped at `max_std`."""
    drawn = {}
    for key in elites[0]:
        weights = np.stack([elite[key] for elite in elites])
        std = np.minimum(weights.std(0), max_std)
        drawn[key] = np.asarray(random.normal(weights.mean(0), std), weights.dtype)
    return drawn

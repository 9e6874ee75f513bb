"""The league's rules: which snapshots stay, whom a member meets, and who is the best. These are pure functions."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import TypeVar

import numpy as np

from common.data.results import Results
from evolver.storage.state import LeaguePlayer

T = TypeVar("T")

_EVEN_SHARE = 0.1  # of the matches against the pool, so that no opponent is forgotten
_CLEAR_LEAD = 3  # standard errors; with fewer, one of dozens of equal snapshots would often lead by luck


def training_weights(opponents: Sequence[str], recent: Mapping[str, Results]) -> list[float]:
    """Gives each opponent's share of the matches, in proportion to (1 - p)^2, where p is our score against it.

    This is prioritised fictitious self-play (Vinyals et al. 2019, "Grandmaster level in StarCraft II").
    """
    hardness = np.array([(1 - recent.get(name, Results()).score) ** 2 for name in opponents])
    weights: list[float] = ((1 - _EVEN_SHARE) * hardness / hardness.sum() + _EVEN_SHARE / len(opponents)).tolist()
    return weights


def least_needed(snapshots: Sequence[LeaguePlayer], keep: int, protected: Collection[str]) -> LeaguePlayer | None:
    """Chooses the snapshot to drop from more than `keep`, which are given with the oldest first.

    The newest half stay. Of the others, the one goes that leaves the smallest gap in the run's steps.
    """
    if len(snapshots) <= keep:
        return None
    steps = [-math.inf, *(each.score.env_steps if each.score else 0 for each in snapshots), math.inf]
    older = [index for index in range(len(snapshots) - keep // 2) if snapshots[index].name not in protected]
    return snapshots[min(older, key=lambda index: steps[index + 2] - steps[index])] if older else None


def spread(items: Sequence[T], count: int) -> list[T]:
    """Takes up to `count` items at even intervals, beginning with the first."""
    places = np.linspace(0, len(items), min(max(0, count), len(items)), endpoint=False)
    return [items[int(place)] for place in places]


def best_of(snapshots: Sequence[LeaguePlayer]) -> LeaguePlayer | None:
    """Chooses the newest snapshot that no other clearly leads, among those of the furthest lesson.

    Training tends to improve, and among many noisy ratings the highest is mostly luck. In a population, each member
    has such a snapshot, and the highest rated of those is chosen.
    """
    lessons_left = {each.name: each.score.lessons_left if each.score else 0 for each in snapshots}
    rivals = [each for each in snapshots if lessons_left[each.name] == min(lessons_left.values())]
    unbeaten = (each for each in rivals if not any(_leads(other, each) for other in rivals))
    newest = {each.score.member: each for each in unbeaten if each.score}
    return max(newest.values(), key=lambda each: each.rating, default=None)


def _leads(one: LeaguePlayer, other: LeaguePlayer) -> bool:
    return one.rating - other.rating > _CLEAR_LEAD * math.hypot(one.rating_error, other.rating_error)

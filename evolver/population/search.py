"""Drawing and mutating members' settings. These are pure functions of their arguments and a random generator."""

import math
from collections.abc import Mapping
from statistics import NormalDist

from numpy.random import Generator

from common.config import Config
from common.config.evolution import Rule

Settings = dict[str, float]
ChoiceCounts = Mapping[str, Mapping[float, int]]
"""How often each choice of each key has been among the best."""


def draw(config: Config, counts: ChoiceCounts, random: Generator) -> Settings:
    return {
        key: _draw(rule, config.is_whole(key), counts.get(key, {}), random)
        for key, rule in config.evolution.search.items()
    }


def mutate(config: Config, settings: Settings, counts: ChoiceCounts, random: Generator) -> Settings:
    mutated = draw(config, counts, random)
    for key, rule in config.evolution.search.items():
        if key in settings and random.random() >= config.evolution.redraw:
            mutated[key] = _perturb(key, settings[key], rule, config.is_whole(key), upwards=random.random() < 0.5)
    return mutated


def count_choices(config: Config, counts: ChoiceCounts, elites: list[Settings]) -> dict[str, dict[float, int]]:
    return {
        key: {
            choice: counts.get(key, {}).get(choice, 0) + sum(elite.get(key) == choice for elite in elites)
            for choice in rule.choice
        }
        for key, rule in config.evolution.search.items()
        if rule.choice
    }


def _draw(rule: Rule, whole: bool, counts: Mapping[float, int], random: Generator) -> float:
    low, high = rule.bounds
    if rule.choice:
        weights = [1 + counts.get(choice, 0) for choice in rule.choice]
        value = rule.choice[random.choice(len(weights), p=[weight / sum(weights) for weight in weights])]
    elif rule.normal:
        normal = NormalDist(rule.normal.mean, rule.normal.deviation)
        value = normal.inv_cdf(min(max(random.uniform(normal.cdf(low), normal.cdf(high)), 1e-12), 1 - 1e-12))
    elif rule.log_uniform:
        value = math.exp(random.uniform(math.log(low), math.log(high)))
    else:
        value = random.uniform(low - whole / 2, high + whole / 2)  # so that rounding treats the ends like the rest
    return _fitted(value, rule, whole)


def _perturb(key: str, value: float, rule: Rule, whole: bool, upwards: bool) -> float:
    if rule.choice:
        neighbours = [choice for choice in rule.choice if (choice > value if upwards else choice < value)]
        return _fitted(min(neighbours or rule.choice, key=lambda choice: abs(choice - value)), rule, whole)
    factor = 1.25 if upwards else 0.8
    low, high = rule.bounds
    if key == "algorithm.gamma":  # what matters is the horizon, 1 / (1 - gamma)
        moved = 1 - (1 - value) / factor
    elif whole:
        moved = max(value * factor, value + 1) if upwards else min(value * factor, value - 1)
    else:
        moved = value * factor
    if moved == value:  # scaling cannot leave zero
        moved += (high - low) * (0.05 if upwards else -0.05)
    return _fitted(moved, rule, whole)


def _fitted(value: float, rule: Rule, whole: bool) -> float:
    low, high = rule.bounds
    value = min(max(value, low), high)
    return round(value) if whole else value

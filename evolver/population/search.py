"""Drawing and mutating members' hyperparameters. These are pure functions, given a random generator."""

import math
from collections.abc import Mapping
from statistics import NormalDist

from numpy.random import Generator

from common.config import Config
from common.config.evolution import Rule
from common.config.keys import Key

Hyperparameters = dict[str, float]
ChoiceCounts = Mapping[str, Mapping[float, int]]
"""How often each choice of each key has been among the elites."""


def draw(config: Config, counts: ChoiceCounts, random: Generator) -> Hyperparameters:
    """Draws a value for each key of the search space. Choices that the elites have held are more likely."""
    return {
        key: _draw(rule, config.is_whole(key), counts.get(key, {}), random)
        for key, rule in config.evolution.search.items()
    }


def mutate(
    config: Config, hyperparameters: Hyperparameters, counts: ChoiceCounts, random: Generator
) -> Hyperparameters:
    """Moves each hyperparameter up or down a little, or with probability `evolution.redraw` draws it afresh.

    This is the explore half of population-based training.
    """
    mutated = draw(config, counts, random)
    facts = config.key_facts()
    for key, rule in config.evolution.search.items():
        if key in hyperparameters and random.random() >= config.evolution.redraw:
            mutated[key] = _perturb(hyperparameters[key], rule, facts[key], upwards=random.random() < 0.5)
    return mutated


def count_choices(config: Config, counts: ChoiceCounts, elites: list[Hyperparameters]) -> dict[str, dict[float, int]]:
    """Returns `counts` with the choices of this generation's elites added."""
    updated = {}
    for key, rule in config.evolution.search.items():
        if rule.choice:
            before = counts.get(key, {})
            chosen = [elite.get(key) for elite in elites]
            updated[key] = {choice: before.get(choice, 0) + chosen.count(choice) for choice in rule.choice}
    return updated


def _draw(rule: Rule, whole: bool, counts: Mapping[float, int], random: Generator) -> float:
    low, high = rule.bounds
    if rule.choice:
        weights = [1 + counts.get(choice, 0) for choice in rule.choice]
        value = rule.choice[random.choice(len(weights), p=[weight / sum(weights) for weight in weights])]
    elif rule.normal:
        normal = NormalDist(rule.normal.mean, rule.normal.deviation)
        quantile = random.uniform(normal.cdf(low), normal.cdf(high))
        value = normal.inv_cdf(min(max(quantile, 1e-12), 1 - 1e-12))  # inv_cdf refuses 0 and 1
    elif rule.log_uniform:
        value = math.exp(random.uniform(math.log(low), math.log(high)))
    else:
        margin = 0.5 if whole else 0  # so that rounding gives the ends as often as the rest
        value = random.uniform(low - margin, high + margin)
    return _clip_and_round(value, rule, whole)


def _perturb(value: float, rule: Rule, key: Key, upwards: bool) -> float:
    whole = key.whole
    if rule.choice:
        neighbours = [choice for choice in rule.choice if (choice > value if upwards else choice < value)]
        return _clip_and_round(min(neighbours or rule.choice, key=lambda choice: abs(choice - value)), rule, whole)
    factor = 1.25 if upwards else 0.8
    low, high = rule.bounds
    if key.horizon:
        moved = 1 - (1 - value) / factor
    elif whole:
        moved = max(value * factor, value + 1) if upwards else min(value * factor, value - 1)
    else:
        moved = value * factor
    if moved == value:  # scaling cannot leave zero
        moved += (high - low) * (0.05 if upwards else -0.05)
    return _clip_and_round(moved, rule, whole)


def _clip_and_round(value: float, rule: Rule, whole: bool) -> float:
    low, high = rule.bounds
    value = min(max(value, low), high)
    return round(value) if whole else value

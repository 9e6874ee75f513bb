"""Tries a search space before the first trial, so that a mistake in it costs no training."""

import random
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain, permutations
from typing import Any, NamedTuple

from common.config import Config
from common.config.layers import canonical_key, flatten
from common.config.sources import override_layer
from common.data.spec import EnvSpec
from common.errors import InputError, shorten
from covey.local.inspection import check_environment, inspect_game
from covey.local.objects import pack_for_actors
from covey.sweeps.configs import TrialConfigs
from covey.sweeps.effects import why_unused
from covey.sweeps.space import Point, Range, Space, as_text

_RANDOM_POINTS = 100
# A try is slow if it opens the environment or loads an algorithm.file. This many may fail for one question.
_SLOW_TRIES = 8
_DECIDE_THE_KEYS = ("algorithm", "algorithm.name", "algorithm.file", "env", "env.kind")
_NEVER_SEARCHED = {
    "seed": "every trial trains the same seeds; give their number as --seeds",
    "evaluation.best_by": "it says what a trial's score is",
    "evaluation.best_is": "it says what a trial's score is",
}


class Checked(NamedTuple):
    """What is known about a search space that has passed."""

    configs: TrialConfigs
    """The given ones, in which the range of each integer key now draws integers."""
    example: Config
    """The config at one valid point."""
    valid: list[Config]
    """The configs at the valid points that were tried. Between them, they have every choice and bound."""


class _Valid(NamedTuple):
    config: Config
    spec: EnvSpec | None


def check_space(configs: TrialConfigs) -> Checked:
    """Raises InputError unless every choice and bound is valid in some combination, and every key has an effect.

    A value may need others, as `algorithm.burn_in` needs a memory. So only one that fails in many is refused.
    """
    _refuse_overlaps(configs)
    checker = _Checker(configs)
    checker.check_values()
    example = checker.check_effects()
    return Checked(replace(configs, space=checker.with_integers()), example, checker.valid_configs())


def _refuse_overlaps(configs: TrialConfigs) -> None:
    fixed = [key for key, _ in flatten(override_layer(configs.overrides).values)]
    for key in configs.space:
        if key in _NEVER_SEARCHED:
            raise InputError(f"{key} cannot be searched, since {_NEVER_SEARCHED[key]}")
        for other in fixed:
            if _is_within(key, other) or _is_within(other, key):
                raise InputError(f"{shorten(key)} is searched, but --set fixes {shorten(other)}; give only one of them")
    for key, other in permutations(configs.space, 2):
        if _is_within(key, other):
            raise InputError(f"the search space has {shorten(key)} and also all of {other}; give only one of them")


def _is_within(key: str, other: str) -> bool:
    return f"{key}.".startswith(f"{other}.")


class _Checker:
    """Looks for valid points among the choices and bounds of a space. The same space gets the same tries."""

    def __init__(self, configs: TrialConfigs) -> None:
        self._configs = configs
        self._extremes = {key: rule.extremes for key, rule in configs.space.items()}
        self._random = random.Random(0)
        self._loads_a_file = "algorithm.file" in configs.shared() or "algorithm.file" in configs.space
        self._tried: dict[str, _Valid | InputError] = {}
        self._specs: dict[str, EnvSpec | None] = {}
        self._slow_failures = 0
        self._valid_with: dict[tuple[str, Any], Config] = {}
        self._fullest: Point = {}  # the valid point with the most keys

    def check_values(self) -> None:
        """Refuses a choice or a bound that is valid in none of the points tried."""
        for point in self._within_budget(self._covering()):
            self._try(point)
        for point in self._within_budget(self._random_points({}, partial=True)):
            if self._fullest:
                break
            self._try(point)
        for key, parameters in self._extremes.items():
            for parameter in parameters:
                alone = {key: parameter}
                likeliest = [self._fullest | alone, alone]
                for point in self._within_budget(chain(likeliest, self._random_points(alone, partial=True))):
                    if (key, parameter) in self._valid_with:
                        break
                    self._try(point)
                if (key, parameter) not in self._valid_with:
                    raise self._refusal(key, parameter)

    def check_effects(self) -> Config:
        """Refuses a key that is unused at every valid point tried. Returns the config at one such point."""
        reasons = dict.fromkeys(self._extremes, "the algorithms that have it fail with the other values")
        example = None
        for point in self._within_budget(chain(self._covering(), self._random_points({}))):
            outcome = self._try(point)
            if isinstance(outcome, InputError):
                continue
            example = example or outcome.config
            for key in reasons.keys() & self._configs.values(point).keys():
                if reason := why_unused(_own_name(key, outcome.config), *outcome):
                    reasons[key] = reason
                else:
                    del reasons[key]
            if not reasons:
                return example
        if example is None:
            raise InputError(f"no combination of the searched values is valid: {self._try(next(self._covering()))}")
        key, reason = next(iter(reasons.items()))
        raise InputError(f"searching {key} would have no effect, since {reason}")

    def valid_configs(self) -> list[Config]:
        """Gives a valid config for each choice and bound."""
        return list(self._valid_with.values())

    def with_integers(self) -> Space:
        """Gives the space with integer ranges for the keys that turned their bounds into integers."""
        space = dict(self._configs.space)
        for key, rule in space.items():
            if isinstance(rule, Range):
                config = self._valid_with[key, rule.extremes[1]]
                value = dict(flatten(config.as_written())).get(_own_name(key, config))
                value = value[0] if isinstance(value, list) and value else value  # one width is a list of one
                if isinstance(value, bool | str):
                    raise InputError(f"the search space: {key} is not a number, so give it a list of choices")
                if isinstance(value, int):
                    space[key] = replace(rule, whole=True)
        return space

    def _try(self, point: Point) -> _Valid | InputError:
        name = as_text(sorted(point.items()))
        if name not in self._tried:
            is_slow = self._loads_a_file
            try:
                config = self._configs.config(point)
                is_slow = True
                self._tried[name] = _Valid(config, self._spec(config))
                self._valid_with |= {(key, point[key]): config for key in self._configs.values(point)}
                self._fullest = max(self._fullest, point, key=len)
            except InputError as error:
                if "unknown key" in str(error) and self._extremes.keys().isdisjoint(_DECIDE_THE_KEYS):
                    raise  # no other point could mend that
                self._tried[name] = error
                if is_slow:
                    self._slow_failures += 1
        return self._tried[name]

    def _spec(self, config: Config) -> EnvSpec | None:
        """Opens the environment, unless it has been opened in just this way."""
        pack_for_actors(config)
        if config.is_game:  # its spec depends on the policies' keys too
            inspect_game(config)
            return None
        name = config.model_dump_json(include={"env": True, "curriculum": True, "evaluation": {"env"}})
        if name not in self._specs:
            layout = check_environment(config)
            self._specs[name] = layout.spec if layout else None
        elif spec := self._specs[name]:
            spec.check_trainable(config)
        return self._specs[name]

    def _refusal(self, key: str, parameter: Any) -> InputError:
        """Blames the value only if the error is not there without it."""
        error = self._try(self._fullest | {key: parameter})
        if not isinstance(error, InputError):  # the algorithm at that point lacks the key
            error = self._try({key: parameter})
        assert isinstance(error, InputError)
        if str(error).startswith("the search space") or str(error) == str(self._try(self._fullest)):
            return error
        rule = self._configs.space[key]
        advice = ""
        if isinstance(rule, Range) and not rule.whole and key.count(".") > 1 and "float" in str(error):
            advice = "; if it takes only whole numbers, use the rule integer"
        value = shorten(as_text(rule.value(parameter, plain=True)))
        return InputError(f"the search space: {key} cannot be {value}: {error}{advice}")

    def _within_budget(self, points: Iterator[Point]) -> Iterator[Point]:
        limit = self._slow_failures + _SLOW_TRIES
        for point in points:
            if self._slow_failures >= limit:
                return
            yield point

    def _covering(self) -> Iterator[Point]:
        """Yields the fewest points that hold every choice and bound between them."""
        for position in range(max(map(len, self._extremes.values()))):
            yield {key: each[position % len(each)] for key, each in self._extremes.items()}

    def _random_points(self, fixed: Mapping[str, Any], partial: bool = False) -> Iterator[Point]:
        """With `partial`, points lack some keys, so that one bad key does not make another look bad."""
        for _ in range(_RANDOM_POINTS):
            share = self._random.uniform(0.3, 1.3) if partial else 1
            keys = [key for key in self._extremes if self._random.random() < share]
            yield {key: self._random.choice(self._extremes[key]) for key in keys} | dict(fixed)


def _own_name(key: str, config: Config) -> str:
    return canonical_key(key, {name: section.key_facts() for name, section in config.sections()})

"""Reads a sweep's search space: the config keys that differ between trials, each with the rule that draws it."""

import json
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from common.config import Config, yaml_text
from common.config.evolution import dotted_rules
from common.errors import InputError, shorten, suggest
from common.files import user_path
from covey.local.objects import Namer

MAX_KEYS = 64
MAX_CHOICES = 256
_LARGEST_INTEGER = 2**53  # Optuna stores every number as a float
_WORDS = ("choice", "uniform", "log_uniform", "integer", "log_integer")
_OPEN_MAPPINGS = ("kwargs", "arguments", "parameters", "reset_options", "env")
_EXAMPLE = "{log_uniform: [1e-4, 1e-2]}, or a list of choices"


@dataclass(frozen=True)
class Choice:
    """A list of values."""

    values: tuple[Any, ...]
    plain: tuple[Any, ...]
    """The same values as a config file would hold them. A class is its name."""

    @property
    def extremes(self) -> tuple[Any, ...]:
        """The parameters that must be tried to know that all are valid. Here that is all of them.

        Optuna stores only scalars, and takes `true` for 1. Where that would lose something, it gets JSON texts.
        """
        are_scalars = not any(isinstance(each, list | dict) for each in self.plain)
        if are_scalars and len(set(self.plain)) == len(self.plain):
            return self.plain
        return tuple(map(as_text, self.plain))

    def distribution(self) -> BaseDistribution:
        """Gives the rule in Optuna's terms."""
        return CategoricalDistribution(self.extremes)

    def value(self, parameter: Any, plain: bool = False) -> Any:
        """Gives the value that one of Optuna's parameters stands for."""
        return (self.plain if plain else self.values)[self.extremes.index(parameter)]

    def as_written(self) -> dict[str, Any]:
        """Gives the rule as a file would hold it."""
        return {"choice": list(self.plain)}


@dataclass(frozen=True)
class Range:
    """The numbers between two bounds, which are both included."""

    low: float
    high: float
    log: bool
    whole: bool

    @property
    def extremes(self) -> tuple[Any, ...]:
        """The parameters that must be tried to know that all are valid."""
        return self.value(self.low), self.value(self.high)

    def distribution(self) -> BaseDistribution:
        """Gives the rule in Optuna's terms."""
        if self.whole:
            return IntDistribution(int(self.low), int(self.high), log=self.log)
        return FloatDistribution(self.low, self.high, log=self.log)

    def value(self, parameter: Any, plain: bool = False) -> Any:
        """Gives the value that one of Optuna's parameters stands for."""
        return int(parameter) if self.whole else float(parameter)

    def as_written(self) -> dict[str, Any]:
        """Gives the rule as a file would hold it."""
        return {("log_" if self.log else "") + ("integer" if self.whole else "uniform"): list(self.extremes)}


Space = dict[str, Choice | Range]
Point = dict[str, Any]
"""Optuna's parameter for each key of a space."""


def as_text(value: Any) -> str:
    """Writes a value on one line, in a form that `--set` reads back."""
    return json.dumps(value, ensure_ascii=False)


def read_space(given: Mapping[str, Any] | str | Path) -> Space:
    """Reads a mapping of keys to rules, or a YAML file that holds one."""
    rules = read_rules(given)
    if not rules:
        raise InputError(
            "there is nothing to search; give a key and its rule, as in "
            "--search 'algorithm.learning_rate={log_uniform: [1e-4, 1e-2]}'"
        )
    if len(rules) > MAX_KEYS:
        raise InputError(f"a sweep may search at most {MAX_KEYS} keys, not {len(rules):,}")
    namer = Namer()
    space = {}
    for key, rule in sorted(rules.items()):
        try:
            space[key] = _read_rule(key, rule, namer)
        except InputError as error:
            raise InputError(f"the search space: {shorten(key)}: {error}") from None
    return space


def read_rules(given: Mapping[str, Any] | str | Path) -> dict[str, Any]:
    """Gives each rule of a mapping or a YAML file, as it was written, under its key's full dotted name."""
    document: Any = given
    source = "the search space"
    if isinstance(given, str | Path):
        source = str(given)
        document = yaml_text.parse(yaml_text.read_text(user_path(given)), source)[0]
    if not isinstance(document, Mapping):
        raise InputError(f"{source} must hold config keys, each with a rule such as {_EXAMPLE}")
    return _once_each(_dotted(document), source)


def parse_searches(searches: Iterable[str]) -> dict[str, Any]:
    """Turns `--search KEY=RULE` arguments into rules, with each read as YAML."""
    rules: list[tuple[str, Any]] = []
    for search in searches:
        key, equals, text = search.partition("=")
        if not equals or not key.strip():
            raise InputError(
                f"--search takes KEY=RULE, as in --search 'algorithm.gamma=[0.9, 0.99]', not {shorten(search)!r}"
            )
        rules += _dotted({key: yaml_text.parse(text, f"--search {shorten(key)}")[0]})
    return _once_each(rules, "--search")


def _once_each(rules: Iterable[tuple[str, Any]], source: str) -> dict[str, Any]:
    found = {}
    for key, rule in rules:
        if key in found:
            raise InputError(f"{source} gives {shorten(key)} twice")
        found[key] = rule
    return found


def _dotted(document: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A section may be nested. Any other mapping is a rule, so that a misspelt rule is never taken for a key."""
    for name, rule in document.items():
        key = prefix + str(name).strip()
        holds_keys = key in Config.model_fields or key.rpartition(".")[2] in _OPEN_MAPPINGS
        # Within env.kwargs, a user's own key may happen to be named like one of those mappings.
        words = _WORDS if key.count(".") > 1 else ("choice",)
        if holds_keys and isinstance(rule, Mapping) and not any(word in rule for word in words):
            yield from _dotted(rule, f"{key}.")
        elif key in Config.model_fields:
            yield key, rule
        else:
            yield from dotted_rules({key: rule})


def _read_rule(key: str, rule: Any, namer: Namer) -> Choice | Range:
    if isinstance(rule, tuple) and len(rule) == 2 and all(map(_is_number, _plain(rule))):
        raise InputError(f"{rule} may be bounds or choices; write {{'uniform': {list(rule)}}} or {list(rule)}")
    rule = _plain(rule)
    if isinstance(rule, list):
        return _read_choice(key, rule, namer)
    if not isinstance(rule, dict) or len(rule) != 1:
        raise InputError(f"needs one rule, such as {_EXAMPLE}, and not {shorten(repr(rule))}")
    ((word, argument),) = rule.items()
    word = word.strip().lower().replace("-", "_").replace("loguniform", "log_uniform")
    if word == "normal":
        raise InputError("Optuna draws from no normal distribution; give its bounds as uniform")
    if word not in _WORDS:
        raise InputError(f"there is no rule {shorten(word)!r}; {suggest(word, _WORDS)}")
    return _read_choice(key, argument, namer) if word == "choice" else _read_range(word, argument)


def _read_choice(key: str, values: Any, namer: Namer) -> Choice:
    if not isinstance(values, list) or not 1 <= len(values) <= MAX_CHOICES:
        raise InputError(f"a choice needs a list of 1 to {MAX_CHOICES} values")
    plain = [namer.in_mapping({key: value})[key] for value in values]
    try:
        texts = [json.dumps(each, allow_nan=False, sort_keys=True) for each in plain]
    except (TypeError, ValueError):
        raise InputError("a choice must be a finite number, a text, a boolean, null, or a list or mapping") from None
    if repeated := next((text for text in texts if texts.count(text) > 1), None):
        advice = "; each choice of widths is a list, as in [[64, 64], [256, 256]]" if key == "network.hidden" else ""
        raise InputError(f"{shorten(repeated)} is among the choices twice{advice}")
    return Choice(tuple(values), tuple(plain))


def _read_range(word: str, bounds: Any) -> Range:
    if not (isinstance(bounds, list) and len(bounds) == 2 and all(map(_is_number, bounds))):
        raise InputError(f"{word} needs two finite numbers, as in [1, 10], and not {shorten(repr(bounds))}")
    low, high = bounds
    log = word.startswith("log_")
    whole = word.endswith("integer")
    if low >= high:
        raise InputError(f"the bounds must be the lower and then the higher, and not {bounds}")
    if log and low <= 0:
        raise InputError(f"the bounds of {word} must be above 0, and not {bounds}")
    if whole and not all(bound == int(bound) and abs(bound) <= _LARGEST_INTEGER for bound in bounds):
        raise InputError(f"the bounds of {word} must be whole numbers up to 2^53, and not {bounds}")
    return Range(float(low), float(high), log, whole)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) <= sys.float_info.max


def _plain(value: Any) -> Any:
    """Replaces NumPy's values, tuples, ranges and paths with what YAML would have given."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, range):
        return list(value[: MAX_CHOICES + 1])
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return str(value) if isinstance(value, Path) else value

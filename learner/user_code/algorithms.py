"""Finds the algorithm that a user's file defines."""

import inspect
from types import ModuleType

from pydantic.alias_generators import to_snake

from common.config.algorithms import AlgorithmConfig
from common.errors import InputError, suggest
from learner.algorithms import BUILT_IN
from learner.algorithms.base import Algorithm


def algorithm_name(algorithm: type[Algorithm]) -> str:
    """Gives the name under which a class is shown: `Td3` is `td3`, and `KlPpo` is `kl_ppo`."""
    words = to_snake(algorithm.__name__).split("_")
    return "".join(word if word[:1].isdigit() else f"_{word}" for word in words).strip("_")


def find_algorithm(module: ModuleType, name: str | None) -> type[Algorithm]:
    """Gives the one algorithm in a module, or among several the one that `algorithm.name` names."""
    file = module.__file__
    candidates = {algorithm_name(each): each for each in _users_classes(module, Algorithm)}
    if not candidates:
        raise InputError(f"{file} defines no algorithm; subclass one of the classes in covey.algorithms")
    wanted = str(name or "").strip().lower()
    named = [each for own, each in candidates.items() if wanted in (own, each.__name__.lower())]
    # The bases of another class, and classes that were only imported, are not what the file is for.
    leaves = [each for each in candidates.values() if not _is_a_base(each, list(candidates.values()))]
    leaves = [each for each in leaves if each.__module__ == module.__name__] or leaves
    if not named and len(leaves) > 1:
        names = ", ".join(map(algorithm_name, leaves))
        raise InputError(f"{file} defines several algorithms; set algorithm.name to one of {names}")
    algorithm = named[0] if named else leaves[0]
    if wanted and not named and not (wanted in BUILT_IN and issubclass(algorithm, BUILT_IN[wanted])):
        advice = suggest(wanted, candidates)
        raise InputError(f"algorithm.name is {name!r}, which {file} does not define; leave it out, or {advice}")
    if len(leaves) == 1:
        _refuse_an_unused_config(module, algorithm)
    check_class(algorithm)
    return algorithm


def check_class(algorithm: type[Algorithm]) -> None:
    """Refuses a class that lacks a method or a config class."""
    name = algorithm.__name__
    if inspect.isabstract(algorithm):
        raise InputError(f"{name} must define {' and '.join(sorted(algorithm.__abstractmethods__))}")
    config = algorithm.config_class()
    if not (inspect.isclass(config) and issubclass(config, AlgorithmConfig)) or inspect.isabstract(config):
        raise InputError(
            f"{name} must declare its keys and its data by an annotation such as `options: MyConfig`, where MyConfig "
            "subclasses a config class from covey.algorithms, such as QLearningConfig or RoundsConfig"
        )
    for base in algorithm.__mro__:
        needed = base.config_class() if issubclass(base, Algorithm) else AlgorithmConfig
        if not issubclass(config, needed):
            raise InputError(f"{name} is a {base.__name__}, so {config.__name__} must subclass {needed.__name__}")


def _users_classes(module: ModuleType, base: type) -> list[type]:
    classes = [each for each in vars(module).values() if inspect.isclass(each) and issubclass(each, base)]
    return [each for each in dict.fromkeys(classes) if not each.__module__.startswith(("learner.", "common."))]


def _is_a_base(candidate: type, classes: list[type]) -> bool:
    return any(other is not candidate and issubclass(other, candidate) for other in classes)


def _refuse_an_unused_config(module: ModuleType, algorithm: type[Algorithm]) -> None:
    """Without this, a forgotten annotation would show only as unknown keys."""
    own = [each for each in _users_classes(module, AlgorithmConfig) if each.__module__ == module.__name__]
    if own and algorithm.config_class().__module__.startswith("common."):
        line = f"options: {own[-1].__name__}"
        raise InputError(f"{algorithm.__name__} does not use {own[-1].__name__}; add the line `{line}` to the class")

"""The sections whose keys depend on the value of one of them."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from common.config.algorithms import ALGORITHMS, algorithm_name
from common.config.environments import ENVIRONMENTS, environment_kind
from common.config.values import Section


class Variants(NamedTuple):
    key: str
    kinds: Mapping[str, type[Section]]
    choose: Callable[[Any], str]


VARIANTS = {
    "env": Variants("kind", ENVIRONMENTS, environment_kind),
    "algorithm": Variants("name", ALGORITHMS, algorithm_name),
}

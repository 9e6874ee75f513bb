"""Turns a point of the search space into a config, just as `covey.train` would."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from common.config import Config
from common.config.algorithms import ALGORITHMS, algorithm_name
from common.config.derived import config_text, derivable_values
from common.config.keys import canonical_name, keys_of
from common.config.layers import Layer, flatten, merge
from common.config.loading import resolve
from common.config.sources import read_source
from common.runs.user_files import PARTS, UserFiles
from covey.local.objects import Namer, pack_for_actors
from covey.sweeps.space import Point, Space
from evolver.storage.resuming import given_values

# These may differ between workers, and from one day to the next, since no score depends on them.
_LOCAL_KEYS = ("env.import_path", "env.path", "learner.threads", "tracking")


@dataclass(frozen=True)
class TrialConfigs:
    """What the trials' configs are made of: CONFIG, the overrides that all share, and the search space."""

    source: Any
    overrides: Mapping[str, Any]
    space: Space

    def values(self, point: Point, plain: bool = False) -> dict[str, Any]:
        """Gives the config values at a point. With `plain`, a class is given by its name.

        If the algorithm is searched, a key that only the other algorithms have is left out.
        """
        values = {key: self.space[key].value(parameter, plain) for key, parameter in point.items()}
        if "algorithm.name" not in values:
            return values
        rule = self.space["algorithm.name"]
        names = [rule.value(each) for each in rule.extremes]
        return {
            key: value
            for key, value in values.items()
            if _has_key(values["algorithm.name"], key) or not any(_has_key(name, key) for name in names)
        }

    def config(self, point: Point) -> Config:
        """Gives the config at a point, or raises InputError. A key that the point lacks is as CONFIG has it."""
        return resolve(self._layers(self.values(point)))

    def as_yaml(self, point: Point, seed: int) -> str:
        """Gives the config at a point as a file that lists every key, like a run's config.yaml."""
        layers = self._layers(self.values(point) | {"seed": seed})
        config = resolve(layers)
        pack_for_actors(config)  # this gives it the hash of a script's class, by which training notices another
        chosen = {".".join(key.split(".")[:2]) for key in given_values(layers, config)}
        return config_text(config, derivable_values(config).keys() - chosen)

    def shared(self) -> dict[str, Any]:
        """Gives what CONFIG and the overrides say now, by dotted key. A user's file is given by its hash."""
        values = dict(flatten(merge(self._layers({})).values))
        for part in PARTS:
            if isinstance(file := values.get(f"{part}.file"), str):
                values[f"{part}.file"] = "with the hash " + UserFiles.read(Path(file), part).digest[:12]
        ignored = tuple(f"{key}." for key in (*_LOCAL_KEYS, *self.space))
        kept = {key: value for key, value in values.items() if not f"{key}.".startswith(ignored)}
        as_json: dict[str, Any] = json.loads(json.dumps(kept, default=str))
        return as_json

    def _layers(self, values: Mapping[str, Any]) -> list[Layer]:
        namer = Namer()
        source = namer.in_source(self.source)
        given = namer.in_mapping({**self.overrides, **values})
        if namer.folders:
            given.setdefault("env.import_path", list(dict.fromkeys(namer.folders)))
        origins = dict.fromkeys(self.overrides, "--set") | dict.fromkeys(values, "the search space")
        return [*read_source(source), Layer.of(given, origins)]


def _has_key(algorithm: Any, key: str) -> bool:
    section, _, name = key.partition(".")
    kind = ALGORITHMS.get(algorithm_name({"name": algorithm}))
    if section != "algorithm" or kind is None:
        return True
    return canonical_name(name, keys_of(kind)) in keys_of(kind)

"""Gives the config of an environment that was passed from Python."""

from collections.abc import Mapping
from typing import Any

import gymnasium

from common.config import Config
from common.config.loading import load_config
from common.errors import InputError
from covey.local.objects import Namer


def config_of(env: Any, overrides: Mapping[str, Any] | None = None) -> Config:
    """Takes whatever `covey.train` does. It also takes an open environment, which is then the only copy."""
    namer = Namer()
    given = dict(overrides or {})
    if isinstance(env, gymnasium.Env):
        instance = env
        source = namer.in_source(lambda: _LeftOpen(instance))
        given["env.one_instance"] = True
    else:
        source = namer.in_source(env)
    given = namer.in_mapping(given)
    if namer.folders:
        given.setdefault("env.import_path", list(dict.fromkeys(namer.folders)))
    config = load_config(source, given)
    if config.is_game or namer.has_pettingzoo:
        raise InputError("demonstrations are for a run with one policy, and cannot be made of a game")
    return config


class _LeftOpen(gymnasium.Wrapper[Any, Any, Any, Any]):
    def close(self) -> None:
        """Leaves that to whoever opened it."""

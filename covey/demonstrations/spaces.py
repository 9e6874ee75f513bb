"""Gives the spec of episodes that come with Gymnasium's spaces, and the spaces of those that come with a spec."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from actor.environments.gymnasium.masks import KEYS
from actor.environments.gymnasium.spaces import Declared
from common.config.environments import Reading
from common.data.spaces import Space
from covey.demonstrations.episodes import Episode

_SAMPLED_EPISODES = 16
_SAMPLED_STEPS = 4


class Spaces:
    """Gymnasium's spaces, for reading episodes. How each Box is read is settled afterwards, by what they hold."""

    def __init__(
        self, observation: spaces.Space[Any], action: spaces.Space[Any], has_masks: bool, choices: Mapping[str, Reading]
    ) -> None:
        """`has_masks` says that masks come beside the observations. `choices` is `env.observations`."""
        self._declared = Declared(observation, action, choices)
        spec = self._declared.unread
        within = [key for key in KEYS if f"observation/{key}" in spec.observations]
        self._masking: dict[str, Any] = {}
        if spec.branches and (has_masks or within):
            self._masking = {"masked": True, "mask_from": "info" if has_masks else (within[0],)}
        self.unread = spec.changed(**self._masking)
        """The spec to read them with."""

    def settled(self, episodes: Sequence[Episode]) -> list[Episode]:
        """Gives the episodes with the spec that an actor would declare."""
        samples = [
            {name: episode.columns[name][row] for name in self.unread.observations}
            for episode in episodes[:: max(1, len(episodes) // _SAMPLED_EPISODES)]
            for row in np.linspace(0, len(episode), _SAMPLED_STEPS, dtype=int)
        ]
        spec = self._declared.describe(samples).changed(**self._masking) if samples else self.unread
        return [replace(episode, spec=spec) for episode in episodes]


def as_gymnasium(space: Space, is_action: bool) -> spaces.Space[Any]:
    """Gives the Gymnasium space. An observed Box is as wide as its type allows, since a spec keeps few bounds."""
    dtype: Any = np.dtype(space.dtype)
    if space.parts:
        parts = [as_gymnasium(part, is_action) for part in space.parts]
        return (
            spaces.Dict(dict(zip(map(str, space.keys), parts, strict=True)))
            if space.kind == "dict"
            else spaces.Tuple(parts)
        )
    if space.kind == "categories" and not space.shape:
        return spaces.Discrete(space.sizes[0], start=space.starts[0])
    if space.kind == "categories":
        sizes, starts = (np.reshape(each, space.shape) for each in (space.sizes, space.starts))
        return spaces.MultiDiscrete(sizes, dtype, start=starts)
    if is_action:
        low, high = (np.array(each, dtype).reshape(space.shape) for each in (space.low, space.high))
        return spaces.Box(low, high, dtype=dtype)
    if space.is_image and space.scaled_by == "bounds" and not space.codes:
        return spaces.Box(space.low[0], space.high[0], space.shape, dtype)
    return widest_box(space.shape, dtype)


def widest_box(shape: tuple[int, ...], dtype: Any) -> spaces.Box:
    """Gives a Box that holds every value of its type."""
    if dtype.kind == "f":
        return spaces.Box(-np.inf, np.inf, shape, dtype)
    return (
        spaces.Box(0, 1, shape, dtype)
        if dtype.kind == "b"
        else spaces.Box(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
    )

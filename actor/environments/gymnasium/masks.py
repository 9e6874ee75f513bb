"""Finds where an environment gives its mask of legal actions."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import gymnasium
from gymnasium import spaces

from actor.environments.gymnasium.wrappers import Env, layers
from common.data.spec import MaskSource
from common.errors import InputError, suggest

KEYS = ("action_mask", "action_masks")
MaskReader = Callable[[Any, Mapping[str, Any]], Any]
"""Gives the mask that goes with an observation and its info."""


class Masks(NamedTuple):
    """Where one copy's masks come from, and how to read them."""

    source: MaskSource
    read: MaskReader


def in_info(info: Mapping[str, Any]) -> Any:
    """Gives the mask in an info, or None."""
    mask = info.get("action_mask")
    return info.get("action_masks") if mask is None else mask


INFO = Masks("info", lambda _, info: in_info(info))


def find_masks(env: Env, choice: str, choices: int) -> Masks | None:
    """Finds the source that `env.mask` names. With `auto`, the caller must also look in the first reset's info.

    `choices` is the number of entries in a mask. Call this before the first reset.
    """
    if choice in ("none", "info"):
        return None
    if choice != "action_masks":
        names = KEYS if choice == "auto" else (choice.removeprefix("observation/"),)
        for name in names:
            if masks := _in_observation(env, tuple(name.split("/")), choices):
                return masks
    if choice in ("auto", "action_masks") and env.has_wrapper_attr("action_masks"):
        owner = next(layer for layer in layers(env) if "action_masks" in dir(layer))
        return Masks("action_masks", lambda *_: _called(owner.action_masks))
    if choice == "auto":
        return None
    parts = [str(key) for key in getattr(env.observation_space, "spaces", ()) if isinstance(key, str)]
    advice = suggest(choice, ["auto", "info", "none", *parts])
    raise InputError(f"env.mask: the environment has no {choice!r} to take masks from; {advice}")


def _called(method: Any) -> Any:
    return method() if callable(method) else method  # it may be a property


def _in_observation(env: Env, path: tuple[str, ...], choices: int) -> Masks | None:
    """A wrapper may flatten, stack or drop the mask. It is then taken from beneath that wrapper."""
    stack = layers(env)
    holders = [(depth, part) for depth, layer in enumerate(stack) if (part := _part(layer.observation_space, path))]
    if not holders:
        return None
    fitting = (depth for depth, part in holders if spaces.flatdim(part) == choices)
    depth = next(fitting, holders[0][0])
    if not depth:
        return Masks(path, lambda observation, _: _pick(observation, path))
    tap = _Tap(stack[depth])
    stack[depth - 1].env = tap
    return Masks("unwrapped", lambda *_: _pick(tap.latest, path))


def _part(space: Any, path: tuple[str, ...]) -> Any:
    for key in path:
        space = space.spaces.get(key) if isinstance(space, spaces.Dict) else None
    return space


def _pick(observation: Any, path: tuple[str, ...]) -> Any:
    for key in path:
        observation = observation[key]
    return observation


class _Tap(gymnasium.ObservationWrapper[Any, Any, Any]):
    """Remembers the latest observation that passed through it."""

    latest: Any = None

    def observation(self, observation: Any) -> Any:
        self.latest = observation
        return observation

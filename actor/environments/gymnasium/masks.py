"""Finds where an environment gives its mask of legal actions."""

import inspect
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


def find_in_info(info: Mapping[str, Any], choice: str) -> Masks | None:
    """Finds the mask in an info, if `env.mask` allows that. It takes precedence over what `find_masks` finds."""
    for key in {"auto": KEYS, "info": KEYS[:1]}.get(choice, ()):
        if info.get(key) is not None:
            return Masks("info", lambda _, later: later.get(key))  # noqa: B023 (the loop ends here)
    return None


def find_masks(env: Env, choice: str, choices: int, doubts: list[str]) -> Masks | None:
    """Finds the mask in the observation or a method, as `env.mask` asks. Call this before the first reset.

    `choices` is the number of entries in a mask. What the user should look into is added to `doubts`.
    """
    if choice in ("none", "info"):
        return None
    if choice != "action_masks":
        names = KEYS if choice == "auto" else (choice.removeprefix("observation/"),)
        for name in names:
            if masks := _in_observation(env, tuple(name.split("/")), choices):
                return masks
    stack = layers(env)
    found = ((depth, name) for name in reversed(KEYS) for depth, layer in enumerate(stack) if offers(layer, name))
    if choice in ("auto", "action_masks") and (offer := next(found, None)):
        depth, method = offer
        changers = [layer for layer in stack[:depth] if isinstance(layer, gymnasium.ActionWrapper)]
        if choice == "action_masks" or not changers:
            return Masks("action_masks", lambda *_: called(getattr(stack[depth], method)))
        doubts.append(
            f"action_masks() is not used, since {type(changers[0]).__name__} changes the actions that it speaks of; "
            "give that wrapper the method too, or set env.mask to action_masks or none"
        )
    if choice == "auto":
        return None
    parts = [str(key) for key in getattr(env.observation_space, "spaces", ()) if isinstance(key, str)]
    advice = suggest(choice, ["auto", "info", "none", *parts])
    raise InputError(f"env.mask: the environment has no {choice!r} to take masks from; {advice}")


def offers(layer: Any, name: str) -> bool:
    """Says whether it has a property or attribute of that name, or a method that needs no argument."""
    if isinstance(getattr(type(layer), name, None), property):
        return True  # it may fail until the first reset
    found = getattr(layer, name, None)
    if not callable(found):
        return found is not None and name == "action_masks"
    kinds = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return not any(
        each.default is each.empty and each.kind in kinds for each in inspect.signature(found).parameters.values()
    )


def called(method: Any) -> Any:
    """Gives the result of a method, or the value of a property."""
    return method() if callable(method) else method


def _in_observation(env: Env, path: tuple[str, ...], choices: int) -> Masks | None:
    """A wrapper may flatten, stack or drop the mask. It is then taken from beneath that wrapper."""
    stack = layers(env)
    holders = [(depth, part) for depth, layer in enumerate(stack) if (part := space_at(layer.observation_space, path))]
    if not holders:
        return None
    fitting = (depth for depth, part in holders if spaces.flatdim(part) == choices)
    depth = next(fitting, holders[0][0])
    if not depth:
        return Masks(path, lambda observation, _: value_at(observation, path))
    tap = _Tap(stack[depth])
    stack[depth - 1].env = tap
    return Masks("unwrapped", lambda *_: value_at(tap.latest, path))


def space_at(space: Any, path: tuple[str, ...]) -> Any:
    """Gives the part of a Dict space that these keys lead to, or None."""
    for key in path:
        space = space.spaces.get(key) if isinstance(space, spaces.Dict) else None
    return space


def value_at(observation: Any, path: tuple[str, ...]) -> Any:
    """Gives the part of an observation that these keys lead to."""
    for key in path:
        observation = observation[key]
    return observation


class _Tap(gymnasium.ObservationWrapper[Any, Any, Any]):
    """Remembers the latest observation that passed through it."""

    latest: Any = None

    def observation(self, observation: Any) -> Any:
        self.latest = observation
        return observation

"""Finds where a vector environment gives its masks of legal actions, and reads them for all copies at once."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from actor.environments.gymnasium import masks
from actor.environments.gymnasium.masks import KEYS, Masks
from actor.environments.gymnasium.wrappers import layers
from actor.environments.vector.arrays import on_host
from actor.environments.vector.infos import given_rows
from common.data.codec import Array
from common.data.observing import MisfitError, flat_mask
from common.data.spec import EnvSpec
from common.errors import InputError, suggest


def find_masks(env: Any, space: spaces.Space[Any], info: Mapping[str, Any], choice: str) -> Masks | None:
    """Looks in the first info, in the observation and for a method, as `env.mask` asks."""
    if choice in ("none", "info") or masks.find_in_info(info, choice):
        return masks.find_in_info(info, choice)
    if choice != "action_masks":
        for name in KEYS if choice == "auto" else (choice.removeprefix("observation/"),):
            if masks.space_at(space, path := tuple(name.split("/"))):
                return Masks(path, lambda observation, _: masks.value_at(observation, path))
    if choice in ("auto", "action_masks") and (method := _method(env)):
        return method
    if choice == "auto":
        return None
    parts = [key for key in getattr(space, "spaces", ()) if isinstance(key, str)]
    advice = suggest(choice, ["auto", "info", "none", *parts])
    raise InputError(f"env.mask: the environment has no {choice!r} to take masks from; {advice}")


def _method(env: Any) -> Masks | None:
    stack = layers(env)
    for name in reversed(KEYS):
        if owner := next((layer for layer in stack if masks.offers(layer, name)), None):
            return Masks("action_masks", lambda *_: masks.called(getattr(owner, name)))  # noqa: B023
    inner = stack[-1]
    if hasattr(inner, "env_fns") and all(inner.call("has_wrapper_attr", "action_masks")):  # it holds ordinary copies
        return Masks("action_masks", lambda *_: list(inner.call("action_masks")))
    return None


def legal_actions(spec: EnvSpec, batch: Any, info: Mapping[str, Any], copies: int) -> tuple[Array, Array]:
    """Gives the masks as booleans, and says which copies have one. In the others, every action is legal."""
    legal = np.ones((copies, sum(spec.branches)), bool)
    if batch is None:
        return legal, np.zeros(copies, bool)
    key = next((key for key in KEYS if info.get(key) is batch), None)
    given = given_rows(info, key, copies) if key else np.ones(copies, bool)
    if parts := _parts(batch, copies, sum(spec.branches)):
        batch = np.concatenate([np.reshape(part, (copies, -1)) for part in parts], axis=1)
    batch = on_host(batch)
    if np.shape(batch)[:1] != (copies,) if isinstance(batch, np.ndarray) else len(batch) != copies:
        raise MisfitError(f"the action mask must have a row for each of {copies} copies; if it is none, set env.mask")
    if isinstance(batch, np.ndarray) and batch.dtype.kind in "biuf":
        rows = batch.reshape(copies, -1)
        if rows.shape != legal.shape or (rows.dtype != bool and (rows != (rows != 0)).any()):
            for mask in rows:
                flat_mask(spec, mask)  # it says what is wrong
        legal[given] = rows[given]
        return legal, given
    given = given & [mask is not None for mask in batch]
    for row in np.flatnonzero(given):
        legal[row] = flat_mask(spec, batch[row])
    return legal, given


def _parts(batch: Any, copies: int, choices: int) -> list[Any]:
    """Gives the batches in a mask that is nested as the action space is, and none for any other."""
    if isinstance(batch, Mapping):
        return [on_host(batch[key]) for key in sorted(batch, key=str) if not str(key).startswith("_")]
    parts = [on_host(part) for part in batch] if isinstance(batch, tuple) else []
    are_batches = all(isinstance(part, np.ndarray) and part.ndim == 2 and len(part) == copies for part in parts)
    return parts if are_batches and sum(part.shape[1] for part in parts) == choices else []


def allows_nothing(spec: EnvSpec, legal: Array) -> Array:
    """Says which rows have a branch without a legal action."""
    has_choice = np.logical_or.reduceat(legal, np.cumsum((0, *spec.branches[:-1])), axis=1)
    return np.asarray(~has_choice.all(axis=1))


def first_legal(spec: EnvSpec, legal: Array) -> Array:
    """Gives the first legal choice of each branch, for each row."""
    branches = np.split(legal, np.cumsum(spec.branches[:-1], dtype=int), axis=1)
    return np.stack([branch.argmax(axis=1) for branch in branches], axis=1)

"""Turns what a PettingZoo agent observes into Covey's columns."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from actor.environments.gymnasium import masks
from actor.environments.gymnasium.spaces import Declared, count_choices
from actor.environments.pettingzoo.forms import InTurns, Parallel, Seen
from common.config.environments import PettingZooConfig
from common.data.codec import Array, Columns
from common.data.observing import fitted, flat_mask, pick
from common.data.spaces import Space
from common.data.spec import STATE, EnvSpec
from common.errors import InputError, suggest


class Reader:
    """Reads the observations and masks of all the agents that have the same spaces."""

    def __init__(self, observation_space: Any, action_space: Any, config: PettingZooConfig) -> None:
        self.spaces = (observation_space, action_space)
        self.declared = Declared(observation_space, action_space, _choices_within(observation_space, config))
        self._has_choices = count_choices(action_space) > 0
        self._info_keys = {"auto": masks.KEYS, "info": masks.KEYS[:1]}.get(config.mask, ()) if self._has_choices else ()
        self._mask_path = self._find_mask(observation_space, config.mask) if self._has_choices else None
        self.spec = self.declared.unread

    def describe(self, samples: Sequence[Columns], has_masks_in_info: bool) -> None:
        """Decides from some samples how each part is read. Without any, it goes by the bounds."""
        if not samples:
            boxes = self.declared.boxes
            samples = [{name: getattr(box, side) for name, box in boxes.items()} for side in ("low", "high")]
        is_masked = bool(self._mask_path or (has_masks_in_info and self._info_keys))
        self.spec = self.declared.describe(samples).changed(masked=is_masked, mask_from=self._mask_path or "info")

    def mask(self, seen: Seen) -> Array | None:
        """Gives the legal actions, or None if nothing says which they are. An agent that has ended has no mask."""
        if seen.ending:
            return None
        if self._mask_path:
            return flat_mask(self.spec, masks.value_at(seen.observation, self._mask_path))
        found = next((seen.info[key] for key in self._info_keys if seen.info.get(key) is not None), None)
        return None if found is None else flat_mask(self.spec, found)

    def read(self, seen: Seen) -> Columns:
        """Copies an observation and its mask. Raises MisfitError if either does not fit."""
        observed = self.declared.sample(seen.observation)
        if self.spec.masked:
            mask = self.mask(seen)
            observed["mask"] = np.ones(sum(self.spec.branches), bool) if mask is None else mask
        return observed

    def _find_mask(self, space: Any, choice: str) -> tuple[str, ...] | None:
        if choice in ("none", "info"):
            return None
        names = masks.KEYS if choice == "auto" else (choice.removeprefix("observation/"),)
        path = next((path for name in names if masks.space_at(space, path := tuple(name.split("/")))), None)
        if path is None and choice != "auto":
            parts = [str(key) for key in getattr(space, "spaces", ()) if isinstance(key, str)]
            advice = suggest(choice, ["auto", "info", "none", *parts])
            raise InputError(f"env.mask: the observation has no {choice!r} to take masks from; {advice}")
        return path


def _choices_within(space: Any, config: PettingZooConfig) -> dict[str, Any]:
    """Agents may observe different things, so a key of `env.observations` applies to those that have the part."""
    return {name: choice for name, choice in config.observations.items() if has_part(space, name)}


def has_part(space: Any, name: str) -> bool:
    """Says whether a key of `env.observations` may name a part of this space."""
    first = name.removeprefix("observation/").partition("/")[0]
    keys = space.keys() if isinstance(space, spaces.Dict) else range(len(getattr(space, "spaces", ())))
    return name == "observation" or first in map(str, keys)


class StateReader:
    """Reads what a central critic sees: the environment's `state()`, or else all agents' observations.

    A state is the same for all, so each agent's also says which agent it is.
    """

    def __init__(self, env: Any, agents: Mapping[Hashable, Reader]) -> None:
        """The environment must have been reset."""
        self._agents = agents
        self._numbers = {str(agent): np.array(number) for number, agent in enumerate(agents)}
        self._declared: Declared | None = None
        try:
            state = env.state()
        except NotImplementedError:
            sizes = [leaf.space.size for each in agents.values() for leaf in _vectors(each.spec).values()]
            if not sizes:
                raise InputError("algorithm.central_critic needs a state() where agents see only images") from None
            whole = Space(kind="box", shape=(sum(sizes) + len(agents),))
            self.note = "the central critic sees every agent's observation, since the environment has no state()"
        else:
            declared = getattr(env, "state_space", None) or spaces.Box(-np.inf, np.inf, np.shape(state), np.float32)
            self._declared = Declared(declared, spaces.Discrete(1), {})
            whole = self._declared.describe([self._declared.sample(state)]).observation
            self.note = "the central critic sees the environment's state()"
        which = Space(kind="categories", dtype="int64", sizes=(len(agents),), starts=(0,))
        self.space = Space(kind="dict", keys=("agent", "game"), parts=(which, whole))

    def read(self, form: Parallel | InTurns, seen: Sequence[Seen]) -> Columns:
        """Gives the columns of the game's state, after a step in which agents were told `seen`."""
        if self._declared:
            sample = self._declared.sample(form.env.state())
            return {name.replace("observation", f"observation/{STATE}/game", 1): it for name, it in sample.items()}
        told = {each.agent: each.observation for each in seen}
        parts: list[Any] = []
        for agent, reader in self._agents.items():
            observation = told[agent] if agent in told else form.observe(agent)
            parts.append([observation is not None])
            for name, leaf in _vectors(reader.spec).items():
                is_absent = observation is None
                value = (
                    np.zeros(leaf.space.size) if is_absent else fitted(name, leaf.space, pick(name, leaf, observation))
                )
                parts.append(value.ravel())
        return {f"observation/{STATE}/game": np.concatenate(parts, dtype=np.float32)}

    def identity(self, agent: str) -> Columns:
        """Gives the column that says which agent a state is for."""
        return {f"observation/{STATE}/agent": self._numbers[agent]}


def _vectors(spec: EnvSpec) -> dict[str, Any]:
    """Small grids count too. A larger image is of no use as a vector."""
    return {
        name: leaf for name, leaf in spec.observations.items() if not leaf.space.is_image or leaf.space.size <= 1024
    }

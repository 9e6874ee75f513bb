"""What the rest of a run knows about its environment."""

import json
from functools import cached_property
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from common.config import Config
from common.config.algorithms import ALGORITHMS
from common.data.spaces import Leaf, Path, Space
from common.data.unity_package import LONGEST_VERSION
from common.errors import InputError, MessageError, suggest

MAX_SPEC_BYTES = 1 << 20
MAX_OBSERVATION_VALUES = 1 << 24
MAX_ACTION_VALUES = 1 << 16
MAX_CODES = 256
_FEW_VALUES = 64
STATE = "@state"
"""The key under which the state stands among the parts of an observation."""

MaskSource = Literal["info", "action_masks", "unwrapped"] | Path
"""A mask is in `info`, or comes from that method, or is in the observation: under its wrappers, or at this path."""


class EnvSpec(BaseModel):
    """An environment's spaces. The first actor declares them, so no other role needs the environment."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    observation: Space
    action: Space
    masked: bool = False
    """Whether each observation comes with a mask of the legal discrete actions."""
    mask_from: MaskSource = "info"
    unnormalized: bool = False
    """Whether a wrapper that would standardise the observations is switched off, so that the policy must do it."""
    corrected_sensors: bool = False
    """Whether a Unity sensor is read that release 0.1 would misread. That release cannot read such a spec."""
    state: Space | None = None
    """What a central critic sees of the whole game. It is stored as further parts of each observation."""
    unity_package: str = Field(default="", max_length=LONGEST_VERSION, exclude=True)
    """The version of ML-Agents in an actor's own player. It is declared, but is no part of the run's spec."""

    @cached_property
    def observations(self) -> dict[str, Leaf]:
        """The arrays of an observation, by their column's name."""
        leaves = [*self.observation.leaves(), *(self.state.leaves((STATE,)) if self.state else ())]
        return {leaf.name("observation"): leaf for leaf in leaves}

    def changed(self, **fields: object) -> "EnvSpec":
        """Gives a copy with other values of some fields. `model_copy` would keep what was cached from the old ones."""
        return EnvSpec.model_validate({name: getattr(self, name) for name in EnvSpec.model_fields} | fields)

    def for_acting(self, config: Config) -> "EnvSpec":
        """Gives the spec without the parts that only the critic sees."""
        privileged = self._privileged(config)
        if not (privileged or self.state):
            return self
        observation = self.observation.without([self.observations[name].path for name in privileged])
        if observation is None:
            raise InputError("algorithm.privileged leaves the policy nothing to see")
        return self.changed(observation=observation, state=None)

    def has_layer_norm(self, config: Config) -> bool:
        """Settles `network.layer_norm`. With `auto` it is off where a few numbers steer motors, as it slows learning.

        Checkpoints depend on this rule, since layer norm leaves no trace in their weights.
        """
        if config.network.layer_norm != "auto":
            return config.network.layer_norm
        return bool(self.branches) or sum(leaf.space.size for leaf in self.observations.values()) > _FEW_VALUES

    def _privileged(self, config: Config) -> list[str]:
        """A part is named with or without `observation/`, and stands for all the parts within it."""
        names = []
        for given in config.algorithm.data_needs().privileged:
            prefixes = (f"{given}/", f"observation/{given}/")[given == "observation" and bool(self.observation.parts) :]
            if not (found := [name for name in self.observations if f"{name}/".startswith(prefixes)]):
                parts = [name.removeprefix("observation/") for name in self.observations]
                raise InputError(f"algorithm.privileged: the observation has no {given}; {suggest(given, parts)}")
            names += found
        return names

    @cached_property
    def continuous(self) -> int:
        """How many continuous dimensions an action has."""
        return sum(leaf.space.size for leaf in self.action.leaves() if leaf.space.kind == "box")

    @cached_property
    def branches(self) -> tuple[int, ...]:
        """How many choices each discrete branch has."""
        return tuple(size for leaf in self.action.leaves() for size in leaf.space.sizes)

    @property
    def action_size(self) -> int:
        """The size of an action as a vector, with each discrete branch one-hot."""
        return self.continuous + sum(self.branches)

    @property
    def action_kind(self) -> str:
        """Whether actions are `continuous`, `discrete` or `hybrid`."""
        if self.continuous and self.branches:
            return "hybrid"
        return "continuous" if self.continuous else "discrete"

    @property
    def mask_name(self) -> str:
        """The mask's source, as it is written in Python."""
        if isinstance(self.mask_from, tuple):
            return "observation" + "".join(f"[{json.dumps(key)}]" for key in self.mask_from)
        names = {"info": 'info["action_mask"]', "action_masks": "action_masks()"}
        return names.get(self.mask_from, "the mask in the unwrapped environment's observation")

    @model_validator(mode="after")
    def _check(self) -> Self:
        observed, acted = list(self.observation.leaves()), list(self.action.leaves())
        observed += self.state.leaves() if self.state else ()
        if len(self.observations) != len(observed):
            raise ValueError("two parts of the observation have the same path")
        for _, space in observed + acted:
            if space.kind == "categories" and not len(space.sizes) == len(space.starts) == space.size:
                raise ValueError(f"a block of shape {space.shape} has {len(space.sizes)} categories")
        if any(space.kind == "box" and not len(space.low) == len(space.high) == space.size for _, space in acted):
            raise ValueError("a Box of actions lacks its bounds")
        if any(space.codes > MAX_CODES or (space.codes and len(space.low) != 1) for _, space in observed):
            raise ValueError(f"a Box of codes needs its lowest code, and has at most {MAX_CODES} places")
        if not 0 < sum(sum(space.sizes) or space.size for _, space in observed) <= MAX_OBSERVATION_VALUES:
            raise ValueError(f"an observation must hold 1 to {MAX_OBSERVATION_VALUES:,} values")
        if not 0 < self.action_size <= MAX_ACTION_VALUES:
            raise ValueError(f"an action must have 1 to {MAX_ACTION_VALUES:,} dimensions and choices")
        if self.masked and not self.branches:
            raise ValueError("masks need discrete actions")
        return self

    @classmethod
    def from_json(cls, text: str) -> "EnvSpec":
        """Reads a spec that came from another process."""
        if len(text) > MAX_SPEC_BYTES:
            raise MessageError(f"a spec may be at most {MAX_SPEC_BYTES:,} bytes")
        try:
            return cls.model_validate_json(text)
        except ValidationError as error:
            raise MessageError(f"not a valid spec: {error.errors()[0]['msg']}") from None

    def to_json(self) -> str:
        """Gives the form in which a spec is sent and compared."""
        return self.model_dump_json(exclude_defaults=True)

    def to_declaration(self) -> str:
        """Gives the form in which an actor declares it, which also has what may differ between actors."""
        if not self.unity_package:
            return self.to_json()
        return json.dumps(json.loads(self.to_json()) | {"unity_package": self.unity_package})

    def differences(self, other: "EnvSpec") -> list[str]:
        """Describes each way in which `other` differs from this spec."""
        same = {
            "observation": self.observation.fits(other.observation),
            "action": self.action == other.action,
            "masked": self.masked == other.masked,
            "state": self.state.fits(other.state) if self.state and other.state else self.state == other.state,
            "unnormalized": self.unnormalized == other.unnormalized,
        }
        found = [
            f"{name} is {getattr(other, name)}, but the run's is {getattr(self, name)}"
            for name in same
            if not same[name]
        ]
        # Players of two versions give the same pictures, but only to an actor that knows which version it has.
        if self.corrected_sensors and not (other.corrected_sensors or other.unity_package):
            found.append("sensors are read as release 0.1 read them, which is wrong for this scene; upgrade Covey")
        return found

    def for_environment(self, config: Config, other: "EnvSpec") -> "EnvSpec":
        """Gives what an environment must match to play a policy that was trained with this spec and config.

        An offline run may have its spec from a log, which cannot know how wide the environment's floats are.
        """
        if not config.is_offline:
            return self
        floats = {"observation": self.observation.with_floats_of(other.observation)}
        if same_actions(self.action, other.action):
            floats["action"] = other.action
        return self.model_copy(update=floats)

    def readings(self) -> list[str]:
        """Says how each part of the observation is read, and where the mask comes from."""
        lines = []
        for name, (_, space) in self.observations.items():
            shape = f" {list(space.shape)}" if space.shape else ""
            lines.append(f"{name}{shape} is read as {_reading(space)}")
        return [*lines, f"actions are masked by {self.mask_name}"] if self.masked else lines

    def require_same(self, other: "EnvSpec", problem: str) -> None:
        """Refuses another spec, with a message that starts with `problem` and lists the differences."""
        if differences := self.differences(other):
            raise InputError(f"{problem}: its {'; its '.join(differences)}")

    def check_trainable(self, config: Config) -> None:
        """Refuses a config that cannot learn this environment, and says what could."""
        kind, takes = self.action_kind, config.needs.actions
        if takes not in ("any", kind):
            able = ", ".join(
                name for name, other in ALGORITHMS.items() if other.actions in ("any", kind) and not other.only_imitates
            )
            raise InputError(
                f"{config.algorithm.name} takes only {takes} actions, but the action space is {self.action}; use {able}"
            )
        self.for_acting(config)._check_representation(config)
        if self.masked and config.env.abilities.action_repeat > 1:
            raise InputError(
                "env.action_repeat cannot be used with action masks: a repeat may be an illegal action; to ignore the "
                "masks, set env.mask: none"
            )

    def _check_representation(self, config: Config) -> None:
        hidden = config.prediction.hidden_parts
        for name in hidden:
            if name not in self.observations:
                raise InputError(f"prediction.hidden_parts: there is no {name}; {suggest(name, self.observations)}")
        seen = [leaf.space for name, leaf in self.observations.items() if name not in hidden]
        if not seen:
            raise InputError("prediction.hidden_parts leaves the policy nothing to see")
        if config.views.is_on and not any(space.is_image for space in seen):
            raise InputError(f"views.method needs an image, but the observation is {self.observation}")
        if config.network.cnn == "board" and not any(space.is_image for space in seen):
            raise InputError(
                f"network.cnn: board needs a grid, but the observation is {self.observation}; "
                "give the board the shape [rows, columns, planes], or leave out network.cnn"
            )
        has_weights = config.network.file or config.network.state_size or any(each.layout != "vector" for each in seen)
        if config.prediction.is_on and not has_weights:
            raise InputError(
                "prediction trains the encoder and memory, but vectors go straight to the policy and critics; "
                "it needs an image, network.memory, or an encoder in network.file"
            )


def same_actions(first: Space, second: Space) -> bool:
    """Says whether two action spaces differ at most in the width of their numbers."""

    def essence(space: Space) -> list[tuple[object, ...]]:
        # Bounds are compared to six digits, which is as far as float32 and float64 agree.
        return [
            (
                path,
                part.kind,
                part.shape,
                part.sizes,
                part.starts,
                [f"{bound:.6g}" for bound in (*part.low, *part.high)],
            )
            for path, part in space.leaves()
        ]

    return essence(first) == essence(second)


def _reading(space: Space) -> str:
    if space.kind == "categories":
        return "categories, one-hot"
    if space.layout == "rays":
        return "rays, by a 1-D convolution"
    if not space.is_image:
        return "codes, one-hot" if space.codes else "a vector of numbers"
    channels, height, width = space.grid
    sizes = f"{height} x {width} with {channels} channel{'s' if channels > 1 else ''}"
    if space.codes:
        return f"codes, one-hot, in a grid of {sizes}"
    if space.scaled_by == "contents":
        return f"an image of {sizes}, each scaled by the range that it holds"
    return f"an image of {sizes}, from {space.low[0]:g} to {space.high[0]:g}"

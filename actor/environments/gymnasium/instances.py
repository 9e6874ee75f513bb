"""Makes instances of one Gymnasium environment, each ready to be stepped, and works out their spec from the first."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from actor.environments.gymnasium import checks, factory, masks, spaces
from actor.environments.gymnasium.metrics import AggregateMetrics, MissingNames
from actor.environments.gymnasium.normalizers import SwitchedOff, switch_off_normalizers
from actor.environments.gymnasium.process_state import without_arguments
from actor.environments.gymnasium.wrappers import Env, RepeatAction, layers, name_method
from common.config.environments import GymnasiumConfig
from common.data.codec import Array, Columns
from common.data.observing import MisfitError, flat_mask
from common.data.spaces import ActionTranslator
from common.data.spec import EnvSpec
from common.errors import InputError
from common.policy.noise import Noise, random_actions
from common.process.user_modules import describe_error

SAMPLED_STEPS = 48
STEPS_BETWEEN_RESETS = 16
SAMPLING_SECONDS = 1.0
CLIPPED_REWARDS = (
    "rewards are clipped, so returns are not the game's score; env.clip_rewards clips for the learner alone"
)
SINGLE_LIVES = "each life is an episode, so returns are not those of whole games"

log = logging.getLogger(__name__)


class Instance(NamedTuple):
    """One environment with all its wrappers."""

    env: Env
    config: GymnasiumConfig
    masks: masks.Masks | None


class Instances:
    """Opens the `first` instance, and then any number more that must be like it."""

    def __init__(self, config: GymnasiumConfig, fallback_limit: int | None, render_mode: str | None) -> None:
        self._fallback_limit = fallback_limit
        self._render_mode = render_mode
        self._masks_in_info: masks.Masks | None = None
        self.missing_metrics = MissingNames(config.metrics)
        self.first, switched_off = self._build(config)
        self._action_space = self.first.env.action_space
        self.notes = switched_off.notes
        """What Covey decided for the user about this environment."""
        self.doubts = switched_off.doubts
        """What the user should look into."""
        try:
            self.spec = self._describe(config).model_copy(update={"unnormalized": switched_off.unnormalized})
        except BaseException:
            self.first.env.close()
            raise

    def make(self, config: GymnasiumConfig) -> Instance:
        """Makes another instance, perhaps with other kwargs. Raises MisfitError if it takes other actions."""
        instance, _ = self._build(config)
        if instance.env.action_space != self._action_space:
            instance.env.close()
            raise MisfitError(
                f"with the kwargs {config.kwargs} the action space is {instance.env.action_space}, but it must stay "
                f"{self._action_space}"
            )
        return instance._replace(masks=self._masks_in_info or instance.masks)

    def _build(self, config: GymnasiumConfig) -> tuple[Instance, SwitchedOff]:
        env = factory.make(config, self._fallback_limit, self._render_mode)
        try:
            _require_spaces(env, config)
            switched_off = SwitchedOff(False, [], []) if config.keep_normalizers else switch_off_normalizers(env)
            switched_off.doubts.extend(_changed_scores(env))
            _restore_action_bounds(env)
            choices = spaces.count_choices(env.action_space)
            found = masks.find_masks(env, config.mask, choices, switched_off.doubts) if choices else None
        except BaseException:
            env.close()
            raise
        if config.metrics:
            env = AggregateMetrics(env, config.metrics, self.missing_metrics)
        if config.action_repeat > 1:
            env = RepeatAction(env, config.action_repeat)
        return Instance(env, config, found), switched_off

    def _describe(self, config: GymnasiumConfig) -> EnvSpec:
        env = self.first.env
        declared = spaces.Declared(env.observation_space, env.action_space, config.observations)
        with self._naming_reset():
            observation, info = self._reset(seed=0)
            samples = [declared.sample(observation)]
        spec = declared.describe(samples)
        self.notes += declared.notes(observation)
        self._masks_in_info = masks.find_in_info(info, config.mask) if spec.branches else None
        self.first = self.first._replace(masks=self._masks_in_info or self.first.masks)
        masking = {"masked": True, "mask_from": self.first.masks.source} if self.first.masks else {}
        spec = spec.model_copy(update=masking)
        with self._naming_reset():
            mask = self._mask(spec, observation, info)
        # A grid's reading depends on what it holds. A robot is not moved for that.
        if declared.needs_samples and not config.abilities.whole_episodes:
            samples += self._sample(declared, spec, mask)
        return declared.describe(samples).model_copy(update=masking)

    def _sample(self, declared: spaces.Declared, spec: EnvSpec, mask: Array | None) -> Iterator[Columns]:
        """Yields the observations of a few random steps, since a first one is often empty."""
        info: Mapping[str, Any]
        translate = ActionTranslator(spec.action)
        noise = Noise(spec, np.random.default_rng(0))
        deadline = time.monotonic() + SAMPLING_SECONDS
        for step in range(1, SAMPLED_STEPS + 1):
            try:
                (action,) = translate(random_actions(spec, noise.draw(1), mask))
                observation, _, terminated, truncated, info = self.first.env.step(action)
                sampled = [declared.sample(observation)]
                if terminated or truncated or step % STEPS_BETWEEN_RESETS == 0:
                    observation, info = self._reset(seed=step)
                    sampled.append(declared.sample(observation))
                mask = self._mask(spec, observation, info or {})
            except (Exception, SystemExit) as error:  # noqa: BLE001 (playing meets it again, and deals with it)
                log.info("sampling the observations ended early: %s", describe_error(error))
                return
            yield from sampled
            if time.monotonic() > deadline:
                return

    def _mask(self, spec: EnvSpec, observation: Any, info: Mapping[str, Any]) -> Array | None:
        """Gives the mask as a batch of one row."""
        source = self.first.masks
        mask = source.read(observation, info) if source else None
        return None if mask is None else flat_mask(spec, mask)[None]

    def _reset(self, seed: int) -> tuple[Any, Mapping[str, Any]]:
        options = deepcopy(self.first.config.reset_options)
        with without_arguments():
            return checks.checked_reset(self.first.env.reset(seed=seed, options=options))

    @contextmanager
    def _naming_reset(self) -> Iterator[None]:
        try:
            yield
        except MisfitError as error:
            raise MisfitError(f"{name_method(self.first.env, 'reset')}: {error}") from None
        except (Exception, SystemExit) as error:
            if "values to unpack (expected 2" in str(error):  # a wrapper met it first
                name = name_method(self.first.env, "reset")
                raise MisfitError(f"{name}: it must return a pair, as in `return observation, {{}}`") from error
            raise InputError(f"cannot reset {self.first.config.id}: {describe_error(error)}") from error


def _require_spaces(env: Env, config: GymnasiumConfig) -> None:
    for name in ("observation_space", "action_space"):
        if not isinstance(space := getattr(env, name, None), gymnasium.Space):
            found = "none" if space is None else f"a {type(space).__module__}.{type(space).__name__}"
            raise InputError(f"{config.id} needs an {name} from gymnasium.spaces, but has {found}")


def _changed_scores(env: Env) -> Iterator[str]:
    """Names the wrappers that are usual in Atari's training, and make returns something other than the game's score."""
    stack = layers(env)
    for layer in stack if type(stack[-1]).__module__.startswith("ale_py") else ():
        name = type(layer).__name__
        if "ClipReward" in name:
            yield f"under {name}, {CLIPPED_REWARDS}"
        elif "EpisodicLife" in name or getattr(layer, "terminal_on_life_loss", False):
            yield f"under {name}, {SINGLE_LIVES}"


def _restore_action_bounds(env: Any) -> None:
    """ClipAction declares no bounds. Covey scales its actions to the bounds, so it takes those that are clipped to."""
    for layer in layers(env):
        if isinstance(layer, gymnasium.wrappers.ClipAction) and layer.action_space == env.action_space:
            env.action_space = layer.env.action_space

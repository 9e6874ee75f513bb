"""One vector environment, whatever its library, with numpy columns going in and coming out."""

import inspect
import logging
import time
import warnings
from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any, NamedTuple, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from actor.environments.gymnasium import checks, spaces
from actor.environments.gymnasium.instances import SAMPLED_STEPS, SAMPLING_SECONDS, STEPS_BETWEEN_RESETS
from actor.environments.gymnasium.masks import find_in_info
from actor.environments.gymnasium.normalizers import switch_off_normalizers, switch_off_vector_normalizers
from actor.environments.gymnasium.process_state import without_arguments
from actor.environments.gymnasium.wrappers import layers, name_method
from actor.environments.vector import arrays, infos, making, masks, suites
from common.config.environments import Autoreset, GymnasiumConfig
from common.data.codec import Array, Columns
from common.data.observing import MisfitError, flat_mask, pick, write_row
from common.data.spec import EnvSpec
from common.errors import InputError
from common.policy.noise import Noise, random_actions
from common.process.user_modules import describe_error

_MODES: dict[str, Autoreset] = {"nextstep": "next_step", "samestep": "same_step", "disabled": "disabled"}
_SAMPLED_ROWS = 4
_HAS_RESET_MASKS = hasattr(gymnasium.vector, "AutoresetMode")  # both came with Gymnasium 1.1

log = logging.getLogger(__name__)


class Stepped(NamedTuple):
    """What one step gave for all copies. The arrays may be the environment's own, which its next call overwrites."""

    observed: Columns
    reward: Array
    terminated: Array
    truncated: Array
    info: Mapping[str, Any]


class Simulator:
    """Takes over a vector environment that has just been made, and works out its spec and how it resets."""

    def __init__(self, env: Any, form: making.Form, config: GymnasiumConfig, spec: EnvSpec | None = None) -> None:
        """`spec` is that of an earlier instance, if there was one."""
        self.env = env
        self.notes: list[str] = []
        self.doubts: list[str] = []
        self._config = config
        self._device: Any = None
        try:
            self._take_over(form, spec)
        except BaseException:
            self.close()
            raise

    def _take_over(self, form: making.Form, spec: EnvSpec | None) -> None:
        config = self._config
        self.env = making.wrap(self.env, form, config)
        self._inner = layers(self.env)[-1]
        self.name = type(self._inner).__name__
        self.package = suites.package_of(type(self._inner))
        self._holds_copies = isinstance(self._inner, SyncVectorEnv | AsyncVectorEnv)
        self.copies = int(self._attribute("num_envs"))
        self.mode = self._find_mode()
        self.resets_some = self.mode == "disabled" or self.package in (suites.ALE, suites.ENVPOOL)
        """Whether it can reset some copies and leave the others alone."""
        self.resets_some |= self._holds_copies and _HAS_RESET_MASKS
        self._check_suite(form)
        if self.mode == "same_step" and isinstance(self._inner, SyncVectorEnv):
            self._inner.envs = [_KeepLast(each) for each in self._inner.envs]
        unnormalized = not config.keep_normalizers and self._switch_off_normalizers()
        try:
            self._describe(spec)
        except MisfitError as error:
            raise MisfitError(f"{self.named('reset')}: {error}") from None
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            raise InputError(f"cannot reset {config.id}: {describe_error(error)}") from error
        self.spec: EnvSpec = self.spec.model_copy(update={"unnormalized": unnormalized})

    @property
    def has_step_limit(self) -> bool:
        """Whether it is known to truncate its episodes by itself."""
        if self._holds_copies:
            return all(self._inner.call("has_wrapper_attr", "_max_episode_steps"))
        limits = (getattr(self._inner, name, None) for name in ("max_episode_steps", "max_episode_length"))
        return self.package in (suites.ALE, suites.ENVPOOL) or any(limits)

    def named(self, method: str) -> str:
        """Names its `reset` or `step` for a message."""
        return name_method(self.env, method)

    def reset(self, seeds: np.random.Generator | None, options: Mapping[str, Any] | None) -> Columns:
        """Resets every copy. Ordinary copies in a batch get the seeds that they would get by themselves."""
        return self._observed(*self._reset(seeds, options))

    def reset_some(self, chosen: Array, options: Mapping[str, Any] | None) -> Columns:
        """Resets the copies that are True in `chosen`, and gives their rows alone."""
        observation, info = self._reset(None, {**(options or {}), "reset_mask": chosen.copy()})
        if self.package == suites.ENVPOOL:  # it answers for the chosen alone
            return self._observed(observation, info, int(chosen.sum()))
        return {name: column[chosen] for name, column in self._observed(observation, info, among=chosen).items()}

    def step(self, actions: Columns) -> Stepped:
        """Steps every copy."""
        batch = self._translate(actions)
        if self._device is not None:
            batch = arrays.on_device(batch, self._device)
        observation, reward, terminated, truncated, info = self.env.step(batch)
        terminated = arrays.as_flags("terminated", terminated, self.copies)
        truncated = arrays.as_flags("truncated", truncated, self.copies)
        info = checks.checked_info(info)
        if info and self._awaits_masks and find_in_info(info, self._config.mask):
            raise MisfitError('it gives info["action_mask"] but reset() does not; it must give one too')
        among = ~(terminated | truncated) if self._masks else None
        observed = self._observed(observation, info, among=among)
        return Stepped(observed, arrays.as_numbers("the reward", reward, self.copies), terminated, truncated, info)

    def final_observations(self, info: Mapping[str, Any], rows: Array) -> Columns | None:
        """Gives the last observations of these copies, which were reset in the same step, if `info` holds them."""
        final = next((info[key] for key in infos.FINAL_OBSERVATION_KEYS if info.get(key) is not None), None)
        if final is None:
            return None
        if isinstance(final, list) or getattr(final, "dtype", None) == np.dtype(object):
            observed = {name: np.zeros((len(rows), *leaf.shape), leaf.dtype) for name, leaf in self._spaces.items()}
            unmasked = self.spec.model_copy(update={"masked": False})
            for place, row in enumerate(rows):
                write_row(unmasked, observed, place, final[row], None)
        else:
            observed = {name: column[rows] for name, column in self._columns(final, self.copies).items()}
        if self._masks:
            observed["mask"] = self._final_masks(final, info, rows)
        return observed

    def close(self, has_failed: bool = False) -> None:
        """Closes it. After a failure, its processes are ended without waiting for them."""
        try:
            inner = layers(self.env)[-1]
            if has_failed and isinstance(inner, AsyncVectorEnv):
                with warnings.catch_warnings(action="ignore"):  # that a call is pending
                    inner.close(terminate=True)
            self.env.close()
        except (Exception, SystemExit):
            log.exception("the environment also failed to close")

    def _attribute(self, name: str) -> Any:
        """An Isaac Lab environment is an Env under ordinary wrappers, which do not hand on its attributes."""
        for layer in layers(self.env):
            if (value := getattr(layer, name, None)) is not None:
                return value
        raise InputError(f"{self._config.id} is a vector environment, so it needs the attribute {name}")

    def _find_mode(self) -> Autoreset:
        """The attribute comes first, since Gymnasium and ALE write the mode into metadata that instances share."""
        self.is_mode_assumed = False
        if self._config.autoreset != "auto":
            return self._config.autoreset
        declared = getattr(self._inner, "autoreset_mode", None)
        metadata = getattr(self.env, "metadata", None) or {}
        if declared is None:
            declared = metadata.get("autoreset_mode")
            self.is_mode_assumed = metadata is gymnasium.vector.VectorEnv.metadata
        if declared is not None:
            word = str(getattr(declared, "value", declared)).lower().replace("_", "").replace("-", "")
            if word not in _MODES:
                raise InputError(f"{self._config.id} has the unknown autoreset_mode {declared!r}; set env.autoreset")
            self.is_mode_assumed &= _MODES[word] == "next_step"
            return _MODES[word]
        if type(self._inner).__module__.startswith("gymnasium.") or self.package == suites.ENVPOOL:
            self.is_mode_assumed = False
            return "next_step"
        if not isinstance(self._inner, gymnasium.vector.VectorEnv):
            self.notes.append(f"{self.name} is taken to reset in the same step, as Isaac Lab does (env.autoreset)")
            return "same_step"
        self.notes.append(f"{self.name} declares no autoreset_mode, so its first ending decides (env.autoreset)")
        self.is_mode_assumed = True
        return "next_step"

    def _check_suite(self, form: making.Form) -> None:
        if self.package not in (suites.ALE, suites.ENVPOOL):
            return
        is_direct = suites.package_of(form.maker) == self.package
        if self.package == suites.ENVPOOL:
            settings = self._inner.config
        else:
            settings = (form.kwargs(self._config) if is_direct else {}) | {"batch_size": self._inner.batch_size}
            if not is_direct:
                self.notes.append(f"{self.name} clips rewards, and so returns, unless it gets reward_clipping=False")
        self.doubts += suites.doubts(settings)
        if settings["batch_size"] not in (0, self.copies):
            raise InputError(f"{self._config.id} must step all its copies together, so leave out its batch_size")
        if self.package == suites.ENVPOOL and not (is_direct or "seed" in form.parameters):
            self.doubts.append(
                "an EnvPool is seeded only when it is made, so all actors play from one seed; "
                "give its factory a parameter `seed`, and pass that on"
            )

    def _switch_off_normalizers(self) -> bool:
        found = [switch_off_vector_normalizers(self.env)]
        if isinstance(self._inner, SyncVectorEnv):
            found += map(switch_off_normalizers, self._inner.envs)
        elif isinstance(self._inner, AsyncVectorEnv) and any(
            self._inner.call("has_wrapper_attr", name)[0] for name in ("obs_rms", "return_rms")
        ):
            self.doubts.append(
                f"the copies in {self.name} keep running statistics, which evaluations and exported policies will not "
                "share; remove NormalizeObservation and NormalizeReward, since Covey does their work itself"
            )
        self.notes += dict.fromkeys(note for each in found for note in each.notes)
        self.doubts += dict.fromkeys(doubt for each in found for doubt in each.doubts)
        return any(each.unnormalized for each in found)

    def _describe(self, known: EnvSpec | None) -> None:
        config = self._config
        space = self._attribute("single_observation_space")
        action_space = self._attribute("single_action_space")
        if isinstance(self._inner, SyncVectorEnv):
            action_space = _clipped_to(self._inner.envs[0], action_space)
        declared = spaces.Declared(space, action_space, config.observations)
        observation, info = self._reset(np.random.default_rng(0), config.reset_options)
        self.spec = declared.unread
        self._spaces = {name: leaf.space for name, leaf in self.spec.observations.items()}
        self._masks = masks.find_masks(self.env, space, info, config.mask) if self.spec.branches else None
        self._awaits_masks = bool(self.spec.branches) and not self._masks
        masking = {"masked": True, "mask_from": self._masks.source} if self._masks else {}
        self.spec = self.spec.model_copy(update=masking)
        self._translate = arrays.BatchTranslator(self.spec.action)
        name, leaf = next(iter(self.spec.observations.items()))
        self._device = arrays.device_of(pick(name, leaf, observation))
        self.notes += declared.notes(observation)
        observed = self._observed(observation, info)
        samples = list(self._samples(observed))
        if declared.needs_samples and not (known or config.abilities.whole_episodes):
            samples += self._sample_steps(observed)
        self.spec = declared.describe(samples).model_copy(update=masking)
        if known and self.spec.action == known.action and _same_arrays(self.spec, known):
            self.spec = known

    def _samples(self, observed: Columns) -> Iterator[Columns]:
        for row in range(min(self.copies, _SAMPLED_ROWS)):
            yield {name: np.array(column[row]) for name, column in observed.items()}

    def _sample_steps(self, observed: Columns) -> Iterator[Columns]:
        """Yields the observations of a few random steps, since a first one is often empty."""
        noise = Noise(self.spec, np.random.default_rng(0))
        deadline = time.monotonic() + SAMPLING_SECONDS
        for step in range(1, SAMPLED_STEPS + 1):
            try:
                stepped = self.step(random_actions(self.spec, noise.draw(self.copies), observed.get("mask")))
                observed = stepped.observed
                yield from self._samples(observed)
                if (stepped.terminated | stepped.truncated).any() or step % STEPS_BETWEEN_RESETS == 0:
                    observed = self._observed(*self._reset(None, self._config.reset_options))
            except (Exception, SystemExit) as error:  # noqa: BLE001 (playing meets it again, and deals with it)
                log.info("sampling the observations ended early: %s", describe_error(error))
                return
            if time.monotonic() > deadline:
                return

    def _reset(self, seeds: np.random.Generator | None, options: Any) -> tuple[Any, Mapping[str, Any]]:
        arguments: dict[str, Any] = {"options": deepcopy(options)} if options else {}
        if seeds and self._holds_copies:
            arguments["seed"] = [int(seeds.integers(2**31)) for _ in range(self.copies)]
        elif seeds and self.package != suites.ENVPOOL and _takes_seed(self._inner.reset):
            arguments["seed"] = int(seeds.integers(2**30))  # ALE counts on from it, in 31 bits
        with without_arguments():
            return checks.checked_reset(self.env.reset(**arguments))

    def _columns(self, observation: Any, rows: int) -> Columns:
        return {
            name: arrays.as_column(name, leaf.space, pick(name, leaf, observation), rows)
            for name, leaf in self.spec.observations.items()
        }

    def _observed(
        self, observation: Any, info: Mapping[str, Any], rows: int | None = None, among: Array | None = None
    ) -> Columns:
        """`among` says which copies are expected to have a mask, if not all are."""
        rows = rows or self.copies
        observed = self._columns(observation, rows)
        if self._masks:
            observed["mask"], given = masks.legal_actions(self.spec, self._masks.read(observation, info), info, rows)
            if not (given if among is None else given[among]).all():
                doubt = f"{self.spec.mask_name} is missing at some steps, and there every action counts as legal"
                self.doubts += [] if doubt in self.doubts else [doubt]
        return observed

    def _final_masks(self, final: Any, info: Mapping[str, Any], rows: Array) -> Array:
        """A method speaks of the new episode by now, so then every action counts as legal."""
        assert self._masks
        is_listed = isinstance(final, list) or getattr(final, "dtype", None) == np.dtype(object)
        if isinstance(self._masks.source, tuple) and is_listed:
            return np.stack([flat_mask(self.spec, self._masks.read(final[row], {})) for row in rows])
        last = infos.final_info(info) or {}
        batch = None if self._masks.source == "action_masks" else self._masks.read(final, last)
        return masks.legal_actions(self.spec, batch, last, self.copies)[0][rows]


def _takes_seed(reset: Any) -> bool:
    parameters = inspect.signature(reset).parameters
    return "seed" in parameters or any(each.kind is each.VAR_KEYWORD for each in parameters.values())


def _same_arrays(one: EnvSpec, other: EnvSpec) -> bool:
    """Says whether both have the same columns, however they are read."""
    columns = [
        {name: (leaf.space.shape, leaf.space.dtype, leaf.space.sizes) for name, leaf in spec.observations.items()}
        for spec in (one, other)
    ]
    return columns[0] == columns[1] and one.masked == other.masked


def _clipped_to(copy: Any, space: Any) -> Any:
    """ClipAction declares no bounds. Covey scales its actions to the bounds, so it takes those that are clipped to."""
    for layer in layers(copy):
        if isinstance(layer, gymnasium.wrappers.ClipAction) and layer.action_space == space:
            return layer.env.action_space
    return space


class _KeepLast(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Copies an episode's last observation and info, which the reset in the same step might otherwise overwrite."""

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            observation = deepcopy(observation)
            info = {key: value.copy() if isinstance(value, np.ndarray) else value for key, value in info.items()}
        return observation, reward, terminated, truncated, info

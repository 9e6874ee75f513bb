"""One vector environment, whatever its library, with numpy columns going in and coming out."""

import logging
import time
import warnings
from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from actor.environments.gymnasium import checks, factory, spaces
from actor.environments.gymnasium.instances import SAMPLED_STEPS, SAMPLING_SECONDS, STEPS_BETWEEN_RESETS
from actor.environments.gymnasium.masks import find_in_info
from actor.environments.gymnasium.process_state import without_arguments
from actor.environments.gymnasium.wrappers import layers, name_method
from actor.environments.vector import arrays, making, masks, suites, wrappers
from actor.environments.vector.autoreset import Resets
from common.config.environments import GymnasiumConfig
from common.data.codec import Array, Columns
from common.data.observing import MisfitError, pick
from common.data.spec import EnvSpec
from common.errors import InputError
from common.policy.noise import Noise, random_actions
from common.process.user_modules import describe_error

_SAMPLED_ROWS = 4
_MOST_IDLE_STEPS = 100

log = logging.getLogger(__name__)


class Stepped(NamedTuple):
    """What one step gave for all copies. The arrays may be the environment's own, which its next call overwrites."""

    observed: Columns
    reward: Array
    terminated: Array
    truncated: Array
    info: Mapping[str, Any]


class Simulator:
    """Takes over a vector environment that has just been made, and works out its spec."""

    def __init__(self, env: Any, form: making.Form, config: GymnasiumConfig, spec: EnvSpec | None = None) -> None:
        """`spec` is that of an earlier instance, if there was one."""
        self.env = env
        self.notes: list[str] = []
        self.doubts: list[str] = []
        self._config = config
        self._device: Any = None
        self._latest: Stepped | None = None
        try:
            self._take_over(form, spec)
        except BaseException:
            self.close()
            raise

    def _take_over(self, form: making.Form, spec: EnvSpec | None) -> None:
        config = self._config
        self.env = wrappers.without_listed_infos(making.wrap(self.env, form, config))
        self._inner = layers(self.env)[-1]
        self.name = type(self._inner).__name__
        self.package = suites.package_of(type(self._inner))
        self._holds_copies = isinstance(self._inner, SyncVectorEnv | AsyncVectorEnv)
        self.copies = int(self._attribute("num_envs"))
        self.resets = Resets(self.env, config)
        self.notes += [self.resets.note] if self.resets.note else []
        self._check_suite(form)
        self._accept_reset_arguments()
        if self.resets.mode == "same_step" and isinstance(self._inner, SyncVectorEnv):
            self._inner.envs = [wrappers.KeepLast(each) for each in self._inner.envs]
        unnormalized = False
        if not config.keep_normalizers:
            unnormalized, notes, doubts = wrappers.switch_off_all_normalizers(self.env)
            self.notes += notes
            self.doubts += doubts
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

    def reset_some(self, chosen: Array, options: Mapping[str, Any] | None, observed: Columns) -> Columns:
        """Resets the copies that are True in `chosen`, and gives a copy of `observed` with their new rows."""
        observed = {name: column.copy() for name, column in observed.items()}
        observation, info = self._reset(None, {**(options or {}), "reset_mask": chosen.copy()})
        if self.package == suites.ENVPOOL:  # it answers for the chosen alone
            for name, column in self._observed(observation, info, int(chosen.sum())).items():
                observed[name][chosen] = column
            return observed
        answer = self._observed(observation, info, among=chosen)
        for name, column in answer.items():
            observed[name][chosen] = column[chosen]
        if self.resets.mode == "disabled" and any(
            not np.array_equal(observed[name], answer[name], equal_nan=True) for name in self.spec.observations
        ):
            self._doubt(
                f"resetting some copies of {self.name} changed the observations of other copies; its reset() must "
                'leave alone those that are False in options["reset_mask"]'
            )
        return observed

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
        among = ~(terminated | truncated) if self.masks else None
        observed = self._observed(observation, info, among=among)
        stepped = Stepped(observed, arrays.as_numbers("the reward", reward, self.copies), terminated, truncated, info)
        if self.resets.outlast_a_reset:
            self._latest = stepped
        return stepped

    def columns(self, observation: Any, rows: int) -> Columns:
        """Gives a batch of observations as columns, which may be the environment's own buffers."""
        return {
            name: arrays.as_column(name, leaf.space, pick(name, leaf, observation), rows)
            for name, leaf in self.spec.observations.items()
        }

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

    def _accept_reset_arguments(self) -> None:
        if self.resets.mode == "disabled" and not making.takes(self._inner.reset, "options"):
            raise InputError(
                f"{self.name} never resets a copy by itself, and its reset() takes no options; it must reset the "
                'copies that are True in options["reset_mask"]'
            )
        if self.package != suites.ENVPOOL:
            factory.accept_reset_arguments(self._inner, self._config)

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

    def _describe(self, known: EnvSpec | None) -> None:
        config = self._config
        space = self._attribute("single_observation_space")
        action_space = wrappers.bounded(self.env, self._attribute("single_action_space"))
        declared = spaces.Declared(space, action_space, config.observations)
        observation, info = self._reset(np.random.default_rng(0), config.reset_options)
        self.spec = declared.unread
        self.masks = masks.find_masks(self.env, space, info, config.mask) if self.spec.branches else None
        self._awaits_masks = bool(self.spec.branches) and not self.masks
        masking = {"masked": True, "mask_from": self.masks.source} if self.masks else {}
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
        self._let_resets_happen()
        arguments: dict[str, Any] = {"options": deepcopy(options)} if options else {}
        if seeds and self._holds_copies:
            arguments["seed"] = [int(seeds.integers(2**31)) for _ in range(self.copies)]
        elif seeds and self.package != suites.ENVPOOL:
            # One copy gets the seed of an ordinary one. For more, ALE counts on from the seed, in 31 bits.
            arguments["seed"] = int(seeds.integers(2**31 if self.copies == 1 else 2**30))
        with without_arguments():
            return checks.checked_reset(self.env.reset(**arguments))

    def _let_resets_happen(self) -> None:
        """Steps on until no reset is due, where one would otherwise take the place of a new episode's first step."""
        for _ in range(_MOST_IDLE_STEPS):
            if not (self._latest and (self._latest.terminated | self._latest.truncated).any()):
                self._latest = None
                return
            self.step(idle_actions(self.spec, self.copies, self._latest.observed.get("mask")))
        raise MisfitError("its copies cannot be reset safely without shared memory; give it shared_memory=True")

    def _observed(
        self, observation: Any, info: Mapping[str, Any], rows: int | None = None, among: Array | None = None
    ) -> Columns:
        """`among` says which copies are expected to have a mask, if not all are."""
        rows = rows or self.copies
        observed = self.columns(observation, rows)
        if self.masks:
            observed["mask"], given = masks.legal_actions(self.spec, self.masks.read(observation, info), info, rows)
            if not (given if among is None else given[among]).all():
                self._doubt(f"{self.spec.mask_name} is missing at some steps, and there every action counts as legal")
        return observed

    def _doubt(self, text: str) -> None:
        if text not in self.doubts:
            self.doubts.append(text)


def idle_actions(spec: EnvSpec, copies: int, legal: Array | None) -> Columns:
    """Gives each copy a legal action that means nothing."""
    actions = {}
    if spec.continuous:
        actions["continuous"] = np.zeros((copies, spec.continuous), np.float32)
    if legal is not None:
        actions["discrete"] = masks.first_legal(spec, legal)
    elif spec.branches:
        actions["discrete"] = np.zeros((copies, len(spec.branches)), np.int32)
    return actions


def _same_arrays(one: EnvSpec, other: EnvSpec) -> bool:
    """Says whether both have the same columns, however they are read."""
    columns = [
        {name: (leaf.space.shape, leaf.space.dtype, leaf.space.sizes) for name, leaf in spec.observations.items()}
        for spec in (one, other)
    ]
    return columns[0] == columns[1] and one.masked == other.masked

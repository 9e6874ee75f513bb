"""Plays a few random moves, to learn how a PettingZoo environment's agents are read and what they can know."""

import logging
import time
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from actor.environments.pettingzoo.forms import InTurns, Parallel, Seen
from actor.environments.pettingzoo.readers import Reader, has_part
from common.config.environments import PettingZooConfig
from common.data.codec import Columns
from common.data.spaces import ActionTranslator
from common.errors import CoveyError, InputError, shorten
from common.policy.noise import Noise, random_actions
from common.process.user_modules import describe_error

_STEPS = 100
_SECONDS = 5
_REPLAYS = 8  # so that two deals are unlikely to be the same each time
_MOVES_VARIED = 4

log = logging.getLogger(__name__)


class Survey:
    """Finds the agents of one environment, with a reader for each."""

    def __init__(self, form: Parallel | InTurns, config: PettingZooConfig) -> None:
        self.readers: dict[Hashable, Reader] = {}
        self.notes: list[str] = []
        self._form = form
        self._config = config
        self._random = np.random.default_rng(0)
        self._samples: defaultdict[Reader, list[Columns]] = defaultdict(list)
        self._has_masks = False
        try:
            seen = self._begin(seed=0)
            for agent in getattr(form.env, "possible_agents", None) or form.env.agents:
                self._reader(agent)
            self._sample(seen)
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            cause = error if isinstance(error, CoveyError) else describe_error(error)
            raise InputError(f"{config.id} fails as it is reset: {cause}") from error
        if not self.readers:
            raise InputError(f"{config.id} has no agents after reset(); set possible_agents and agents")
        if len(set(map(str, self.readers))) < len(self.readers):
            raise InputError(f"two agents of {config.id} have ids that are written the same")
        for name in config.observations:
            if not any(has_part(reader.spaces[0], name) for reader in self.readers.values()):
                raise InputError(f"env.observations: no agent observes {shorten(name)}")
        self._play_on(seen)
        for reader in dict.fromkeys(self.readers.values()):
            reader.describe(self._samples[reader], self._has_masks)

    def has_perfect_information(self) -> bool:
        """Says whether one match goes the same with any seed, and each of its first moves shows to the next agent."""
        if not isinstance(self._form, InTurns) or any(each.spec.continuous for each in self.readers.values()):
            return False
        try:
            moves: list[Any] = []
            played = list(self._play(0, moves))
            if any(list(self._play(seed, moves)) != played for seed in range(1, _REPLAYS + 1)):
                return False
            return all(self._shows(moves, turn, played) for turn in range(min(_MOVES_VARIED, len(moves) - 1)))
        except (Exception, SystemExit) as error:  # noqa: BLE001 (after another deal, a move may be illegal)
            log.info("a match could not be played again: %s", describe_error(error))
            return False

    def _shows(self, moves: list[Any], turn: int, played: list[Any]) -> bool:
        """Plays another move at this turn, if one turns up, and says whether the next agent is told anything else."""
        for _ in range(_REPLAYS):
            varied = moves[:turn]
            told = list(self._play(0, varied, turn + 1))
            if repr(varied[turn]) != repr(moves[turn]):
                return told[-1] != played[turn + 1]
        return True

    def _play(self, seed: int, moves: list[Any], length: int = _STEPS // 2) -> Iterator[Any]:
        """Plays the moves, and adds random ones to them. It yields what is told at first, and after each."""
        seen = self._begin(seed)
        for turn in range(length + 1):
            columns = [self._reader(each.agent).read(each).values() for each in seen]
            yield [(each.agent, each.reward) for each in seen], [it.tobytes() for row in columns for it in row]
            if self._form.is_over or turn == length:
                return
            if turn == len(moves):
                moves += self._random_actions(seen).values()
            seen = self._form.step({seen[-1].agent: moves[turn]})

    def _begin(self, seed: int) -> list[Seen]:
        return self._form.begin(None, seed=seed, options=self._config.reset_options)

    def _play_on(self, seen: list[Seen]) -> None:
        """A first observation is often empty, and some agents are told nothing until their turn."""
        deadline = time.monotonic() + _SECONDS
        for step in range(1, _STEPS + 1):
            try:
                seen = self._begin(step) if self._form.is_over else self._form.step(self._random_actions(seen))
                self._sample(seen)
            except InputError:
                raise
            except (Exception, SystemExit) as error:  # noqa: BLE001 (playing meets it again, and deals with it)
                log.info("sampling the observations ended early: %s", describe_error(error))
                return
            if time.monotonic() > deadline:
                return

    def _sample(self, seen: Sequence[Seen]) -> None:
        for each in seen:
            reader = self._reader(each.agent)
            if not self._samples[reader]:
                self.notes += reader.declared.notes(each.observation)
            if len(self._samples[reader]) < _STEPS:
                self._samples[reader].append(reader.declared.sample(each.observation))
            self._has_masks |= reader.mask(each) is not None and bool(
                each.info.keys() & {"action_mask", "action_masks"}
            )

    def _random_actions(self, seen: Sequence[Seen]) -> Mapping[Hashable, Any]:
        actions = {}
        for each in (each for each in seen if not each.ending):
            reader = self._reader(each.agent)
            mask = reader.mask(each)
            noise = Noise(reader.spec, self._random).draw(1)
            with np.errstate(divide="ignore"):  # playing reports a mask that allows nothing
                chosen = random_actions(reader.spec, noise, None if mask is None else mask[None])
            (actions[each.agent],) = ActionTranslator(reader.spec.action)(chosen)
        return actions

    def _reader(self, agent: Hashable) -> Reader:
        if agent not in self.readers:
            spaces = spaces_of(self._form.env, agent)
            known = next((each for each in self.readers.values() if each.spaces == spaces), None)
            try:
                self.readers[agent] = known or Reader(*spaces, self._config)
            except InputError as error:
                raise InputError(f"{agent}: {error}") from None
        return self.readers[agent]


def spaces_of(env: Any, agent: Hashable) -> tuple[Any, Any]:
    """Gives an agent's observation space and action space."""
    return env.observation_space(agent), env.action_space(agent)

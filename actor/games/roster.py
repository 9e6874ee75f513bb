"""Gets the players that an actor's orders name: it makes scripts, fetches frozen weights and follows other learners."""

from collections.abc import Iterable
from itertools import chain

import numpy as np

from actor.collection.policy_source import PulledPolicy
from actor.collection.pull_pace import PullPace
from actor.evaluation.fetching import PolicyFetch
from actor.games.players import NetworkPlayer, Player, make_player
from common.config import Config
from common.data.game import GameSpec
from common.data.spec import EnvSpec
from common.errors import RunError, shorten
from common.policy.agents import Agents, noise_for_variety
from common.policy.noise import Noise
from common.policy.runtime import OnnxRuntime, PolicyLoader
from common.policy.sessions import Hardware
from common.process.lifecycle import Lifecycle
from common.rpc.evolver_client import EvolverClient
from common.v1 import evolver_pb2 as pb

MOST_POOL_BYTES = 256 << 20
"""The most weights that an actor holds of the opponents that it trains against, unless one alone is larger."""


class Roster:
    """Holds the players that are wanted now, and no others. Frozen ones are fetched one at a time, by their hash."""

    def __init__(
        self, life: Lifecycle, evolver: EvolverClient, config: Config, game: GameSpec, hardware: Hardware
    ) -> None:
        self._life = life
        self._evolver = evolver
        self._config = config
        self._game = game
        self._hardware = hardware
        self._random = np.random.default_rng([evolver.welcome.seed, 2])
        self._needed: dict[str, list[pb.Player]] = {}  # by purpose
        self._optional: dict[str, list[pb.Player]] = {}
        self._largest = 1  # the bytes of the largest player so far
        self._players: dict[tuple[str, str], Player] = {}
        self._bytes: dict[tuple[str, str], int] = {}
        self._pulled: dict[tuple[str, str], PulledPolicy] = {}
        self._fetch: tuple[pb.Player, PolicyFetch] | None = None
        self._arrivals = 0

    @property
    def received_bytes(self) -> int:
        """A number that grows while frozen players arrive."""
        fetch = self._fetch
        return sum(list(self._bytes.values())) + (fetch[1].received_bytes if fetch else 0)

    def want(self, purpose: str, needed: Iterable[pb.Player], optional: Iterable[pb.Player] = ()) -> None:
        """Says which players a purpose needs from now on. The `optional` ones are fetched as far as there is room."""
        self._needed[purpose] = list(needed)
        self._optional[purpose] = list(optional)
        wanted = self._wanted()
        for key in self._players.keys() - wanted.keys():
            del self._players[key]  # a match that is under way keeps its own reference
            self._bytes.pop(key, None)
            if pulled := self._pulled.pop(key, None):
                pulled.close()
        for key, pulled in self._pulled.items():
            if wanted[key].learner.address:
                pulled.follow(wanted[key].learner)
        if self._fetch and _key(self._fetch[0]) not in wanted:
            self._stop_fetching()
        if self._fetch is None:
            self._fetch_next()

    def poll(self) -> int:
        """Takes in a frozen player that has arrived, and fetches the next. Returns how many have arrived so far."""
        if self._fetch and (policy := self._fetch[1].policy):
            message, _ = self._fetch
            self._fetch = None
            runtime = OnnxRuntime(policy, self._hardware)
            agents = self._agents(message.policy, message.frozen)
            self._players[_key(message)] = NetworkPlayer(self._spec(message), agents, lambda: runtime)
            self._bytes[_key(message)] = sum(array.nbytes for array in policy.variables.values())
            self._largest = max(self._largest, self._bytes[_key(message)])
            self._arrivals += 1
            self._fetch_next()
        return self._arrivals

    def get(self, message: pb.Player) -> Player | None:
        """Gives a wanted player, or None if it has yet to arrive."""
        key = _key(message)
        if key not in self._players:
            if message.source:
                folders = getattr(self._config.env, "import_path", ())
                self._check_named(message.source)
                self._players[key] = make_player(message.source, self._spec(message), self._random, folders)
            elif message.learner.address:
                self._players[key] = self._follow_learner(message)
        pulled = self._pulled.get(key)
        return None if pulled and not pulled.has_policy else self._players.get(key)

    def close(self) -> None:
        """Stops fetching and pulling."""
        self._stop_fetching()
        for pulled in self._pulled.values():
            pulled.close()

    def _check_named(self, source: str) -> None:
        """`--allow` was checked against the config, so orders must not bring in any other script."""
        if source != "random" and source not in self._config.player_sources.values():
            raise RunError(f"the evolver names the player {shorten(source)!r}, which the run's config does not")

    def _follow_learner(self, message: pb.Player) -> Player:
        config = self._config.for_policy(message.policy)
        pace = PullPace(config, is_trained=False)
        pulled = PulledPolicy(self._life, self._evolver, message.learner, pace, PolicyLoader(self._hardware))
        self._pulled[_key(message)] = pulled
        agents = Agents.of(config, self._spec(message), self._random, sample=True)
        agents.noise_scale = noise_for_variety(config)
        return NetworkPlayer(self._spec(message), agents, pulled.current)

    def _agents(self, policy: str, frozen: pb.Player.Frozen) -> Agents:
        spec = self._game.policies[policy].spec
        noise = Noise(spec, self._random, candidates=frozen.candidates)
        agents = Agents(spec, frozen.state_size, noise, deterministic=not frozen.sample)
        agents.noise_scale = frozen.noise
        return agents

    def _spec(self, message: pb.Player) -> EnvSpec:
        return self._game.policies[message.policy].spec

    def _wanted(self) -> dict[tuple[str, str], pb.Player]:
        """Gives the needed players, and then the weightiest of the optional ones that there is room for."""
        optional = list(chain(*self._optional.values()))
        frozen = [each for each in optional if each.HasField("frozen")]
        # One that is here counts double, so that small changes of weight do not have players fetched again and again.
        frozen.sort(key=lambda each: -each.weight * (2 if _key(each) in self._players else 1))
        others = (each for each in optional if not each.HasField("frozen"))
        wanted = chain(*self._needed.values(), others, frozen[: max(1, MOST_POOL_BYTES // self._largest)])
        return {_key(each): each for each in wanted}

    def _fetch_next(self) -> None:
        wanted = self._wanted().values()
        if missing := next((it for it in wanted if it.HasField("frozen") and _key(it) not in self._players), None):
            self._fetch = (missing, PolicyFetch(self._life, self._evolver, digest=missing.frozen.digest))

    def _stop_fetching(self) -> None:
        if self._fetch:
            self._fetch[1].cancel()
        self._fetch = None


def _key(player: pb.Player) -> tuple[str, str]:
    frozen = f"{player.frozen.digest} {player.frozen.sample}" if player.HasField("frozen") else ""
    return player.policy, frozen or player.source or player.name

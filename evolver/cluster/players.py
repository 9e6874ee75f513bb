"""Decides who plays beside and against each member, in training and in evaluations, and has their weights at hand."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from common.config import Config
from common.config.players import player_kind
from common.data.game import GameSpec
from common.policy.agents import noise_for_variety
from common.runs.checkpoint import Checkpoint
from common.runs.saved_players import SavedPlayers
from common.v1 import evolver_pb2 as pb
from evolver.league.choices import training_weights
from evolver.league.pool import Pool
from evolver.storage.checkpoints import CheckpointStore
from evolver.storage.state import LeaguePlayer, Member, Process, RunState

_WEIGHT_SECONDS = 2.0  # new weights mean new orders for every actor


class Cast(NamedTuple):
    """Who plays in one evaluation, besides the checkpoint that is evaluated."""

    players: pb.Players
    partners: dict[str, int]
    """Without a league, the checkpoints of the other trained policies."""
    checkpoints: dict[str, int]
    """All the checkpoints that play, by digest. They must stay on disk until the evaluation is over."""


class Players:
    """Writes the players of orders. Outside a game there are none."""

    def __init__(self, state: RunState, config: Config, checkpoints: CheckpointStore, pool: Pool) -> None:
        self._state = state
        self._config = config
        self._config_of = cache(config.for_policy)
        self._checkpoints = checkpoints
        self._pool = pool
        self._saved: dict[tuple[str, str], pb.Player.Frozen] = {}  # by policy and source
        self._saved_files: dict[str, Path] = {}  # by digest
        self._weights: dict[int, tuple[float, list[str], list[float]]] = {}  # by member: when, for whom, and what

    def take_game(self, game: GameSpec) -> None:
        """Reads the saved players, and gives the league its anchors. Raises InputError if one cannot play."""
        config = self._config
        for key, path in SavedPlayers(config, self._checkpoints.directory).in_game(game).items():
            saved = Checkpoint.read(path, with_state=False)
            self._saved[key] = _frozen(saved.policy.digest, saved.description.config, saved.description.samples)
            self._saved_files[saved.policy.digest] = path
        if config.self_play.enabled:
            self._pool.set_anchors(game, {policy: dict(self._anchors(policy)) for policy in game.trained})

    def saved_file(self, digest: str) -> Path | None:
        """Gives the file of the saved player that has this digest, if one has."""
        return self._saved_files.get(digest)

    def for_training(self, member: Member, peer: Callable[[Process], pb.Peer]) -> pb.Players | None:
        """Gives the players that a member's actors draw from."""
        if (game := self._state.game) is None:
            return None
        latest = {policy: self._latest(member, policy, peer) for policy in game.trained}
        usual = {policy: self._fixed(policy) for policy in game.policies} | latest
        players = pb.Players(usual=usual.values())
        if not self._config.self_play.enabled:
            return players
        rivals = game.rivals(member.policy)
        share = 1 if member.is_exploiter else self._config.self_play.latest_share
        for rival in rivals if share else ():
            players.opponents.add(weight=share / len(rivals)).MergeFrom(latest[rival])
        pool = self._pool.playing(*rivals) if share < 1 else []
        for player, weight in zip(pool, self._pool_weights(member, pool), strict=True):
            players.opponents.add(weight=(1 - share) * weight).MergeFrom(self._from_pool(player))
        return players

    def partners(self, member: Member) -> list[Member]:
        """Lists the members whose checkpoints are evaluated together with this one's. In a league there are none."""
        game = self._state.game
        if game is None or self._config.self_play.enabled:
            return []
        others = (self._state.counterpart(member, policy) for policy in game.trained if policy != member.policy)
        return [other for other in others if other]

    def for_evaluation(self, member: Member) -> Cast | None:
        """Gives the players of a member's evaluation, or None while another policy has no checkpoint to play."""
        game = self._state.game
        assert game is not None
        own = pb.Player(name="own", policy=member.policy, own=True)
        usual = {policy: self._fixed(policy) for policy in game.policies} | {member.policy: own}
        if self._config.self_play.enabled:
            return self._in_league(game, member, usual)
        cast = Cast(pb.Players(), {}, {})
        for other in self.partners(member):
            latest = self._checkpoints.latest(other.number)
            if not (latest and (digest := self._checkpoints.digest(latest.id))):
                return None
            config = self._config_of(other.policy)
            frozen = _frozen(digest, config, game.samples(config))
            usual[other.policy] = pb.Player(name=other.policy, policy=other.policy, frozen=frozen)
            cast.partners[other.policy] = cast.checkpoints[digest] = latest.id
        cast.players.usual.extend(usual.values())
        return cast if len(cast.partners) == len(game.trained) - 1 else None

    def _in_league(self, game: GameSpec, member: Member, usual: dict[str, pb.Player]) -> Cast:
        """Another trained policy is played by its newest snapshot, or at random until it has one."""
        newest = {policy: each for policy in game.trained for each in self._pool.snapshots(policy)[-1:]}
        opponents = self._pool.opponents_to_rate_by(game, member.policy)
        if member.is_exploiter:
            opponents = [each for each in opponents if each.source == "random" or each is newest.get(each.policy)]
        newest.pop(member.policy, None)
        usual |= {policy: self._from_pool(player) for policy, player in newest.items()}
        players = pb.Players(usual=usual.values(), opponents=map(self._from_pool, opponents))
        return Cast(players, {}, _checkpoints_of([*opponents, *newest.values()]))

    def _anchors(self, policy: str) -> Iterator[tuple[str, str]]:
        for name, source in self._config.anchors_of(policy).items():
            if player_kind(source) != "saved" or (policy, source) in self._saved:
                yield name, source

    def _latest(self, member: Member, policy: str, peer: Callable[[Process], pb.Peer]) -> pb.Player:
        other = self._state.counterpart(member, policy)
        if other is member:
            return pb.Player(name="latest", policy=policy, own=True)
        learner = self._state.learner_of(other) if other else None
        name = f"latest of member {other.number}" if other else "latest"
        return pb.Player(name=name, policy=policy, learner=peer(learner) if learner else pb.Peer())

    def _fixed(self, policy: str) -> pb.Player:
        """The config has the last word, since a resume may name another player."""
        section = self._config.policies.get(policy)
        return self._from_source(policy, policy, (section and section.player) or "random")

    def _from_source(self, name: str, policy: str, source: str) -> pb.Player:
        if frozen := self._saved.get((policy, source)):
            return pb.Player(name=name, policy=policy, frozen=frozen)
        return pb.Player(name=name, policy=policy, source=source)

    def _from_pool(self, player: LeaguePlayer) -> pb.Player:
        if player.kind == "anchor":
            return self._from_source(player.name, player.policy, player.source)
        frozen = _frozen(player.digest, self._config_of(player.policy), sample=True)
        frozen.noise = noise_for_variety(self._config_of(player.policy))
        return pb.Player(name=player.name, policy=player.policy, frozen=frozen)

    def _pool_weights(self, member: Member, pool: list[LeaguePlayer]) -> list[float]:
        names = [player.name for player in pool]
        seconds = self._state.seconds
        worked_out_at, known, weights = self._weights.get(member.number, (seconds, [], []))
        if names and (names != known or seconds > worked_out_at + _WEIGHT_SECONDS):
            weights = training_weights(names, self._state.league.recent.get(member.number, {}))
            self._weights[member.number] = (seconds, names, weights)
        return weights if names else []


def _frozen(digest: str, config: Config, sample: bool) -> pb.Player.Frozen:
    return pb.Player.Frozen(
        digest=digest, state_size=config.network.state_size, candidates=config.rnd.candidates, sample=sample
    )


def _checkpoints_of(players: Iterable[LeaguePlayer]) -> dict[str, int]:
    return {each.digest: each.score.checkpoint for each in players if each.score}

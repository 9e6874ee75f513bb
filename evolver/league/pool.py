"""Keeps a league's players and their results, and rates them."""

from collections.abc import Mapping
from operator import attrgetter

from common.config import Config
from common.data.game import GameSpec
from common.data.results import Results
from evolver.league import choices
from evolver.league.ratings import fit_ratings
from evolver.storage.state import LeaguePlayer, LeagueState, RunState, Score

_MOST_OPPONENTS = 12  # in one evaluation
_LEAST_MATCHES = 8  # against each of them
_RECORDS_KEPT = 2  # times `keep`: the players that have left the pool, and whose results still count
_HALF_LIFE = 50  # training matches for each opponent, after which a result has half its weight


class Pool:
    """The league's frozen players. All that it knows is in the run's state, so it outlasts the evolver."""

    def __init__(self, state: RunState, config: Config) -> None:
        self._state = state
        self._config = config

    @property
    def _league(self) -> LeagueState:
        return self._state.league

    def playing(self, *policies: str) -> list[LeaguePlayer]:
        """Lists these policies' players that are in the pool, in the order in which they joined."""
        return [each for each in self._league.players.values() if each.in_pool and each.policy in policies]

    def snapshots(self, policy: str) -> list[LeaguePlayer]:
        """Lists a policy's snapshots that are in the pool, with the oldest first."""
        return [each for each in self.playing(policy) if each.kind == "snapshot"]

    def best(self, policy: str) -> LeaguePlayer | None:
        """Gives a policy's best snapshot, if it has one yet."""
        return self._league.players.get(self._league.best.get(policy, ""))

    def set_anchors(self, game: GameSpec, anchors: Mapping[str, Mapping[str, str]]) -> None:
        """Takes each policy's anchors, as sources by name. One whose source has changed loses its results."""
        wanted = {
            _anchor_name(game, policy, name): (policy, source)
            for policy, sources in anchors.items()
            for name, source in sources.items()
        }
        for player in list(self._league.players.values()):
            if player.kind == "anchor" and wanted.get(player.name) != (player.policy, player.source):
                self._forget(player)
        for name, (policy, source) in wanted.items():
            self._league.players.setdefault(name, LeaguePlayer(name=name, policy=policy, kind="anchor", source=source))
        self.rate()

    def opponents_to_rate_by(self, game: GameSpec, policy: str) -> list[LeaguePlayer]:
        """Chooses an evaluation's opponents: the anchors, the newest and the best, and others from across the past."""
        chosen: list[LeaguePlayer | None] = []
        pool = self.playing(*game.rivals(policy))
        for rival in game.rivals(policy):
            chosen += [*self.snapshots(rival)[-1:], self.best(rival)]
        names = {each.name for each in chosen if each} | {each.name for each in pool if each.kind == "anchor"}
        room = min(_MOST_OPPONENTS, self._config.evaluation.episodes // _LEAST_MATCHES) - len(names)
        names |= {each.name for each in choices.spread([each for each in pool if each.name not in names], room)}
        return [each for each in pool if each.name in names]

    def add(self, score: Score, digest: str, results: Mapping[str, Results]) -> LeaguePlayer:
        """Takes in an evaluated checkpoint with its results, and rates everyone again."""
        league = self._league
        member = self._state.members[score.member]
        name = f"{member.policy}{' exploiter' if member.is_exploiter else ''}@{score.env_steps}"
        player = LeaguePlayer(
            name=f"{name} #{score.checkpoint}" if name in league.players else name,
            policy=member.policy,
            kind="exploiter" if member.is_exploiter else "snapshot",
            digest=digest,
            score=score,
            in_pool=not member.is_exploiter,
        )
        league.payoffs[player.name] = {name: each for name, each in results.items() if name in league.players}
        league.players[player.name] = player
        self.rate()
        self._choose_best(player.policy)
        self.trim(player.policy)
        return player

    def trim(self, policy: str) -> None:
        """Brings a policy's snapshots, exploiters and former players down to their limits."""
        keep = self._config.self_play.keep
        # The highest rated stays too, since a slow decline shows only beside it.
        protected = {
            *self._league.best.values(),
            *(each.name for each in sorted(self.snapshots(policy), key=attrgetter("rating"))[-1:]),
        }
        while surplus := choices.least_needed(self.snapshots(policy), keep, protected):
            self.remove(surplus)
        for exploiter in [each for each in self.playing(policy) if each.kind == "exploiter"][: -max(1, keep // 4)]:
            self.remove(exploiter)
        former = [each for each in self._league.players.values() if each.policy == policy and not each.in_pool]
        for player in former[: -_RECORDS_KEPT * keep]:
            self._forget(player)

    def remove(self, player: LeaguePlayer) -> None:
        """Takes a player out of the pool. If it was the best, another takes its place."""
        league = self._league
        player.in_pool = False
        for recent in league.recent.values():
            recent.pop(player.name, None)
        if league.best.get(player.policy) == player.name:
            self._choose_best(player.policy)

    def note_training(self, member: int, results: Mapping[str, Results]) -> None:
        """Adds the results of a member's training matches, and lets its earlier ones fade."""
        players = self._league.players
        new = {name: each for name, each in results.items() if name in players and players[name].in_pool}
        if not new:
            return
        recent = self._league.recent.get(member, {})
        share = 0.5 ** (sum(each.matches for each in new.values()) / _HALF_LIFE / len(recent | new))
        self._league.recent[member] = {
            name: recent.get(name, Results()).faded(share) + new.get(name, Results()) for name in recent | new
        }

    def rate(self) -> None:
        """Fits all ratings, with each policy's random play at 0, and passes them on to the members' scores."""
        players = self._league.players
        ratings = fit_ratings(list(players), self._league.payoffs)
        zero = {each.policy: ratings[name].value for name, each in players.items() if each.source == "random"}
        by_checkpoint = {}
        for name, player in players.items():
            player.rating = round(ratings[name].value - zero.get(player.policy, 0), 1)
            player.rating_error = round(ratings[name].error, 1)
            if player.score:
                by_checkpoint[player.score.checkpoint] = player
        scores = [score for member in self._state.members for score in (*member.scores, *member.new_scores)]
        for score in [*scores, *(each.score for each in players.values() if each.score)]:
            if rated := by_checkpoint.get(score.checkpoint):
                score.rating = rated.rating
                score.rating_error = rated.rating_error

    def _choose_best(self, policy: str) -> None:
        self._league.best.pop(policy, None)
        if best := choices.best_of(self.snapshots(policy)):
            self._league.best[policy] = best.name

    def _forget(self, player: LeaguePlayer) -> None:
        league = self._league
        self.remove(player)
        del league.players[player.name]
        league.payoffs.pop(player.name, None)
        for row in league.payoffs.values():
            row.pop(player.name, None)


def _anchor_name(game: GameSpec, policy: str, name: str) -> str:
    return f"{policy}:{name}" if len(game.trained) > 1 else name
